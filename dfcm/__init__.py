"""Fuzzy c-means clustering for tables, images and text of any size, on Dask."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from dfcm.errors import ClusterError, DfcmError, DfcmWarning, InputError
from dfcm.persistence.migrations.import_hook import LegacyModuleFinder

if TYPE_CHECKING:
    from dfcm.api import FuzzyCMeans, load, read_array, segment
    from dfcm.api.skfuzzy import cmeans, cmeans_predict

__version__ = "0.3.0.dev0"
__all__ = ["ClusterError", "DfcmError", "DfcmWarning", "InputError"]
__all__ += ["FuzzyCMeans", "cmeans", "cmeans_predict", "load", "read_array", "segment"]

sys.meta_path.append(LegacyModuleFinder())


def __getattr__(name: str) -> Any:
    """Import the API on first use, because Numba, Dask and scikit-learn take seconds to load."""
    if name not in __all__:
        raise AttributeError(f"module 'dfcm' has no attribute {name!r}")
    module = "dfcm.api.skfuzzy" if name.startswith("cmeans") else "dfcm.api"
    return getattr(importlib.import_module(module), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
