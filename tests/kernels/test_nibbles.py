import numpy as np
import pytest

from annidx.jit.decorators import kernel
from annidx.kernels import simd
from annidx.kernels.nibbles import dot_nibbles


@kernel
def dots(words, weights, out):
    simd.store(out, 0, dot_nibbles(words, 1, weights, 3))


def packed(codes):
    """16 rows of 16 codes, as two lines of words."""
    halves = codes.reshape(16, 2, 2, 4).astype(np.uint8)
    return (halves[:, :, 0] | halves[:, :, 1] << 4).swapaxes(0, 1).copy().view(np.uint32).ravel()


@pytest.mark.parametrize("extreme", [None, 127, -127])
def test_dots_match_plain_integers(extreme):
    rng = np.random.default_rng(0)
    codes, weights = rng.integers(16, size=(16, 16)), rng.integers(-127, 128, 16)
    if extreme:
        codes[:8], weights[:] = 15, extreme
    out = np.empty(16, np.int32)
    dots(np.pad(packed(codes), (1, 0)), np.pad(weights, (3, 0)).astype(np.int8), out)
    assert out.tolist() == (codes @ weights).tolist()
