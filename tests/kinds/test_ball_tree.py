from types import SimpleNamespace

import numpy as np
import pytest

from annidx.kernels.metrics import find_metric
from annidx.kinds.ball.tree import BallTree, ball_tree_arrays, to_space
from tests import naive
from tests.kinds.harness import frozen, search


def tree_of_means(metric):
    """Thirty slabs in three groups: many rows are nearer to another slab's mean than to theirs."""
    points = np.random.default_rng(0).uniform(-1, 1, (600, 2)) ** 3
    vectors, metric = frozen(points[np.argsort(points[:, 0])]), find_metric(metric)
    nodes = [[1, 3, 0, 600]]
    nodes += [[4 + 10 * i, 10, 200 * i, 200 * i + 200] for i in range(3)]
    nodes += [[0, 0, 20 * i, 20 * i + 20] for i in range(30)]
    centres = [to_space(metric, vectors)[start:stop].mean(axis=0) for _, _, start, stop in nodes]
    arrays = ball_tree_arrays(vectors, metric, nodes, centres)
    arrays = {name: frozen(array) for name, array in arrays.items()}
    tree = BallTree(vectors, arrays, metric, voronoi=False)
    tree.verify()
    return SimpleNamespace(vectors=vectors, arrays=arrays, metric=metric, search=tree.search)


@pytest.mark.parametrize("eps", [0.0, 0.5])
@pytest.mark.parametrize("metric", ["l2", "l1", "linf", "cosine", "haversine"])
def test_a_tree_of_any_shape_and_centres_is_searched_rightly(metric, eps):
    index = tree_of_means(metric)
    queries = np.random.default_rng(1).uniform(-1, 1, (40, 2))
    found = search(index, queries, 5, eps)
    for query, *answer in zip(queries, *found[:3], strict=True):
        naive.assert_guarantee(index.vectors, query, metric, 5, *answer)


def test_shells_and_spokes_are_distances_to_the_centres():
    index = tree_of_means("l1")
    nodes, centres, shells = (index.arrays[name] for name in ("nodes", "centres", "shells"))
    for (_, count, start, stop), centre, shell in zip(nodes, centres, shells, strict=True):
        gaps = naive.distances(index.vectors[start:stop], centre, "l1")
        np.testing.assert_allclose(shell, [gaps.min(), gaps.max()])
        if count == 0:
            np.testing.assert_allclose(index.arrays["spokes"][start:stop], gaps)
