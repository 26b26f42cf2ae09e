"""One graph through writes: rows join it, dead nodes leave it, and it stays about as quick."""

import shutil
from collections import Counter

import numpy as np
import pytest

import annidx
from annidx.engine import builder
from annidx.engine.graph import upkeep
from annidx.engine.merge import jobs, policy
from annidx.kernels.collector import BYTES
from tests.graph.harness import (
    DIM,
    QUERIES,
    ROWS,
    assert_all_reachable,
    planned,
    recall_of,
    view,
    walked,
)
from tests.storage.samples import FIXTURES
from tests.storage.test_damage import flipped

pytestmark = pytest.mark.usefixtures("walks_preferred")


@pytest.fixture
def done(monkeypatch):
    """Counts the steps of upkeep by their names."""
    counts = Counter()

    monkeypatch.setattr(jobs, "_CALIBRATE_FROM_NEW", 0.3)  # It is most of a test's time.

    def counting(name, step):
        return lambda *given: counts.update([name]) or step(*given)

    for name in "built", "linked", "repaired", "flattened", "with_fewer_patches":
        monkeypatch.setattr(upkeep, name, counting(name, getattr(upkeep, name)))
    return counts


def stream(index, rows, ids=None):
    for start in range(0, len(rows), 250):
        some = slice(start, start + 250)
        index.add(rows[some]) if ids is None else index.upsert(rows[some], ids=ids[some])
        index._merger.settle()


def assert_nearly_as_good_as_bulk(index, times):
    found = planned(index, QUERIES, 0.95)
    assert recall_of(index, found) > 0.935
    bulk = annidx.build(index.page(limit=len(index)).vectors, kind="graph", metric=index.metric)
    assert (
        found.tally[:, BYTES].mean() < times * planned(bulk, QUERIES, 0.95).tally[:, BYTES].mean()
    )


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
def test_new_rows_join_the_graph_without_a_rebuild(metric, done, tmp_path):
    index = annidx.build(ROWS[:3000], path=tmp_path, kind="graph", metric=metric)
    stream(index, ROWS[3000:6000])
    index.close()
    assert (done["built"], done["linked"]) == (1, 12)
    assert done["flattened"]
    index = annidx.open(tmp_path)
    assert index.info()["segments"] > 1
    assert_all_reachable(index)
    assert_nearly_as_good_as_bulk(index, 1.5)
    edges_in = np.bincount(view(index).graph.layers.edge_lists()[0].ravel())
    assert np.quantile(edges_in, 0.1) >= 10


def test_walks_aim_higher_while_new_nodes_are_not_calibrated():
    index = annidx.build(ROWS[:3000], kind="graph")
    before = view(index).walk_plan(10, 0.9)
    stream(index, ROWS[3000:3750])
    own = view(index)
    assert own.stored.uncalibrated_share == 0.2
    assert own.tables.plan(10, 0.9, False).cost == before.cost < own.walk_plan(10, 0.9).cost


def test_a_tree_is_not_calibrated_where_a_graph_serves():
    served, alone = (annidx.build(ROWS[:8000], kind=kind) for kind in ("graph", "cluster"))
    segments = [index._store.read().flushed[0].segment for index in (served, alone)]
    assert ["probes" in segment.calibrated.arrays for segment in segments] == [False, True]
    assert view(served).walk_plan(10, 0.9)


def test_one_graph_spans_segments_that_are_full(monkeypatch):
    monkeypatch.setattr(builder, "SEGMENT_VECTOR_BYTES", 2000 * 4 * DIM)
    index = annidx.build(ROWS[:8000], kind="graph")
    assert len(view(index).parts) == index.info()["segments"] >= 4
    assert_all_reachable(index)
    monkeypatch.undo()
    assert_nearly_as_good_as_bulk(index, 1.2)


