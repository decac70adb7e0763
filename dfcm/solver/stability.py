"""Cluster-wise stability under bootstrap resampling (Hennig 2007)."""

from dataclasses import replace

import numpy as np

from dfcm.models.fcm import Model
from dfcm.preprocessing.problem import Problem
from dfcm.solver.search.model_selection import select_model, solve_variant
from dfcm.solver.search.multistart import Search

_N_RESAMPLES, _N_INIT = 20, 3  # refits, and starts for each; they bound the cost
_MIN_ROWS, _MIN_ROWS_PER_CLUSTER = 4096, 40  # of the subsample that is bootstrapped


def _refit(problem: Problem, c: int, m: float) -> Model:
    search, sample = Search(problem), problem.sample
    model = select_model(search)[0] if problem.is_sparse else search.find_minimum(c, m)
    if isinstance(model, problem.variant):
        return model
    totals, assigned = sample.compute_cluster_statistics(model), sample.to_assigned_sample(model)
    start = problem.variant.from_plain_fit(model, totals, assigned, problem.config)
    return solve_variant(problem, model, start)


def compute_stability(problem: Problem, model: Model) -> list[float]:
    """Return each cluster's mean Jaccard index with its best match in the bootstrap refits."""
    c, seed = model.n_clusters, problem.config.seed
    sample = problem.sample.subsample(seed, max(_MIN_ROWS, _MIN_ROWS_PER_CLUSTER * c))
    labels = sample.compute_labels(model)
    # Use new starts: from the model's own centers, even an arbitrary partition would recur.
    settings = {"clusters": (c, c), "init": "k-means++", "fuzziness": model.m, "n_init": _N_INIT}

    def compute_jaccard(index: int) -> np.ndarray:
        rng = np.random.default_rng([seed, index])
        counts = rng.multinomial(len(sample), np.full(len(sample), 1 / len(sample)))
        rows = np.flatnonzero(counts)
        bootstrap = sample.take(rows, counts[rows])
        if len(bootstrap.find_distinct(c)) < c:
            return np.full(c, np.nan)
        config = problem.config.model_copy(update=settings | {"seed": seed + index})
        refit = _refit(replace(problem, sample=bootstrap, config=config), c, model.m)
        table = sample.take(rows).compute_contingency(labels[rows], bootstrap.compute_labels(refit))
        intersections = np.pad(table, (0, c))
        unions = intersections.sum(axis=1)[:, None] + intersections.sum(axis=0) - intersections
        best = (intersections / np.where(unions > 0, unions, 1))[:c, :c].max(axis=1)
        return np.where(intersections[:c].any(axis=1), best, np.nan)  # NaN if no member was drawn

    scores = problem.dataset.engine.map_locally(compute_jaccard, range(1, _N_RESAMPLES + 1))
    return np.ma.masked_invalid(scores).mean(axis=0).filled(0.0).tolist()
