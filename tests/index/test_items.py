"""Changing payloads, listing by pages, and the everyday forms of items."""

import datetime as dt
import warnings
from functools import partial
from itertools import repeat
from uuid import UUID

import pandas as pd
import pytest

import annidx
from annidx import IdNotFoundError, InputError
from annidx.engine.snapshot import Part


def test_update_sets_keys_or_replaces_and_keeps_the_vector(index):
    index.update([3, 4, 3, 5], [{"tag": "a"}, {"n": None}, {"more": {1}}, None])
    index.update([6, 7], iter([{"only": 1}, None]), replace=True)
    items = index.get([3, 4, 5, 6, 7])
    changed = [{"n": 3, "tag": "a", "more": [1]}, {"n": None}, {"n": 5}, {"only": 1}, None]
    assert (items.payloads, items.vectors.ravel().tolist()) == (changed, [3, 4, 5, 6, 7])
    assert (len(index), index.search([0], where={"tag": "a"}).ids.tolist()) == (10, [3])


def test_a_long_update_goes_in_pieces(index, monkeypatch, short_buffer):
    monkeypatch.setattr("annidx.engine.updating.PIECE_BYTES", 8)
    monkeypatch.setattr("annidx.engine.builder.SEGMENT_TEXT_BYTES", 20)
    index.update([*range(10), 0, 9, 0], ({f"k{at}": at} for at in range(13)))
    items = index.page()
    assert items.vectors.ravel().tolist() == items.ids.tolist() == list(range(10))
    assert items.payloads[:2] == [{"n": 0, "k0": 0, "k10": 10, "k12": 12}, {"n": 1, "k1": 1}]


def test_the_pages_of_a_filter_work_it_out_once(index, monkeypatch):
    assert index.page({"n": {"$gt": 2}}, limit=2).ids.tolist() == [3, 4]
    monkeypatch.delattr(Part, "mask")
    assert index.page({"n": {"$gt": 2}}, limit=2, after=4).ids.tolist() == [5, 6]


@pytest.mark.parametrize(
    ("ids", "payloads", "error", "message"),
    [
        ([1, 99], [{"a": 1}] * 2, IdNotFoundError, "99"),
        ([1, 2], [{"a": 1}], InputError, "2 ids but 1 payloads"),
        ([1], repeat({"a": 1}), InputError, "1 ids but more payloads"),
        ([1], {"a": 1}, InputError, "must be a list with a dict or None for each id"),
        ([1, 2], [{"a": 1}, {"a": b""}], InputError, "row 1, at key 'a'"),
        ([1, 2], [{"a": 1}, "text"], InputError, "row 1 must be a dict"),
    ],
)
def test_a_refused_update_changes_nothing(index, ids, payloads, error, message):
    with pytest.raises(error, match=message):
        index.update(ids, payloads)
    assert index.get([1, 2]).payloads == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize("id_type", [int, str])
@pytest.mark.parametrize("where", [None, {"rare": True}])
def test_pages_list_every_match_once_in_order(id_type, where, short_buffer):
    index, held = annidx.create(kind="flat", dtype="float32", id_type=id_type), {}
    assert len(index.page()) == 0
    for numbers in range(200, -50, -1), range(0, 300, 7), [5, 5, 400]:
        new = {id_type(n): {"rare": n % 20 == 0} for n in numbers}
        index.upsert([[1.0]] * len(new), ids=list(new), payloads=list(new.values()))
        held |= new
    index.delete([id_type(20)])
    del held[id_type(20)]
    listed = []
    while len(page := index.page(where, limit=3, after=listed[-1] if listed else None)):
        assert page.payloads == [held[id_] for id_ in page.ids]
        listed += page.ids.tolist()
    assert listed == sorted(id_ for id_ in held if not where or held[id_]["rare"])


def test_bad_pages(index):
    for bad in {"limit": 0}, {"after": "3"}:
        with pytest.raises(InputError, match=next(iter(bad))):
            index.page(**bad)


def test_one_vector_is_one_row_and_a_uuid_is_a_string():
    first, second = UUID(int=1), UUID(int=2)
    index = annidx.build([[0, 0]], ids=[first], kind="flat", dtype="float32")
    assert index.add([3, 4], ids=[second]).tolist() == [str(second)]
    index.upsert(pd.Series([6, 8]), ids=[second], payloads=[{"of": first}])
    assert first in index
    assert index.neighbors(first, where={"of": first}).distances.tolist() == [10]


def test_a_frame_that_has_been_through_parquet(index, tmp_path):
    times = pd.to_datetime(["2024-01-01 09:00", None]).tz_localize("Asia/Tokyo")
    pd.DataFrame({"at": times, "tags": [["a", "b"], []]}).to_parquet(tmp_path / "a.parquet")
    index.update([0, 1], pd.read_parquet(tmp_path / "a.parquet").to_dict("records"), replace=True)
    stored = [{"at": "2024-01-01T00:00:00+00:00", "tags": ["a", "b"]}, {"at": None, "tags": []}]
    assert index.get([0, 1]).payloads == stored
    assert index.count({"at": {"$gte": dt.date(2024, 1, 1), "$lt": dt.date(2024, 1, 2)}}) == 1
    assert index.count({"at": times[0]}) == 1


def test_a_filter_on_id_points_to_among(index):
    with pytest.warns(UserWarning, match="among or exclude"):
        assert len(index.search([0], where={"$or": [{"id": 1}]}).ids) == 0
    for call in index.count, index.page, partial(index.count_radius, [0], 1):
        with pytest.warns(UserWarning, match="among or exclude") as caught:
            call(where={"id": 1})
        assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(annidx.InputError, match="pass ids"):
        index.delete(where={"id": 1})
    assert index.unknown_fields({"n": 1, "$not": {"id": 1, "n.m": 2}}) == ["id", "n.m"]
    index.update([2], [{"id": 1}])
    with warnings.catch_warnings(action="error"):
        assert index.count({"id": 1}) == 1
