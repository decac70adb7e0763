"""Converts batches and models to the arguments of the compiled kernel, and calls it."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from dfcm.backends.base import AffineTransform, Assignment, Neighborhood
from dfcm.backends.cpu.kernel import dense, formulas, outputs, tiles
from dfcm.backends.cpu.kernel.dense import Inputs
from dfcm.backends.cpu.kernel.outputs import copy_output
from dfcm.backends.cpu.kernel.powers import count_halvings
from dfcm.backends.cpu.kernel.screen import Screen
from dfcm.backends.cpu.kernel.sparse import CsrRows
from dfcm.backends.cpu.kernel.spatial import SpatialRows
from dfcm.backends.cpu.kernel.tiles import LABEL, NO_WEIGHTS, OBSERVED_WEIGHT, WEIGHT, Tile
from dfcm.backends.cpu.variants import build_parameters
from dfcm.models.fcm import Model
from dfcm.models.statistics import ClusterStatistics, SufficientStatistics
from dfcm.numerics.arrays import convert_to_float
from dfcm.numerics.jit import as_read_only, entry_point
from dfcm.numerics.sparse import Matrix, SparseRows

_Key = TypeVar("_Key")
_Result = TypeVar("_Result")
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
# The kernel skips an output whose array is empty.
_EMPTY = {dtype: np.empty((0, 0), dtype) for dtype in (_FLOAT32, _FLOAT64)}
_NO_OUTPUTS = {dtype: outputs.OutputBuffers(empty, empty, empty) for dtype, empty in _EMPTY.items()}
_NO_STATISTICS = (np.empty(0), _EMPTY[_FLOAT64], _EMPTY[_FLOAT64])


class KernelBatch(NamedTuple):
    """The CPU backend's `PreparedBatch`. It holds views of the input wherever the dtype allows."""

    values: Any  # its type selects the kernel's routines for reading rows
    weights: np.ndarray  # empty if all are 1
    transform: tiles.PaddedTransform
    shape: tuple[int, ...]


class _Scalars(NamedTuple):
    n_rows: int
    m: float
    halvings: int


@entry_point(n_inputs=2)
def _kernel(
    values: np.ndarray,
    weights: np.ndarray,
    model: tuple[tiles.PaddedTransform, np.ndarray, tuple[object, ...]],
    scalars: _Scalars,
    tile: Tile,
    statistics: tuple[np.ndarray, np.ndarray, np.ndarray],
    cluster_table: np.ndarray,
    out: outputs.OutputBuffers,
) -> tuple[float, float, bool]:
    """Process the rows tile by tile.

    Returns the objective, the loss, and whether `tile.feature_weight_sums` was used.
    """
    inputs, (weight_sums, sums, extra) = Inputs(weights, model[0], model[1], model[2]), statistics
    needs_labels = len(out.best) + len(out.memberships) + len(cluster_table) > 0
    objective, loss, has_missing, has_partial_rows = 0.0, 0.0, False, False
    for start in range(0, scalars.n_rows, tile.capacity):
        count = min(tile.capacity, scalars.n_rows - start)
        width, has_missing = dense.compute_tile_distances(
            values, start, count, inputs, tile, has_missing
        )
        if needs_labels or len(weight_sums):
            loss_weight = OBSERVED_WEIGHT if has_missing else WEIGHT
            tile_objective, tile_loss = formulas.compute_memberships(
                inputs.parameters, tile, scalars.m, scalars.halvings, width, loss_weight
            )
            objective, loss = objective + tile_objective, loss + tile_loss
        if len(weight_sums):
            has_partial_rows |= dense.accumulate(
                values, start, width, inputs, tile, has_missing, weight_sums, sums
            )
            formulas.add_extra_sums(inputs.parameters, tile, width, extra)
        if needs_labels or len(out.distances):
            outputs.find_labels(tile, len(tile.memberships) * needs_labels, width, has_missing)
            outputs.add_cluster_statistics(tile, count, width, cluster_table)
            copy_output(tile.rows, np.intp(LABEL), tile, start, count, out.best)
            copy_output(tile.memberships, np.intp(0), tile, start, count, out.memberships)
            copy_output(tile.distances, np.intp(0), tile, start, count, out.distances)
    return objective, loss, has_partial_rows


