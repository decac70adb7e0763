"""An import hook that resolves the internal names in pickles of dfcm 0.1 and 0.2.

``pickle.load`` imports each class before dfcm sees the data. The hook supplies inert records for
the classes and functions that no longer exist, and `migrations.pickles` then reads the records.
``import dfcm`` loads this module, so it must not import NumPy or the rest of dfcm.
"""

import importlib
import re
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Self

_REMOVED_MODULES = r"dfcm\.(compute|core|data|estimator|results|solve|table)(\.\w+)*"
# The names that the Dask graph of a lazy `labels_` takes from modules that may still exist.
_GRAPH_NAMES = {
    "dfcm.formats.arff": ["ArffSource"],
    "dfcm.formats.arrow": ["ArrowSource"],
    "dfcm.formats.npy": ["NumpySource"],
    "dfcm.formats.parquet.reader": ["ParquetSource"],
    "dfcm.formats.source": ["Column", "Columns", "Span"],
    "dfcm.formats.sparse": ["MatrixMarketSource", "NpzSource"],
    "dfcm.formats.text.dialect": ["Dialect"],
    "dfcm.formats.text.header": ["Top"],
    "dfcm.formats.text.reader": ["TextSource"],
    "dfcm.formats.workbook": ["WorkbookSource"],
    "dfcm.io.files": ["File", "Member", "Version"],
    "dfcm.io.remote": ["Downloads"],
    "dfcm.pipeline.predict": ["_picked"],
    "dfcm.settings.groups": ["Reading"],
}


class LegacyRecord:
    """Stores the constructor arguments and the attributes of an object in an old pickle."""

    args: tuple[Any, ...]

    def __new__(cls, *args: Any) -> Self:
        record = super().__new__(cls)
        record.args = args
        return record


def _resolve_name(module: ModuleType, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    if name in ("FuzzyCMeans", "Segmentation"):
        return getattr(importlib.import_module("dfcm.api.segmentation"), name)
    record_type = type(name, (LegacyRecord,), {"__module__": module.__name__})
    return vars(module).setdefault(name, record_type)


class LegacyModuleFinder:
    """A finder and loader for `sys.meta_path`. Append it, so that real modules take precedence."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if re.fullmatch(_REMOVED_MODULES, name) or name in _GRAPH_NAMES:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """Use the default module object."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = lambda name: _resolve_name(module, name)
        # The model precedes the lazy results in a pickle, so their names are defined in time.
        if module.__name__ in ("dfcm.results.fitted", "dfcm.solve.run"):
            for module_name, names in _GRAPH_NAMES.items():
                for name in names:
                    _resolve_name(importlib.import_module(module_name), name)
