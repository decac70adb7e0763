"""Approximate evaluation of a sample for models with many clusters.

Most points are near only a few centers, and get a candidate list of those. A point that belongs
to a single cluster needs no list. The lists give the change in the statistics since the last full
evaluation (a refresh), which is repeated periodically, at the accuracy that the step size needs.
"""

from typing import TYPE_CHECKING, Self

import numpy as np

from dfcm.backends.cpu import launch
from dfcm.backends.cpu.kernel import candidate_selection, tiles
from dfcm.backends.cpu.kernel.candidate_selection import MAX_CANDIDATES, TILE_ROWS, CandidateLists
from dfcm.backends.cpu.kernel.candidate_steps import CandidateRows, CenterShifts
from dfcm.backends.cpu.kernel.quantization import QuantizedRows
from dfcm.models.fcm import Evaluation, Model
from dfcm.models.statistics import SufficientStatistics
from dfcm.numerics.sparse import is_sparse

if TYPE_CHECKING:
    from dfcm.preprocessing.sampling.sample import Sample

_REFRESH_INTERVAL = 14  # evaluations
_REFRESH_ACCURACY = 0.1  # error allowed in a refresh, relative to the last step
_BLOCK_DISTANCES = 2**18  # a refresh works on blocks of rows whose memberships fit in the cache
_BLOCK_ROWS = 256  # a multiple of the tile size of both the lists and the dense kernel
_PROBE_ROWS = 512  # enough to estimate the membership that the lists lose
_LIST_COST = 20  # one list costs about as much as this many distances in the dense kernel
# Wide embeddings gain with fewer clusters: their lists are short and their rows slow to load.
_WIDE_MIN_CLUSTERS, _WIDE_MIN_FEATURES, _WIDE_MAX_M = 24, 256, 1.0625


def supports_approximation(model: Model) -> bool:
    """See `Backend.supports_approximation`."""
    n_clusters, n_features = model.centers.shape
    is_large = n_clusters >= tiles.MANY_CLUSTERS and n_features >= tiles.MANY_FEATURES
    is_wide = n_clusters >= _WIDE_MIN_CLUSTERS and n_features >= _WIDE_MIN_FEATURES
    return type(model) is Model and (is_large or (is_wide and model.m <= _WIDE_MAX_M))


