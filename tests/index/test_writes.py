"""Writes, transactions, snapshots, copies and the life of a handle."""

import json
import pickle
import weakref

import numpy as np
import pytest

import annidx
from annidx.engine import field_types
from annidx.kinds.registry import find_kind
from annidx.storage import folder
from tests.stores import contents, points


def test_ids_count_up_from_the_largest_ever_used(path):
    index = annidx.create(path=path)
    assert index.add([[1], [2]]).tolist() == [0, 1]
    index.add([[3]], ids=[70])
    index.delete([70])
    assert index.add([[4]]).tolist() == [71]
    index.clear()
    assert annidx.open(path, writable=True).add([[5]]).tolist() == [72]


def test_upsert_replaces_the_whole_item_and_the_last_wins(index):
    ids = index.upsert([[20], [21], [22]], ids=[3, 11, 3], payloads=[{"x": 1}, {"x": 2}, None])
    assert ids.tolist() == [3, 11, 3]
    items = index.get([11, 3])
    assert (items.vectors.tolist(), items.payloads) == ([[21], [22]], [{"x": 2}, None])
    assert (len(index), index.count({"n": 3})) == (11, 0)


@pytest.mark.parametrize("ids", [[1, 2], [1, 10**12], ["a", "b"]])
def test_an_id_that_the_write_buffer_holds_many_times_means_its_newest_row(ids, place):
    index = annidx.create(path=place, id_type=type(ids[0]))
    for version in range(20):
        index.upsert([[version], [-version]], ids=ids)
        assert index.get(ids).vectors.tolist() == [[version], [-version]]
        assert index.search([0], among=ids[:1]).distances.tolist() == [version]
        assert len(index) == len(contents(index)[0]) == 2


def test_get_keeps_the_order_asked(index):
    assert index.get([7, 2, 7]).payloads == [{"n": 7}, {"n": 2}, {"n": 7}]
    assert index.get([7, 99, 2], missing="skip").ids.tolist() == [7, 2]
    with pytest.raises(KeyError, match="the id 99 is not"):
        index.get([7, 99])
    assert [id_ in index for id_ in (3, 99, "3", None, 2**70)] == [True] + [False] * 4


def test_delete_counts_what_went(index):
    assert index.delete([1, 1, 99]) == 1
    assert index.delete([]) == index.delete(where={"n": 1}) == len(index.add([])) == 0
    assert index.delete(where={"n": {"$lt": 4}}) == 3
    assert [batch.ids.tolist() for batch in index.items({"n": {"$ne": 5}})] == [[4, 6, 7, 8, 9]]


def test_items_come_in_batches_from_one_snapshot():
    index = annidx.build(points(10_000), kind="flat")
    batches = index.items()
    index.clear()
    assert [len(batch) for batch in batches] == [4096, 4096, 1808]


def test_a_transaction_that_fails_leaves_no_trace(index):
    before = contents(index)

    def fail():
        with index.transaction():
            index.add(points(500, 1))
            with index.transaction():
                index.delete([0])
            index.set_metadata({"a": 1})
            assert (len(index), index.metadata) == (509, {"a": 1})
            raise FileNotFoundError("the caller's own")

    with pytest.raises(FileNotFoundError, match=r"^the caller's own$"):
        fail()
    assert contents(index) == before


def test_a_transaction_survives_a_failure_that_is_caught_inside_it(index):
    def fail():
        with index.transaction():
            index.delete([1])
            index.upsert([[np.nan]], ids=[2])

    with index.transaction():
        index.delete([0])
        with pytest.raises(annidx.InputError):
            fail()
    assert [id_ in index for id_ in range(3)] == [False, True, True]


def test_a_snapshot_stays_as_it_was(index):
    before = contents(index)
    with index.snapshot() as view:
        index.delete([1, 2])
        index.compact()
        assert contents(view) == contents(pickle.loads(pickle.dumps(view))) == before
        assert view.search([1], k=1).ids.tolist() == [1]
        with pytest.raises(annidx.ReadOnlyError):
            view.clear()
    assert len(index) == 8


def test_save_makes_a_compact_copy(index, tmp_path):
    index.save(tmp_path / "first")
    before = contents(index)
    index.delete([1])
    index.add([[5]], payloads=[{"new": True}])
    index.save(tmp_path / "second")
    with pytest.raises(annidx.IndexExistsError):
        index.save(tmp_path / "first")
    assert contents(annidx.open(tmp_path / "first")) == before
    copy = annidx.open(tmp_path / "second")
    assert contents(copy) == contents(index)
    assert [copy.info()[name] for name in ("segments", "tail", "deleted")] == [1, 0, 0]


