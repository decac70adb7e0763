"""Datasets built from NumPy, SciPy and Dask arrays."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from dask.task_spec import Task, TaskRef

from dfcm.errors import InputError
from dfcm.execution.batch import ROW_MULTIPLE, Batch, fill_masked, get_batch_size, get_row_size
from dfcm.execution.dataset import Dataset
from dfcm.execution.engine import Engine, Graph
from dfcm.numerics.sparse import Matrix, SparseRows, is_sparse

if TYPE_CHECKING:
    import dask.array as da

# The smallest n_rows * n_features * n_clusters that outweighs the overhead of a task.
_MIN_TASK_WORK = 2**22
# The cache stores or spills an array in slices of this many batches.
_BATCHES_PER_SLICE = 8


def _convert_classes(classes: np.ndarray) -> pa.StringArray:
    """Convert class labels to strings. As in scikit-learn, -1 marks an unlabeled row."""
    if classes.dtype.kind == "O":
        import pandas as pd

        classes = np.where(pd.Series(classes).isin([-1]), np.array(None), classes)
    elif classes.dtype.kind in "if":
        return pa.array(classes, mask=(classes == -1) | (classes != classes)).cast(pa.string())
    return pa.array(classes, from_pandas=True).cast(pa.string())


@dataclass(frozen=True)
class ArrayChunk:
    """A block of rows in memory."""

    values: Matrix
    weights: np.ndarray | None = None
    classes: np.ndarray | None = None

    is_in_files = is_quick_to_read = False

    def __iter__(self) -> Iterator[Batch]:
        values = self.values if is_sparse(self.values) else fill_masked(self.values)
        weights, classes = self.weights, self.classes
        for name, column in (("sample_weight", weights), ("y", classes)):
            if column is not None and len(column) != len(values):
                raise InputError(
                    f"{name} has a block of {len(column):,} values where X has {len(values):,} "
                    "rows. It needs one value for each row, in the same partitions as X."
                )
        weights = None if weights is None else fill_masked(weights).astype(float, copy=False)
        classes = None if classes is None else _convert_classes(fill_masked(classes))
        size = _BATCHES_PER_SLICE * get_batch_size(get_row_size(values))
        return Batch(values, weights, classes).split(size)

    @property
    def n_rows(self) -> int:
        return len(self.values)

    def __sizeof__(self) -> int:
        return self.values.nbytes


def from_numpy(
    engine: Engine, n_clusters: int, values: Matrix, *columns: np.ndarray | None
) -> Dataset:
    """Split `values` into views, one per thread unless it is very small or very large.

    `columns` are the weights and the class labels.
    """
    (n_rows, width), threads = values.shape, engine.threads
    # The offsets model the fixed costs per row and per feature.
    work = n_rows * (get_row_size(values) + 4) * (n_clusters + 2)
    min_chunk_count = values.nbytes // engine.max_chunk_bytes // threads * threads
    chunk_count = max(min(work // _MIN_TASK_WORK, threads), min_chunk_count, 1)
    size = -(-max(n_rows, 1) // (chunk_count * ROW_MULTIPLE)) * ROW_MULTIPLE
    slices = [slice(start, start + size) for start in range(0, max(n_rows, 1), size)]
    chunks = [ArrayChunk(values[s], *(x if x is None else x[s] for x in columns)) for s in slices]
    counts, scattered = [chunk.n_rows for chunk in chunks], engine.scatter_chunks(chunks)
    return Dataset(engine, scattered, counts, width, values.dtype, is_sparse=is_sparse(values))


def _wrap_sparse_block(values: Any, *columns: np.ndarray | None) -> ArrayChunk:
    from scipy.sparse import csr_array

    matrix = values if is_sparse(values) else csr_array(values)
    return ArrayChunk(SparseRows.from_scipy(matrix), *columns)


def _wrap_dense_block(values: Any, *columns: np.ndarray | None) -> ArrayChunk:
    if is_sparse(values):
        raise InputError(
            "The blocks of X are sparse, but its Dask metadata says that they are dense. "
            "Build it with meta=scipy.sparse.csr_array((0, 0))."
        )
    return ArrayChunk(values, *columns)


def _list_blocks(array: "da.Array") -> tuple[list[TaskRef], Graph]:
    """Return references to the blocks of `array`, and its optimized graph."""
    blocks = array.to_delayed().ravel()
    return [TaskRef(block.key) for block in blocks], dict(blocks[0].dask)


def from_dask(engine: Engine, array: "da.Array", *columns: "da.Array | None") -> Dataset:
    """Wrap the row blocks of a Dask array lazily. `columns` must have the same row blocks."""
    import dask.array as da

    if array.numblocks[1] > 1:
        array = array.rechunk({1: -1})
    operands: list[object] = [array, "ij"]
    for column in columns:
        operands += [column, None if column is None else "i"]
    sparse, meta = is_sparse(array._meta), np.empty((0, 0))
    wrap = _wrap_sparse_block if sparse else _wrap_dense_block
    wrapped = da.blockwise(wrap, "ij", *operands, meta=meta, align_arrays=False, token="dfcm-rows")
    chunks, graph = _list_blocks(wrapped)
    counts = None if np.isnan(array.shape[0]) else list(array.chunks[0])
    return Dataset(engine, chunks, counts, array.shape[1], array.dtype, graph, is_sparse=sparse)


def from_blocks(
    build_chunk: Callable[..., object],
    arguments: Sequence[tuple[object, ...]],
    arrays: Sequence[Any],
    shape: tuple[int, ...],
    margin: int,
) -> tuple[list[Any], Graph]:
    """Return one lazy chunk per block of `arrays`, and the graph that computes the chunks.

    The arrays are rechunked to blocks of `shape` that overlap by `margin` on all axes but the
    first. Chunk `i` is `build_chunk(*arguments[i], *blocks)`, with block `i` of each array.
    """
    import dask.array as da

    graph, block_lists, name = Graph(), [], f"dfcm-window-{uuid.uuid4().hex}"
    for array in arrays:
        array = array if isinstance(array, da.Array) else da.from_array(array, shape, name=False)
        array, depth = array.rechunk(shape), (0, *[margin] * (array.ndim - 1))
        array = da.overlap.overlap(array, depth, "none", allow_rechunk=False) if margin else array
        blocks, array_graph = _list_blocks(array)
        block_lists.append(blocks)
        graph |= array_graph
    calls = enumerate(zip(arguments, *block_lists, strict=True))
    tasks = [Task((name, index), build_chunk, *args, *blocks) for index, (args, *blocks) in calls]
    return [TaskRef(task.key) for task in tasks], graph | {task.key: task for task in tasks}
