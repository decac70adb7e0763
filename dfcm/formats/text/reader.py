"""`TextSource`, which splits a text file into byte spans and parses each in blocks."""

import codecs
import contextlib
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from dfcm.errors import InputError
from dfcm.formats import source
from dfcm.formats.source import ColumnArrays, ReadRequest, Source, Span
from dfcm.formats.text import dropped_lines
from dfcm.formats.text.dialect import Dialect, detect_dialect, detect_encoding
from dfcm.formats.text.normalization import normalize_block
from dfcm.formats.text.notes import strip_notes
from dfcm.formats.text.parsing import BlockParser, ParseError
from dfcm.formats.text.totals import describe_totals, find_total_rows
from dfcm.io.remote import ByteRanges
from dfcm.limits import MAX_RECORD_BYTES

_MIN_HEAD_BYTES, _MIN_HEAD_LINES = 2**17, 30  # the sample for dialect detection
_PROBE_BYTES = 2**12  # for searches that normally end within a line
_BLOCK_BYTES = 2**21  # amortizes the cost of a call to Arrow's parser
_MAX_PREAMBLE_LINES = 20  # an invalid line among these may be an undetected title or header
END_OF_FILE = 2**62  # the `stop` of a file's last span, whose decoded size may be unknown
_LINE_END = re.compile(rb"[\r\n]")
_TOO_LONG = f"a record is past the limit of {MAX_RECORD_BYTES // 2**20} MB. Is a quote not closed?"


class _Block(NamedTuple):
    offset: int  # in the decoded file
    text: bytes
    batch: ColumnArrays | None
    is_last: bool  # in the file


def _find_last_line_end(block: bytes) -> int:
    end = block.rfind(b"\n") + 1
    return block.rfind(b"\r", end) + 1 or end


