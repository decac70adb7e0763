"""Compile-time single dispatch: the type of a hook's first argument selects its implementation."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.extending import overload

from dfcm.backends.cpu.kernel.simd import create_stub
from dfcm.numerics.jit import OPTIONS

_overrides: dict[tuple[object, object], Callable[..., Any]] = {}


def define_hook(default: Callable[..., Any]) -> Any:
    """Declare a hook with the decorated function as its default implementation."""
    hook = create_stub(default.__name__)

    @overload(hook, jit_options=OPTIONS, strict=False)
    def select_implementation(first: types.Type, *_: object) -> Callable[..., Any]:
        return _overrides.get((hook, getattr(first, "instance_class", None)), default)

    return hook


def register_override(hook: object, tuple_class: type) -> Callable[[Callable[..., Any]], Any]:
    """Use the decorated function for `hook` if the first argument is a `tuple_class` instance."""
    return lambda function: _overrides.setdefault((hook, tuple_class), function)
