"""Classifying the passthrough columns for the report: as row ids, labels or measurements."""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from dfcm.datasets.tables.conversion import convert_to_numbers
from dfcm.datasets.tables.input import LoadedTable
from dfcm.datasets.tables.labels import LabelFormat
from dfcm.datasets.tables.layout import parse_numeric_sentinels
from dfcm.diagnostics.members import PassthroughColumns
from dfcm.execution import mask_sentinels
from dfcm.formats.arrow_types import get_storage_type, is_number, is_text
from dfcm.formats.text import numbers

# The reasons for which a column is not a feature, by what they imply.
_ID_REASONS = ("an id", "a row number", "a saved index")
_MEASUREMENT_REASONS = ("excluded", "not chosen", "a year")
# These limits keep the report's tables readable.
_MAX_IDS, _MAX_DESCRIBED_COLUMNS, _MAX_VALUE_LENGTH = 2, 60, 80
# A column with more distinct values is not a label. Numbers are more likely to be measurements.
_MAX_TEXT_LABELS, _MAX_NUMERIC_LABELS = 30, 8
_MIN_ID_DISTINCT_FRACTION = 0.9  # allows for a few repeated names


def _parse_numbers(decimal: str | None, na_values: tuple[str, ...], cells: pa.Array) -> np.ndarray:
    """Return floats, with NaN for an invalid cell: a column that is not a feature cannot fail."""
    if is_text(get_storage_type(cells.type)):
        try:
            cells = cells.cast(pa.float64() if decimal != "," else pa.int64())
        except pa.ArrowInvalid:
            cells = numbers.parse_numbers(cells, decimal or ".", na_values)[0]
    values = convert_to_numbers(cells, ()).astype(np.float64)
    values = np.where(np.isinf(values), np.nan, values)
    return mask_sentinels(values, parse_numeric_sentinels(na_values))


def _is_scalar(dtype: pa.DataType) -> bool:
    return is_text(dtype) or is_number(dtype) or pa.types.is_boolean(dtype)


def classify_passthrough_columns(data: LoadedTable, names: Sequence[str]) -> PassthroughColumns:
    """Classify those of the columns `names` that are not features, from the table's first rows."""
    table, reasons = data.table, data.provenance.dropped_columns
    columns = {column.name: column for column in table.columns if column.name in reasons}
    scalars = [x for x in names if x in columns and _is_scalar(get_storage_type(columns[x].type))]
    ids, labels, measurements = list[str](), list[str](), list[str]()
    for name, cells in table.read_preview(scalars[: _MAX_DESCRIBED_COLUMNS + _MAX_IDS]).items():
        distinct, is_numeric = LabelFormat().encode(cells)[0][:-1], columns[name].kind == "number"
        is_short = all(len(value or "") <= _MAX_VALUE_LENGTH for value in distinct)
        is_unique = len(distinct) > _MIN_ID_DISTINCT_FRACTION * len(cells)
        max_labels = min(_MAX_NUMERIC_LABELS if is_numeric else _MAX_TEXT_LABELS, len(cells) / 2)
        if reasons[name] in _ID_REASONS or (is_short and is_unique and not is_numeric):
            ids.append(name)
        elif is_short and len(distinct) <= max_labels:
            labels.append(name)
        elif is_numeric and reasons[name] in _MEASUREMENT_REASONS:
            measurements.append(name)
    encoders = {name: table.get_label_format(name).encode for name in labels}
    parse = functools.partial(_parse_numbers, data.schema.decimal, data.source.settings.na_values)
    return PassthroughColumns(ids[:_MAX_IDS], labels, measurements, encoders, parse)