class TextSource(Source):
    """Offsets refer to the decompressed file, transcoded to UTF-8."""

    format, magic = "text", b""
    suffixes: ClassVar[tuple[str, ...]] = (".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".data")
    is_quick_to_read = False

    dialect: Dialect
    preamble: bytes  # everything before the first data row, including the header
    dropped_ranges: Sequence[range] = ()  # byte offsets of --drop-lines

    def read_head(self, template: Source | None) -> None:
        with self.file.open(is_preview=True) as stream:
            prefix = stream.read(_PROBE_BYTES)
        self.encoding = detect_encoding(self.file.name, prefix, self.read_options.encoding)
        self.is_utf8 = codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")
        if option := self.read_options.drop_lines:
            with self._open() as stream:
                self.dropped_ranges = dropped_lines.find_byte_ranges(stream, option)
        if isinstance(template, TextSource) and self._has_dialect_of(template):
            self.dialect, self.preamble = template.dialect, template.preamble
        else:
            self.dialect, self.preamble = self._detect_dialect()
        self.columns, self.decimal = self.dialect.columns, self.dialect.decimal
        self.has_names = bool(self.dialect.header.names)
        self.output_format = "tsv" if self.dialect.delimiter == "\t" else "csv"

    def _detect_dialect(self) -> tuple[Dialect, bytes]:
        """Return the dialect and the preamble."""
        head = self._read_first_lines(self.read_options.skip_rows or 0)
        bom_length = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
        lines = head[bom_length:].splitlines(keepends=True)
        with self._locate_errors(None):
            self._check_encoding(self._blank_dropped_lines(head, 0), 0)
        is_dropped = dropped_lines.build_line_mask(
            self.read_options.drop_lines, len(lines)
        ).tolist()
        texts = ["\n" if is_dropped[k] else line.decode() for k, line in enumerate(lines)]
        dialect = detect_dialect(self.file.name, texts, self.read_options, self.default_decimal)
        return dialect, head[: bom_length + sum(map(len, lines[: dialect.header.data_start]))]

    def _blank_dropped_lines(self, block: bytes, offset: int) -> bytes:
        return dropped_lines.blank_byte_ranges(block, offset, self.dropped_ranges)

    def _has_dialect_of(self, template: "TextSource") -> bool:
        if not (template.dialect.is_reusable and template.preamble.endswith((b"\n", b"\r"))):
            return False
        with self._open(is_preview=True) as stream:
            return stream.read(len(template.preamble)) == template.preamble

    @contextlib.contextmanager
    def _open(
        self, prefetch_ranges: ByteRanges | None = None, is_preview: bool = False
    ) -> Iterator[pa.NativeFile]:
        try:
            with self.file.open(prefetch_ranges, is_preview) as stream:
                encoding = "utf-8" if self.is_utf8 else self.encoding
                yield pa.transcoding_input_stream(stream, encoding, "utf-8")
        except UnicodeError:
            raise InputError(f"{self.file.name}: {self._describe_encoding_error()}") from None

    def _describe_encoding_error(self) -> str:
        return f"this is not {self.encoding} text. Name its --encoding, such as cp1252."

    def _check_encoding(self, block: bytes, offset: int) -> None:
        try:
            block.decode()
        except UnicodeDecodeError as error:
            raise ParseError(offset + error.start, self._describe_encoding_error()) from None

    def _read_first_lines(self, skip_rows: int) -> bytes:
        """Return enough complete lines to detect the dialect."""
        head = b""
        with self._open(is_preview=True) as stream:
            while block := stream.read(max(_MIN_HEAD_BYTES, len(head))):
                head += block
                end = _find_last_line_end(head)
                if len(head) - end > MAX_RECORD_BYTES:
                    raise InputError(f"{self.file.name}: {_TOO_LONG}")
                min_lines = 2 if len(head) > MAX_RECORD_BYTES else _MIN_HEAD_LINES
                n_lines = max(head.count(b"\n"), head.count(b"\r")) - skip_rows
                if len(head) >= _MIN_HEAD_BYTES and n_lines > min_lines:
                    return head[:end]
        return head

    def describe(self) -> dict[str, object]:
        return {
            "format": self.format,
            "encoding": self.encoding,
            "delimiter": self.dialect.delimiter,
            "decimal": self.dialect.decimal or ".",
            "header": self.has_names,
            "first_row_line": self.dialect.header.data_start + 1,
        }

    def plan_spans(self, chunk_bytes: int | None, row_bytes: int) -> list[Span]:
        size, start = self.file.size, len(self.preamble)
        if self.file.is_compressed or not self.is_utf8 or not chunk_bytes or size <= chunk_bytes:
            # A zip member records its decompressed size; otherwise assume a typical ratio.
            ratio = 8 if self.file.is_compressed and not self.file.member else 1
            return [Span(start, END_OF_FILE, size * ratio, None)]
        starts = range(start, size, -(-size // -(-size // chunk_bytes)))
        stops = [*starts[1:], END_OF_FILE]
        return [Span(a, b, min(b, size) - a, None) for a, b in zip(starts, stops, strict=True)]

    def _find_line_start(self, stream: pa.NativeFile, offset: int) -> int:
        """Return the start of the first line at or after `offset`."""
        if offset in (len(self.preamble), END_OF_FILE):
            return offset
        stream.seek(offset - 1)
        while block := stream.read(_PROBE_BYTES):
            if match := _LINE_END.search(block):
                return offset + match.start()
            offset += len(block)
        return END_OF_FILE

    def _skip_to(self, stream: pa.NativeFile, offset: int) -> None:
        if stream.seekable() and not self.file.member:
            stream.seek(offset)
            return
        while offset and (skipped := stream.read(min(offset, _BLOCK_BYTES))):
            offset -= len(skipped)

    @property
    def _empty_row_bytes(self) -> bytes:
        """The bytes that can occur in a row whose fields are all empty."""
        return b' \t\r\n"' + self.dialect.delimiter.encode()

    def _find_next_value(self, offset: int) -> int:
        """Return the offset of the first non-empty field at or after `offset`, or -1."""
        with self._open() as stream:
            self._skip_to(stream, offset)
            size = _PROBE_BYTES
            while block := stream.read(size):
                if rest := self._blank_dropped_lines(block, offset).lstrip(self._empty_row_bytes):
                    return offset + len(block) - len(rest)
                offset, size = offset + len(block), min(4 * size, _BLOCK_BYTES)
        return -1

    def _find_data_end(self, block: bytes) -> int:
        """Return the end of the last line in `block` that has a non-empty field."""
        match = _LINE_END.search(block, len(block.rstrip(self._empty_row_bytes)))
        end = match.end() if match and block[: match.end()].lstrip(self._empty_row_bytes) else 0
        # An unpaired quote closes a field, and in a one-column table "" is a missing value.
        n_quotes = block.count(b'"', end)
        return len(block) if n_quotes % 2 or (n_quotes and len(self.columns) == 1) else end

    def _iter_blocks(self, span: Span, request: ReadRequest) -> Iterator[_Block]:
        """Parse the lines that start within `span`, reading one block ahead."""
        parser = BlockParser(self.dialect, self.read_options.na_values, request)
        # Wide tables need larger blocks, because Arrow has a fixed cost per column and block.
        size = min(max(_BLOCK_BYTES, len(self.columns) * 2**13), 8 * _BLOCK_BYTES)
        size = size // 8 if request.is_preview else size * 4 if request.use_threads else size
        prefetch_ranges = [(span.start, min(span.stop, self.file.size))]
        with self._open(prefetch_ranges, request.is_preview) as stream:
            stop, offset = (self._find_line_start(stream, k) for k in (span.stop, span.start))
            if offset >= stop:
                return
            self._skip_to(stream, offset)
            pending, lookahead, next_value = b"", stream.read(min(size, stop - offset)), 0
            while lookahead:
                block = self._blank_dropped_lines(pending + lookahead, offset)
                lookahead = stream.read(min(size, stop - offset - len(block)))
                lookahead = self._blank_dropped_lines(lookahead, offset + len(block))
                is_last = not lookahead and stop == END_OF_FILE
                block += b"\n" * is_last
                lines = block[: _find_last_line_end(block)]
                if is_last and len(self.columns) > 1:
                    lines = strip_notes(lines, self.dialect.delimiter, len(self.columns))
                # Drop empty rows at the end of the file; a spreadsheet may export a million.
                data_end, end = self._find_data_end(lines), offset + len(lines)
                if len(lines) - data_end > 1 and next_value < end:
                    rest = (block[len(lines) :] + lookahead).lstrip(self._empty_row_bytes)
                    if is_last or not (rest or (next_value := self._find_next_value(end)) >= 0):
                        lines, lookahead, is_last = lines[:data_end], b"", True
                self._check_encoding(lines, offset)
                consumed_bytes, batch = parser.parse(lines, offset, is_last=not lookahead)
                yield _Block(offset, block[:consumed_bytes], batch, is_last)
                pending, offset = block[consumed_bytes:], offset + consumed_bytes
                if lookahead and len(pending) > MAX_RECORD_BYTES:
                    raise ParseError(offset, _TOO_LONG)

    def _find_row_offsets(self, text: bytes) -> np.ndarray:
        return normalize_block(text, self.dialect.delimiter, len(self.columns)).row_offsets

    def _check_no_totals(self, block: _Block, values: np.ndarray, request: ReadRequest) -> None:
        """Raise if `block` has subtotals, or ends the file with a row of totals."""

        @functools.cache
        def get_lines() -> list[bytes]:
            # Normalization is needed only if rows and lines do not correspond one to one.
            if len(lines := list(filter(bytes.strip, block.text.splitlines()))) == len(values):
                return lines
            bounds = [*self._find_row_offsets(block.text).tolist(), len(block.text)]
            return [block.text[start:stop] for start, stop in itertools.pairwise(bounds)]

        def read_all_rows() -> Iterator[np.ndarray]:
            blocks = self._iter_blocks(self.plan_spans(None, 1)[0], replace(request, raw=()))
            return (np.column_stack(each.batch[0]) for each in blocks if each.batch)

        read_all = None if block.offset == len(self.preamble) else read_all_rows
        if rows := find_total_rows(values, lambda row: get_lines()[row], read_all, block.is_last):
            offsets = [block.offset + int(k) for k in self._find_row_offsets(block.text)[rows]]
            line_indexes = self._find_line_indexes(offsets)
            raise ParseError(
                offsets[0], describe_totals(self.read_options.drop_lines, line_indexes)
            )

    def read(self, span: Span, request: ReadRequest) -> Iterator[ColumnArrays]:
        with self._locate_errors(span):
            for block in self._iter_blocks(span, request):
                if not block.batch:
                    continue
                # Subtotals, if any, already occur in the first block.
                is_first, numeric = block.offset == len(self.preamble), block.batch[0]
                is_checked = is_first or block.is_last or self.dropped_ranges
                if is_checked and numeric and len(numeric[0]):
                    self._check_no_totals(block, np.column_stack(numeric), request)
                yield block.batch

    @contextlib.contextmanager
    def _locate_errors(self, span: Span | None) -> Iterator[None]:
        """Convert a `ParseError` to an `InputError` that names the line and suggests a remedy."""
        try:
            yield
        except ParseError as error:
            if span and (span.start, span.stop) != (len(self.preamble), END_OF_FILE):
                raise source.SplitBoundaryError from None
            column = f", column {error.column!r}" if error.column else ""
            (line_index,) = self._find_line_indexes([error.offset])
            message = f"{self.file.name}, line {line_index + 1}{column}: {error.problem}"
            if span and line_index < _MAX_PREAMBLE_LINES and not self.has_names:
                message += " If the line is a header or a title, use --header or --skip-rows."
            elif error.is_invalid_row:
                option, subheader = self.read_options.drop_lines, self.dialect.header.subheader
                message += dropped_lines.suggest_dropping(option, line_index, subheader)
            if error.column is None or error.cell is None:
                raise InputError(message) from None
            raise source.InvalidTextError(message, error.column, error.cell) from None

    def _find_line_indexes(self, offsets: Sequence[int]) -> list[int]:
        """Return the 0-based line index of each of the ascending byte `offsets`."""
        indexes, line_index, position, last_byte = [], 0, 0, b""
        with self._open([(0, offsets[-1])]) as stream:
            for stop in offsets:
                while position < stop and (text := stream.read(min(stop - position, _BLOCK_BYTES))):
                    crlf_count = (last_byte + text).count(b"\r\n")
                    line_index += text.count(b"\n") + text.count(b"\r") - crlf_count
                    position, last_byte = position + len(text), text[-1:]
                indexes.append(line_index)
        return indexes

    def describe_row(self, span: Span, row: int) -> str:
        for block in self._iter_blocks(span, ReadRequest((), (self.columns[0].name,), 0)):
            if row < len(offsets := self._find_row_offsets(block.text)):
                (line_index,) = self._find_line_indexes([block.offset + int(offsets[row])])
                return f"{self.file.name}, line {line_index + 1}"
            row -= len(offsets)
        return self.file.name