def test_deleted_rows_are_repaired_and_never_returned(done):
    index, rng = annidx.build(ROWS[:6000], kind="graph"), np.random.default_rng(0)
    before, answers = index.snapshot(), index.search(QUERIES, recall=0.9).ids
    stream(index, ROWS[6000:9000], ids=rng.permutation(6000))
    assert (done["built"], done["repaired"] > 1) == (1, True)
    assert view(index).stored.size < 7200
    assert_all_reachable(index)
    found = index.search(QUERIES, recall=0.9)
    true = np.linalg.norm(index.get(found.ids[:, 0]).vectors - QUERIES, axis=1)
    np.testing.assert_allclose(found.distances[:, 0], true, rtol=1e-5)
    np.testing.assert_array_equal(before.search(QUERIES, recall=0.9).ids, answers)
    assert_nearly_as_good_as_bulk(index, 1.5)


NEW_ROWS = {
    "copies": lambda rng, turn: ROWS[rng.integers(40, size=250)],
    "far clusters": lambda rng, turn: ROWS[:250] + 300 * ROWS[5 * turn + rng.integers(5, size=250)],
    "outliers": lambda rng, turn: (
        rng.permutation(ROWS)[:250] * 1e4 ** (rng.random((250, 1)) < 0.02)
    ),
}


@pytest.mark.parametrize("shape", NEW_ROWS)
def test_every_live_row_is_reachable_after_long_churn(shape, done, monkeypatch):
    monkeypatch.setattr(jobs, "MOST_PATCHES", 2)
    index, rng = annidx.build(ROWS[:3000], kind="graph"), np.random.default_rng(0)
    with monkeypatch.context() as patch:  # Only the last calibration is used.
        patch.setattr(upkeep, "calibrated", lambda snapshot, *_: snapshot)
        patch.setattr(jobs, "_CALIBRATE_FROM_NEW", np.inf)
        for turn in range(16):
            rows = NEW_ROWS[shape](rng, turn).astype(np.float32)
            stream(index, rows, ids=rng.permutation(3000)[:250])
            index.verify()
    index._merger.settle()
    assert (done["built"], done["repaired"] > 3, done["with_fewer_patches"] > 0) == (1, True, True)
    assert_all_reachable(index)
    stored = index.page(limit=3000).vectors[::5]
    assert (index.search(stored, 1, recall=0.95).distances == 0).mean() > 0.935
    if shape != "far clusters":  # Within which codes tell no rows apart, so that the trees answer.
        assert (walked(index, stored, 1, 3.0)[0].distances == 0).mean() > 0.9


def test_the_rows_that_wait_for_the_graph_make_a_backlog(monkeypatch):
    monkeypatch.setattr(policy, "BACKLOG_BYTES", 1)
    index = annidx.build(ROWS[:3000], kind="graph")
    with index.transaction():
        index.add(ROWS[3000:3240])
        waiting = index._store.read()
    index._merger.settle()
    assert jobs.linking_backlog(waiting, list(waiting.flushed)) == pytest.approx(4)
    monkeypatch.setattr(jobs, "_UNLINKED_BACKLOG", 0.001)
    assert jobs.linking_backlog(waiting, list(waiting.flushed)) == 9
    settled = index._store.read()
    assert jobs.linking_backlog(settled, list(settled.flushed)) == 0


def test_two_writers_extend_one_graph(tmp_path):
    one = annidx.build(ROWS[:3000], path=tmp_path, kind="graph")
    with one, annidx.open(tmp_path, writable=True) as other:
        for turn, rows in enumerate(np.split(ROWS[3000:5000], 8)):
            (one, other)[turn % 2].add(rows)
    assert_all_reachable(annidx.open(tmp_path))


def test_compact_leaves_nothing_of_a_deleted_row_and_other_kinds_have_no_graph(tmp_path):
    index = annidx.build(ROWS[:3000], path=tmp_path, kind="graph")
    stream(index, ROWS[3000:3250], ids=np.arange(250))
    index.compact()
    assert (view(index).stored.size, len(view(index).stored.layers)) == (3000, 1)
    index.compact(kind="cluster")
    assert index._store.read().graph is None
    index.compact(kind="graph")
    assert_all_reachable(index)
    index.delete(range(2900))
    index.close()
    assert annidx.open(tmp_path)._store.read().graph is None


def test_a_copy_keeps_the_graph(tmp_path, done):
    index = annidx.build(ROWS[:3000], kind="graph")
    stream(index, ROWS[3000:3500])
    index.save(tmp_path)
    assert_all_reachable(copy := annidx.open(tmp_path))
    assert recall_of(copy, planned(copy, QUERIES, 0.95)) > 0.935


