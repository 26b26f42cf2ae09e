"""`facets`, `order_by` and `update(where=)`, against their meanings in plain Python."""

from collections import Counter
from datetime import UTC, datetime
from functools import cmp_to_key

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import annidx
from annidx import IdNotFoundError, InputError
from annidx.api.fields import UnknownFieldWarning
from annidx.payloads import times, values
from tests.naive_filter import matches, spread
from tests.payloads.test_filters import SCALARS, columns_of

MOMENTS = ["2024-01-02", "2024-01-02T00:00:00Z", "2024-01-02 03:00+09:00", "2024-01-01T23:30"]
MOMENTS += ["2024-01-02T00:00:00.5Z", "2024-01-01T20:00:00.25-0500"]
COLLIDING = [-1, -2, *(word + "x" * 200 for word in ("plumless", "buckeroo"))]
scalars = st.sampled_from([*SCALARS, *MOMENTS]) | st.sampled_from([1, 1.0, True, *COLLIDING])
payload = st.fixed_dictionaries(
    {"keep": st.booleans()}, optional={"f": scalars | st.lists(scalars | st.just({}), max_size=3)}
)
batches = st.lists(st.lists(payload, min_size=1, max_size=12), min_size=1, max_size=3)
wheres = st.sampled_from([None, {"keep": True}])
pytestmark = pytest.mark.filterwarnings("ignore::annidx.api.fields.UnknownFieldWarning")


