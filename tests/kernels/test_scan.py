from types import SimpleNamespace

import numpy as np
import pytest

from annidx.kernels.collector import BYTES, DISTANCES
from annidx.kernels.metrics import L1, METRICS
from annidx.kernels.scan import scan, scan_rows
from tests import naive
from tests.kinds.harness import frozen, search


def by_mask(vectors, queries, best, eligible):
    scan(L1, vectors, eligible, queries, best)


def by_list(vectors, queries, best, eligible):
    scan_rows(L1, vectors, np.flatnonzero(eligible)[::-1].copy(), queries, best)


@pytest.mark.parametrize("scanner", [by_mask, by_list])
@pytest.mark.parametrize("shape", [(1, 1), (50, 3), (700, 100), (5, 20_000)])
def test_each_eligible_row_is_measured_once_across_tiles(scanner, shape):
    rng = np.random.default_rng(0)
    vectors, queries = frozen(rng.normal(size=shape)), rng.normal(size=(3, shape[1]))
    eligible = np.arange(len(vectors)) % 4 != 1
    index = SimpleNamespace(
        metric=METRICS["l1"], vectors=vectors, search=lambda *given: scanner(vectors, *given[:3])
    )
    k = eligible.sum()
    found = search(index, queries, k, eligible=eligible)
    for query, *answer in zip(queries, *found[:3], strict=True):
        naive.assert_guarantee(vectors, query, "l1", k, *answer, eligible)
    assert (found.tally[:, DISTANCES] == k).all()
    assert (found.tally[:, BYTES] == vectors[eligible].nbytes).all()
