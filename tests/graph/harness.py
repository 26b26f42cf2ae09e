"""Reaches into an index for its graph, and walks that alone."""

import numpy as np

from annidx.engine.graph.view import view_of
from annidx.kernels.collector import BYTES, DISTANCES, finish, new_collector
from annidx.kernels.distances import prepare
from annidx.kernels.pieces import whole
from annidx.kinds.graph import layout
from annidx.kinds.graph.graph import Segments, Trail
from annidx.kinds.graph.novelty import NO_GUIDE
from annidx.kinds.graph.risk import NO_RISK
from annidx.kinds.graph.stages import walk_settings
from annidx.search.plan import plan_for
from tests.graph import twins
from tests.kinds.harness import Found, frozen
from tests.kinds.test_quantized import embeddings

POINTS, DIM = embeddings(12_200, 128).astype(np.float32), 128
QUERIES, ROWS = POINTS[:200], POINTS[200:]


def view(index):
    return view_of(index._store.read())


def segments_of(own, eligible=None):
    masks = [part.live if eligible is None else frozen(eligible) for part in own.parts]
    return Segments(
        [part.segment.vectors for part in own.parts], own.bases, [0] * len(masks), masks
    )


def collected(index, queries, k, search):
    metric = index._store.read().settings.metric
    best, proved = new_collector(len(queries), k), np.empty(len(queries))
    returned = search(prepare(metric, queries), best)
    finish(metric.code, best, np.inf, proved)
    return Found(best.distances, best.rows, proved, best.tally), returned


def walked(index, queries, k, budget, eligible=None, fewest=0.0, graph=None, detour=np.inf):
    """The result of the walk alone, and the queries that it gave up."""
    own, settings = view(index), walk_settings(NO_RISK, np.inf, budget, 30_000, fewest, detour, 1.0)
    walk, segments = (graph or own.graph).walk, segments_of(own, eligible)
    return collected(index, queries, k, lambda *given: walk(segments, NO_GUIDE, settings, *given))


def one_walk(index, query, *signs):
    """The room in which this query was walked at a budget of 2."""
    own, trail = view(index), Trail()
    fixed = segments_of(own), NO_GUIDE, walk_settings(NO_RISK, np.inf, 2.0, 30_000, 0, np.inf, 1.0)
    collected(index, query[None], 10, lambda *given: own.graph.walk(*fixed, *given, trail, *signs))
    return trail.room


def planned(index, queries, recall, where=None, among=None):
    """What the planner does with queries that come one by one."""
    plan = plan_for(index._store.read(), where, among)

    def search(prepared, best):
        for one in (slice(at, at + 1) for at in range(len(queries))):
            plan.run(prepared[one], best.part(one), 0.0, recall)

    return collected(index, queries, 10, search)[0]


def hops(index, found):
    other_bytes = found.tally[:, BYTES] - found.tally[:, DISTANCES] * 4 * index.dim
    return other_bytes.mean() / view(index).graph.layers.entries.strides[0]


def recall_of(index, found, queries=QUERIES, **filters):
    return (found.distances <= index.search(queries, **filters).distances[:, -1:]).mean()


def assert_all_reachable(index):
    """By the twin's own reading of the nodes. `verify` must agree."""
    own = view(index)
    nodes, size = whole(own.graph.layers.flattened()), own.stored.size
    lists = np.array(
        [
            [*twins.neighbours(node, DIM), node[layout.NEXT_COPY] or row]
            for row, node in enumerate(nodes)
        ]
    )
    assert twins.reachable(lists, lists[size:, :-1].ravel().tolist()) == set(range(size))
    assert own.alive().sum() == sum(part.count for part in index._store.read().flushed)
    index.verify()
