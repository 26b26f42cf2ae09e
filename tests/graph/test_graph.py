"""A graph that was built in bulk: the work of a walk, and what must stay reachable."""

import numpy as np
import pytest

import annidx
from annidx.kernels.collector import BYTES, DISTANCES, FOUND
from annidx.kernels.pieces import whole
from annidx.kinds.graph import graph, layout
from annidx.kinds.graph.graph import ProximityGraph, Scanned, Trail
from annidx.kinds.graph.layers import Layers
from annidx.kinds.graph.novelty import NO_GUIDE
from annidx.kinds.graph.risk import NO_RISK
from annidx.kinds.graph.search import GO_ON
from annidx.kinds.graph.stages import walk_settings
from annidx.kinds.graph.walk import SHELF_BITS
from annidx.payloads.filter_parser import parse_filter
from tests.graph import twins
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
from tests.kinds.harness import frozen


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


def test_a_walk_that_goes_on_takes_no_node_twice(index):
    """It finds what one with the larger k from the start does, for the nodes that it had lacked."""
    own, trails = view(index), [Trail() for _ in QUERIES]
    settings = walk_settings(NO_RISK, np.inf, 2.0, 30_000, 0.0, np.inf, 1.0)

    def search(queries, best):
        for at, trail in enumerate(trails):
            one = slice(at, at + 1)
            own.graph.walk(
                segments_of(own), NO_GUIDE, settings, queries[one], best.part(one), trail
            )

    first, then = (collected(index, QUERIES, k, search)[0] for k in (10, 40))
    afresh = walked(index, QUERIES, 40, 2.0)[0]
    assert hops(index, first) + hops(index, then) == pytest.approx(hops(index, afresh), rel=0.1)
    assert (then.distances <= afresh.distances[:, -1:]).mean() > 0.99


@pytest.mark.usefixtures("walks_preferred")
@pytest.mark.parametrize("option", ["exclude", "group_by"])
def test_exclusions_and_groups_go_on_with_one_walk(option, monkeypatch):
    near = np.linalg.norm(ROWS[:4000] - QUERIES[0], axis=1).argsort()
    payloads = [{"group": rank // 4} for rank in near.argsort().tolist()]
    index = annidx.build(ROWS[:4000], kind="graph", payloads=payloads)
    given = {option: near[:20] if option == "exclude" else "group"}
    index.search(QUERIES[0], recall=0.9)
    starts, ((dtype, kernel),) = [], [one for one in graph._KERNELS.items() if one[0] == "f4"]
    monkeypatch.setitem(graph._KERNELS, dtype, lambda *own: starts.append(own[-1]) or kernel(*own))
    found = index.search(QUERIES[0], 5, recall=0.9, **given)
    assert len(set(found.ids) & set(index.search(QUERIES[0], 5, **given).ids)) >= 4
    assert starts[0] == 0
    assert set(starts[1:]) == {GO_ON}


def test_nodes_may_have_numbers_beyond_24_bits(index):
    """The nodes are given numbers from 2²⁴ on, and the shelves before them are never touched."""
    sound, first = view(index).graph, 1 << 24
    nodes = whole(sound.layers.flattened())
    edges = nodes[:, -DIM - layout.DEGREE : -DIM]
    edges[:] = np.minimum((edges >> 24) + 1 >> 1, 127) << 25 | (edges & 0xFFFFFF) + first
    nodes[:, layout.LENGTH_UNIT].view(np.float32)[:] *= 2
    layers = Layers(
        sound.layers.base._replace(nodes=frozen(nodes), number_bits=25), [], first + 8000
    )
    layers.shelves = frozen(np.append(np.zeros(first >> SHELF_BITS, np.int64), layers.shelves))
    items = np.zeros(first + 8000, np.uint32)
    items[first:] = np.arange(8000)
    found, _ = walked(
        index, QUERIES, 10, 2.0, graph=ProximityGraph(layers, frozen(items), sound.metric)
    )
    assert recall_of(index, found) == pytest.approx(
        recall_of(index, walked(index, QUERIES, 10, 2.0)[0]), abs=0.005
    )
    assert [layout.number_bits_for(size) for size in (9, 1 << 23, (1 << 23) + 1, 1 << 28)] == [
        24,
        24,
        25,
        28,
    ]


def test_a_walk_gives_up_early_where_no_row_is_eligible(index):
    stored = view(index).parts[0].segment.vectors
    far_away = np.linalg.norm(stored - QUERIES[0], axis=1).argsort().argsort() >= 7000
    found, given_up = walked(index, QUERIES[:1], 10, 1.0, far_away, fewest=0.05)
    assert (given_up, found.tally[0, FOUND]) == ([0], 0)
    assert hops(index, found) < 60


@pytest.mark.parametrize(("step", "again", "most_codes"), [(16, False, 1.0), (3, True, 0.65)])
def test_some_rows_are_scanned_by_their_codes_or_their_sketch(index, step, again, most_codes):
    own, rows = view(index), np.arange(0, 8000, step, dtype=np.int32)
    scan, segments, nodes = own.graph.scan, segments_of(own), Scanned(rows, again=again)
    found, same = (
        collected(index, QUERIES, 10, lambda *given: scan(segments, nodes, *given))[0] for _ in "ab"
    )
    np.testing.assert_array_equal(found.rows, same.rows)
    assert recall_of(index, found, among=index._store.read().ids_at(rows)) > 0.995
    assert found.tally[:, DISTANCES].mean() < 25
    read = found.tally[:, BYTES] - found.tally[:, DISTANCES] * 4 * DIM
    assert read.mean() <= most_codes * len(rows) * 4 * layout.words_before_edges(DIM)
    if again:
        wanted = twins.sketch(own.graph.layers.take(rows[:32]), DIM)
        np.testing.assert_array_equal(nodes.sketch[0, :DIM].view(np.uint8), wanted[0])
        np.testing.assert_allclose(nodes.sketch[0, DIM:].view(np.float32), wanted[1], rtol=1e-4)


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
