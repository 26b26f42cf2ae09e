"""Whole graphs: the work of a walk, and what must stay reachable."""

import numpy as np
import pytest

import annidx
from annidx.kernels.collector import BYTES, DISTANCES, FOUND
from annidx.kinds.calibration.tables import BUDGET, MISSED, K
from annidx.kinds.graph import kind as graph_kind
from annidx.kinds.graph import layout
from annidx.kinds.graph.graph import NODES
from tests.graph import twins
from tests.kinds.harness import build, calibrated, frozen, search
from tests.kinds.test_quantized import embeddings

POINTS, DIM = embeddings(8200, 128).astype(np.float32), 128
QUERIES, ROWS = POINTS[:200], POINTS[200:]


@pytest.fixture(scope="module", autouse=True)
def _small_graphs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graph_kind, "FEWEST_ROWS", 1)
        yield


@pytest.fixture(scope="module")
def index():
    return calibrated(build("graph", ROWS), "graph")


def walked(index, queries, k, budget, eligible=None, fewest=0.0):
    """The result of the walk alone, and the queries that it gave up."""
    given_up = []

    class Walker:
        metric = index.metric

        def search_probably(self, queries, best, mask, _):
            given_up.extend(index._graph.walk(queries, best, mask, budget, 30_000, fewest))

    return search(Walker(), queries, k, eligible=eligible, recall=0.5), given_up


def hops(index, found):
    other_bytes = found.tally[:, BYTES] - found.tally[:, DISTANCES] * index.vectors.strides[0]
    return other_bytes.mean() / index.arrays[NODES].strides[0]


def test_a_walk_takes_few_hops_and_a_larger_budget_finds_more(index):
    exact = search(index, QUERIES, 10)
    near, far = (walked(index, QUERIES, 10, budget)[0] for budget in (1.0, 4.0))
    recalls = [(found.distances <= exact.distances[:, -1:]).mean() for found in (near, far)]
    assert 0.85 < recalls[0] < recalls[1] > 0.99
    assert 10 < hops(index, near) < 50 < hops(index, far) < 200
    assert far.tally[:, DISTANCES].mean() < 25
    assert near.tally[:, BYTES].mean() < exact.tally[:, BYTES].mean() / 4


@pytest.mark.parametrize(("method", "longest"), [("probes", 2.0), ("walks", 1.5)])
def test_calibration_takes_short_steps_through_the_recalls_that_may_be_asked(method, longest):
    noise = np.random.default_rng(0).standard_normal((8200, DIM), np.float32)
    table = calibrated(build("graph", noise[200:]), "graph", noise[:200]).arrays[method]
    before, after = table[:-1], table[1:]
    asked = (before[:, K] == after[:, K]) & (before[:, MISSED] < 0.7)
    assert before[asked, MISSED].max() > 0.4
    assert (after[asked, BUDGET] / before[asked, BUDGET]).max() == pytest.approx(longest)


def test_a_walk_gives_up_early_where_no_row_is_eligible(index):
    far_away = np.linalg.norm(index.vectors - QUERIES[0], axis=1).argsort().argsort() >= 7000
    found, given_up = walked(index, QUERIES[:1], 10, 1.0, far_away, fewest=0.05)
    assert (given_up, found.tally[0, FOUND]) == ([0], 0)
    assert hops(index, found) < 60


def test_a_few_rows_are_scanned_by_their_codes(index):
    rows = np.arange(0, 8000, 16)

    class Scanner:
        metric = index.metric

        def search_probably(self, queries, best, _, recall):
            index._graph.scan(queries, best, rows)

    found = search(Scanner(), QUERIES, 10, recall=0.5)
    exact = search(index, QUERIES, 10, eligible=np.arange(8000) % 16 == 0)
    assert (found.rows == exact.rows).mean() > 0.995
    assert found.tally[:, DISTANCES].mean() < 25


def reachable(index):
    nodes, size = index.arrays[NODES], len(index.vectors)
    lists = np.array(
        [
            [*twins.neighbours(node, DIM), node[layout.NEXT_COPY] or row]
            for row, node in enumerate(nodes)
        ]
    )
    return twins.reachable(lists, lists[size:, :-1].ravel().tolist())


SHAPES = {
    "copies": lambda rng: np.vstack([ROWS[:2000].repeat(3, 0), ROWS[[2000] * 600]]),
    "near copies": lambda rng: ROWS[:700].repeat(10, 0) + rng.normal(0, 0.002, (7000, DIM)),
    "far clusters": lambda rng: ROWS[:6000] + 300 * ROWS[rng.integers(600, size=6000)],
    "outliers": lambda rng: ROWS[:6000] * np.where(np.arange(6000) % 999, 1, 1e20)[:, None],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_row_is_reachable(shape):
    rows = SHAPES[shape](np.random.default_rng(0)).astype(np.float32)
    index = calibrated(build("graph", rows), "graph")
    assert reachable(index) == set(range(len(rows)))
    index.verify()
    if shape == "copies":
        found, _ = walked(index, ROWS[[5, 2000]], 3, 2.0)
        assert not found.distances.any()


def test_every_live_row_is_reachable_after_churn():
    index, rng = annidx.build(ROWS[:6000], kind="graph"), np.random.default_rng(0)
    for start in range(6000, 8000, 500):
        index.delete(rng.choice(6000, 500))
        index.upsert(ROWS[start : start + 500], ids=rng.choice(9000, 500, replace=False))
    for batch in index.items():
        found = [index.search(vector, 1, recall=0.99).ids[0] for vector in batch.vectors[::4]]
        assert (found == batch.ids[::4]).mean() > 0.99
    index.verify()  # Which checks that every row can be reached.


def test_verify_finds_a_row_that_no_edge_leads_to(index):
    nodes = index.arrays[NODES].copy()
    edges = nodes[:, -DIM - layout.DEGREE : -DIM]
    edges[edges & layout.ROW_MASK == 77] = 78
    with pytest.raises(annidx.CorruptIndexError, match="can be reached"):
        type(index)(index.vectors, index.arrays | {NODES: frozen(nodes)}, index.metric).verify()


@pytest.mark.parametrize("fill", [0x00, 0xFF, None], ids=["zeros", "ones", "noise"])
def test_damaged_nodes_cannot_send_a_walk_astray(index, fill):
    nodes = index.arrays[NODES].copy()
    raw = nodes.view(np.uint8)
    raw[:] = (
        np.random.default_rng(0).integers(256, size=raw.shape, dtype=np.uint8)
        if fill is None
        else fill
    )
    damaged = type(index)(index.vectors, index.arrays | {NODES: frozen(nodes)}, index.metric)
    found, _ = walked(damaged, QUERIES[:20], 5, 2.0)
    for rows, tally in zip(found.rows, found.tally, strict=True):
        assert np.isin(rows[: int(tally[FOUND])], np.arange(8000)).all()


def test_threads_change_nothing_and_the_bar_moves_within_a_segment(capsys, monkeypatch):
    steps = []
    monkeypatch.setattr("tqdm.tqdm.update", lambda bar, rows: steps.append(rows))
    one, two = (
        annidx.build(ROWS[:6000], kind="graph", threads=threads, progress=True)
        ._store.read()
        .parts[0]
        .segment.calibrated.arrays
        for threads in (1, 2)
    )
    np.testing.assert_array_equal(one[NODES], two[NODES])
    assert sum(0 < rows < 3000 for rows in steps) >= 6
