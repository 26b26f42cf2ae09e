import numpy as np
import pytest

from annidx.payloads.columns import Columns, build_columns
from tests.payloads.test_filters import parsed


def test_the_stored_layout():
    arrays = build_columns(
        [
            {"b": ["é", "a", "é"], "a": -0.0},
            None,
            {"a": [2**63, -2.0, 0.0, -1, None, True], "b": {}},
        ]
    )
    minus_two = int(np.float64(-2).view(np.int64))
    assert {name: (array.dtype.name, array.tolist()) for name, array in arrays.items()} == {
        "text": ("uint8", list("abé".encode())),
        "text_starts": ("uint8", [0, 1, 2, 4]),
        "groups": ("uint8", [0, 1, 2, 3, 4, 6, 13, 14]),
        "term_starts": ("uint8", [0, 1, 2, 3, 4, 6, 7, 9, 10]),
        "terms": ("int64", [0, 1, -1, -(2**63), minus_two, 0, 0, 0, 2, 0]),
        "row_starts": ("uint8", [0, 1, 2, 3, 4, 5, 7, 8, 9, 10, 12]),
        "rows": ("uint8", [2, 2, 2, 2, 2, 0, 2, 2, 0, 0, 0, 2]),
    }


@pytest.mark.parametrize("payloads", [[], [None, {}]])
def test_no_fields_need_no_arrays(payloads):
    assert build_columns(payloads) == {}


@pytest.mark.parametrize(
    "payload_of",
    [
        lambda row: {f"key {row}": row},
        lambda row: {"text": "x" * 100_000 if row == 0 else str(row)},
        lambda row: {"k" * 100_000: dict.fromkeys(map(str, range(99)))} if row == 0 else {"a": row},
        lambda row: {"list": list(range(10_000)) if row == 0 else [row]},
    ],
)
def test_size_is_linear_in_the_input(payload_of):
    payloads = [payload_of(row) for row in range(3000)]
    assert sum(array.nbytes for array in build_columns(payloads).values()) < 2 * len(repr(payloads))


def test_arrays_are_not_touched_until_a_filter_needs_them():
    class Unreadable(dict):
        def __getitem__(self, name):
            raise LookupError(name)

    columns = Columns(Unreadable(groups=None), 3, None)
    assert parsed({}).mask(columns).all()
    with pytest.raises(LookupError):
        parsed({"a": 1}).mask(columns)


def test_long_text_is_not_stored_again():
    payloads = [{"text": f"{row} " * 300, "in": {"text": "x" * 1000}} for row in range(100)]
    assert sum(array.nbytes for array in build_columns(payloads).values()) < 2000