def index_of(batches):
    """An index of several parts with some rows deleted, and its payloads by id."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("annidx.engine.builder.BUFFER_ROWS", 3)
        index, stored = annidx.create(kind="flat", dtype="float32"), {}
        for batch in batches:
            ids = [7 * n % 101 for n in range(len(stored), len(stored) + len(batch))]
            index.add(np.zeros((len(ids), 1)), ids=ids, payloads=batch)
            stored |= zip(ids, batch, strict=True)
        index.delete([7, 35])
        return index.snapshot(), {id_: one for id_, one in stored.items() if id_ not in (7, 35)}


def values_of(payload):
    return [value for value in spread(payload.get("f", [])) if value != {}]


def family(value):
    return [(int, float), (str,), (bool,), (type(None),)].index(
        (int, float) if type(value) in (int, float) else (type(value),)
    )


@given(batches, wheres, st.sampled_from([1, 2, 3, 1000]))
def test_facets_are_the_most_frequent_values(batches, where, limit):
    index, stored = index_of(batches)
    counts = Counter()
    for one in stored.values():
        if matches(where, one):
            counts.update({(family(value), value) for value in values_of(one)})
    expected = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:limit]
    found = index.facets("f", where, limit=limit)
    assert [((family(value), value), count) for value, count in found] == expected


def test_values_that_share_a_hash_do_not_push_out_a_frequent_one():
    column = [-1, -2, *COLLIDING[2:]] * 2 + [[1, 1.0]] * 2 + ["z"] * 3 + [None]
    index = annidx.build(np.zeros((14, 1)), kind="flat", payloads=[{"f": v} for v in column])
    assert index.facets("f", limit=1) == [("z", 3)]
    assert index.facets("f", limit=4) == [("z", 3), (-2, 2), (-1, 2), (1, 2)]


@given(batches, wheres, st.sampled_from(["f", "-f"]), st.integers(1, 9))
def test_ordered_pages_list_every_match_once_in_order(batches, where, order_by, limit):
    index, stored = index_of(batches)
    sign = -1 if order_by == "-f" else 1

    def key(value):
        if value in MOMENTS:
            moment = datetime.fromisoformat(value)
            return 0.5, moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        return family(value), value

    def compare(first, second):
        keys = [
            [key(v) for v in values_of(stored[id_]) if v is not None] for id_ in (first, second)
        ]
        if not all(keys):
            return bool(keys[1]) - bool(keys[0]) or first - second
        a, b = map(max if sign < 0 else min, keys)
        return sign * ((a > b) - (a < b)) or first - second

    listed = []
    while page := index.page(where, limit=limit, after=(listed or [None])[-1], order_by=order_by):
        assert page.payloads == [stored[id_] for id_ in page.ids]
        listed += page.ids.tolist()
    assert listed == sorted(
        (i for i in stored if matches(where, stored[i])), key=cmp_to_key(compare)
    )


def test_many_strings_are_read_as_times_just_as_one_is():
    dates = "0001-01-01", "2023-02-29", "2024-02-29", "2024-03-01", "9999-12-31", "2024-1-011"
    clocks = "", "T00:00", " 23:59:59", "T24:00", "T10:60", "T10:00:00.5", "T10:00:00.500000001"
    zones = "", "Z", "+23", "-0130", "+14:00", "+24:00", " UTC", "\0"
    texts = sorted({d + c + z for d in dates for c in clocks for z in zones})
    [group] = columns_of([{"f": text} for text in texts]).groups(b"f")
    moments = [times.moment_of(text.encode()) for text in texts]
    distinct = sorted(set(moments) - {None})
    expected = [-1 if moment is None else distinct.index(moment) for moment in moments]
    assert len(distinct) > 50
    assert times.places_in_time(group).tolist() == expected


def test_an_index_on_disk_with_several_fields_lists_alike(path):
    payloads = [{"f": [n % 7, f"2024-01-{1 + n % 28:02}"], "g": f"g{n % 5}"} for n in range(200)]
    vectors, some = np.zeros((200, 1), np.float32), {"g": {"$ne": "g0"}}
    plain = annidx.build(vectors, kind="flat", payloads=payloads)
    columns = {"a": vectors, "b": [None, *vectors[1:]]}
    annidx.build(columns, path=path, kind="flat", payloads=payloads).close()
    for read in (
        lambda index: index.facets("f", some, limit=9) + index.facets("g", some),
        lambda index: index.page(some, order_by="-f", after=27, limit=9).ids.tolist(),
        lambda index: index.count({"f": {"$elemMatch": {"$gt": 2, "$lt": 5}}}),
    ):
        assert read(annidx.open(path, resident=False)) == read(plain)


def test_a_page_cannot_follow_an_item_that_has_gone(index):
    assert index.page(limit=2, after=5, order_by="-n").ids.tolist() == [4, 3]
    index.delete([5])
    with pytest.raises(IdNotFoundError, match="its place under order_by"):
        index.page(after=5, order_by="n")


def test_bad_arguments_and_misspelt_fields_are_named(index):
    for argument, call in {
        "order_by": lambda: index.page(order_by=["n"]),
        "field": lambda: index.facets(None),
        "limit": lambda: index.facets("n", limit=0),
    }.items():
        with pytest.raises(InputError) as refusal:
            call()
        assert refusal.value.argument == argument
    with pytest.warns(UnknownFieldWarning, match="order_by names 'm'"):
        assert index.page(order_by="-m", limit=2).ids.tolist() == [0, 1]
    with pytest.warns(UnknownFieldWarning, match="facets names 'm'"):
        assert index.facets("m") == []


def test_an_update_by_filter_sets_keys_on_every_match(index):
    assert index.update(payloads={"high": np.True_}, where={"n": {"$gte": 7}}) == 3
    assert index.update(payloads={"only": 1}, where={"n": 9}, replace=True) == 1
    assert index.update(payloads={"x": 1}, where={"n": 99}) == 0
    items = index.get([6, 7, 9])
    assert items.payloads == [{"n": 6}, {"n": 7, "high": True}, {"only": 1}]
    assert items.vectors.ravel().tolist() == [6, 7, 9]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"where": {}}, "would update everything"),
        ({"where": {"n": {"$nin": []}}}, "would update everything"),
        ({"where": {"n": {"$elemMatch": {}}}}, "would update everything"),
        ({"where": {"n": 1, "verison": {"$ne": 2}}}, "'verison'.*nothing is updated"),
        ({"where": {"n": {"$elemMatch": {"typo": {"$ne": 2}}}}}, "'n.typo'"),
        ({"where": {"n": 1}, "ids": [1]}, "either ids or where"),
        ({}, "either ids or where"),
        ({"where": {"n": 1}, "payloads": [{"a": 1}]}, "one dict"),
        ({"where": {"n": 99}, "payloads": {"a": b""}}, "not a JSON value"),
        ({"where": {"n": 3}, "payloads": {"a": "x" * 90}}, "the payload of the item 3"),
    ],
)
def test_an_update_by_filter_has_the_guards_of_a_delete(index, monkeypatch, arguments, problem):
    monkeypatch.setattr(values, "MAX_PAYLOAD_BYTES", 100)
    with pytest.raises(InputError, match=problem):
        index.update(**{"payloads": {"a": 1}, **arguments})
    assert index.page().payloads == [{"n": n} for n in range(10)]
