"""Compiling helpers only as part of the kernels that call them.

Numba optimises each function and turns it into machine code, callees included, so a helper five
calls deep is compiled five times over. Helpers never run alone; leaving them as plain LLVM code
until a kernel links them in halves the wait for a first answer. This leans on Numba's internals,
which is why its minor version is pinned.
"""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _NothingLoaded:
    """Stands in for the code generator, which holds no machine code for the helper."""

    def __init__(self, codegen: Any) -> None:
        self._codegen = codegen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codegen, name)

    def set_env(self, name: str, environment: object) -> None:
        pass


class _LinkOnlyLibrary(JITCodeLibrary):
    @property
    def codegen(self) -> _NothingLoaded:
        return _NothingLoaded(self._codegen)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                # Loops that matter are vectorised by hand. Unrolling the rest only takes time.
                function.add_function_attribute("optsize")

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class HelperCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
