"""The kernels pass their tests on every instruction set that this machine can run."""

import os
import subprocess
import sys
from pathlib import Path

import llvmlite.binding
import pytest

from annidx.jit.targets import IS_ARM

ROOT = Path(__file__).parents[2]
TESTS = [
    "tests/kernels/test_nibbles.py",
    "tests/kernels/test_tables.py",
    "tests/kernels/test_byte_products.py",
    "tests/kernels/test_simd.py",
    "tests/kernels/test_distances.py",
    "tests/kernels/test_halves.py::test_every_half_widens_exactly",
    "tests/kernels/test_hamming.py",
    "tests/kinds/test_quantized.py::test_every_kind_is_exact_on_plain_data",
]
REPORT = (
    "from numba.core.registry import cpu_target as target;"
    "from annidx.jit.targets import instruction_set;"
    "print(instruction_set(target.target_context.codegen()))"
)


@pytest.mark.parametrize(
    ("cpu", "form", "tests"),
    [
        ("generic", "portable", TESTS),
        ("haswell", "avx2", TESTS),
        # The rest of the suite runs as the host's AVX-512, which can differ only in these.
        ("skylake-avx512", "avx512bw", TESTS[:3]),
    ],
    ids=["portable", "avx2", "avx512"],
)
def test_target(cpu, form, tests):
    if IS_ARM:
        pytest.skip("these are forms for x86")
    if form != "portable" and not llvmlite.binding.get_host_cpu_features().get(form):
        pytest.skip(f"this CPU lacks {form}")
    environment = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": ""}

    def run(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)

    assert run("-c", REPORT).stdout.strip() == form
    tested = run("-m", "pytest", "-q", "-p", "no:cacheprovider", *tests)
    assert tested.returncode == 0, tested.stdout + tested.stderr
