import numba
import numpy as np
import pytest
from llvmlite import binding, ir
from numpy.testing import assert_array_equal

from annidx.jit.decorators import kernel
from annidx.jit.halves import has_instruction, widen
from annidx.jit.targets import assembly
from annidx.kernels import simd

EVERY_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"


@kernel
def widen_all(halves, singly, floats, doubles):
    for at in range(len(halves)):
        singly[at] = halves[at]
    for at in range(0, len(halves), 16):
        simd.store(floats, at, simd.convert(simd.load(halves, at, 16), np.float32))
        simd.store(doubles, at, simd.convert(simd.load(halves, at, 16), np.float64))


def test_every_half_widens_exactly():
    widened = [np.empty(len(EVERY_HALF), dtype) for dtype in ("f8", "f4", "f8")]
    widen_all(EVERY_HALF, *widened)
    for values in widened:
        assert_array_equal(values, EVERY_HALF)
        assert_array_equal(np.signbit(values), np.signbit(EVERY_HALF))


def test_other_users_of_numba_still_see_its_own_type():
    test_every_half_widens_exactly()
    assert numba.njit(lambda values: 0).typeof_pyval(EVERY_HALF).dtype == numba.types.float16
    with pytest.raises(NotImplementedError, match="float16"):
        numba.njit(lambda values: values[0])(EVERY_HALF)


@pytest.mark.parametrize(
    ("target", "native"),
    [
        ((X86, "generic", ""), False),
        ((X86, "haswell", ""), True),
        ((X86, "haswell", "-f16c"), False),  # As some virtual machines have it.
        ((X86, "skylake-avx512", ""), True),
        ((X86, "sapphirerapids", ""), True),
        ((ARM, "generic", ""), True),
        (("arm64-apple-darwin23.0.0", "apple-m1", ""), True),
    ],
)
@pytest.mark.parametrize("lanes", [None, 4, 16])
def test_no_processor_needs_a_library_function(target, native, lanes):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    bits, doubles = (
        ir.VectorType(one, lanes) if lanes else one for one in (ir.IntType(16), ir.DoubleType())
    )
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(doubles, [bits]), "widened")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(builder.fpext(widen(builder, target, *function.args), doubles))
    names = {
        line.split()[0] for line in assembly(str(module), *target).splitlines() if line.strip()
    }
    assert not names & {"call", "callq", "jmp", "bl", "b"}
    assert has_instruction(*target) == native
