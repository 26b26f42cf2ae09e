"""A graph that was built in bulk: the work of a walk, and what must stay reachable."""

import numpy as np
import pytest

import annidx
from annidx.kernels.collector import BYTES, DISTANCES, FOUND
from annidx.kernels.pieces import whole
from annidx.kinds.calibration.tables import BUDGET, MISSED, K
from annidx.kinds.graph import layout
from annidx.kinds.graph.graph import ProximityGraph
from annidx.kinds.graph.layers import Layers
from annidx.payloads.filter_parser import parse_filter
from tests.graph.harness import (
    DIM,
    QUERIES,
    ROWS,
    assert_all_reachable,
    collected,
    hops,
    planned,
    recall_of,
    segments_of,
    view,
    walked,
)
from tests.kinds.harness import build, calibrated, frozen


@pytest.fixture(scope="module")
def index():
    payloads = ({"lot": n % 1000, "x": row[0]} for n, row in enumerate(ROWS[:8000]))
    return annidx.build(ROWS[:8000], kind="graph", payloads=payloads)


def test_a_walk_takes_few_hops_and_a_larger_budget_finds_more(index):
    near, far = (walked(index, QUERIES, 10, budget)[0] for budget in (1.0, 4.0))
    assert 0.85 < recall_of(index, near) < recall_of(index, far) > 0.99
    assert 10 < hops(index, near) < 50 < hops(index, far) < 200
    assert far.tally[:, DISTANCES].mean() < 25
    assert near.tally[:, BYTES].mean() < planned(index, QUERIES, None).tally[:, BYTES].mean() / 4


@pytest.mark.parametrize(("method", "longest"), [("probes", 2.0), ("walks", 1.5)])
def test_calibration_takes_short_steps_through_the_recalls_that_may_be_asked(method, longest):
    noise = np.random.default_rng(0).standard_normal((8200, DIM), np.float32)
    if method == "probes":
        table = calibrated(build("cluster", noise[200:]), "cluster", noise[:200]).arrays[method]
    else:
        own = view(annidx.build(noise[200:], kind="graph", sample_queries=noise[:200]))
        table = own.calibrate()[method]
    before, after = table[:-1], table[1:]
    asked = (before[:, K] == after[:, K]) & (before[:, MISSED] < 0.7)
    assert before[asked, MISSED].max() > 0.4
    assert (after[asked, BUDGET] / before[asked, BUDGET]).max() == pytest.approx(longest)


def test_a_walk_gives_up_early_where_no_row_is_eligible(index):
    stored = view(index).parts[0].segment.vectors
    far_away = np.linalg.norm(stored - QUERIES[0], axis=1).argsort().argsort() >= 7000
    found, given_up = walked(index, QUERIES[:1], 10, 1.0, far_away, fewest=0.05)
    assert (given_up, found.tally[0, FOUND]) == ([0], 0)
    assert hops(index, found) < 60


def test_a_few_rows_are_scanned_by_their_codes(index):
    own, rows = view(index), np.arange(0, 8000, 16, dtype=np.int32)
    scan, segments = own.graph.scan, segments_of(own)
    found, _ = collected(index, QUERIES, 10, lambda *given: scan(segments, rows, *given))
    assert recall_of(index, found, among=index._store.read().ids_at(rows)) > 0.995
    assert found.tally[:, DISTANCES].mean() < 25


@pytest.mark.parametrize("share", [0.9, 0.5, 0.1, 0.02, 0.001])
@pytest.mark.parametrize("field", ["lot", "x"])
def test_a_filter_reads_a_few_times_the_bytes_of_no_filter(index, field, share):
    where = {field: {"$lt": 1000 * share if field == "lot" else np.quantile(ROWS[:8000, 0], share)}}
    found = planned(index, QUERIES, 0.95, parse_filter(where).condition)
    assert recall_of(index, found, where=where) > 0.935 * min(1, index.count(where) / 10)
    assert found.tally[:, BYTES].mean() < 6 * planned(index, QUERIES, 0.95).tally[:, BYTES].mean()


SHAPES = {
    "copies": lambda rng: np.vstack([ROWS[:2000].repeat(3, 0), ROWS[[2000] * 600]]),
    "near copies": lambda rng: ROWS[:700].repeat(10, 0) + rng.normal(0, 0.002, (7000, DIM)),
    "far clusters": lambda rng: ROWS[:6000] + 300 * ROWS[rng.integers(600, size=6000)],
    "outliers": lambda rng: ROWS[:6000] * np.where(np.arange(6000) % 999, 1, 1e20)[:, None],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_row_is_reachable(shape):
    index = annidx.build(SHAPES[shape](np.random.default_rng(0)).astype(np.float32), kind="graph")
    assert_all_reachable(index)
    if shape == "copies":
        found, _ = walked(index, ROWS[[5, 2000]], 3, 2.0)
        assert not found.distances.any()


def with_nodes(index, nodes):
    return Layers(view(index).graph.layers.base._replace(nodes=frozen(nodes)), [], 8000)


def test_verify_finds_a_row_that_no_edge_leads_to(index):
    nodes = whole(view(index).graph.layers.flattened())
    edges = nodes[:, -DIM - layout.DEGREE : -DIM]
    edges[edges & 0xFFFFFF == 77] = 78
    with pytest.raises(annidx.CorruptIndexError, match="can be reached"):
        with_nodes(index, nodes).verify()


@pytest.mark.parametrize("fill", [0x00, 0xFF, None], ids=["zeros", "ones", "noise"])
def test_damaged_nodes_cannot_send_a_walk_astray(index, fill):
    sound = view(index).graph
    raw = (nodes := whole(sound.layers.flattened())).view(np.uint8)
    noise = np.random.default_rng(0).integers(256, size=raw.shape, dtype=np.uint8)
    raw[:] = noise if fill is None else fill
    damaged = ProximityGraph(with_nodes(index, nodes), sound.items, sound.metric)
    found, _ = walked(index, QUERIES[:20], 5, 2.0, graph=damaged)
    for rows, tally in zip(found.rows, found.tally, strict=True):
        assert np.isin(rows[: int(tally[FOUND])], np.arange(8000)).all()


def test_threads_change_nothing_and_the_bar_moves_within_a_segment(capsys, monkeypatch):
    steps = []
    monkeypatch.setattr("tqdm.tqdm.update", lambda bar, rows: steps.append(rows))
    one, two = (
        view(annidx.build(ROWS[:6000], kind="graph", threads=threads, progress=True)).graph.layers
        for threads in (1, 2)
    )
    np.testing.assert_array_equal(whole(one.flattened()), whole(two.flattened()))
    assert sum(0 < rows < 3000 for rows in steps) >= 6