def test_a_stored_index_pickles_as_its_path_and_another_as_its_contents(index, place):
    index.add([[5]])
    copy = pickle.loads(pickle.dumps(index))
    assert contents(copy) == contents(index)
    copy.add([[6]])
    assert len(index) == (12 if place else 11)


def test_a_reader_refuses_every_write(path):
    annidx.build([[1]], path=path)
    reader = annidx.open(path)
    assert not reader.writable
    for write in (
        lambda: reader.add([[2]]),
        lambda: reader.upsert([[2]], ids=[0]),
        lambda: reader.delete([0]),
        lambda: reader.set_metadata({}),
        reader.clear,
        reader.compact,
        reader.transaction().__enter__,
    ):
        with pytest.raises(annidx.ReadOnlyError):
            write()


def test_a_closed_index_refuses_everything(index, path):
    with index:
        pass
    index.close()
    assert "closed" in repr(index)
    for use in len, pickle.dumps, annidx.Index.info, annidx.Index.verify, annidx.Index.clear:
        with pytest.raises(annidx.ClosedError):
            use(index)


def test_closing_abandons_a_transaction(path):
    index = annidx.create(path=path)

    def close_inside():
        with index.transaction():
            index.add([[1]])
            index.close()

    with pytest.raises(annidx.ClosedError):
        close_inside()
    assert annidx.open(path, writable=True, lock_timeout=0).add([[2]]).tolist() == [0]


def test_an_index_describes_itself(place):
    index = annidx.create(path=place, metric="manhattan", id_type=str)
    assert index
    assert (index.metric, index.kind, index.id_type, len(index)) == ("l1", "flat", str, 0)
    index.add([[1, 2]], ids=["a"])
    info = json.loads(json.dumps(index.info()))
    wanted = {"count": 1, "dim": 2, "dtype": "float64", "segments": 0, "requested_kind": "auto"}
    assert wanted.items() <= info.items()
    assert (info["format_version"], info["bytes"] > 0) == (3, True)
    assert "1 × 2, l1" in repr(index)


def test_auto_follows_the_data_as_it_grows(path, monkeypatch):
    def by_size(vectors, metric):
        return find_kind("flat" if len(vectors) < 1000 else "bbd")

    monkeypatch.setattr(field_types, "choose_kind", by_size)
    index = annidx.build(points(200), path=path, options={"leaf_size": 4})
    assert index.kind == "flat"
    for seed in range(20):
        index.add(points(200, seed=seed))
    assert annidx.open(path).kind == "bbd"


def test_a_progress_bar_comes_on_request(capsys):
    annidx.build(points(20), kind="flat")
    assert capsys.readouterr() == ("", "")
    annidx.build(points(20), kind="flat", progress=True, threads=1)
    out, err = capsys.readouterr()
    assert (out, "20/20" in err) == ("", True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_dtype_that_a_later_commit_settles_is_stored(path, dtype):
    index = annidx.create(2, path=path)
    index.set_metadata({"first": "commit"})
    index.add(np.array([[0.1, 0.2]], dtype))
    reopened = annidx.open(path, writable=True)
    assert reopened.info()["dtype"] == np.dtype(dtype).name
    reopened.add(np.ones((1, 2), np.float32))
    assert reopened.get([0]).vectors.tolist() == np.array([[0.1, 0.2]], dtype).tolist()


def test_saving_an_index_over_itself_loses_no_write(path, monkeypatch):
    index, claiming = annidx.build([[0]], path=path, kind="flat"), folder.claiming

    def after_another_write(*arguments):
        annidx.open(path, writable=True).add([[1]])
        return claiming(*arguments)

    monkeypatch.setattr(folder, "claiming", after_another_write)
    index.save(path, overwrite=True)
    assert len(index) == 2


def test_a_result_keeps_its_payloads_and_no_more_of_an_old_snapshot(index):
    index.add([[20]], payloads=[{"n": 20}])
    index.delete([0])
    results = index.search([20], k=2), index.search([[20]], k=2), index.search_radius([20], 11)
    old = index._store.read()
    gone = [
        weakref.ref(held)
        for held in (old, old.flushed[0].deleted_rows, old.buffer.segment.vectors.base)
    ]
    del old
    index.clear()
    assert [reference() for reference in gone] == [None] * 3
    both = [{"n": 20}, {"n": 9}]
    assert [result.payloads for result in results] == [both, [both], both]
