"""A chunked dataset, and map-reduce over its chunks.

Each pass is a Dask graph built directly on the chunks' keys, which has far less overhead than
`map_blocks` and `sum`. A task streams its chunk in batches, so a chunk can exceed memory.
"""

import functools
import itertools
import operator
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

from dfcm.execution.batch import Batch, Chunk, get_batch_size
from dfcm.execution.cache import CachedChunk, cache_chunk, sum_optional
from dfcm.execution.engine import Engine, Graph
from dfcm.execution.views import MappedChunk, Transform, View
from dfcm.numerics.sparse import TYPICAL_NONZEROS

if TYPE_CHECKING:
    import dask.array as da

_Result = TypeVar("_Result")
ChunkFunction = Callable[[Iterator[Batch], int], _Result]
"""Takes the batches of a chunk, and the chunk's index."""
_FAN_IN = 8  # of the reduction tree; changing it changes the rounding of every sum
_CENTER_COPIES = 24  # arrays of the centers' shape that the solver holds at its peak


class AdditiveTuple(tuple[Any, ...]):
    """A tuple that adds elementwise, so that one pass can reduce several results."""

    def __add__(self, other: Any) -> "AdditiveTuple":
        return AdditiveTuple(map(sum_optional, self, other))


def _sum_batches(function: Callable[[Batch], Any], batches: Iterable[Batch], _: int) -> Any:
    return functools.reduce(sum_optional, map(function, batches), None)


def _process_chunk(work: tuple[Any, View], chunk: Chunk, start: int, index: int) -> Any:
    function, view = work
    return function(view.iter_batches(chunk, start), index)


def _make_name(label: str) -> str:
    return f"dfcm-{label}-{uuid.uuid4().hex}"


