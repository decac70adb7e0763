"""Reader for Arrow IPC (Feather 2) files."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa

from dfcm.formats.grouped import ArrayBatches, GroupedSource
from dfcm.formats.source import ReadRequest, Source, Span


class ArrowSource(GroupedSource):
    format, suffixes, magic = "arrow", (".arrow", ".feather", ".ipc"), b"ARROW1"

    def read_head(self, template: Source | None) -> None:
        with self._open([], is_preview=True) as reader:
            schema = reader.schema
        with self._open([0], is_preview=True) as reader:
            counts = [len(reader.get_batch(i)) for i in range(reader.num_record_batches)]
        self._set_schema(schema, counts, template)

    @contextlib.contextmanager
    def _open(self, indexes: list[int], is_preview: bool) -> Iterator[pa.RecordBatchFileReader]:
        with self.file.open(is_preview=is_preview) as stream:
            options = pa.ipc.IpcReadOptions(included_fields=indexes, use_threads=False)
            yield pa.ipc.open_file(stream, options=options)

    def _iter_batches(self, span: Span, indexes: list[int], request: ReadRequest) -> ArrayBatches:
        with self._open(indexes, request.is_preview) as reader:
            for batch in map(reader.get_batch, range(span.start, span.stop)):
                for start in range(0, len(batch), request.batch_size):
                    yield batch.slice(start, request.batch_size).columns
