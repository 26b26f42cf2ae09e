import numpy as np
import pytest
from numba.core.errors import TypingError
from numpy.testing import assert_allclose, assert_array_equal

from annidx.jit.decorators import kernel, lean_kernel
from annidx.kernels import simd

AT = 3  # Nothing is aligned there.


@kernel
def on_floats(a, b, out):
    x, y = simd.load(a, AT, 16), simd.load(b, AT, 16)
    simd.store(out, 0, x + y)
    simd.store(out, 16, x - y)
    simd.store(out, 32, x * y)
    simd.store(out, 48, simd.multiply_add(x, y, simd.splat(a[0], 16)))
    simd.store(out, 64, simd.root(simd.magnitude(x)))
    simd.store(out, 80, simd.larger(x, y))
    out[6, 0], out[6, 1] = simd.total(x), simd.largest(x)
    return simd.at_most(x, y)


@kernel
def on_integers(a, b, out):
    x, y = simd.load(a, AT, 64), simd.load(b, AT, 64)
    simd.store(out, 0, x + y)
    simd.store(out, 64, x - y)
    simd.store(out, 128, x * y)
    simd.store(out, 192, x & y)
    simd.store(out, 256, x ^ y)
    simd.store(out, 320, x >> simd.splat(a[0], 64))
    simd.store(out, 384, simd.bit_counts(x))
    simd.store(out, 448, x << simd.splat(a[0], 64))
    out[8, 0] = simd.total(x)
    return simd.at_most(x, y)


@kernel
def conversions(unsigned, signed, floats, wide, narrow):
    simd.store(wide, 0, simd.convert(simd.load(unsigned, 0, 4), np.float64))
    simd.store(wide, 4, simd.convert(simd.load(signed, 0, 4), np.float64))
    simd.store(wide, 8, simd.convert(simd.load(floats, 0, 4), np.float64))
    simd.store(narrow, 0, simd.convert(simd.load(unsigned, 0, 4), np.int16))
    simd.store(narrow, 4, simd.convert(simd.load(signed, 0, 4), np.int16))
    simd.store(narrow, 8, simd.convert(simd.load(floats, 0, 4), np.int16))
    simd.store(signed, 0, simd.convert(simd.load(narrow, 8, 4), np.int8))
    simd.store(floats, 0, simd.convert(simd.load(wide, 0, 4), np.float32))


@kernel
def as_pairs(values, pairs):
    simd.store(pairs, 0, simd.reinterpret(simd.load(values, 0, 8), np.int16))


@kernel
def sum_pairs(values, sums):
    simd.store(sums, 0, simd.pair_sums(simd.load(values, AT, 32)))


@kernel
def on_a_line(matrix):
    return simd.aligned(matrix)


@lean_kernel
def squares_on_the_stack(out):
    squares = simd.on_stack(40, np.int32)
    for at in range(len(squares)):
        squares[at] = at * at
    simd.store(out, 0, simd.load(squares, 8, 32))
    return squares.ctypes.data % 64


@kernel
def lowest_bit(array, bits):
    simd.prefetch(array, 1 << 40)
    return simd.lowest_bit(bits)


def unpack(bits, count):
    return [bool(bits >> lane & 1) for lane in range(count)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_lanes_agree_with_numpy(dtype):
    a, b = np.random.default_rng(0).normal(size=(2, AT + 16)).astype(dtype)
    b[5], b[6] = a[5], np.inf
    out = np.zeros((7, 16), dtype)
    bits = on_floats(a, b, out)
    x, y = a[AT:], b[AT:]
    assert_array_equal(out[:3], [x + y, x - y, x * y])
    assert_allclose(out[3], x * y + a[0], atol=8 * np.finfo(dtype).eps)
    assert_array_equal(out[4:6], [np.sqrt(np.abs(x)), np.maximum(x, y)])
    assert_allclose(out[6, :2], [x.sum(), x.max()], atol=32 * np.finfo(dtype).eps)
    assert_array_equal(unpack(bits, 64), [*(x <= y), *[False] * 48])


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_integer_lanes_wrap_and_compare_by_their_sign(dtype):
    a, b = np.random.default_rng(0).integers(256, size=(2, AT + 64)).astype(dtype)
    a[0], b[-1] = 4, a[-1]
    out = np.zeros((9, 64), dtype)
    bits = on_integers(a, b, out)
    x, y = a[AT:], b[AT:]
    assert_array_equal(out[:5], [x + y, x - y, x * y, x & y, x ^ y])
    assert_array_equal(out[5:7], [x.view(np.uint8) >> 4, np.bitwise_count(x.view(np.uint8))])
    assert_array_equal(out[7], x << 4)
    assert out[8, 0] == x.sum(dtype=dtype)
    assert_array_equal(unpack(bits, 64), x <= y)


def test_conversions_keep_the_sign_and_round_to_nearest():
    unsigned, signed = np.uint8([0, 1, 128, 255]), np.int8([0, 1, -128, -1])
    floats = np.float32([0.75, -1.25, 2.5, -3.5])
    wide, narrow = np.zeros((3, 4)), np.zeros((3, 4), np.int16)
    given = np.array([unsigned, signed, floats])
    conversions(unsigned, signed, floats, wide, narrow)
    assert_array_equal(wide, given)
    assert_array_equal(narrow, np.rint(given))
    assert_array_equal([signed, floats], [[1, -1, 2, -4], unsigned])


def test_reinterpreting_keeps_the_bits():
    values, pairs = np.arange(124, 132, dtype=np.uint8), np.zeros(4, np.int16)
    as_pairs(values, pairs)
    assert_array_equal(pairs, values.view(np.int16))


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_neighbouring_lanes_are_summed(dtype):
    values, sums = np.arange(-9, AT + 23, dtype=dtype) ** 3, np.zeros(16, dtype)
    sum_pairs(values, sums)
    assert_array_equal(sums, values[AT::2] + values[AT + 1 :: 2])


def test_an_aligned_matrix_starts_a_cache_line_inside_its_own_memory():
    memory = np.zeros(256, np.uint8)
    for start in range(64):
        matrix = memory[start : start + 192].reshape(3, 64)
        moved = on_a_line(matrix)
        assert moved.shape == (2, 64)
        assert moved.ctypes.data == matrix.ctypes.data + -matrix.ctypes.data % 64


def test_an_array_on_the_stack_holds_its_values():
    out = np.zeros(32, np.int32)
    assert squares_on_the_stack(out) == 0
    assert_array_equal(out, np.arange(8, 40) ** 2)


def test_the_lowest_bit_is_found_and_a_wild_prefetch_is_harmless():
    assert [lowest_bit(np.zeros(1), -1 << at) for at in range(64)] == list(range(64))


def test_strided_arrays_and_mixed_types_do_not_compile():
    a, out = np.zeros(64), np.zeros((7, 16))
    for b in (a[::2], a.astype(np.float32)):
        with pytest.raises(TypingError):
            on_floats(a, b, out)
