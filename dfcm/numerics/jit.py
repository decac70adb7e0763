"""Compilation and caching of dfcm's Numba functions.

Python calls `entry_point` functions. Compiled code calls those decorated with `compiled`,
`inlined` or `summing`.

By default, Numba optimizes each function and generates its machine code, then repeats both in every
caller. `_install_fast_pipeline` does so once per entry point, which halves compilation time. It
relies on Numba's private interfaces, as does `_nrt`, so pyproject.toml gives Numba an upper bound.
"""

import contextlib
import functools
import gc
import hashlib
import types
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba.core import codegen, compiler, compiler_machinery, lowering, typed_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import models, register_model

# `_nrt=False` disables reference counting, which is safe because compiled code allocates nothing.
OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_Decorator = Callable[[Callable[..., Any]], Any]
_jit_inner = functools.partial(numba.njit, no_cpython_wrapper=True, **OPTIONS)

compiled: _Decorator = _jit_inner()
"""Decorator for a function that only compiled code calls."""

inlined: _Decorator = _jit_inner(forceinline=True)
"""Like `compiled`, and always inlined into the caller."""

summing: _Decorator = _jit_inner(fastmath={"reassoc", "contract"})
"""Like `compiled`, and LLVM may reorder floating-point additions to vectorize a reduction."""

# Compiled code in these modules is linked into entry points that other modules define.
SHARED_SOURCES = (
    "backends/cpu/kernel/*.py",
    "backends/cpu/variants.py",
    "numerics/jit.py",
    "numerics/moments.py",
    "numerics/vectors.py",
)


# Functions in these packages loop over whole vectors. Inlining them or unrolling their loops of
# unknown length would only add compilation time.
_KERNEL_PACKAGES = ("dfcm.backends", "dfcm.numerics")
# Passes for features that dfcm does not use: array expressions, closures, `inline="always"`
# overloads, and the `del` statements that release references.
_UNUSED_PASSES = "nopython_rewrites", "inline_closure_likes", "inline_overloads", "ir_legalization"


class _Struct(numba.types.NamedTuple):
    """A named tuple that is one LLVM argument. Numba would pass a `Tile` as 100 scalars."""


@register_model(_Struct)
class _StructModel(models.TupleModel):
    get_argument_type = models.TupleModel.get_value_type
    as_argument = from_argument = staticmethod(lambda _builder, value: value)


class _InnerLibrary(codegen.JITCodeLibrary):
    """LLVM module of an inner function. It is linked into callers and needs no machine code."""

    def add_linking_library(self, library: codegen.CodeLibrary) -> None:
        if library.name != "nrt":  # Numba's memory manager; any calls resolve at load time
            super().add_linking_library(library)

    def _optimize_functions(self, module: llvm.ModuleRef) -> None:
        passes = llvm.create_new_module_pass_manager()  # shrink the IR before callers copy it
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.run(module, self.codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _EntryLibrary(_InnerLibrary):
    """LLVM module of an entry point, with its Python wrapper and all its callees."""

    def add_ir_module(self, module: ir.Module) -> None:
        for function in module.functions:
            if function.name.startswith("_ZN7cpython"):  # the wrapper only unpacks arguments
                function.attributes.update(("noinline", "optnone"))
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not (function.is_declaration or function.name.startswith("_ZN7cpython")):
                function.linkage = "internal"  # lets LLVM delete it if it is inlined or unused
        builder = self.codegen._pass_builder()
        builder.getModulePassManager().run(self._final_module, builder)

    _finalize_final_module = codegen.JITCodeLibrary._finalize_final_module


class _Lower(lowering.Lower):
    """Numba's translation to LLVM IR, with hints that limit code growth."""

    def alloca_lltype(self, name: str, lltype: ir.Type, datamodel: object = None) -> ir.Value:
        with self.builder.goto_entry_block():  # skips the slow size query for debug information
            return self.builder.alloca(lltype)

    def post_lower(self) -> None:
        super().post_lower()
        if not self.fndesc.modname.startswith(_KERNEL_PACKAGES):
            return
        if not self.flags.forceinline:
            self.function.attributes.add("noinline")
        # LLVM reads this from a loop's back edge, and requires the node to refer to itself.
        loop_id = ir.MDValue(self.module, [], str(len(self.module.metadata)))
        loop_id.operands = loop_id, self.module.add_metadata(["llvm.loop.unroll.runtime.disable"])
        for block in self.function.blocks:
            if block.terminator:
                block.terminator.set_metadata("llvm.loop", loop_id)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _LoweringPass(typed_passes.NativeLowering):
    _name, lowering_class = "dfcm_lowering", _Lower


def _define_pipelines(self: compiler.Compiler) -> list[compiler_machinery.PassManager]:
    state, is_inner = self.state, self.state.flags.no_cpython_wrapper
    pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(state)
    if state.flags.nrt:  # compiled with Numba's defaults, so other packages may share it
        return [pipeline]
    library_class = _InnerLibrary if is_inner else _EntryLibrary
    state.library = library_class(state.targetctx.codegen(), state.func_id.func_qualname)
    state.library.enable_object_caching()
    state.flags.no_cfunc_wrapper = True
    if is_inner:  # Numba needs a unique built-in callable as a key, but never calls it
        state.targetctx = state.targetctx.subtarget(get_executable=lambda *_: [].clear)
    skipped = () if state.func_id.modname.startswith("numba.") else _UNUSED_PASSES
    pipeline.passes = [
        (_LoweringPass if pass_class is typed_passes.NativeLowering else pass_class, description)
        for pass_class, description in pipeline.passes
        if pass_class.name() not in skipped
    ]
    pipeline.finalize()
    return [pipeline]


@contextlib.contextmanager
def _install_fast_pipeline() -> Iterator[None]:
    """Patch Numba while holding its compiler lock. `pipeline_class` would miss its overloads."""
    with global_compiler_lock, contextlib.ExitStack() as cleanup:
        # Numba tries every overload of an operator each time it types or lowers an expression.
        resolve = numba.types.Function.get_call_type
        resolve_cached = functools.cache(lambda *key: resolve(*key, {}))

        def get_call_type(function: Any, context: Any, args: Any, kwargs: Any) -> Any:
            if kwargs:
                return resolve(function, context, args, kwargs)
            return resolve_cached(function, context, tuple(args))

        for owner, name, replacement in (
            (compiler.Compiler, "define_pipelines", _define_pipelines),
            (numba.types.Function, "get_call_type", get_call_type),
        ):
            cleanup.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, replacement)
        if gc.isenabled():  # most objects that the compiler creates stay alive until it ends
            cleanup.callback(gc.enable)
            gc.disable()
        yield


