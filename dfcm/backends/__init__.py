"""Compute backends. Each subpackage implements `Backend` for one type of device."""

import functools
import importlib

from dfcm.backends.base import Backend


@functools.cache
def get_backend(name: str = "cpu") -> Backend:
    """Return the backend that ``dfcm.backends.<name>.backend`` defines as ``BACKEND``.

    Tasks call this on the worker, so a backend is never pickled.
    """
    return importlib.import_module(f"{__name__}.{name}.backend").BACKEND
