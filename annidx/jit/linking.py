"""Compiling helpers only as part of the kernels that call them.

Numba optimises each function and turns it into machine code, callees included, so a helper five
calls deep is compiled five times over. Helpers never run alone, so here each stays plain LLVM code,
without its callees, until a kernel links it in.
"""

from typing import Any

from llvmlite.binding import Linkage
from numba.core.codegen import JITCodeLibrary


class _NothingLoaded:
    """Stands in for the code generator, which holds no machine code for the helper."""

    def __init__(self, codegen: Any) -> None:
        self._codegen = codegen

    def __getattr__(self, name: str) -> Any:
        return getattr(self._codegen, name)

    def set_env(self, name: str, environment: object) -> None:
        pass


class KernelLibrary(JITCodeLibrary):
    def _optimize_functions(self, module: Any) -> None:
        """The wrapper that Python calls is long and straight, and optimising it once is enough."""
        module.data_layout = self._codegen._data_layout
        if module.name != "wrapper":
            super()._optimize_functions(module)


class HelperLibrary(JITCodeLibrary):
    _shared_module: Any

    @property
    def codegen(self) -> _NothingLoaded:
        return _NothingLoaded(self._codegen)

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration:
                # Loops that matter are vectorised by hand. Unrolling the rest only takes time.
                function.attributes.add("optsize")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        if self._shared_module is None:
            self._shared_module = self._with_callees()
        return self._shared_module

    def _with_callees(self) -> Any:
        module, helpers, others = self._final_module.clone(), [self], list[Any]()
        for helper in helpers:  # Grows as it goes.
            for library in helper._linking_libraries:
                group = helpers if isinstance(library, HelperLibrary) else others
                if library not in group:
                    group.append(library)
        for helper in helpers[1:]:
            module.link_in(helper._final_module, preserve=True)
        for library in others:  # Last, since LLVM takes from these only what is already called.
            module.link_in(library._get_module_for_linking(), preserve=True)
        for function in module.functions:
            if not function.is_declaration and function.linkage == Linkage.external:
                function.linkage = Linkage.linkonce_odr
        return module