def test_a_damaged_node_is_not_copied_and_blocks_no_write(tmp_path):
    index = annidx.build(ROWS[:3000], path=tmp_path, kind="graph")
    base = view(index).stored.layers[0]
    offset = base.entry["arrays"]["graph/graph"]["offset"] + 4 * (16 + DIM // 8) + 2
    index.close()
    with flipped(tmp_path / base.name, offset, 0x80):  # An edge now leads far past the last node.
        path = shutil.copytree(tmp_path, tmp_path / "copy", ignore=lambda *_: ["copy"])
    with annidx.open(path, writable=True) as index:
        stream(index, ROWS[:250] + 0.1)
        stream(index, view(index).parts[0].segment.vectors[[0] * 250])
        assert "CorruptIndexError" in index.info()["merge_error"]
    index = annidx.open(path, writable=True)
    assert not index.search(ROWS[:250] + 0.1, 1, recall=0.9).distances.any()
    index.compact()
    assert_all_reachable(index)


def test_a_patched_graph_of_format_3_is_walked_and_then_extended(tmp_path, done):
    shutil.unpack_archive(FIXTURES / "format-3-states.tar.xz", tmp_path, filter="data")
    with annidx.open(tmp_path / "patched/index", writable=True) as index:
        queries = index.page(limit=200).vectors[:, ::-1]
        assert recall_of(index, planned(index, queries, 0.9), queries) >= 0.885
        assert recall_of(index, walked(index, queries, 10, 3.0)[0], queries) > 0.95
        stream(index, queries)
        assert (done["built"], done["linked"]) == (0, 1)
        assert not walked(index, queries, 1, 3.0)[0].distances.any()


def test_a_graph_of_format_2_is_walked_and_then_extended(tmp_path, done):
    shutil.unpack_archive(FIXTURES / "format-2-graph.tar.xz", tmp_path, filter="data")
    path = max(tmp_path.glob("*/index"), key=lambda own: len(annidx.open(own)))
    with annidx.open(path, writable=True) as index:
        size, rows = view(index).stored.size, index.page(limit=250).vectors
        assert not walked(index, rows, 1, 3.0)[0].distances.any()
        assert view(index).stored.uncalibrated_share == 0  # Or no search would choose a walk.
        index.add(rows + 0.01)
    index = annidx.open(path)
    index.verify()
    assert (done["built"], view(index).stored.size >= size + 250) == (0, True)


@pytest.mark.usefixtures("walks_preferred")
def test_a_field_keeps_its_graph_in_a_table_of_its_own(tmp_path):
    payloads, options = [{"n": n % 2} for n in range(2000)], {"recall": 0.9, "where": {"n": 1}}
    index = annidx.build(ROWS[:2000], path=tmp_path, kind="graph", payloads=payloads)
    epoch, before = index._store.read().graph.epoch, index.search(QUERIES, **options)
    index.add([None])
    assert np.array_equal(index.search(QUERIES, **options).ids, before.ids)
    index.add(ROWS[2000:2300])
    index.close()
    index = annidx.open(tmp_path)
    graph = index._store.read().fields["vector"].graph
    assert (graph.epoch, graph.size) == (epoch, 2300)
    index.verify()


def test_closing_flattens_the_graph_and_leaves_large_merges_to_the_next_writer(
    tmp_path, monkeypatch
):
    def state():
        index = annidx.open(tmp_path)
        assert (index.info()["unindexed"], view(index).stored.size) == (
            0,
            len(index) - index.info()["tail"],
        )
        return index.info()["segments"], len(view(index).stored.layers)

    monkeypatch.setattr("annidx.engine.merge.scheduler.Merger._start", lambda *_: None)
    monkeypatch.setattr(policy, "_OUTWEIGH_WHILE_LOADING", 0.1)
    with annidx.build(ROWS[:2000], path=tmp_path, kind="graph") as index:
        index.add(ROWS[2000:2300])
    assert state() == (2, 1)
    with annidx.open(tmp_path, writable=True) as index:
        index.add(ROWS[2300])
    assert state() == (1, 1)