@functools.cache
def get_cpu_features() -> str:
    """Return the LLVM feature string of the processor that Numba compiles for."""
    if numba.config.CPU_FEATURES is not None:
        return numba.config.CPU_FEATURES
    return llvm.get_host_cpu_features().flatten() if numba.config.ENABLE_AVX else ""


@functools.cache
def _hash_sources_and_cpu() -> bytes:
    # Numba invalidates a cached function when its own file changes, but not when a callee's does.
    root = Path(__file__).parent.parent
    paths = sorted(path for pattern in SHARED_SOURCES for path in root.glob(pattern))
    cpu = f"{numba.config.CPU_NAME or llvm.get_host_cpu_name()} {get_cpu_features()}"
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths)) + cpu.encode()).digest()


def _compile(function: types.FunctionType, signature: tuple[Any, ...]) -> Callable[..., Any]:
    # Concurrent processes can corrupt a cache index that has several entries. A unique function
    # name for each processor and signature gives each of them a separate index file.
    digest = hashlib.sha256(_hash_sources_and_cpu() + str(signature).encode()).hexdigest()[:16]
    renamed = types.FunctionType(function.__code__, function.__globals__)
    renamed.__qualname__ = f"{function.__name__}_{digest}"
    for _ in range(2):
        try:
            dispatcher = numba.njit(renamed, cache=True, **OPTIONS)
        except RuntimeError:  # no cache directory is writable
            break
        try:
            return dispatcher.compile(signature)
        except numba.NumbaError:
            raise
        except Exception:  # unpickling a corrupt cache file can raise any exception
            for path in Path(dispatcher.stats.cache_path).glob(f"*{digest}*"):
                with contextlib.suppress(OSError):
                    path.unlink()
    return numba.njit(renamed, **OPTIONS).compile(signature)


def as_read_only(array: np.ndarray) -> np.ndarray:
    """Return a contiguous read-only view, so that writability does not change the Numba type."""
    view = np.require(array, requirements=["C", "A"]).view()
    view.flags.writeable = False
    return view


def _infer_type(value: Any, is_input: bool, any_layout: bool) -> Any:
    if isinstance(value, tuple):
        fields = [_infer_type(x, is_input, getattr(value, "any_layout", False)) for x in value]
        is_named = hasattr(value, "_fields")
        return _Struct(fields, type(value)) if is_named else numba.types.Tuple(fields)
    if any_layout and isinstance(value, np.ndarray):
        return numba.types.Array(numba.from_dtype(value.dtype), value.ndim, "A", readonly=is_input)
    return numba.typeof(value)


def entry_point(n_inputs: int = 0) -> Callable[[Any], Callable[..., Any]]:
    """Decorate a function that Python calls. It is compiled on first use and cached on disk.

    Argument types are inferred once per `key`, a keyword argument of the decorated function,
    because inference is slow. Calls with different argument types must pass different keys.

    Parameters
    ----------
    n_inputs : int
        Number of leading arguments that are read-only. Arrays among them may have any memory
        layout, as may the arrays in a named tuple whose `any_layout` attribute is true.
    """

    def wrap(function: types.FunctionType) -> Callable[..., Any]:
        specializations: dict[Hashable, Callable[..., Any]] = {}

        def call(*args: Any, key: Hashable = None) -> Any:
            if key not in specializations:
                signature = [_infer_type(x, k < n_inputs, k < n_inputs) for k, x in enumerate(args)]
                with _install_fast_pipeline():
                    if key not in specializations:  # another thread may have held the lock
                        specializations[key] = _compile(function, tuple(signature))
            return specializations[key](*args)

        return call

    return wrap
