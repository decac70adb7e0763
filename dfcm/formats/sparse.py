"""Readers for SciPy .npz and Matrix Market files, each read as one column of sparse vectors."""

import contextlib
import io
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np
import pyarrow as pa

from dfcm.errors import InputError, get_cli_message
from dfcm.formats.grouped import ArrayBatches, GroupedSource
from dfcm.formats.npy import read_header
from dfcm.formats.source import Columns, ReadRequest, Source, Span
from dfcm.formats.vectors import build_vector_type, convert_to_vectors
from dfcm.limits import MAX_LOADED_NONZEROS
from dfcm.numerics.sparse import SparseRows

_CSR_ARRAYS = "indptr", "indices", "data"
# Few, large groups: reading one decompresses all the data that precedes it.
_MAX_GROUPS, _MIN_GROUP_BYTES = 4, 2**24


class _SparseSource(GroupedSource):
    has_names = is_quick_to_read = False
    is_secondary_format = True

    def _set_shape(self, shape: tuple[int, ...], nnz: int, dtype: np.dtype, n_groups: int) -> None:
        if len(shape) != 2 or dtype.kind not in "biuf":
            raise InputError(f"{self.file.name} holds {dtype} of shape {shape}, not real rows.")
        n_rows, self.width = map(int, shape)
        self.dtype = np.dtype(np.float32 if dtype == np.float32 else np.float64)
        row_counts = np.diff(np.linspace(0, n_rows, n_groups + 1).astype(int)).tolist()
        self._set_schema(pa.schema([("vector", build_vector_type(self.dtype))]), row_counts)
        nnz_per_row = nnz // max(n_rows, 1) + 1
        self.columns = Columns([replace(self.columns[0], vector=(self.width, nnz_per_row))])

    def _check_loadable(self, nnz: int) -> None:
        if nnz > MAX_LOADED_NONZEROS:
            raise InputError(
                f"{self.file.name} must be loaded whole, and its {nnz:,} values are past the "
                f"limit of {MAX_LOADED_NONZEROS:,}. Split it into files, or save it as CSR in .npz."
            )

    @contextlib.contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        with self.file.open() as stream:
            try:
                yield stream
            except InputError as error:
                raise InputError(f"{self.file.name}: {get_cli_message(error)}") from None
            except (ValueError, KeyError, OverflowError, NotImplementedError) as error:
                raise InputError(f"{self.file.name} is damaged: {error}") from None

    def _load_matrix(self, stream: IO[bytes]) -> Any:
        """Load the entire file as a SciPy sparse matrix."""
        raise NotImplementedError

    def _iter_batches(self, span: Span, indexes: list[int], request: ReadRequest) -> ArrayBatches:
        with self._open() as stream:
            rows = SparseRows.from_scipy(self._load_matrix(stream)).astype(self.dtype, copy=False)
        for start in range(0, len(rows), request.batch_size):
            yield [convert_to_vectors(rows[start : start + request.batch_size])]


class NpzSource(_SparseSource):
    """Streams CSR matrices. Other SciPy layouts are loaded into memory."""

    format, suffixes, magic = "npz", (".npz",), b"\0npz"  # never matches: any zip file looks alike

    def read_head(self, template: Source | None) -> None:
        with self._open() as stream, np.load(stream) as members:
            if not {"format", "shape", "data"} <= set(members.files):
                remedy = "Save a dense array as .npy."
                raise InputError(f"it is not a sparse matrix from scipy.sparse.save_npz. {remedy}")
            shape = tuple(members["shape"])
            self.is_csr = members["format"].item() in (b"csr", "csr")
            with members.zip.open("data.npy") as data:
                data_shape, _, dtype = read_header(data)
        nnz = int(np.prod(data_shape))
        nbytes = 12 * nnz  # a float64 value and an int32 index
        n_groups = min(nbytes // _MIN_GROUP_BYTES + 1, _MAX_GROUPS) if self.is_csr else 1
        self._set_shape(shape, nnz, dtype, n_groups)
        self._check_loadable(0 if self.is_csr else nnz)

    def _load_matrix(self, stream: IO[bytes]) -> Any:
        from scipy.sparse import load_npz

        return load_npz(stream)

    def _iter_batches(self, span: Span, indexes: list[int], request: ReadRequest) -> ArrayBatches:
        if not self.is_csr:
            yield from super()._iter_batches(span, indexes, request)
            return
        first, end = (sum(self.group_row_counts[:group]) for group in (span.start, span.stop))
        with self._open() as stream, zipfile.ZipFile(stream) as archive:
            indptr, indices, data = (_ArrayStream(archive, name) for name in _CSR_ARRAYS)
            for start in range(first, end, request.batch_size):
                stop = min(start + request.batch_size, end)
                bounds = indptr.read_slice(start, stop + 1).astype(np.int64)
                values = data.read_slice(bounds[0], bounds[-1]).astype(self.dtype)
                features = indices.read_slice(bounds[0], bounds[-1])
                rows = SparseRows(values, features, bounds - bounds[0], self.width)
                yield [convert_to_vectors(rows)]


class _ArrayStream:
    """Sequential access to a 1-D array in an .npz file, where seeking backward is slow."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self.stream = archive.open(f"{name}.npy")
        *_, self.dtype = read_header(self.stream)
        self.offset, self.last_item = self.stream.tell(), b""

    def read_slice(self, first: int, end: int) -> np.ndarray:
        """Return the items [first, end). `first` may be the last item of the previous call."""
        start, size = self.offset + first * self.dtype.itemsize, (end - first) * self.dtype.itemsize
        repeated = self.last_item if start < self.stream.tell() else b""
        self.stream.seek(start + len(repeated))
        content = repeated + self.stream.read(max(size - len(repeated), 0))
        if len(content) != size:
            raise ValueError("its rows and its values do not agree")
        self.last_item = content[-self.dtype.itemsize :]
        return np.frombuffer(content, self.dtype)


class MatrixMarketSource(_SparseSource):
    """Loads the entire matrix, because its entries may be in any order."""

    format, suffixes, magic = "matrix market", (".mtx", ".mm"), b"%%MatrixMarket"

    def read_head(self, template: Source | None) -> None:
        from scipy.io import mminfo

        with self._open() as stream:
            n_rows, width, nnz, _, field, _ = mminfo(io.BytesIO(stream.read(2**20)))
        dtype = np.dtype(complex if field == "complex" else float)
        self._set_shape((n_rows, width), nnz, dtype, n_groups=1)
        self._check_loadable(nnz)

    def _load_matrix(self, stream: IO[bytes]) -> Any:
        from scipy.io import mmread
        from scipy.sparse import csr_array

        return csr_array(mmread(stream))
