import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from annidx.jit.decorators import kernel
from annidx.kernels import simd
from annidx.kernels.tables import dot_fours, look_up


@kernel
def run(tables, places, weights, found, sums, halves):
    simd.store(found, 0, look_up(simd.load(tables, 0, 64), simd.load(places, 0, 64)))
    products = dot_fours(simd.load(places, 0, 64), simd.load(weights, 0, 64))
    simd.store(sums, 0, products)
    simd.store(halves, 0, simd.join(simd.half_sums(products), simd.load(sums, 0, 8)))


@given(st.integers(0, 999), st.sampled_from([None, -127, 127]))
def test_each_operation_equals_its_plain_form(seed, extreme):
    rng = np.random.default_rng(seed)
    tables, places = (
        rng.integers(256, size=64, dtype=np.uint8),
        rng.integers(16, size=64, dtype=np.uint8),
    )
    weights = rng.integers(-127, 128, 64, np.int8)
    if extreme:
        places[:], weights[:] = 15, extreme
    found, (sums, halves) = np.empty(64, np.uint8), np.empty((2, 16), np.int32)
    run(tables, places, weights, found, sums, halves)
    assert_array_equal(found, tables[np.arange(64) // 16 * 16 + places])
    assert_array_equal(sums, (places.astype(int) * weights).reshape(16, 4).sum(axis=1))
    assert_array_equal(halves, [*(sums[:8] + sums[8:]), *sums[:8]])
