"""Model selection on the sample: first c, then m, then the best minimum and any variant."""

from typing import NamedTuple

from dfcm.models.fcm import Model
from dfcm.preprocessing.problem import Problem
from dfcm.preprocessing.sketch import sketch_problem
from dfcm.solver.optimization.correction import is_correction_useful
from dfcm.solver.optimization.sample_solver import solve_cautiously
from dfcm.solver.result import SelectionResult
from dfcm.solver.search import fuzziness
from dfcm.solver.search.cluster_count import select_cluster_count
from dfcm.solver.search.density_modes import Partition
from dfcm.solver.search.initialization import run_lloyd
from dfcm.solver.search.multistart import COARSE_TOLERANCE, FINE_TOLERANCE, Search
from dfcm.solver.search.separation import compute_ari

_MIN_MODE_ARI = 0.7  # below it, the clusters do not match the density modes
# A variant's start is weakened up to 5 times while its ARI with the FCM fit is below 0.8, which
# shows that a dense cluster has captured another's center.
_MAX_ATTEMPTS, _MIN_VARIANT_ARI = 5, 0.8


class Parameters(NamedTuple):
    c: int
    m: float
    selection: SelectionResult
    modes: Partition | None  # None unless c was a range


def select_parameters(search: Search) -> Parameters:
    """Select c if it is a range, and an initial m if it is "auto"."""
    c, selection, modes = search.config.candidates[0], SelectionResult([]), None
    if len(search.config.candidates) > 1:
        model, selection, modes = select_cluster_count(search)
        c = model.n_clusters
        search.reset_extra_starts(model)
    m = search.problem.fixed_m
    m, degeneracy = (m, None) if m else fuzziness.find_initial_m(search, c)
    return Parameters(c, m, selection._replace(degeneracy=degeneracy), modes)


def _select_without_sketch(search: Search) -> tuple[Model, SelectionResult]:
    spherical = search.with_spherical_clusters()
    c, m, selection, modes = select_parameters(spherical)
    if search.problem.fixed_m:
        model = spherical.find_minimum(c, m)
    else:
        model, cause = fuzziness.find_nondegenerate_minimum(spherical, c, m, selection.degeneracy)
        selection = selection._replace(degeneracy=cause)
    if type(search.template) is not type(spherical.template):
        search.reset_extra_starts(model)
        model = search.find_minimum(c, model.m)
    if modes and selection.n_modes == c and search is spherical:
        selection = selection._replace(mismatches_modes=modes.compute_ari(model) < _MIN_MODE_ARI)
    return model, selection


def _adapt_to_all_features(search: Search, model: Model) -> Model:
    """Fit a model from the sketch to the sample, as closely as the passes can use."""
    if search.problem.is_sample_complete:
        return search.finalize(model)
    if is_correction_useful(search.problem):
        return search.solve(search.sample, model, FINE_TOLERANCE)
    return run_lloyd(search.sample, model, 1)


def select_model(search: Search) -> tuple[Model, SelectionResult]:
    """Return the best model on the sample. High-dimensional data is searched on a sketch."""
    problem = search.problem
    # A density minimum may lie in any direction, so dense data is not sketched for a range of c.
    is_single_c = len(search.config.candidates) == 1
    may_sketch = search.is_global and is_single_c and not problem.variant.has_covariances
    if not (sketch := (problem.is_sparse or may_sketch) and sketch_problem(problem)):
        return _select_without_sketch(search)
    model, selection = _select_without_sketch(Search(sketch.problem))
    if not search.is_global:  # the sketch only provides m
        return search.find_minimum(model.n_clusters, model.m), selection
    model = _adapt_to_all_features(search, sketch.subspace.inverse_transform(model))
    while not problem.fixed_m and (new := fuzziness.separate_merged_centers(search.sample, model)):
        model = _adapt_to_all_features(search, new)
        selection = selection._replace(degeneracy=fuzziness.MERGED)
    return model, selection


def find_safe_start(problem: Problem, fcm: Model, start: Model) -> tuple[Model, Model]:
    """Move `start` toward `fcm` until it preserves the partition. Also returns its solution."""
    for _ in range(_MAX_ATTEMPTS):
        model = solve_cautiously(problem, problem.sample, start, COARSE_TOLERANCE)
        fallback = start.create_fallback_start(problem.config)
        if not fallback or compute_ari(problem.sample, fcm, model) >= _MIN_VARIANT_ARI:
            break
        start = fallback
    return start, model


def solve_variant(problem: Problem, fcm: Model, start: Model) -> Model:
    """Solve the variant on the sample, to full accuracy if the sample holds all rows."""
    _, model = find_safe_start(problem, fcm, start)
    if not problem.is_sample_complete:
        return model
    return solve_cautiously(problem, problem.sample, model, problem.fine_tolerance)
