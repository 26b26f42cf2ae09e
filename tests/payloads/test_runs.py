"""Columns that are built in pieces equal those built at once, and take little memory."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import annidx
from annidx.engine import packed_strings
from annidx.payloads import runs
from annidx.payloads.columns import build_columns
from tests.stores import points

names = st.sampled_from(["", "a", "a.b", "b", "é", "\0"])
scalars = st.one_of(
    st.sampled_from([None, True, False, 0, 1, -0.0, 2**63, "x" * 300, "y" * 300]),
    st.integers(-(2**63), 2**64 - 1),
    st.floats(allow_nan=False),
    st.text("ab\0é町\U0001f600", max_size=3),
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(names, inner), max_leaves=12
)


def assert_as_at_once(payloads, piece):
    def plain(arrays):
        return {name: (array.dtype, array.tolist()) for name, array in arrays.items()}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runs, "SMALLEST_PIECE_BYTES", piece)
        starts = np.arange(len(payloads) + 1)
        built = runs.build_in_pieces(starts, lambda rows: [payloads[row] for row in rows])
    assert plain(built) == plain(build_columns(payloads))


@given(st.lists(st.none() | st.dictionaries(names, values), min_size=4), st.integers(1, 3))
@example([None, None, {"a": {"b": 1}}, {"a.b": 1, "a": {"b": 1}}], 2)
def test_pieces_give_the_same_arrays(payloads, piece):
    assert_as_at_once(payloads, piece)


def test_many_rows_and_terms_give_the_same_arrays():
    numbers = np.random.default_rng(0).integers(-500, 500, (3000, 4)).tolist()
    payloads = [
        {"n": row, "f": row[0] / 7, "s": str(row[1]), f"key {row[2]}": row[3] << 50, "all": None}
        for row in numbers
    ]
    assert_as_at_once([None] * 300 + payloads + [{}] * 300, 200)


def test_texts_are_packed_alike_one_by_one(monkeypatch):
    monkeypatch.setattr(packed_strings, "_JOINED_AT_ONCE", 7)
    strings = [b"x" * (n % 5) * n for n in range(30)]
    text, starts = packed_strings.pack(strings)
    assert list(map(packed_strings.reader(text, starts), range(30))) == strings
    assert not text.flags.writeable


SHAPES = {
    "lists": (400, lambda row: {"n": [(row * n) % 50_000 for n in range(300)]}),
    "text": (1000, lambda row: {"text": f"{row} " * 500}),
    "keys": (10_000, lambda row: {f"key {row}": row}),
}


@pytest.mark.parametrize(("count", "payload_of"), SHAPES.values(), ids=SHAPES)
def test_payloads_take_at_most_four_times_their_stored_size(
    count, payload_of, tmp_path, monkeypatch
):
    def cost(payloads):
        tracemalloc.start()
        index = annidx.build(vectors, kind="flat", payloads=payloads, path=tmp_path, overwrite=True)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([peak, index.info()["bytes"]])

    monkeypatch.setattr(runs, "SMALLEST_PIECE_BYTES", 8 << 10)
    vectors, payloads = points(count), list(map(payload_of, range(count)))
    cost(payloads)  # What is compiled or imported at first use is not the build's.
    memory, stored = cost(payloads) - cost(None)
    assert memory <= 4 * stored
