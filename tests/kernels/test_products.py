import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from annidx.kernels.collector import new_collector
from annidx.kernels.distances import prepare
from annidx.kernels.metrics import METRICS
from annidx.kernels.products import scan_products
from annidx.kernels.scan import scan
from tests.kinds.harness import frozen


@pytest.mark.parametrize("name", ["l2", "cosine", "ip"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(
    seed=st.integers(0, 1000),
    shape=st.tuples(st.integers(1, 300), st.integers(1, 200)),
    offset=st.sampled_from([0.0, 30.0, 1e6]),
    scales=st.sampled_from([(0, 1), (-30, -29), (25, 26), (-25, 25)]),
)
def test_products_find_what_the_plain_scan_does(name, dtype, seed, shape, offset, scales):
    rng, metric = np.random.default_rng(seed), METRICS[name]
    points = (rng.standard_normal(shape) + offset) * 10.0 ** rng.integers(*scales, (shape[0], 1))
    vectors, eligible = frozen(points.astype(dtype)), frozen(rng.random(shape[0]) < 0.9)
    queries = prepare(metric, points[rng.integers(shape[0], size=7)] * (1 + 1e-7))
    k = min(3, int(eligible.sum()))
    plain, quick = new_collector(7, k), new_collector(7, k)
    if k:
        scan(metric.code, vectors, eligible, queries, plain)
        scan_products(metric.code, vectors, eligible, queries, quick)
    assert np.sort(quick[0]).tolist() == np.sort(plain[0]).tolist()