def cache_weakly(function: Callable[[_Key], _Result]) -> Callable[[_Key], _Result]:
    """Cache the result of `function` for as long as its argument is alive."""
    cache = WeakKeyDictionary[_Key, _Result]()
    return lambda key: cache.get(key) or cache.setdefault(key, function(key))


_get_screen = cache_weakly(Screen.from_model)


@cache_weakly
def _transpose_centers(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Return the centers with one padded row per feature, and their squared norms."""
    n_clusters, n_features = model.centers.shape
    shape = n_features, tiles.pad_to_registers(n_clusters, _FLOAT64.itemsize)
    transposed = tiles.allocate_aligned(shape, _FLOAT64)
    transposed[:, :n_clusters] = model.centers.T
    return transposed, np.einsum("ij,ij->i", model.centers, model.centers)


@cache_weakly
def pad_transform(transform: AffineTransform) -> tiles.PaddedTransform:
    """Extend `transform` with the identity to the padded number of features."""
    n_features = len(transform.shift)
    shift = np.zeros(tiles.pad_feature_count(n_features), transform.shift.dtype)
    factor = np.ones_like(shift)
    shift[:n_features], factor[:n_features] = transform.shift, transform.factor
    return tiles.PaddedTransform(shift, factor, float(transform.length), transform.min_observed)


def convert_weights(weights: np.ndarray | None) -> np.ndarray:
    """Return float64 weights; an empty array stands for unit weights."""
    return NO_WEIGHTS if weights is None else weights.astype(_FLOAT64, copy=False)


def prepare_batch(
    values: Matrix,
    weights: np.ndarray | None = None,
    transform: AffineTransform | None = None,
    neighborhood: Neighborhood | None = None,
) -> KernelBatch:
    """See `Backend.prepare_batch`."""
    shape, is_sparse = values.shape, isinstance(values, SparseRows)
    if weights is not None and len(weights) != shape[0]:
        raise ValueError(f"Got {len(weights)} weights for values of shape {shape}.")
    if transform:
        padded = pad_transform(transform)
    else:
        dtype = _FLOAT32 if values.dtype == _FLOAT32 and not is_sparse else _FLOAT64
        padded = tiles.build_identity_transform(shape[1], 1, dtype)
    if neighborhood:
        pixels = values.astype(padded.shift.dtype, copy=False)
        means = neighborhood.means.astype(padded.shift.dtype, copy=False)
        is_blended = neighborhood.is_blended
        create_rows = SpatialRows.from_blended if is_blended else SpatialRows.from_pixels
        values = create_rows(pixels, means, neighborhood.weight)
    elif not is_sparse:
        values = convert_to_float(values, padded.shift.dtype)
    return KernelBatch(values, convert_weights(weights), padded, shape)


def _build_arguments(batch: KernelBatch, model: Model) -> tuple[Any, np.ndarray, Tile]:
    """Return the rows, the centers and the scratch tile in the layout that the kernel reads."""
    rows, dtype, n_features = batch.values, batch.transform.shift.dtype, model.centers.shape[1]
    if batch.shape[1] != n_features:
        raise ValueError(f"The model has {n_features} features, but values have {batch.shape[1]}.")
    if isinstance(rows, SparseRows) and model.has_covariances:  # the fit was on dense rows
        rows = rows.toarray()
    if isinstance(rows, SparseRows):
        centers, squared_norms = _transpose_centers(model)
        arrays = map(as_read_only, (convert_to_float(rows.data), rows.indices, rows.indptr))
        rows = CsrRows._make((*arrays, squared_norms))
        tile = tiles.get_scratch_tile(dtype, 0, model.n_memberships, centers.shape[1])
    else:
        centers = np.array(model.centers, dtype, order="C")
        tile = tiles.get_scratch_tile(dtype, n_features, model.n_memberships)
    for index, distance in enumerate(model.noise_distances, len(model.centers)):
        tile.distances[index] = distance
    return rows, centers, tile


def call_kernel(
    batch: KernelBatch,
    model: Model,
    arguments: tuple[Any, np.ndarray, Tile],
    statistics: SufficientStatistics | None,
    cluster_statistics: ClusterStatistics | None = None,
    buffers: outputs.OutputBuffers | None = None,
) -> None:
    """Add `batch` to the given statistics, and write per-row results to `buffers`."""
    rows, centers, tile = arguments
    if statistics and isinstance(rows, CsrRows) and not statistics.layout.by_feature:
        raise ValueError("Sparse rows need statistics from create_statistics for a sparse batch.")
    values, dtype = rows[0] if isinstance(rows, tuple) else rows, centers.dtype
    is_screened = values is rows and Screen.supports(model, dtype)
    parameters = _get_screen(model) if is_screened else build_parameters(model, dtype)
    objective, loss, has_partial_rows = _kernel(
        rows,
        batch.weights if statistics or cluster_statistics else NO_WEIGHTS,
        (batch.transform, centers, parameters),
        _Scalars(batch.shape[0], float(model.m), count_halvings(model.m)),
        tile,
        statistics.get_buffers() if statistics else _NO_STATISTICS,
        cluster_statistics.table if cluster_statistics else _EMPTY[_FLOAT64],
        buffers or _NO_OUTPUTS[dtype],
        key=(type(rows), values.dtype, dtype, type(parameters)),
    )
    if cluster_statistics:
        cluster_statistics.table[0, outputs.OBJECTIVE] += objective
    if statistics:
        statistics.vector[0] += objective
        statistics.vector[1] += loss
        if has_partial_rows:
            weight_sums = tile.feature_weight_sums[: model.n_clusters, : batch.shape[1]]
            statistics.add_weight_sums(weight_sums)
            tile.feature_weight_sums[:] = 0


def create_statistics(batch: KernelBatch, model: Model) -> SufficientStatistics:
    """See `Backend.create_statistics`."""
    return SufficientStatistics.zeros(model, batch.values)


def compute_statistics(
    batch: KernelBatch, model: Model, total: SufficientStatistics | None = None
) -> SufficientStatistics:
    """See `Backend.compute_statistics`."""
    total = total or create_statistics(batch, model)
    call_kernel(batch, model, _build_arguments(batch, model), total)
    return total


def predict_batch(
    batch: KernelBatch,
    model: Model,
    *,
    labels: bool = False,
    memberships: bool | np.ndarray = False,
    distance_matrix: bool = False,
    statistics: SufficientStatistics | None = None,
    cluster_statistics: ClusterStatistics | None = None,
    negligible: float = 0.0,
) -> Assignment:
    """See `Backend.predict_batch`.

    With many clusters, the kernel may skip terms up to the fraction `negligible` of a cluster's
    total weight.
    """
    rows, centers, tile = _build_arguments(batch, model)
    if negligible > tile.negligible:
        tile = tile._replace(negligible=negligible)
    dtype, shape = centers.dtype, (model.n_memberships, batch.shape[0])
    if isinstance(memberships, bool):
        memberships = np.empty(shape, dtype) if memberships else _EMPTY[dtype]
    elif (memberships.shape, memberships.dtype) != (shape, dtype):
        raise ValueError(f"memberships must have shape {shape} and dtype {dtype}.")
    best = np.empty((3, shape[1] if labels else 0), dtype)
    distances = np.empty(shape, dtype) if distance_matrix else _EMPTY[dtype]
    buffers = outputs.OutputBuffers(best if labels else _EMPTY[dtype], memberships, distances)
    call_kernel(batch, model, (rows, centers, tile), statistics, cluster_statistics, buffers)
    return Assignment(best[0], best[1], best[2], memberships, distances)