def _build_lists(
    batch: launch.KernelBatch,
    model: Model,
    statistics: SufficientStatistics | None = None,
    negligible: float = 0,
) -> tuple[CandidateLists, np.ndarray]:
    """Return the candidate lists, and each row's total membership outside its list."""
    n, dtype = batch.shape[0], batch.values.dtype
    n_tiles = -(-n // TILE_ROWS)
    # The 16 extra columns prevent cache set conflicts between successive rows.
    memberships = np.empty((model.n_clusters, n_tiles * TILE_ROWS + 16), dtype)
    u, memberships[:, n:] = memberships[:, :n], 0
    assignment = launch.predict_batch(
        batch, model, labels=True, memberships=u, statistics=statistics, negligible=negligible
    )
    dtypes = "u1", "u1", "u2", dtype, dtype
    buffers = candidate_selection.CandidatePairs(*(np.empty(n * MAX_CANDIDATES, x) for x in dtypes))
    starts, listed = np.zeros(n_tiles + 1, np.uintp), np.zeros((3, n_tiles * TILE_ROWS), dtype)
    candidate_selection.list_pairs(memberships, buffers, starts[1:], listed, key=dtype)
    pairs = candidate_selection.CandidatePairs(*(buffer[: starts[-1]].copy() for buffer in buffers))
    rows = np.repeat(np.arange(n_tiles) * TILE_ROWS, np.diff(starts).astype(np.intp)) + pairs.rows
    # Distances follow from the memberships: d = unit / u^(m - 1).
    exponent, unlisted = model.m - 1, (1 - listed[1, :n]).clip(0)
    unit = assignment.squared_distances * assignment.top_memberships**exponent
    with np.errstate(all="ignore"):
        rest = np.fmin(unit / unlisted**exponent, np.inf).astype(dtype)
    powers = pairs.fuzzy_weights**exponent
    fuzzy_weights = pairs.fuzzy_weights * powers * batch.weights[rows].astype(dtype)
    pairs = pairs._replace(distances=unit[rows] / powers, fuzzy_weights=fuzzy_weights)
    return CandidateLists(pairs, starts, rest), np.minimum(unlisted, 1 - assignment.top_memberships)


def _concatenate_lists(blocks: list[CandidateLists]) -> CandidateLists:
    pairs, starts, rests = zip(*blocks, strict=True)
    counts = np.concatenate([np.zeros(1, np.uintp), *map(np.diff, starts)])
    columns = map(np.concatenate, zip(*pairs, strict=True))
    return CandidateLists(
        candidate_selection.CandidatePairs(*columns), counts.cumsum(), np.concatenate(rests)
    )


@launch.cache_weakly
def _quantize_points(sample: "Sample") -> QuantizedRows:
    quantized = QuantizedRows.allocate(*sample.points.shape)
    blocks = [slice(start, start + _BLOCK_ROWS) for start in range(0, len(sample), _BLOCK_ROWS)]
    list(sample.map_parts(lambda rows: quantized.fill(rows, sample.points[rows]), blocks))
    return quantized


def _compute_change(
    points: QuantizedRows,
    weights: np.ndarray,
    lists: CandidateLists,
    shifts: CenterShifts,
    model: Model,
) -> SufficientStatistics:
    """Return the change in the statistics since the last call, and update `lists` in place."""
    (n_clusters, n_features), dtype = model.centers.shape, lists.unlisted_distances.dtype
    shape = n_clusters, tiles.pad_to_registers(n_features, 4)
    sums = tiles.allocate_aligned(shape, np.dtype(np.float32))
    scratch = (np.empty(TILE_ROWS * MAX_CANDIDATES + 3, code) for code in (np.float32, np.uintp))
    packed = points.values.view(np.float32)
    rows = CandidateRows(points.values, packed, points.units, lists, shifts, sums, *scratch)
    tile = tiles.get_scratch_tile(dtype, 0, MAX_CANDIDATES + 1)._replace(capacity=TILE_ROWS)
    identity = tiles.build_identity_transform(n_features, 1, dtype)
    batch = launch.KernelBatch(rows, launch.convert_weights(weights), identity, packed.shape)
    change = SufficientStatistics.zeros(model)
    launch.call_kernel(batch, model, (rows, np.empty((0, 0), dtype), tile), change)
    change.weighted_sums[:] = sums[:, :n_features]
    return change


class CandidateListEvaluator:
    """An `Evaluator` that updates the statistics of `sample` from candidate lists."""

    _previous: Evaluation
    _lists: CandidateLists

    def __init__(self, sample: "Sample") -> None:
        self.sample, self._n_evaluations = sample, 0

    @classmethod
    def from_sample(cls, sample: "Sample", model: Model, max_lost_fraction: float) -> Self | None:
        """See `Backend.create_approximate_evaluator`."""
        is_supported = supports_approximation(model) and not is_sparse(sample.points)
        if not is_supported or sample.has_missing or sample.spatial:
            return None
        probe = sample.take(np.arange(0, len(sample), len(sample) // _PROBE_ROWS + 1))
        _, lost = _build_lists(launch.prepare_batch(probe.points, probe.weights), model)
        is_accurate = lost @ probe.weights <= max_lost_fraction * probe.weights.sum()
        return cls(sample) if is_accurate else None

    def _refresh(self, model: Model) -> SufficientStatistics:
        """Rebuild the lists, and return the statistics over all clusters."""
        sample, lists, negligible = self.sample, dict[int, CandidateLists](), 0.0
        size = max(_BLOCK_DISTANCES // model.n_clusters // _BLOCK_ROWS, 1) * _BLOCK_ROWS
        starts = range(0, len(sample), size)
        if self._n_evaluations:
            del self._lists  # free the old lists before allocating the new ones
            step, centers = self._previous.residual, self._previous.model.centers
            negligible = _REFRESH_ACCURACY * float(np.linalg.norm(step) / np.linalg.norm(centers))

        def evaluate_part(part: slice) -> SufficientStatistics:
            statistics = SufficientStatistics.zeros(model)
            for start in starts[part]:
                rows = slice(start, start + size)
                batch = launch.prepare_batch(sample.points[rows], sample.weights[rows])
                lists[start], _ = _build_lists(batch, model, statistics, negligible)
            return statistics

        total = sample.sum_parts(evaluate_part, len(starts), sample.estimate_cost(model), model)
        self._anchor, self._lists = model, _concatenate_lists([lists[start] for start in starts])
        return total

    def _evaluate_lists(self, model: Model) -> SufficientStatistics:
        sample, (pairs, starts, rest) = self.sample, self._lists
        points = _quantize_points(sample)
        shifts = CenterShifts.from_centers(self._anchor.centers, model.centers)

        def evaluate_part(part: slice) -> SufficientStatistics:
            first_tile, end_tile, _ = part.indices(len(starts))
            rows = slice(first_tile * TILE_ROWS, end_tile * TILE_ROWS)
            block = QuantizedRows(points.values[rows], points.units[rows])
            lists = CandidateLists(pairs, starts[first_tile:], rest[rows])
            return _compute_change(block, sample.weights[rows], lists, shifts, model)

        cost = len(sample) * _LIST_COST * model.centers.shape[1]
        return sample.sum_parts(evaluate_part, len(starts) - 1, cost, model)

    def estimate_cost(self, model: Model) -> int:
        """Return the cost of one evaluation, including the amortized cost of a refresh."""
        list_cost = len(self.sample) * _LIST_COST * model.centers.shape[1]
        return list_cost + self.sample.estimate_cost(model) // _REFRESH_INTERVAL

    def compute_statistics(self, model: Model) -> SufficientStatistics:
        """Return exact statistics on the first call, and estimates after it."""
        if self._n_evaluations % _REFRESH_INTERVAL:
            statistics = self._previous.statistics + self._evaluate_lists(model)
        else:
            statistics = self._refresh(model)
        if self._n_evaluations:
            # The statistics give the gradient of the loss; integrate it by the trapezoid rule.
            previous, summed = self._previous, self._previous.statistics + statistics
            change = (model.compute_cost(summed) - previous.model.compute_cost(summed)) / 2
            statistics.objective = statistics.loss = previous.statistics.loss + change
        self._n_evaluations += 1
        self._previous = Evaluation(model, statistics)
        return statistics
