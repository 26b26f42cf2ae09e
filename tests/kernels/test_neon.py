"""The primitives compile to ARM's own instructions. `tools/test-arm` runs them."""

from collections import Counter

import pytest
from llvmlite import binding, ir

from annidx.jit.targets import assembly, best_form
from annidx.kernels.nibbles import sum_of_products
from annidx.kernels.tables import entries_at

LINUX, MAC = "aarch64-unknown-linux-gnu", "arm64-apple-darwin23.0.0"
# LLVM finds no feature on a Mac, and on Linux none that tells of `sdot`.
GRAVITON = LINUX, "neoverse-n1", "+neon,+crc,+lse"
APPLE = MAC, "apple-m1", ""
RASPBERRY_PI_4 = LINUX, "cortex-a72", "+neon,+crc"
BYTES, WORDS = ir.VectorType(ir.IntType(8), 64), ir.VectorType(ir.IntType(32), 16)


@pytest.fixture(scope="module", autouse=True)
def every_target():
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()


def instructions(target, emit, result, count):
    """How often each occurs in a function of this many vectors, but for transfers."""
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(result, [BYTES] * count), "primitive")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(emit(builder, best_form(*target), *function.args))
    lines = assembly(str(module), *target).splitlines()
    names = (line.split()[0].partition(".")[0] for line in lines if line.startswith("\t"))
    return Counter(name for name in names if name.isalnum() and not is_transfer(name))


def is_transfer(name):
    return name.startswith(("ld", "st", "mov", "fmov", "ret"))


def four_products(builder, form, *vectors):
    return sum_of_products(builder, form, list(zip(vectors[:4], vectors[4:], strict=True)))


@pytest.mark.parametrize(
    ("target", "form"),
    [
        (GRAVITON, "dotprod"),
        (APPLE, "dotprod"),
        (RASPBERRY_PI_4, "neon"),
        ((LINUX, "generic", ""), "neon"),
        ((LINUX, "generic", "+dotprod"), "dotprod"),
        ((LINUX, "neoverse-n1", "-dotprod"), "neon"),
    ],
)
def test_sdot_is_chosen_just_where_the_processor_has_it(target, form):
    assert best_form(*target) == form


@pytest.mark.parametrize("target", [GRAVITON, APPLE])
def test_sixteen_products_take_one_sdot(target):
    assert instructions(target, four_products, WORDS, 8) == {"sdot": 16}


def test_without_sdot_eight_products_take_one_widening_multiplication():
    found = instructions(RASPBERRY_PI_4, four_products, WORDS, 8)
    assert sum(found[name] for name in ("smull", "smull2", "smlal", "smlal2")) == 32
    assert found.total() <= 32 + 8


@pytest.mark.parametrize("target", [GRAVITON, APPLE, RASPBERRY_PI_4])
def test_sixteen_look_ups_take_one_tbl(target):
    assert instructions(target, entries_at, BYTES, 2) == {"tbl": 4}
