"""Numba's compiler, made to do less. Most of a compilation is its Python, and not LLVM.

This, `linking` and `lowering` lean on Numba's internals. They only save time, so `compiler` leaves
them out under a version that they were not tested with.
"""

import inspect
from typing import Any

from numba.core import ir, ir_utils, typed_passes, untyped_passes
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import FunctionPass, register_pass

from annidx.jit.cache import is_ours
from annidx.jit.linking import HelperLibrary, KernelLibrary
from annidx.jit.lowering import SUBSTITUTES, QuickLower


class _Remembering:
    """A typing context that resolves each call once. Inference asks again in every round."""

    def __init__(self, context: Any, calls: dict[Any, Any]) -> None:
        self._context, self._calls = context, calls

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_value_type(self, value: Any) -> Any:
        if not inspect.isbuiltin(value):
            return self._context.resolve_value_type(value)
        if value not in self._calls:  # An operator, which Numba finds only after raising an error.
            self._calls[value] = self._context.resolve_value_type(value)
        return self._calls[value]

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        key = function, tuple(arguments), tuple(dict(keywords).items())
        # A function notes which code it chose last, and lowering goes by that note.
        chosen = getattr(function, "_impl_keys", {})
        if key not in self._calls:
            signature = self._context.resolve_function_type(function, arguments, keywords)
            if signature is None:
                return None
            self._calls[key] = signature, chosen.get(signature.args)
        signature, code = self._calls[key]
        if code is not None:
            chosen[signature.args] = code
        return signature


_calls: dict[bool, dict[Any, Any]] = {False: {}, True: {}}  # By whether references are counted.


@register_pass(mutates_CFG=False, analysis_only=False)
class _Substitute(FunctionPass):
    _name = "annidx_substitute"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        function = state.func_ir
        for block in function.blocks.values():
            sources = {step.target.name: step for step in block.find_insts(ir.Assign)}
            for call in block.find_exprs("call"):
                step = sources.get(call.func.name)
                if step and not call.kws and not call.vararg:
                    key = ir_utils.guard(_global, function, step.value), len(call.args)
                    if key in SUBSTITUTES:
                        step.value = ir.Global("substitute", SUBSTITUTES[key], step.loc)
        function._definitions = ir_utils.build_definitions(function.blocks)
        return True


def _global(function: Any, value: Any) -> Any:
    """What a global name, or an attribute of one, stands for."""
    if isinstance(value, ir.Expr) and value.op == "getattr":
        owner = _global(function, ir_utils.get_definition(function, value.value))
        return getattr(owner, value.attr, None)
    return value.value if isinstance(value, ir.Global) else None


@register_pass(mutates_CFG=True, analysis_only=False)
class _QuickLowering(typed_passes.NativeLowering):
    _name = "annidx_lowering"
    lowering_class = QuickLower


# Our kernels have no inner functions, comprehensions, `with` blocks or arithmetic on whole arrays.
_REPLACED = {
    untyped_passes.IRProcessing: _Substitute,
    untyped_passes.WithLifting: None,
    untyped_passes.InlineClosureLikes: None,
    typed_passes.NopythonRewrites: None,
    typed_passes.AnnotateTypes: None,
    typed_passes.NativeLowering: _QuickLowering,
}


class KernelCompiler(Compiler):
    _library: Any = KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self._library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)

    def define_pipelines(self) -> list[Any]:
        [pipeline], state = super().define_pipelines(), self.state
        if not is_ours(state.func_id.func):
            return [pipeline]
        replaced = dict(_REPLACED)
        if not state.flags.nrt:
            replaced[typed_passes.IRLegalization] = None  # It marks where references end.
        passes = ((replaced.get(step, step), purpose) for step, purpose in pipeline.passes)
        pipeline.passes = [(step, purpose) for step, purpose in passes if step]
        pipeline.finalize()
        state.typingctx = _Remembering(state.typingctx, _calls[bool(state.flags.nrt)])
        return [pipeline]


class HelperCompiler(KernelCompiler):
    _library = HelperLibrary
