"""The compiler's short cuts mean what Python means."""

import gc

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from annidx.jit.decorators import HELPER_FLAGS, helper, kernel
from annidx.kernels import simd

pytestmark = pytest.mark.skipif("pipeline_class" not in HELPER_FLAGS, reason="an untested Numba")


def shuffle(cube, flags, out):
    plane, last = cube[-1], np.int32(-1)
    kept, wide = np.zeros((len(plane), 2), np.float32), np.zeros(3)
    row = np.empty((2, 3, plane.shape[1]), np.int16)[1, last]  # Its array has no other owner.
    for i in range(len(plane)):
        row[-1 - i], kept[i, i & 1] = plane[i, last] // 3, cube[0, i][i] ** 2
        flags[i] = not flags[last]
    wide[1] = max(wide[0], np.nan) + min(1.5, np.nan) + max(last, 2.5) + min(row[-1], last)
    out[0], out[1], out[2] = kept.sum(), wide.sum(), plane.size + plane.strides[0] + row[-2]


def test_indexing_allocating_and_extremes():
    from annidx.jit.pipeline import KernelCompiler

    shuffle.__module__ = "annidx"  # Only the package's own kernels take them.
    compiled = numba.njit(pipeline_class=KernelCompiler)(shuffle)
    cube = np.arange(-20, 10).reshape(2, 3, 5)
    sides = [(cube, np.zeros(3, bool), np.zeros(3)) for _ in range(2)]
    shuffle(*sides[0])
    compiled(*sides[1])
    assert "ol_np_" not in compiled.inspect_llvm(compiled.signatures[0])
    for plain, quick in zip(*sides, strict=True):
        assert_array_equal(plain, quick)


def test_a_helper_is_compiled_for_a_constant_only_if_it_needs_one():
    @helper
    def plus(a, b):
        return a + b

    @helper
    def times(value, count):
        return simd.total(simd.splat(value, count))

    def both(x):
        return plus(x, 1) + plus(x, 2) + times(x, 2) + times(x, 4)

    assert numba.njit(both)(10) == 83
    assert (len(plus.signatures), len(times.signatures)) == (1, 2)
    assert plus("a", "b") == "ab"


def test_a_failed_compilation_leaves_the_garbage_collector_on():
    with pytest.raises(numba.TypingError):
        kernel(lambda x: x.missing)(1)
    assert gc.isenabled()
