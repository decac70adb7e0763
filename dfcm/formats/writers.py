"""Writing tables as Parquet, CSV or TSV."""

import json
import operator
from collections.abc import Callable, Iterable
from typing import IO

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from dfcm.formats.text.numbers import ANY_NUMBER

DELIMITERS = {"csv": ",", "tsv": "\t"}
_ROW_GROUP_BYTES = 16 * 2**20  # bounds the rows that are buffered in memory


def _to_python(column: pa.ChunkedArray) -> list[object]:
    try:
        return column.to_pylist()
    except (OverflowError, ValueError):  # a nested timestamp outside the range of datetime
        return [str(column[row : row + 1]) for row in range(len(column))]


def convert_to_strings(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert an Arrow column of any type to strings."""
    import pyarrow.compute as pc

    dtype = column.type
    if pa.types.is_dictionary(dtype):
        return convert_to_strings(column.cast(dtype.value_type))
    if isinstance(dtype, pa.FixedShapeTensorType):
        return convert_to_strings(column.cast(dtype.storage_type))
    if pa.types.is_duration(dtype):
        return pc.binary_join_element_wise(column.cast(pa.string()), dtype.unit, " ")
    to_text: Callable[[object], str]
    if pa.types.is_nested(dtype):
        to_text = json.JSONEncoder(default=str, ensure_ascii=False).encode
    elif isinstance(dtype, pa.BaseExtensionType) or pa.types.is_interval(dtype):
        to_text = str
    elif "binary" in str(dtype):
        to_text = operator.methodcaller("decode", errors="backslashreplace")
    else:
        return column.cast(pa.string())
    cells = _to_python(column)
    return pa.array([None if cell is None else to_text(cell) for cell in cells], pa.string())


def _prepare_csv_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert types that Arrow cannot write as CSV, and escape spreadsheet formula injection."""
    import pyarrow.compute as pc

    dtype = column.type
    is_fixed_width = pa.types.is_primitive(dtype) or pa.types.is_decimal(dtype)
    if is_fixed_width and not (pa.types.is_duration(dtype) or pa.types.is_interval(dtype)):
        return column
    column = convert_to_strings(column)
    first = pc.binary_slice(column.cast(pa.binary()), 0, 1)
    if not pc.any(pc.is_in(first, pa.array([bytes([b]) for b in b"=+-@\t\r\n "]))).as_py():
        return column
    is_formula = pc.and_not(
        pc.match_substring_regex(column, r"^(\s*[=+\-@]|[\t\r])"),
        pc.match_substring_regex(column, rf"^\s*({ANY_NUMBER}|-+|\+)\s*$"),
    )
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", column, ""), column)


def _encode_rows(table: pa.Table, delimiter: str, quoting: str) -> pa.Buffer:
    options = pa.csv.WriteOptions(include_header=False, delimiter=delimiter, quoting_style=quoting)
    pa.csv.write_csv(table, sink := pa.BufferOutputStream(), options)
    return sink.getvalue()


def format_header(names: list[str], delimiter: str) -> bytes:
    cells = _prepare_csv_column(pa.array(names)).to_pylist()
    special = {delimiter, '"', "\n", "\r"}
    quoted = ['"' + c.replace('"', '""') + '"' if special & set(c) else c for c in cells]
    return (delimiter.join(quoted) + "\n").encode()


def write_text(stream: IO[bytes], tables: Iterable[pa.Table], delimiter: str) -> None:
    """Write rows without a header. A table's strings are quoted only if one of them needs it."""
    for table in tables:
        table = pa.table(list(map(_prepare_csv_column, table.columns)), names=table.column_names)
        try:
            content = _encode_rows(table, delimiter, "none")
        except pa.ArrowInvalid:
            content = _encode_rows(table, delimiter, "needed")
        stream.write(content)


def write_parquet(stream: IO[bytes], tables: Iterable[pa.Table], schema: pa.Schema) -> None:
    # Floats and the leading row number are nearly all distinct, so dictionaries would not help.
    non_float_names = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with pq.ParquetWriter(stream, schema, use_dictionary=non_float_names[1:]) as writer:
        pending, nbytes = [], 0
        for table in tables:
            pending.append(table)
            if (nbytes := nbytes + table.nbytes) >= _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(pending))
                pending, nbytes = [], 0
        if pending:
            writer.write_table(pa.concat_tables(pending))
