"""`dfcm inspect`: report how the input is parsed, reading only its first rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dfcm.datasets.discovery import discover_files
from dfcm.datasets.tables.categories import ValueCounts
from dfcm.datasets.tables.layout import TableLayout
from dfcm.datasets.tables.loading import load_table
from dfcm.datasets.tables.preview import PREVIEW_ROWS
from dfcm.datasets.tables.profiles import Profiles
from dfcm.datasets.tables.roles import RequiredColumns, build_no_features_error, resolve_names
from dfcm.datasets.tables.table import Table
from dfcm.formats.writers import convert_to_strings
from dfcm.preprocessing.sentinels import build_sentinel_warnings
from dfcm.settings import Settings

# These limits keep the command quick on a table of any size.
_MAX_ROWS, _MAX_FEATURE_CELLS, _MAX_PROFILED_CELLS = 20_000, 2**22, 2**24
_EXAMPLE_COUNT, _MAX_EXAMPLE_LENGTH = 3, 40  # to fit one line per column
_NO_ROWS = np.eye(0), False


def inspect(inputs: Sequence[str], settings: Settings) -> dict[str, Any]:
    """Return the description that `dfcm inspect --json` prints."""
    if not (discovered := discover_files(inputs, settings)).are_images:
        return _inspect_table(Table(discovered, settings), settings)
    from dfcm.cli.commands.inspect_images import inspect_images  # slow to import

    return inspect_images(discovered, settings)


def describe_range(column: np.ndarray) -> str:
    """Describe a column's range and its number of missing values."""
    if not len(observed := column[~np.isnan(column)]):
        return ""
    missing = len(column) - len(observed)
    suffix = f", {missing:,} missing" if missing else ""
    return f"{observed.min():g} to {observed.max():g}{suffix}"


def describe_column(
    name: str, dropped: Mapping[str, str], notes: Mapping[str, str], cells: Mapping[str, list[Any]]
) -> dict[str, Any]:
    """Return the entry of `roles` for a column or a band. `cells` has example values."""
    role, note = dropped.get(name, "feature"), notes.get(name, "")
    examples = [str(cell)[:_MAX_EXAMPLE_LENGTH] for cell in cells.get(name, ())]
    return {"name": name, "role": role, "values": note, "examples": examples}


def find_sentinel_warnings(names: Sequence[str], values: np.ndarray) -> list[str]:
    """Return a warning for each likely sentinel of missing values."""
    lows, highs = (ufunc.reduce(values, initial=np.nan) for ufunc in (np.fmin, np.fmax))
    return build_sentinel_warnings(names, values, lows, highs)


class _PreviewScanner:
    """A `TableScanner` that reads only the first rows."""

    profiles_while_loading = False

    def count_values(self, table: Table, names: Sequence[str]) -> ValueCounts:
        return ValueCounts.from_table(pa.table(table.read_preview(list(names), _MAX_ROWS)))

    def compute_profiles(self, table: Table, names: Sequence[str]) -> Profiles:
        row_count = max(_MAX_PROFILED_CELLS // len(table.columns), PREVIEW_ROWS)
        return table.profiles.compute_preview(names, row_count)

    def load(self, table: Table, layout: TableLayout) -> tuple[tuple[np.ndarray, bool], Profiles]:
        """Return the features of the first rows, and whether those are all the rows."""
        if layout.is_sparse:
            return _NO_ROWS, Profiles()
        max_rows = min(_MAX_ROWS, _MAX_FEATURE_CELLS // len(layout.feature_names))
        values = table.read_head_features(layout, max_rows + 1)
        return (values[:max_rows], len(values) <= max_rows), Profiles()


def _inspect_table(table: Table, settings: Settings) -> dict[str, Any]:
    settings = resolve_names(settings, table.columns)
    scanner = _PreviewScanner()
    table, (layout, dropped, _), loaded = load_table(table, settings, RequiredColumns(), scanner)
    values, is_complete = loaded or _NO_ROWS

    names = [] if layout.is_sparse else layout.feature_names
    features, notes = [name for name, _ in layout.features if layout.is_sparse], {}
    for name, column in zip(names, values.T, strict=True):
        observed = column[~np.isnan(column)]
        reason = "empty" if not len(observed) else "constant" if np.ptp(observed) == 0 else None
        if reason and not settings.columns:
            dropped[name] = reason if is_complete else f"{reason} in the rows seen"
            continue
        features.append(name)
        notes[name] = describe_range(column)
    kind = "sparse features" if layout.is_sparse else "features"
    notes |= {name: f"{length:,} {kind}" for name, length in layout.features if length}
    notes |= {name: f"a category of {len(x)} values" for name, x in layout.categories.items()}

    head = table.read_preview([column.name for column in table.columns], _EXAMPLE_COUNT)
    counts: list[Any] = [None if table.filter else x.describe().get("rows") for x in table.sources]
    warnings = table.warnings + find_sentinel_warnings(names, values)
    examples = {name: convert_to_strings(cells).to_pylist() for name, cells in head.items()}
    if not features:
        warnings.append(build_no_features_error(table, dropped).format_message())
    row_count = len(values) if is_complete else None if None in counts else sum(counts)
    return {
        "files": [file.name for file in table.files],
        "reading": {k: v for k, v in table.sources[0].describe().items() if k != "rows"},
        "n_rows": row_count,
        "n_rows_seen": len(values),
        "n_features": layout.width if layout.is_sparse else len(features),
        "columns": features,
        "left_out": dropped,
        "roles": [describe_column(x.name, dropped, notes, examples) for x in table.columns],
        "warnings": warnings,
    }
