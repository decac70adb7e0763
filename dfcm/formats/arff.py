"""Reader for Weka's ARFF files. Declared types apply, so a nominal attribute of digits is text.

The syntax is that of Weka's tokenizer: commas and whitespace separate tokens, and `%` starts a
comment.
"""

import contextlib
import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from dfcm.errors import InputError, InvalidCellError
from dfcm.formats.grouped import ArrayBatches, GroupedSource
from dfcm.formats.source import Columns, ReadRequest, Source, Span
from dfcm.io.files import File
from dfcm.limits import MAX_ARFF_BYTES, MAX_ARFF_CELLS

_find_tokens = re.compile(
    r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[{}'"]|%.*|[^\s,{}%'"]+|(?:^|(?<=,))(?=\s*(?:,|$))"""
).findall
_needs_tokenizer = re.compile(r"""[\s{}%'"]""").search
_match_type = re.compile(r"(?i)numeric|real|integer|string|date|\{").match
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_MISSING = frozenset(("?", ""))


class _Attribute(NamedTuple):
    name: str
    is_numeric: bool
    labels: list[str] | None  # the declared values of a nominal attribute


def _unquote(token: str) -> str:
    if not token.startswith(("'", '"')):
        return token
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])


def _split_tokens(line: str) -> list[str]:
    """Return the tokens before any comment, with their quotes."""
    if not _needs_tokenizer(line):
        return line.split(",") if line else []
    tokens = _find_tokens(line)
    if "%" in line:
        tokens = list(itertools.takewhile(lambda token: not token.startswith("%"), tokens))
    if "'" in tokens or '"' in tokens:
        raise ValueError("a quote is not closed.")
    return tokens


def _parse_attribute(tokens: list[str]) -> _Attribute:
    """What follows a type, such as a date format or the range in `real [0,9]`, is ignored."""
    if len(tokens) < 3 or not (match := _match_type(tokens[2])):
        raise ValueError("the attribute's type must be numeric, nominal, string or date.")
    labels = [_unquote(token) for token in tokens[3:] if token != "}"] if match[0] == "{" else None
    is_numeric = match[0].lower() in ("numeric", "real", "integer")
    return _Attribute(_unquote(tokens[1]), is_numeric, labels)


def _parse_row(tokens: list[str], sparse_defaults: list[str]) -> list[str]:
    width = len(sparse_defaults)
    if tokens[-1] == "}" and "{" in tokens[1:]:
        raise ValueError("instance weights are not supported. Use an attribute and --weights.")
    if tokens[0] == "{":
        row, indexes, values = list(sparse_defaults), tokens[1:-1:2], tokens[2:-1:2]
        are_valid = all(index.isdecimal() and int(index) < width for index in indexes)
        if tokens[-1] != "}" or len(indexes) != len(values) or not are_valid:
            raise ValueError(f"a sparse row needs pairs of an index below {width} and a value.")
        for index, value in zip(indexes, values, strict=True):
            row[int(index)] = value
        return row
    if len(tokens) < width or any(tokens[width:]):
        raise ValueError(f"this row has {len(tokens)} values, but there are {width} attributes.")
    return tokens[:width]


def _build_numbers(tokens: Sequence[str]) -> pa.Array:
    """Return float64, or int64 for integers that float64 would round."""
    import pyarrow.compute as pc

    cells = pc.utf8_trim(pa.array(tokens, pa.string()), "'\"")
    cells = pc.if_else(pc.is_in(cells, pa.array(list(_MISSING))), None, cells)
    try:
        values = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        for row, cell in enumerate(cells):
            try:
                cell.cast(pa.float64())
            except pa.ArrowInvalid:
                raise InvalidCellError(row, f"{tokens[row][:60]!r} is not a number.") from None
        raise
    if (pc.max(pc.abs(values)).as_py() or 0) >= 2**53:
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.cast(pa.int64())
    return values


def _build_text(tokens: Sequence[str], labels: list[str] | None) -> pa.Array:
    values = {token: _unquote(token) for token in set(tokens) - _MISSING}
    if labels is not None and (undeclared := set(values.values()) - set(labels)):
        row = next(row for row, token in enumerate(tokens) if values.get(token) in undeclared)
        problem = f"{tokens[row][:60]!r} is not among the attribute's declared values."
        raise InvalidCellError(row, problem)
    return pa.array(list(map(values.get, tokens)), pa.string())


def _parse_table(name: str, text: str) -> pa.Table:
    attributes: list[_Attribute] = []
    rows, line_numbers, sparse_defaults = [], [], None
    try:
        for line_number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
            if not any(tokens := _split_tokens(line.strip())):
                continue
            if sparse_defaults:
                rows.append(_parse_row(tokens, sparse_defaults))
                line_numbers.append(line_number)
                if len(rows) * len(attributes) > MAX_ARFF_CELLS:
                    raise ValueError(f"the data is past the limit of {MAX_ARFF_CELLS:,} cells.")
            elif (keyword := tokens[0].lower()) == "@attribute":
                attributes.append(_parse_attribute(tokens))
            elif keyword == "@data" and attributes:
                sparse_defaults = [repr(a.labels[0]) if a.labels else "0" for a in attributes]
            elif keyword != "@relation":
                raise ValueError("expected @relation, then @attribute, then @data.")
    except ValueError as error:
        raise InputError(f"{name} is not valid ARFF at line {line_number}: {error}") from None
    arrays, columns = [], list(zip(*rows, strict=True)) or [()] * len(attributes)
    for attribute, cells in zip(attributes, columns, strict=True):
        try:
            is_numeric, labels = attribute.is_numeric, attribute.labels
            arrays.append(_build_numbers(cells) if is_numeric else _build_text(cells, labels))
        except InvalidCellError as error:
            location = f"{name}, line {line_numbers[error.row]}, column {attribute.name!r}"
            raise InputError(f"{location}: {error.problem}") from None
    if sparse_defaults is None:
        raise InputError(f"{name} is not valid ARFF: it has no @data line.")
    return pa.table(arrays, names=[attribute.name for attribute in attributes])


@functools.lru_cache(maxsize=2)
def _load_table(file: File, encoding: str, cache_key: str) -> pa.Table:
    with file.open() as stream:
        content = stream.read(MAX_ARFF_BYTES + 1)
    if len(content) > MAX_ARFF_BYTES:
        raise InputError(f"{file.name} is past the limit of 256 MB for ARFF. Save it as Parquet.")
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise InputError(f"{file.name} is not {encoding} text. Name its --encoding.") from None
    return _parse_table(file.name, text)


class ArffSource(GroupedSource):
    format, suffixes, magic = "arff", (".arff",), b"@relation"
    is_secondary_format = True
    is_quick_to_read, output_format = False, "csv"

    def read_head(self, template: Source | None) -> None:
        table = _load_table(self.file, self.read_options.encoding, self.cache_key)
        self._set_schema(table.schema, [len(table)])
        self.columns = Columns(replace(c, is_nominal=c.kind == "text") for c in self.columns)

    def _iter_batches(self, span: Span, indexes: list[int], request: ReadRequest) -> ArrayBatches:
        table = _load_table(self.file, self.read_options.encoding, self.cache_key).select(indexes)
        return (batch.columns for batch in table.to_batches(request.batch_size))
