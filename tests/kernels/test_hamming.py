from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from annidx.kernels.collector import FOUND
from annidx.kernels.hamming import scan_bits
from annidx.kernels.metrics import find_metric
from tests import naive
from tests.kinds.harness import frozen, search

WIDTHS = [1, 3, 8, 9, 20, 48, 64, 65, 200, 2047, 2048]


def scanner(vectors):
    vectors = frozen(vectors)
    return SimpleNamespace(
        metric=find_metric("hamming"),
        vectors=vectors,
        search=lambda queries, best, eligible, _: scan_bits(vectors, eligible, queries, best),
    )


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("rows", [1, 4, 13, 801])
def test_the_scan_agrees_with_counting_unpacked_bits(width, rows):
    rng = np.random.default_rng(width)
    vectors, queries = (rng.integers(256, size=(n, width), dtype=np.uint8) for n in (rows, 3))
    vectors[0] = ~queries[0]  # The largest count that there can be.
    true = np.array([naive.distances(vectors, query, "hamming") for query in queries])
    index = scanner(vectors)
    for k in (1, rows):
        found = search(index, queries, k)
        assert_array_equal(found.distances, np.sort(true)[:, :k])
        assert_array_equal(found.distances, np.take_along_axis(true, found.rows, axis=1))

    eligible = rng.random(rows) < 0.5
    for radius in (0, 4 * width - 0.5, 4 * width, 8 * width, np.inf):
        counted = search(index, queries, 0, eligible=eligible, radius=radius, count=True)
        assert_array_equal(counted.tally[:, FOUND], (true <= radius)[:, eligible].sum(axis=1))
