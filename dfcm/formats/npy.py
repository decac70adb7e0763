"""Reader for NumPy's .npy files."""

from typing import IO

import numpy as np
import pyarrow as pa

from dfcm.errors import InputError
from dfcm.formats.grouped import ArrayBatches, GroupedSource
from dfcm.formats.source import ReadRequest, Source, Span
from dfcm.formatting import build_default_names


def read_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return the shape, whether the array is in Fortran order, and the dtype."""
    if np.lib.format.read_magic(stream) == (1, 0):
        return np.lib.format.read_array_header_1_0(stream)
    return np.lib.format.read_array_header_2_0(stream)


class NumpySource(GroupedSource):
    format, suffixes, magic = "npy", (".npy",), b"\x93NUMPY"
    has_names = False
    _GROUP_ROWS = 2**16  # the format has no row groups; this is the granularity of spans

    def read_head(self, template: Source | None) -> None:
        file = self.file
        with file.open(is_preview=True) as stream:
            try:
                shape, self.is_fortran_order, self.dtype = read_header(stream)
            except ValueError as error:
                raise InputError(f"{file.name} is not a NumPy array file: {error}") from None
            self.offset = stream.tell()
        if self.dtype.kind not in "iuf" or len(shape) not in (1, 2):
            problem = f"holds {self.dtype} of shape {shape}, not rows of plain numbers"
            raise InputError(f"{file.name} {problem}.")
        self.n_rows, self.width = (*shape, 1)[:2]
        if self.offset + self.n_rows * self.width * self.dtype.itemsize > file.size:
            raise InputError(f"{file.name} is truncated: it lacks some of its {shape[0]:,} rows.")
        arrow_type = pa.from_numpy_dtype(self.dtype.newbyteorder("="))
        schema = pa.schema([(name, arrow_type) for name in build_default_names(self.width)])
        starts = range(0, self.n_rows, self._GROUP_ROWS)
        self._set_schema(schema, [min(self._GROUP_ROWS, self.n_rows - k) for k in starts], template)

    def _iter_batches(self, span: Span, indexes: list[int], request: ReadRequest) -> ArrayBatches:
        first, item_size = span.start * self._GROUP_ROWS, self.dtype.itemsize
        stop = first + (span.n_rows or 0)
        with self.file.open() as stream:

            def read_items(start: int, count: int) -> np.ndarray:
                stream.seek(self.offset + start * item_size)
                array = np.frombuffer(stream.read_buffer(count * item_size), self.dtype)
                return array.astype(self.dtype.newbyteorder("="), copy=False)

            for row in range(first, stop, request.batch_size):
                count = min(request.batch_size, stop - row)
                if self.is_fortran_order:
                    columns = [read_items(k * self.n_rows + row, count) for k in indexes]
                else:
                    rows = read_items(row * self.width, count * self.width).reshape(count, -1)
                    columns = list(rows.T[indexes])
                yield [pa.array(column) for column in columns]
