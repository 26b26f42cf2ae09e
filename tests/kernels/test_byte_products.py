import numpy as np
import pytest

from annidx.jit.decorators import lean_kernel
from annidx.kernels import simd
from annidx.kernels.byte_products import add_products


@lean_kernel
def add_in_kernel(sums, weights, codes):
    own = add_products(simd.load(sums, 0, 16), simd.load(weights, 0, 64), codes, 3)
    simd.store(sums, 0, own)


@pytest.mark.parametrize("values", [range(-127, 128), [127], [-127]], ids=["any", "most", "least"])
def test_products_are_added_without_saturating(values):
    rng = np.random.default_rng(0)
    for _ in range(20):
        sums = rng.integers(-(10**9), 10**9, 16, np.int32)
        weights = abs(rng.choice(values, (16, 4))).astype(np.uint8)
        codes = rng.choice(values, 7).astype(np.int8)
        expected = sums + weights.astype(int) @ codes[3:].astype(int)
        add_in_kernel(sums, weights, codes)
        assert sums.tolist() == expected.tolist()
