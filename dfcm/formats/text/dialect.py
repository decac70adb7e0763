"""Detection of the encoding, delimiter, decimal mark, header and column kinds of a text file."""

import codecs
import mimetypes
import re
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from dfcm.errors import InputError
from dfcm.formats.source import Column, Columns
from dfcm.formats.text.cells import infer_kind
from dfcm.formats.text.commas import interpret_commas
from dfcm.formats.text.header import Header, HeaderDetector, build_column_names
from dfcm.formats.text.records import detect_delimiter, read_records
from dfcm.settings import ReadOptions

DETECTION_SAMPLE_CELLS = 20_000  # limits header and type detection, which runs in Python
_MIN_ROWS_FOR_REUSE = 200  # with fewer rows, a text column may be numeric in another file
# Three digits after the mark could be a group of thousands.
_match_fraction = re.compile(r"-?\d*[.,](?!\d{3}$)\d*[1-9]\d*").fullmatch
_match_libsvm_row = re.compile(r"[-+.,\deE]*(?:\s+(?:qid|\d+):[-+.\deE]+)*").fullmatch
_match_clock_times = re.compile(r"\S*(?:\s+[0-2]?\d:[0-5]\d)*").fullmatch


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    decimal: str | None  # None if no number determines it
    header: Header
    n_fields: int  # fields per row, including empty ones after trailing delimiters
    columns: Columns
    is_reusable: bool  # valid for any file that starts with the same header

    @property
    def is_point_ambiguous(self) -> bool:
        """Whether "." may separate thousands, as in locales that delimit fields with ";"."""
        return self.delimiter == ";" and self.decimal is None


def _is_libsvm(lines: Sequence[str]) -> bool:
    """Whether the first rows are a label and `index:value` pairs that are not times of day."""
    rows = [line.partition("#")[0].rstrip() for line in lines[:30]]
    return all(map(_match_libsvm_row, rows)) and not all(map(_match_clock_times, rows))


def detect_dialect(
    name: str, lines: Sequence[str], options: ReadOptions, default_decimal: str | None
) -> Dialect:
    """Detect the dialect of the file `name` from its first `lines`. `options` take precedence."""
    start, delimiter = options.skip_rows or 0, options.delimiter
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', "".join(lines[start : start + 1]), re.I):
        start, delimiter = start + 1, delimiter or declared[1]
    if not delimiter and _is_libsvm(lines[start:]):
        raise InputError(
            f"{name} is in the libsvm (svmlight) format, which dfcm does not read. Convert it to "
            ".npz with sklearn.datasets.load_svmlight_file and scipy.sparse.save_npz."
        )
    delimiter = delimiter or detect_delimiter(lines, start, options.decimal)
    if not (records := read_records(lines, start, delimiter, DETECTION_SAMPLE_CELLS)):
        raise InputError(f"{name} is empty: it has 0 rows.")
    detector = HeaderDetector(name, records, delimiter, options)
    header, missing = detector.detect(), detector.null_spellings

    rows = [record for record in records if record.first_line >= header.data_start]
    width = max([detector.width, *(i for i, cell in enumerate(header.names, 1) if cell)])
    cells = [
        [r.cells[k] for r in rows if k < len(r.cells) and r.cells[k].lower() not in missing]
        for k in range(width)
    ]
    kinds = list(map(infer_kind, cells))
    location = f"{name}, line {rows[0].first_line + 1}" if rows else name
    numeric = {index: cells[index] for index, kind in enumerate(kinds) if kind == "number"}
    decimal, choice_columns = interpret_commas(
        location, numeric, options.decimal, default_decimal, is_comma_delimited=delimiter == ","
    )

    def build_column(index: int, name: str, is_index: bool) -> Column:
        if index in choice_columns:
            return Column(name, "text", pa.string(), is_index, is_nominal=True)
        has_fractions = any(map(_match_fraction, cells[index][:10]))
        return Column(name, kinds[index], pa.string(), is_index, has_fractions=has_fractions)

    columns = Columns(map(build_column, range(width), *build_column_names(header.names, width)))
    has_enough_rows = len(rows) >= _MIN_ROWS_FOR_REUSE and "empty" not in kinds
    are_kinds_certain = set(kinds) == {"number"} or has_enough_rows
    is_reusable = bool(header.names) and are_kinds_certain and (delimiter != ";" or decimal == ",")
    return Dialect(delimiter, decimal, header, max(detector.n_fields, width), columns, is_reusable)


def detect_encoding(name: str, prefix: bytes, encoding: str) -> str:
    """Return `encoding`, or UTF-16 if `prefix` has its byte order mark. Reject binary files."""
    if codecs.lookup(encoding).name != "utf-8":
        return encoding
    if prefix[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) and prefix[2:4] != b"\0\0":
        return "utf-16"
    if prefix.startswith(b"%PDF-") or (b"\0" in prefix and re.search(rb"[\x01-\x08]", prefix)):
        mime_type = mimetypes.guess_type(name)[0] or "text/"
        detail = "" if mime_type.startswith("text/") else f" ({mime_type})"
        raise InputError(
            f"{name} is a binary file{detail}, not a table that dfcm reads. Use Parquet, Arrow, "
            ".npy, a workbook or delimited text; or PNG, JPEG, TIFF or NIfTI for an image."
        )
    return encoding
