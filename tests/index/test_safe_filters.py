"""Filters and settings that once deleted data, gave wrong answers or were ignored."""

import warnings
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import annidx
from annidx import InputError
from annidx.payloads.columns import Columns, Group
from tests.stores import points


@pytest.fixture
def tenants():
    payloads = [{"tenant": "ab"[n % 2], "version": n // 2, "s": "x"} for n in range(6)]
    return annidx.build(points(6), kind="flat", payloads=payloads)


@pytest.mark.parametrize(
    "where",
    [
        {"tenant": "a", "verison": {"$ne": 2}},
        {"tenant": "a", "verison": {"$nin": []}},
        {"$not": {"verison": 2}},
        {"$or": [{"tenant": "a"}, {"verison": 1}]},
    ],
)
def test_a_delete_that_names_an_unknown_field_is_refused(where, tenants):
    with pytest.raises(InputError, match=r"'verison', a field that no item has.*\$exists"):
        tenants.delete(where=where)
    assert len(tenants) == 6


@pytest.mark.parametrize(
    "where",
    [
        {"s": {"$nin": []}},
        {"$not": {"s": {"$in": []}}},
        {"$or": [{"s": "y"}, {"s": {"$nin": ()}}]},
        {"$or": [{"s": "y"}, {"s": {"$ne": "y"}}]},
        {"s": {"$prefix": ""}},
        {"s": {"$contains": ""}},
    ],
)
def test_a_delete_that_sets_no_condition_is_refused(where, tenants):
    with pytest.raises(InputError, match="sets no condition"):
        tenants.delete(where=where)
    assert len(tenants) == 6


def test_a_delete_may_be_repeated_or_name_an_absent_field_on_purpose(tenants):
    tenants.add(points(1), payloads=[{"draft": True}])
    assert [tenants.delete(where={"draft": True}) for _ in range(2)] == [1, 0]
    with pytest.raises(InputError, match="'draft'"):
        tenants.delete(where={"draft": {"$ne": True}})
    assert tenants.delete(where={"tenant": "a", "reviewed": {"$exists": False}}) == 3
    assert annidx.create().delete(where={"tenant": "a"}) == 0


def test_misspelt_fields_warn_and_others_do_not(tenants):
    for call in (
        lambda: tenants.search(points(1), where={"txet": 1}),
        lambda: tenants.search(points(1), group_by="txet"),
        lambda: tenants.count({"txet": {"$ne": 1}}),
        lambda: tenants.index_text(["s", "txet"]),
        lambda: annidx.build(points(1), payloads=[{"text": "a"}], text_fields=["txet"]),
    ):
        with pytest.warns(UserWarning, match="'txet', a field that no payload has") as caught:
            call()
        assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        tenants.search(points(1), where={"s": "y", "txet": {"$exists": False}}, group_by="s")
        annidx.create(text_fields=["text"]).count({"text": 1})


def test_new_text_fields_keep_the_language_unless_one_is_given(tenants):
    tenants.index_text(["s"], "english")
    tenants.index_text(["tenant"])
    assert tenants.info()["language"] == "english"
    tenants.index_text(["tenant"], None)
    assert tenants.info()["language"] is None


@pytest.mark.parametrize("day", [date(2024, 3, 31), "2024-03-31"])
def test_a_date_alone_means_its_whole_day(day):
    times = [datetime(2024, 3, 30, 23), day, datetime(2024, 3, 31, 15), datetime(2024, 4, 1)]
    index = annidx.build(points(4), kind="flat", payloads=[{"at": at} for at in times])
    expected = {
        "$lt": [0],
        "$lte": [0, 1, 2],
        "$eq": [1, 2],
        "$ne": [0, 3],
        "$gte": [1, 2, 3],
        "$gt": [3],
    }
    assert {name: index.page({"at": {name: day}}).ids.tolist() for name in expected} == expected
    assert index.count({"at": {"$in": [day, "2024-03-30"]}}) == 3


def test_a_whole_decimal_keeps_its_digits():
    given = ["9007199254740993", "9007199254740993.00", "2", "2.50", "1E+30"]
    index = annidx.build(points(1), kind="flat", payloads=[{"a": list(map(Decimal, given))}])
    assert repr(index.get([0]).payloads[0]["a"]) == repr([2**53 + 1, 2**53 + 1, 2, 2.5, 1e30])
    assert [index.count({"a": Decimal(2**53 + step)}) for step in (0, 1)] == [0, 1]


@pytest.mark.parametrize(
    ("length", "reader"), [(300, (Columns, "long_strings")), (20, (Group, "value"))]
)
def test_contains_reads_only_the_rows_in_question_and_each_once(length, reader, monkeypatch):
    payloads = [{"tenant": n % 100, "text": f"<{n}>".ljust(length)} for n in range(500)]
    index, reads, read = (
        annidx.build(points(500), kind="flat", payloads=payloads),
        [],
        getattr(*reader),
    )
    monkeypatch.setattr(*reader, lambda *given: reads.append(given) or read(*given))
    assert index.count({"text": {"$contains": "<107>"}, "tenant": 7}) == 1
    assert len(reads) <= 6
    reads.clear()
    assert index.count({"$or": [{"text": {"$contains": f"<{n}>"}} for n in range(100)]}) == 100
    assert len(reads) == 500


@pytest.mark.parametrize(
    "names", [("lon", "lat"), ("pickupLongitude", "pickupLatitude"), ("LNG", "y")]
)
def test_a_frame_may_give_the_longitude_first(names):
    london, paris = (
        pd.DataFrame(np.radians([at]), columns=names)
        for at in [(-0.1278, 51.5074), (2.3522, 48.8566)]
    )
    index = annidx.build(london, metric="haversine")
    for query in paris, paris.iloc[0], paris[list(names[::-1])], paris.to_numpy()[:, ::-1]:
        assert 6371 * index.search(query).distances.item() == pytest.approx(343.5, abs=0.5)


def test_calibrating_on_a_billion_queries_reads_a_sample():
    index = annidx.build(points(9), kind="flat")
    index.calibrate(np.broadcast_to(points(1), (10**9, 4)))
    assert index.info()["sample_queries"] == 1024


def test_far_too_many_pairs_are_refused_from_a_sample():
    with pytest.raises(InputError, match=r"about 4\d\d,\d{3},\d{3} items"):
        annidx.build(points(30_000), kind="flat").pairs(100)
