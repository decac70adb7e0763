"""Selection of the number of clusters c from a range, on the sample."""

import numpy as np

from dfcm.metrics.indices import compute_min_center_distance
from dfcm.models.fcm import Model
from dfcm.solver.result import SelectionResult
from dfcm.solver.search.density_modes import SIGNIFICANT_Z, Partition
from dfcm.solver.search.fuzziness import find_initial_m
from dfcm.solver.search.initialization import run_lloyd, seed_from_rows
from dfcm.solver.search.multistart import COARSE_TOLERANCE, Search, select_best
from dfcm.solver.search.separation import find_merged_pair
from dfcm.summary import Candidate

_MAX_ROWS, _MAX_CELLS = 8192, 2**20  # bound the cost of the density test
# The overclustering aims for 80 groups with at least 8 rows each, after 8 Lloyd iterations.
_N_GROUPS, _MIN_GROUP_SIZE, _LLOYD_ITER = 80, 8, 8
_SMALL_C = 10  # up to this c, k-means++ starts are cheap enough to run for every candidate
_WEAK_Z = 2.5  # not significant alone, but sufficient if all neighboring clusters reach it
_SILHOUETTE_ROWS = 400  # the silhouette has quadratic cost, and is computed for every candidate
_N_SUGGESTIONS = 3


def _find_modes(search: Search) -> tuple[Partition, dict[int, np.ndarray]]:
    """Return the density modes, and initial centers for each number of clusters."""
    config, n_dimensions = search.config, search.sample.points.shape[1]
    size = max(min(_MAX_ROWS, _MAX_CELLS // n_dimensions), len(search.subsample))
    sample, max_c = search.draw_subsample(size), config.candidates[-1]
    # Rows with missing values could form a spurious mode, so omit them if enough others remain.
    complete = np.flatnonzero(~np.isnan(sample.points).any(axis=1))
    if len(sample) > len(complete) >= max(len(sample) // 3, _MIN_GROUP_SIZE * max_c):
        sample = sample.take(complete)
    count = max(max_c, min(max(_N_GROUPS, max_c + max_c // 2), len(sample) // _MIN_GROUP_SIZE))
    count = min(count, len(sample.find_distinct(count)))
    rng = np.random.default_rng([config.seed, count])
    (start,) = seed_from_rows(sample, search.problem.mean_model, count, [rng], by_distance=True)
    overclustering = run_lloyd(sample, start, _LLOYD_ITER)
    modes = Partition(sample, overclustering)
    modes.merge_into_modes()
    centers = Partition(sample, overclustering).merge_down_to(config.candidates[0])
    return modes, centers | {len(modes): modes.centers}


def _rank_by_sharpness(sharpness: dict[int, float], n_rows: int) -> list[int]:
    """Rank the values of c for unimodal data: local maxima of sharpness, then ascending c.

    The global maximum is useless, because sharpness may increase with c indefinitely.
    """
    counts = sorted(sharpness)
    small_counts = counts[: max(1, min(_SMALL_C, n_rows // _MIN_GROUP_SIZE) - 1)]
    padded = [-1.0, *(sharpness[c] for c in counts), 2.0]
    peaks = [c for k, c in enumerate(small_counts) if padded[k] < padded[k + 1] > padded[k + 2]]
    return sorted(peaks, key=lambda c: -sharpness[c]) + counts


def _score_candidate(search: Search, model: Model) -> Candidate:
    return {
        "n_clusters": model.n_clusters,
        **search.sample.estimate_indices(model, search.problem.mean_model, _SILHOUETTE_ROWS),
        "min_center_distance": compute_min_center_distance(model.centers),
        "merged": find_merged_pair(search.subsample, model) is not None,
    }


def select_cluster_count(search: Search) -> tuple[Model, SelectionResult, Partition]:
    """Return a coarse solution with the selected c, the evidence for it, and the density modes."""
    counts, subsample = search.config.candidates, search.subsample
    modes, centers = _find_modes(search)
    n_modes = len(modes)
    likely_c = min(max(n_modes, counts[0]), counts[-1])
    m = search.problem.fixed_m or find_initial_m(search, likely_c)[0]

    def fit_candidate(c: int) -> Model:
        starts = [search.template.with_centers(centers[c])] if c in centers else []
        starts += [search.get_kmeans(c)] if c <= _SMALL_C or not starts else []
        fits = [search.solve(subsample, start.replace(m=m), COARSE_TOLERANCE) for start in starts]
        return select_best(fits, subsample.compute_loss)

    models = {c: fit_candidate(c) for c in counts}
    scores = {c: _score_candidate(search, model) for c, model in models.items()}
    sharpness = {c: scores[c]["modified_partition_coefficient"] or 0.0 for c in counts}
    by_sharpness = sorted(counts, key=lambda c: -sharpness[c])
    usable = [c for c in by_sharpness if not scores[c]["merged"]] or by_sharpness
    selected = [likely_c] if n_modes > 1 and likely_c in usable else []
    # Merging small groups misses the shallow minima between overlapping spherical clusters, so
    # also test the clusters of each larger and sharper candidate.
    min_sharpness = sharpness[likely_c] if selected else -1.0
    for c in [c for c in usable if c > n_modes and sharpness[c] > min_sharpness]:
        if (clusters := Partition(modes.sample, models[c])).is_separated(_WEAK_Z):
            selected, modes = [c], clusters
            n_modes = c if n_modes > 1 or clusters.is_separated(SIGNIFICANT_Z) else 1
            break
    ranking = selected + _rank_by_sharpness({c: sharpness[c] for c in usable}, len(subsample))
    best = models[ranking[0]]
    if search.sample.compute_scatter(best) < 1e-20 * search.problem.estimated_scatter:
        n_modes = best.n_clusters  # every row lies on a center
    suggestions = list(dict.fromkeys(ranking))[:_N_SUGGESTIONS] if n_modes == 1 else []
    return best, SelectionResult(list(scores.values()), n_modes, suggestions), modes
