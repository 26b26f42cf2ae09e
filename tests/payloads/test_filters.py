import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from annidx import InputError
from annidx.payloads import filter_parser
from annidx.payloads.columns import Columns, build_columns, fingerprint
from annidx.payloads.filter_parser import parse_filter
from annidx.payloads.filters import EVERYTHING
from tests.naive_filter import COMPARISONS, matches

INTEGERS = [-(2**63), -(2**53) - 1, -1, 0, 1, 2, 2**53, 2**53 + 1, 2**63 - 1, 2**63, 2**64 - 1]
FLOATS = [-1e300, -(2.0**63), -1.5, -1.0, -0.0, 0.0, 5e-324, 1.0, 2.0**53, 2.0**63, 2.0**64]
STRINGS = ["", "\0", "1", "a", "a\0", "ab", "b", "é", "\uffff", "\U00010000"]
STRINGS += ["a" * 200, "a" * 201, "é" * 200, "é" * 200 + "b"]
SCALARS = [None, True, False, *INTEGERS, *FLOATS, *STRINGS]
OPERANDS = [*SCALARS, 2**64, -(10**400), 10**400, np.inf, -np.inf, 0.5, "aa"]


def parsed(where):
    return parse_filter(where).condition or EVERYTHING


def columns_of(payloads):
    arrays = build_columns(payloads)
    for array in arrays.values():
        array.flags.writeable = False
    return Columns(arrays, len(payloads), payloads.__getitem__)


def assert_agrees(wheres, payloads):
    columns = columns_of(payloads)
    for where in wheres:
        expected = [matches(where, payload) for payload in payloads]
        assert parsed(where).mask(columns).tolist() == expected, where


fields = st.sampled_from(["a", "b", "", "é", "a.a", "a.b", "a.a.b"])
scalars = st.sampled_from(SCALARS)
stored = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(fields, inner, max_size=2),
    max_leaves=4,
)
operands = st.sampled_from(OPERANDS)
conditions = st.lists(
    st.tuples(st.sampled_from([*COMPARISONS, "$ne"]), operands)
    | st.tuples(st.sampled_from(["$in", "$nin"]), st.lists(operands, max_size=6))
    | st.tuples(st.sampled_from(["$contains", "$prefix"]), st.sampled_from(STRINGS))
    | st.tuples(st.just("$exists"), st.booleans()),
    min_size=1,
    max_size=2,
).map(dict)
wheres = st.recursive(
    st.dictionaries(fields, operands | conditions, max_size=2),
    lambda inner: (
        st.dictionaries(st.sampled_from(["$and", "$or"]), st.lists(inner, max_size=3), min_size=1)
        | st.fixed_dictionaries({"$not": inner}, optional={"a": conditions})
        | st.dictionaries(
            fields, st.fixed_dictionaries({"$elemMatch": inner | conditions}), max_size=1
        )
    ),
    max_leaves=4,
)


@settings(max_examples=150)
@given(
    st.lists(wheres, min_size=3, max_size=3), st.lists(st.none() | st.dictionaries(fields, stored))
)
def test_any_filter_agrees_with_the_naive_twin(wheres, payloads):
    assert_agrees(wheres, payloads)


@pytest.mark.parametrize("operator", [*COMPARISONS, "$ne"])
def test_every_awkward_value_against_every_other(operator):
    payloads = [None, {}, *({"x": value} for value in [*SCALARS, [], {}, [[1]]])]
    assert_agrees([{"x": {operator: operand}} for operand in OPERANDS], payloads)


