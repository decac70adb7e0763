"""`ParquetSource`, which streams the row groups of a Parquet file with bounded memory."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from dfcm.errors import InputError
from dfcm.execution import CacheBudget, get_batch_size
from dfcm.formats.arrow_types import get_storage_type, is_text
from dfcm.formats.grouped import ArrayBatches, GroupedSource
from dfcm.formats.parquet import bands
from dfcm.formats.parquet.bands import RecordBatches, list_chunks
from dfcm.formats.source import Columns, ReadRequest, Source, Span
from dfcm.io.files import File
from dfcm.io.remote import REQUEST_BYTES, ByteRanges

# Read buffers, in total and per column. Without them, Arrow loads an entire row group.
_TOTAL_BUFFER_BYTES, _MIN_BUFFER_BYTES, _MAX_BUFFER_BYTES = 16 * 2**20, 2**14, 2**20
# A band has few columns and needs long batches to be fast, unless its cells are large.
_BAND_BATCH_ROWS, _LARGE_ROW_BYTES = 2**15, 2**9
_FOOTER_READ_BYTES = 2**11  # Arrow would read 64 kB, a large part of a small remote file
_LARGE_FOOTER_BYTES = 2**20  # a larger footer is slow to parse, so it is cached between tasks
_MAX_GAP_BYTES = 256  # some writers put metadata between consecutive column chunks


def _fetch_footer(stream: pa.NativeFile, size: int) -> pq.FileMetaData:
    """Read the footer of a remote file of `size` bytes, in at most two small requests."""
    stream.seek(start := max(size - _FOOTER_READ_BYTES, 0))
    tail = stream.read(size - start)
    unread_bytes = int.from_bytes(tail[-8:-4], "little") + 8 - len(tail)
    if 0 < unread_bytes <= start:
        stream.seek(start - unread_bytes)
        tail = stream.read(unread_bytes) + tail
    return pq.read_metadata(pa.BufferReader(tail))


@functools.lru_cache(maxsize=2)
def _load_footer(file: File, cache_key: str) -> pq.FileMetaData:
    with file.open() as stream:
        return pq.read_metadata(stream)


def _has_fractions(chunk: pq.ColumnChunkMetaData) -> bool:
    stats = chunk.statistics if chunk.physical_type in ("FLOAT", "DOUBLE") else None
    return bool(stats and stats.has_min_max and (stats.min % 1 > 0 or stats.max % 1 > 0))


def _is_all_null(chunk: pq.ColumnChunkMetaData) -> bool:
    return chunk.is_stats_set and chunk.statistics.null_count == chunk.num_values


def _drop_delta_encoded(footer: pq.FileMetaData, names: list[str], groups: range) -> list[str]:
    """Return the `names` without a DELTA encoding, which Arrow cannot read as a dictionary."""
    indexes = {footer.schema.column(k).path: k for k in range(footer.num_columns)}

    def is_delta_encoded(name: str) -> bool:
        chunks = (footer.row_group(group).column(indexes[name]) for group in groups)
        return any(encoding.startswith("DELTA") for chunk in chunks for encoding in chunk.encodings)

    return [name for name in names if not is_delta_encoded(name)]


def _estimate_decoded_bytes(chunk: pq.ColumnChunkMetaData) -> int:
    """Dictionary-encoded strings are small on disk, so use the length of their min and max."""
    stats = chunk.statistics if chunk.physical_type == "BYTE_ARRAY" else None
    length = max(len(stats.min_raw), len(stats.max_raw)) if stats and stats.has_min_max else 0
    return max(chunk.total_uncompressed_size, chunk.num_values * max(length, 8))


def _add_prefetch_ranges(ranges: ByteRanges, chunks: Sequence[pq.ColumnChunkMetaData]) -> None:
    """Append the byte ranges of small `chunks`, merging adjacent ones to save requests."""
    if sum(chunk.total_compressed_size for chunk in chunks) > REQUEST_BYTES:
        return
    for chunk in chunks:
        start = chunk.dictionary_page_offset or chunk.data_page_offset
        stop = start + chunk.total_compressed_size
        is_adjacent = ranges and 0 <= start - ranges[-1][1] <= _MAX_GAP_BYTES
        ranges.append((ranges.pop()[0] if is_adjacent else start, stop))


class ParquetSource(GroupedSource):
    format, suffixes, magic = "parquet", (".parquet", ".parq", ".pq"), b"PAR1"
    # With Arrow's default of "ns", INT96 timestamps outside the years 1678 to 2261 overflow.
    int96_unit = "us"
    has_large_footer = False

    def read_head(self, template: Source | None) -> None:
        with self._open(1, is_preview=True) as reader:
            footer = reader.metadata
            row_counts = [footer.row_group(k).num_rows for k in range(footer.num_row_groups)]
            template_columns = template.columns if template else ()
            if any(c.kind == "empty" and c.type != pa.null() for c in template_columns):
                template = None  # this file may have values in the template's all-null columns
            self._set_schema(reader.schema_arrow, row_counts, template)
            self.has_large_footer = footer.serialized_size > _LARGE_FOOTER_BYTES
            self.is_from_spark = b"org.apache.spark.version" in (footer.metadata or {})
            paths, get_column = enumerate(reader.reader.column_paths), footer.schema.column
            self.int96_columns = {p[0] for k, p in paths if get_column(k).physical_type == "INT96"}
            if template is None and row_counts:
                chunks = list_chunks(reader, 0, self.schema.names)
                fractional = {name for name, chunk in chunks if _has_fractions(chunk)}
                marked = (replace(c, has_fractions=c.name in fractional) for c in self.columns)
                self.columns = Columns(marked)
            if footer.num_rows and (template is None or self.columns is not template.columns):
                self._mark_null_columns(reader)
        if len(set(self.schema.names)) < len(self.schema):
            raise InputError(f"{self.file.name} has two columns of one name. Rename one of them.")

    def _mark_null_columns(self, reader: pq.ParquetFile) -> None:
        """Mark all-null columns "empty". Writers type them as numbers even if they are text."""
        pairs = list(zip(self.schema.names, self.columns, strict=True))
        names = {name for name, c in pairs if c.kind == "number" and not c.has_fractions}
        for group in range(reader.metadata.num_row_groups):
            if not names:
                return
            names = {n for n, chunk in list_chunks(reader, group, names) if _is_all_null(chunk)}
        self.columns = Columns(replace(c, kind="empty") if n in names else c for n, c in pairs)

    @contextlib.contextmanager
    def _open(
        self,
        n_columns: int,
        prefetch_ranges: ByteRanges | None = None,
        is_preview: bool = False,
        categorical: Sequence[str] = (),
        groups: range = range(0),
    ) -> Iterator[pq.ParquetFile]:
        """Open the file to read `n_columns`. `categorical` text is read as dictionaries."""
        buffer_size = 0 if is_preview else min(_TOTAL_BUFFER_BYTES // n_columns, _MAX_BUFFER_BYTES)
        with self.file.open(prefetch_ranges, is_preview) as stream:
            footer = _load_footer(self.file, self.cache_key) if self.has_large_footer else None
            if not (footer or self.file.location.is_local):
                footer = _fetch_footer(stream, self.file.size)
            if text_names := [n for n in categorical if is_text(self.schema.field(n).type)]:
                footer = footer or pq.read_metadata(stream)
                text_names = _drop_delta_encoded(footer, text_names, groups)
            yield pq.ParquetFile(
                stream,
                metadata=footer,
                pre_buffer=False,
                read_dictionary=text_names,
                buffer_size=max(buffer_size, _MIN_BUFFER_BYTES),
                coerce_int96_timestamp_unit=self.int96_unit,
            )

    def _resolve_names(self, names: Sequence[str]) -> list[str]:
        """Return those of `names` that this file has, spelled as in its schema."""
        stored = self.schema.names
        return [stored[index] for index in map(self.columns.find_index, names) if index is not None]

    def _select_int96(self, names: Sequence[str]) -> list[str]:
        resolved = self._resolve_names(names) if self.int96_columns else ()
        return [name for name in resolved if name in self.int96_columns]

    def _can_use_nanoseconds(self, names: Sequence[str]) -> bool:
        """Whether the INT96 columns among `names` may have nanoseconds, and do not overflow."""
        if self.is_from_spark:  # Spark has microsecond precision
            return False
        with self._open(len(names)) as reader:
            nanosecond_schema = reader.metadata.schema.to_arrow_schema()
            for batch in reader.iter_batches(columns=self._select_int96(names), use_threads=False):
                try:
                    batch.cast(pa.schema(map(nanosecond_schema.field, batch.schema.names)))
                except pa.ArrowInvalid:
                    return False
        return True

    @classmethod
    def create_lossless_readers(cls, sources: Sequence[Self], names: Sequence[str]) -> list[Self]:
        """Read INT96 timestamps as nanoseconds if the values in all `sources` allow it."""
        sources = [source for source in sources if source._select_int96(names)]
        if not all(source._can_use_nanoseconds(names) for source in sources):
            return []
        copies = [source.replace(int96_unit="ns") for source in sources]
        for source in copies:
            with source._open(1) as reader:
                source._set_schema(reader.schema_arrow, source.group_row_counts)
        return copies

    def read_value_ranges(self, names: Sequence[str]) -> list[dict[str, pa.Array]]:
        present = [name for name in names if self.columns.get(name)]
        requested = dict(zip(self._resolve_names(present), present, strict=True))
        result: list[dict[str, pa.Array]] = [{} for _ in self.group_row_counts]
        if not requested:
            return result
        with self._open(1, is_preview=True) as reader:
            for group, ranges in enumerate(result):
                for name, chunk in list_chunks(reader, group, requested):
                    if (stats := chunk.statistics) and stats.has_min_max:
                        dtype = get_storage_type(self.schema.field(name).type)
                        # Some Parquet values, such as distant dates, have no Python equivalent.
                        with contextlib.suppress(pa.ArrowException, ValueError, OverflowError):
                            ranges[requested[name]] = pa.array([stats.min, stats.max], dtype)
        return result

    def is_read_in_bands(self, span: Span, names: Sequence[str], budget: CacheBudget) -> bool:
        if bands.is_narrow(len(names), budget):
            return False
        with self._open(len(names)) as reader:
            resolved = self._resolve_names(names)
            return len(bands.split_into_bands(reader, span.start, resolved, budget)) > 1

    def _iter_batches(self, span: Span, indexes: list[int], request: ReadRequest) -> ArrayBatches:
        names, ranges = list(map(self.schema.names.__getitem__, indexes)), ByteRanges()
        categorical = self._resolve_names(request.categorical)
        span_groups = range(span.start, span.stop)
        groups = [group for group in span_groups if self.group_row_counts[group]]
        # String and list cells can be arbitrarily large, so their size limits the batch size.
        raw_fields = map(self.schema.field, self._resolve_names(request.raw))
        variable_width = [f.name for f in raw_fields if not pa.types.is_primitive(f.type)]
        with self._open(len(names), ranges, request.is_preview, categorical, span_groups) as reader:

            def read_band(run: list[int], band: list[str], size: int) -> RecordBatches:
                for batch in reader.iter_batches(size, run, band, request.use_threads):
                    yield batch if batch.schema.names == band else batch.select(band)

            def estimate_row_bytes(group: int) -> int:
                chunks = (chunk for _, chunk in list_chunks(reader, group, variable_width))
                return sum(map(_estimate_decoded_bytes, chunks)) // self.group_row_counts[group]

            for group in () if self.file.location.is_local or request.is_preview else groups:
                _add_prefetch_ranges(ranges, [c for _, c in list_chunks(reader, group, names)])
            # Batches span several row groups only if these are much shorter than a batch.
            are_tiny = max(self.group_row_counts[span.start : span.stop]) < request.batch_size // 16
            for run in [groups] if are_tiny and groups else [[group] for group in groups]:
                row_bytes = max(map(estimate_row_bytes, run)) if variable_width else 0
                size = min(request.batch_size, get_batch_size(row_bytes // 8))
                band_names = bands.split_into_bands(reader, run[0], names, request.budget)
                if len(band_names) > 1:
                    is_limited = request.max_batches or row_bytes > _LARGE_ROW_BYTES
                    read_size = size if is_limited else size * max(1, _BAND_BATCH_ROWS // size)
                    streams = (read_band(run, band, read_size) for band in band_names)
                    yield from bands.join_bands(streams, replace(request, batch_size=size))
                else:
                    yield from (batch.columns for batch in read_band(run, names, size))
