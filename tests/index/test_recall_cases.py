"""`recall` under copies, deletions, filters and unlike queries, through the public API."""

import numpy as np
import pytest

import annidx
from annidx.kernels.collector import new_collector
from annidx.kinds.graph import kind as graph
from annidx.search.plan import plan_for

TOLERANCE = 0.015
CENTRES, SCALES = np.random.default_rng(0).normal(size=(40, 96)), np.arange(1, 97) ** -0.5

pytestmark = pytest.mark.parametrize("kind", ["cluster", "graph"], scope="module")


def draw(count, seed):
    """Rows around 40 centres, and the topic of each."""
    rng = np.random.default_rng(seed)
    topics = rng.integers(40, size=count)
    return ((CENTRES[topics] + rng.normal(size=(count, 96))) * SCALES).astype(np.float32), topics


QUERIES = draw(1000, 1)[0]


@pytest.fixture(scope="module", autouse=True)
def _small_graphs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graph, "FEWEST_ROWS", 1)
        yield


@pytest.fixture(scope="module")
def topics(kind):
    rows, topics = draw(24_000, 2)
    payloads = ({"topic": topics[n], "lot": n % 100, "x": rows[n, 0]} for n in range(len(rows)))
    return annidx.build(rows, kind=kind, payloads=payloads)


def assert_delivered(index, ks=(1, 10), recalls=(0.5, 0.9, 0.99), queries=QUERIES, **filters):
    """Returns the share of the searches that left the exact path."""
    unproved = []
    for k in ks:
        some = queries[: 1000 if k <= 10 else 60]
        true = index.search(some, k, **filters).distances[:, -1:]
        for recall in recalls:
            # In a batch, so small an index may be searched exactly.
            found = [
                index.search(few, k, recall=recall, threads=1, **filters)
                for few in some.reshape(-1, 5, 96)
            ]
            delivered = (np.vstack([each.distances for each in found]) <= true).mean()
            assert delivered >= recall - TOLERANCE, (k, recall)
            unproved.append(found[0].eps[0] == np.inf)
    return np.mean(unproved)


def test_any_k(topics):
    assert assert_delivered(topics, ks=(1, 3, 10, 40, 100, 1000)) > 0.6


@pytest.mark.parametrize(
    "filters",
    [
        {"where": {"lot": {"$lt": 50}}},
        {"where": {"lot": 7}},
        {"where": {"topic": {"$lt": 8}}},
        {"where": {"x": {"$gt": 1.0}}},
        {"among": np.arange(0, 24_000, 5)},
    ],
    ids=["half", "few", "topics", "one side", "among"],
)
def test_filters(topics, filters):
    assert_delivered(topics, recalls=(0.9, 0.99), **filters)


def test_a_wide_filter_leaves_recall_on(topics):
    assert topics.search(QUERIES[0], recall=0.9, where={"lot": {"$lt": 50}}).eps == np.inf


def test_deleting_topics(topics, tmp_path):
    topics.save(tmp_path)
    index = annidx.open(tmp_path, writable=True)
    index.delete(where={"lot": {"$lt": 20}})
    assert not index._store.read().has_gaps
    index.delete(where={"topic": {"$lt": 18}})
    assert_delivered(index)
    index.compact()
    assert_delivered(annidx.open(tmp_path))
    index.calibrate(None)
    assert not index._store.read().has_gaps


@pytest.mark.parametrize(("copies", "noise"), [(3, 0.0), (2, 0.1)])
def test_copies(kind, copies, noise):
    rows = draw(6000, 3)[0].repeat(copies, axis=0)
    rows += noise * SCALES * np.random.default_rng(0).normal(size=rows.shape)
    assert assert_delivered(annidx.build(rows, kind=kind), recalls=(0.5, 0.95)) > 0.7


def work(index, queries, recall):
    snapshot, best = index._store.read(), new_collector(len(queries), 10)
    plan_for(snapshot, None, None).run(queries.astype(float), best, 0.0, recall)
    return snapshot.parts[0].segment.searcher._tree.cost(best.tally.mean(axis=0))


def test_unlike_queries(kind):
    rng = np.random.default_rng(4)
    queries = (rng.normal(size=(1500, 96)) + 20 * np.eye(96)[50]).astype(np.float32)
    index = annidx.build(draw(12_000, 5)[0], kind=kind, metric="ip")
    assert work(index, queries[:250], 0.95) < 1.1 * work(index, queries[:250], None)
    index.calibrate(queries[1000:])
    assert_delivered(index, queries=queries)
