"""Which form of the SIMD primitives a processor can run."""

import functools
from typing import Any

from llvmlite import binding

_ARM = "aarch64", "arm64"
IS_ARM = binding.get_process_triple().startswith(_ARM)

# Numba lists the host's features, but none for a CPU that is named in NUMBA_CPU_NAME.
_FEATURES_OF = {
    "haswell": "+avx2",
    "x86-64-v3": "+avx2",
    "skylake-avx512": "+avx512bw",
    "x86-64-v4": "+avx512bw",
}

_PLAIN_DOT_PRODUCT = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @product(<16 x i8> %a, <16 x i8> %b) {
  %x = sext <16 x i8> %a to <16 x i32>
  %y = sext <16 x i8> %b to <16 x i32>
  %terms = mul <16 x i32> %x, %y
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %terms)
  ret i32 %sum
}
"""


def instruction_set(codegen: Any) -> str:
    """The best form that this Numba target can run."""
    return best_form(*codegen.magic_tuple())


@functools.cache
def best_form(triple: str, cpu: str, features: str) -> str:
    if triple.startswith(_ARM):
        # On ARM the name of the CPU implies `sdot`, and no list shows it. So see if LLVM uses it.
        has_sdot = "sdot" in assembly(_PLAIN_DOT_PRODUCT, triple, cpu, features)
        return "dotprod" if has_sdot else "neon"
    enabled = (features or _FEATURES_OF.get(cpu, "")).split(",")
    forms = ("avx512vnni", "avx512bw", "avx2")
    return next((form for form in forms if f"+{form}" in enabled), "portable")


def assembly(code: str, triple: str, cpu: str, features: str) -> str:
    """What LLVM code becomes on that processor."""
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, features)
    module = binding.parse_assembly(code)
    module.triple, module.data_layout = triple, str(machine.target_data)
    return machine.emit_assembly(module)
