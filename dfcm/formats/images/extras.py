"""Imports of the optional libraries that read and write images."""

import importlib
from typing import Any

from dfcm.errors import InputError


def import_optional(name: str, needed_for: str) -> Any:
    """Import a module of the `images` extra, or raise an error that names `needed_for`."""
    try:
        return importlib.import_module(name)
    except ImportError:
        remedy = 'which the extra `images` installs: pip install ".[images]" in a clone of dfcm.'
        raise InputError(f"{needed_for} needs {name.partition('.')[0]}, {remedy}") from None
