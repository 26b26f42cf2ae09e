import numpy as np

from annidx.jit.decorators import lean_kernel
from annidx.kernels import simd
from annidx.kernels.scatter import add_at


@lean_kernel
def add_in_kernel(array, positions, values):
    add_at(array, simd.load(positions, 0, 16), simd.load(values, 0, 16))


def test_lanes_with_one_position_all_count():
    rng = np.random.default_rng(0)
    array, values = rng.random(9, np.float32), rng.random(16, np.float32)
    positions, expected = rng.integers(9, size=16, dtype=np.uint32), array.copy()
    np.add.at(expected, positions, values)
    add_in_kernel(array, positions, values)
    assert array.tolist() == expected.tolist()