@dataclass(frozen=True)
class Dataset:
    """Rows in chunks, with a lazy view that is applied to each batch.

    A method that runs a pass takes a `label`, which names its tasks and its progress reports.
    """

    engine: Engine
    chunks: Sequence[Any]  # chunks, futures of chunks, or references into `graph`
    counts: Sequence[int] | None  # rows per chunk; `cache` and `count_rows` compute them
    n_features: int
    dtype: np.dtype
    graph: Graph = field(default_factory=dict)
    view: View = field(default_factory=View)
    is_sparse: bool = False

    @property
    def row_size(self) -> int:
        """The number of stored values per row. It is an estimate for sparse rows."""
        return TYPICAL_NONZEROS if self.is_sparse else self.n_features

    @property
    def n_rows(self) -> int:
        return self.starts[-1]

    @functools.cached_property
    def starts(self) -> list[int]:
        """The index of each chunk's first row, then `n_rows`. All are 0 without `counts`."""
        return [0, *itertools.accumulate(self.counts or [0] * len(self.chunks))]

    @functools.cached_property
    def _is_inline(self) -> bool:
        """Whether the only chunk is processed on the calling thread, without a graph."""
        return len(self.chunks) == 1 and self.engine.can_bypass_dask and not self.graph

    @property
    def _is_cached_locally(self) -> bool:
        return self.engine.is_local and all(type(chunk) is CachedChunk for chunk in self.chunks)

    def _with_view(self, **changes: Any) -> "Dataset":
        return replace(self, view=self.view._replace(**changes))

    def select(self, features: np.ndarray) -> "Dataset":
        """Select features by index."""
        if np.array_equal(features, np.arange(self.n_features)):
            return self
        indices = features if self.view.features is None else self.view.features[features]
        return replace(self._with_view(features=indices), n_features=len(indices))

    def with_batch_size(self, batch_size: int) -> "Dataset":
        return self._with_view(batch_size=batch_size)

    def with_result_width(self, width: int) -> "Dataset":
        """Size the batches for dense rows, or for `width` results per row if that is more."""
        return self.with_batch_size(get_batch_size(max(width, self.n_features)))

    def with_engine(self, engine: Engine) -> "Dataset":
        return replace(self, engine=engine)

    def mask_sentinels(self, sentinels: Sequence[float]) -> "Dataset":
        return self._with_view(sentinels=sentinels)

    def map_batches(self, transform: Transform) -> "Dataset":
        """Apply `transform` to the values of each batch, in every pass."""
        return self._with_view(transform=transform)

    def exclude_rows(self, rows: Sequence[int], fill_value: np.ndarray | None = None) -> "Dataset":
        """Give `rows` zero weight. `fill_value` replaces their values, which could overflow."""
        return self._with_view(excluded_rows=rows, fill_value=fill_value)

    def clip_neighbors(self, low: np.ndarray, high: np.ndarray) -> "Dataset":
        return self._with_view(neighbor_bounds=(low, high))

    def _build_task(self, key: Key, work: object, index: int) -> Task:
        return Task(key, _process_chunk, work, self.chunks[index], self.starts[index], index)

    def reduce(self, label: str, function: Callable[[Batch], _Result]) -> _Result:
        """Return the sum of `function` over all batches. Results of None are skipped."""
        return self.reduce_chunks(label, functools.partial(_sum_batches, function))

    def reduce_chunks(self, label: str, function: ChunkFunction[_Result]) -> _Result:
        """Return the sum of `function` over all chunks.

        The reduction tree is fixed, so every scheduler adds in the same order.
        """
        work, count, engine = (function, self.view), len(self.chunks), self.engine
        needs_graph = self.graph or engine.listener or count > _FAN_IN
        if self._is_inline or (engine.can_bypass_dask and not needs_graph):
            engine.report_progress(label, 0, 1)
            calls = zip(self.chunks, self.starts, range(count), strict=False)
            results = engine.map_locally(lambda call: _process_chunk(work, *call), calls)
            return sum_optional(*results)
        name, graph = _make_name(label), dict(self.graph)
        argument: object = work
        if count > _FAN_IN:  # serialize the model once instead of once per task
            argument = TaskRef(_make_name("model"))
            graph[argument.key] = DataNode(argument.key, work)
        level = leaves = [(name, index) for index in range(count)]
        graph |= {key: self._build_task(key, argument, key[1]) for key in leaves}
        while len(level) > 1:
            groups = [level[start : start + _FAN_IN] for start in range(0, len(level), _FAN_IN)]
            name = _make_name(f"{label}-add")
            level = [(name, index) for index in range(len(groups))]
            for key, group in zip(level, groups, strict=True):
                graph[key] = Task(key, sum_optional, *map(TaskRef, group))
        return engine.compute(label, graph, [*level], [*leaves])[0]

    def iter_chunk_results(
        self, label: str, functions: Sequence[ChunkFunction[_Result]]
    ) -> Iterator[_Result]:
        """Yield `functions[i]` of chunk `i` in order, with one result per thread in memory."""
        if self._is_inline:
            yield self.reduce_chunks(label, functions[0])
            return
        name, threads = _make_name(label), self.engine.threads
        tasks = [self._build_task((name, i), (f, self.view), i) for i, f in enumerate(functions)]
        for start in range(0, len(self.chunks), threads):
            self.engine.report_progress(label, start, len(self.chunks))
            group: Graph = {task.key: task for task in tasks[start : start + threads]}
            yield from self.engine.compute(label, self.graph | group, list(group), [])

    def _map_chunks(
        self, label: str, function: Callable[..., Any], *iterables: Iterable[object]
    ) -> tuple[Graph, list[Key]]:
        """Return the graph and the keys of `map(function, self.chunks, *iterables)`."""
        name, calls = _make_name(label), zip(self.chunks, *iterables, strict=True)
        tasks = [Task((name, index), function, *call) for index, call in enumerate(calls)]
        return self.graph | {task.key: task for task in tasks}, [task.key for task in tasks]

    def cache(self, expected_bytes: float, n_clusters: int = 0) -> "Dataset":
        """Decode each chunk once and count its rows, leaving memory for `n_clusters` centers."""
        budget = self.engine.get_cache_budget(expected_bytes)
        solver_bytes = _CENTER_COPIES * 8 * n_clusters * self.n_features
        budget = replace(budget, available_bytes=max(budget.available_bytes - solver_bytes, 0))
        read = functools.partial(cache_chunk, budget=budget)
        if self._is_inline:
            self.engine.report_progress("read", 0, 1)
            chunks = [read(self.chunks[0])]
        else:
            chunks = self.engine.persist("read", *self._map_chunks("read", read))
        return replace(self, chunks=chunks, graph={}).count_rows()

    def map_and_cache(self, transform: Transform, width: int) -> "Dataset":
        """Cache `transform` of each batch's values. It must return `width` float64 columns."""
        sizes = [8 * (width + 1) * count for count in self.counts or ()]
        wrap = functools.partial(MappedChunk, view=self.view, transform=transform)
        graph, keys = self._map_chunks("map", wrap, sizes, self.starts[:-1])
        chunks = list(map(TaskRef, keys))
        mapped = Dataset(self.engine, chunks, self.counts, width, np.dtype(np.float64), graph)
        return mapped.cache(sum(sizes))

    def _gather_attribute(self, label: str, attribute: str) -> list[Any]:
        get_attribute = operator.attrgetter(attribute)
        if self._is_cached_locally:
            return list(map(get_attribute, self.chunks))
        graph, keys = self._map_chunks(label, get_attribute)
        return self.engine.compute(label, graph, keys, keys)

    def count_rows(self) -> "Dataset":
        if self.counts is not None:
            return self
        return replace(self, counts=self._gather_attribute("count", "n_rows"))

    def sum_statistics(self, label: str) -> Any:
        """Return the sum of each chunk's `statistics`, or None. Cached chunks are not read."""
        return sum_optional(*self._gather_attribute(label, "statistics"))

    def rebalance(self) -> "Dataset":
        """Regroup cached batches into equal chunks, so that an unsplit file uses all threads."""
        if not self._is_cached_locally:
            return self
        row_bytes = self.row_size * self.dtype.itemsize
        chunk_bytes = self.engine.choose_chunk_bytes(self.n_rows * row_bytes)
        groups: dict[int, list[Any]] = {0: []}
        start, budget = 0, self.chunks[0].budget
        for batch in itertools.chain.from_iterable(chunk.batches for chunk in self.chunks):
            groups.setdefault(start * row_bytes // chunk_bytes, []).append(batch)
            start += len(batch)
        chunks = [CachedChunk(None, budget, x, reservation=self.chunks) for x in groups.values()]
        return replace(self, chunks=chunks, counts=[chunk.n_rows for chunk in chunks])

    def to_blocks(
        self,
        label: str,
        functions: Sequence[ChunkFunction[np.ndarray]],
        shape: tuple[Any, ...],
        chunks: tuple[Any, ...],
        dtype: np.dtype,
    ) -> "da.Array":
        """Return a Dask array whose block `i`, in C order, is `functions[i]` of chunk `i`."""
        import dask.array as da

        name, graph = _make_name(label), dict(self.graph)
        chunks = da.core.normalize_chunks(chunks, shape)
        for index, block_index in enumerate(np.ndindex(*map(len, chunks))):
            key: Key = (name, *block_index)
            graph[key] = self._build_task(key, (functions[index], self.view), index)
        return da.Array(graph, name, chunks, meta=np.empty((0,) * len(shape), dtype))