@pytest.mark.parametrize("distinct", [2, 255, 256, 257, 700])
@pytest.mark.parametrize("shape", [int, lambda n: -n / 2, str, lambda n: [n, n // 2, n]])
def test_narrow_and_wide_selections_from_large_dictionaries(distinct, shape):
    rng = np.random.default_rng(distinct)
    values = [shape(n) for n in range(distinct)]
    payloads = [{"x": values[n % distinct]} if n < 750 else None for n in rng.permutation(800)]
    items = np.ravel(values)
    wheres = [{"x": {"$in": rng.choice(items, size).tolist()}} for size in (1, 2, 20, 100)]
    for low, high in np.sort(rng.choice(items, (4, 2))).tolist():
        wheres += [{"x": {"$gte": low, "$lt": high}}, {"x": {"$gt": high}}, {"x": {"$lte": low}}]
    assert_agrees([*wheres, {"x": {"$exists": True}}], payloads)


def test_dotted_keys_and_parts_of_strings():
    inner = [{"b": "x.y"}, {"b": ["xzy", "é" * 300]}, [{"b": "x.y"}], {"b": {"c": 1}}, {"b.c": 2}]
    payloads = [*({"a": one} for one in inner), *({"a": [one, 1]} for one in inner), {"a.b": "x"}]
    conditions = [
        {name: text} for name in ("$contains", "$prefix") for text in ("", "x.", "y", "é")
    ]
    conditions += ["x", "é" * 300, {"$gt": 1}, {"$exists": True}]
    assert_agrees([{key: one} for key in ("a", "a.b", "a.b.c") for one in conditions], payloads)
    assert parsed({"a.b": {"$prefix": "x."}}).mask(columns_of(payloads)).sum() == 3


def test_one_and_the_same_element_must_match():
    red, big, both = {"c": "red", "n": 1}, {"c": "blue", "n": 9}, {"c": "red", "n": 9}
    lists = [[red, big], [both], [red, 3, both], [], [{}], both, [[both]], [1, 7], [1, 3], "red"]
    lists += [[{"c": "é" * 300, "in": [red, big]}], [{"in": [big]}, {"in": [both], "n": 2}]]
    payloads = [None, *({"f": one} for one in lists), *({"o": [{"f": one}]} for one in lists)]
    wanted = {"c": "red", "n": {"$gt": 5}}
    inner = [wanted, {}, {"c": {"$ne": "red"}}, {"$or": [{"n": 1}, {"$not": {"c": "red"}}]}]
    inner += [{"$gt": 2, "$lt": 5}, {"c": {"$contains": "é"}}, {"in": {"$elemMatch": wanted}}]
    wheres = [{key: {"$elemMatch": one}} for key in ("f", "o.f") for one in inner]
    assert_agrees([*wheres, {"$or": wheres[::2]}, {"$not": {"$and": wheres[:2]}}], payloads)
    assert np.flatnonzero(parsed(wheres[0]).mask(columns_of(payloads))).tolist() == [2, 3, 6]
    assert parse_filter(wheres[6]).expected == ("f", "f.in", "f.in.c", "f.in.n")
    with pytest.raises(InputError, match="takes a filter"):
        parsed({"f": {"$elemMatch": "red"}})
    circular = {}
    circular["$elemMatch"] = circular
    with pytest.raises(InputError, match="nested more than"):
        parsed({"f": circular})


def test_long_strings_with_one_fingerprint_are_told_apart():
    texts = [word + "x" * 200 for word in ("plumless", "buckeroo")]
    assert fingerprint(texts[0]) == fingerprint(texts[1])
    assert_agrees([{"x": text} for text in texts], [{"x": text} for text in texts])


TIMES = [
    f"2024-01-{day}{gap}{clock}{zone}"
    for day in ("01", "02", "04")
    for gap, clock in [("T", "00:00:00"), (" ", "00:00"), (" ", "09:00:00.5"), ("T", "23:00:00.50")]
    for zone in ("", "Z", "+00:00", "+09:00", "-23:00")
]


@pytest.mark.parametrize("operator", [*COMPARISONS, "$ne"])
def test_times_compare_as_times_however_they_are_spelt(operator):
    payloads = [{"x": text} for text in [*TIMES, "2024-01-02", "2024-01-02 or so", "soon"]]
    wheres = [{"x": {operator: operand}} for operand in [*TIMES[::3], "2024-01-02"]]
    assert_agrees([*wheres, {"x": {"$in": TIMES[::7]}}], payloads)


ROWS = [{"x": 1}, {"x": 1.0}, {"x": True}, {"x": "1"}, {"x": None}, {}, {"x": [1, 7]}, {"x": []}]


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        (1, [0, 1, 6]),
        (True, [2]),
        (None, [4]),
        ({"$ne": 1}, [2, 3, 4, 5, 7]),
        ({"$nin": [None, "1"]}, [0, 1, 2, 5, 6, 7]),
        ({"$gt": 0}, [0, 1, 6]),
        ({"$gt": 2, "$lt": 5}, [6]),
        ({"$gte": ""}, [3]),
        ({"$exists": False}, [5]),
        ({"$in": []}, []),
        (np.float32(1), [0, 1, 6]),
        (np.True_, [2]),
        (np.str_("1"), [3]),
        ({"$in": np.array([7, 8], np.uint8)}, [6]),
        ({"$in": {7}}, [6]),
        ({"$in": range(2, 9)}, [6]),
    ],
)
def test_documented_meaning(condition, rows):
    assert np.flatnonzero(parsed({"x": condition}).mask(columns_of(ROWS))).tolist() == rows


def test_masks_are_fresh():
    columns, where = columns_of(ROWS), parsed({"x": 1})
    where.mask(columns)[:] = False
    assert where.mask(columns).sum() == 3


def test_keys_tell_filters_apart():
    values = [1, True, "1", 0, False, None, 2**53 + 1, 2.0**53]
    wheres = [{"x": {name: value}} for name in [*COMPARISONS, "$ne"] for value in values]
    wheres += [{"y": 1}, {"x": {"$in": [1, True]}}, {"x": {"$exists": True}}, {}]
    wheres += [{name: [{"x": 1}, {"y": 1}]} for name in ("$and", "$or")]
    assert len({parsed(where) for where in wheres * 2}) == len(wheres)


def test_a_filter_is_empty_if_it_sets_no_condition():
    empty = [
        None,
        {},
        {"$and": []},
        {"$and": [{}]},
        {"$or": [{"x": 1}, {}]},
        {"$not": {"$not": {}}},
    ]
    assert all(parse_filter(where).condition is None for where in empty)
    assert not any(
        parse_filter(where).condition is None for where in [{"x": 1}, {"$or": []}, {"$not": {}}]
    )


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("x = 1", "must be a dict, not str"),
        ([], "must be a dict, not list"),
        ({1: 1}, "keys must be strings"),
        ({"a." * 200: 1}, "at most 256 characters"),
        ({"x": {"$prefix": 1}}, "takes a string"),
        ({"$nor": []}, r"unknown operator '\$nor'"),
        ({"x": {"$regex": "a"}}, r"'x': unknown operator '\$regex'"),
        ({"x": {"inner": 1}}, "'x': unknown operator 'inner'"),
        ({"x": {}}, "'x': an empty dict"),
        ({"x": [1, 2]}, r"use \$in"),
        ({"x": b"1"}, "not bytes"),
        ({"x": np.timedelta64(1, "s")}, "not timedelta64"),
        ({"x": np.nan}, "NaN"),
        ({"x": "\ud800"}, "Unicode"),
        ({"x": {"$in": "ab"}}, "list of values"),
        ({"x": {"$in": np.array(1)}}, "list of values"),
        ({"x": {"$in": [[1]]}}, "not list"),
        ({"x": {"$exists": "no"}}, "True or False"),
        ({"$and": {"x": 1}}, "list of filters"),
        ({"$or": [{}, None]}, "must be a dict"),
        ({"$not": [{"x": 1}]}, "must be a dict"),
        ({"x": {"$in": range(filter_parser.MAX_FILTER_VALUES + 1)}}, "1,000,000 values"),
        ({"$or": [{"x": 1}] * filter_parser.MAX_FILTER_PARTS}, "10,000 parts"),
    ],
)
def test_bad_filters_are_refused(where, message):
    with pytest.raises(InputError, match=message):
        parsed(where)


def test_the_deepest_filter_works_and_one_deeper_is_refused():
    where = {"x": 1}
    for _ in range(filter_parser.MAX_FILTER_DEPTH - 1):
        where = {"$or": [where, {"x": None}], "x": {"$exists": True}}
    assert_agrees([where], ROWS)
    assert len({parsed(where), parsed(where)}) == 1
    with pytest.raises(InputError, match="nested"):
        parsed({"$not": where})
