import datetime
import enum
import json
from collections import OrderedDict
from decimal import Decimal
from pathlib import PurePosixPath
from uuid import UUID

import msgpack
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from annidx import InputError
from annidx.payloads.values import (
    MAX_PAYLOAD_BYTES,
    MAX_PAYLOAD_DEPTH,
    clean_metadata,
    clean_payload,
)

Colour = enum.Enum("Colour", {"RED": "red"}, type=str)
Size = enum.IntEnum("Size", {"BIG": 3})

scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**64 - 1),
    st.floats(allow_nan=False, allow_infinity=False),
    st.text(max_size=4),
)
keys = st.text(max_size=3)
json_values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=6
)


def nested(depth):
    value = 0
    for _ in range(depth - 1):
        value = [value]
    return {"deep": value}


@given(st.dictionaries(keys, json_values, max_size=4))
def test_json_values_are_kept_and_survive_both_encodings(payload):
    clean = clean_payload(payload, 0)
    unpacked = msgpack.unpackb(msgpack.packb(clean))
    assert repr(json.loads(json.dumps(unpacked, allow_nan=False))) == repr(payload)


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (np.uint64(2**64 - 1), 2**64 - 1),
        (np.float16(0.5), 0.5),
        (np.float64(2), 2.0),
        (np.longdouble(2), 2.0),
        (np.True_, True),
        (np.str_("a"), "a"),
        (float("nan"), None),
        ([np.float32("nan")], [None]),
        ((1, (2,)), [1, [2]]),
        (Colour.RED, "red"),
        (Size.BIG, 3),
        (datetime.date(2024, 1, 31), "2024-01-31"),
        (datetime.datetime(2024, 1, 31, 12, 0, 0, 500), "2024-01-31T12:00:00.000500"),
        (datetime.datetime.fromisoformat("2024-02-01T01:00+09:00"), "2024-01-31T16:00:00+00:00"),
        (pd.Timestamp("2024-02-01T01:00", tz="Asia/Tokyo"), "2024-01-31T16:00:00+00:00"),
        (pd.Timestamp("2024-01-31T00:00:00.000000001"), "2024-01-31T00:00:00.000000001"),
        (np.datetime64("2024-01-31T00:00:00.000000001"), "2024-01-31T00:00:00.000000001"),
        (np.datetime64("2024-01-31"), "2024-01-31"),
        (np.array(["2024-01-31T12", "NaT"], "datetime64[ns]"), ["2024-01-31T12:00:00", None]),
        ([pd.NA, pd.NaT, Decimal("NaN")], [None, None, None]),
        (Decimal("2.50"), 2.5),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (PurePosixPath("a/b"), "a/b"),
        (np.eye(2, dtype=np.int8), [[1, 0], [0, 1]]),
        ({"b", "a", 10, 9.5, 9}, [9, 9.5, 10, "a", "b"]),
        (OrderedDict({np.str_("k"): 1}), {"k": 1}),
    ],
)
def test_conversions(given, stored):
    assert repr(clean_payload({"x": given}, 0)) == repr({"x": stored})


def test_copies_are_deep():
    flat, deep = {"a": 1}, {"a": [{"b": 1}]}
    clean = [clean_payload(flat, 0), clean_payload(deep, 1)]
    flat["a"] = deep["a"][0]["b"] = 2
    assert clean == [{"a": 1}, {"a": [{"b": 1}]}]


@pytest.mark.parametrize(
    "value",
    [
        b"x",
        1j,
        2**64,
        -(2**63) - 1,
        np.inf,
        np.float32("-inf"),
        "\ud800",
        np.array([1j]),
        np.broadcast_to(0, 10**10),
        np.timedelta64(1, "s"),
        np.datetime64("12000-01-01"),
        datetime.timedelta(1),
        {1: 1},
        {"\ud800": 1},
        [[object()]],
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_refusal_names_the_row_and_key(value):
    with pytest.raises(InputError, match="row 11, at key 'bad'"):
        clean_payload({"good": 1, "bad": value}, 11)


def test_the_limit_of_size():
    room = MAX_PAYLOAD_BYTES - len("k") - 8
    for letter, width in ("a", 1), ("é", 2):
        assert clean_payload({"k": letter * (room // width)}, 0)
        with pytest.raises(InputError, match="16 MiB"):
            clean_payload({"k": letter * (room // width + 1)}, 0)


def test_the_limit_of_depth():
    deepest = nested(MAX_PAYLOAD_DEPTH)
    assert msgpack.unpackb(msgpack.packb(clean_payload(deepest, 0))) == deepest
    circular = {}
    circular["deep"] = circular
    for payload in nested(MAX_PAYLOAD_DEPTH + 1), circular:
        with pytest.raises(InputError, match="'deep', is nested"):
            clean_payload(payload, 0)


@pytest.mark.parametrize(
    ("payload", "message"), [("text", "must be a dict or None"), ({2: 1}, "has the key 2")]
)
def test_a_payload_is_a_dict_with_string_keys(payload, message):
    with pytest.raises(InputError, match=f"row 1 {message}"):
        clean_payload(payload, 1)


def test_metadata():
    assert repr(clean_metadata({"n": np.int8(1)})) == "{'n': 1}"
    assert clean_metadata(None) == {}
    for bad in [1], {"n": b""}:
        with pytest.raises(InputError, match="metadata"):
            clean_metadata(bad)
