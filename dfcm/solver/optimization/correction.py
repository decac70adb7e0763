"""Proposals from the sample, corrected by the passes over the dataset.

A pass at centers V gives the exact sufficient statistics F(V), and hence the error of the sample's
statistics f. The proposal is the fixed point of f(·) + F(V) - f(V): a variance-reduced step, as in
SVRG (Johnson and Zhang 2013).
"""

import functools

import numpy as np

from dfcm.backends import get_backend
from dfcm.backends.base import Evaluator
from dfcm.models.fcm import Evaluation, Model
from dfcm.preprocessing.problem import Problem
from dfcm.preprocessing.sampling.sizes import MAX_SAMPLE_CELLS
from dfcm.solver.optimization import acceleration, sample_solver
from dfcm.solver.optimization.driver import Evaluate, Iteration, Proposal, get_rounding_error

_RIDGE = 0.01  # keeps the fitted slopes finite if the recent passes are nearly collinear
_RELATIVE_TOLERANCE = 0.005  # of the last change; the sampling error that remains is larger
_MIN_NONZEROS_PER_COORDINATE = 8  # with fewer, a sparse sample does not determine the centers
_ROWS_PER_CLUSTER = 1000  # the target size of the sample
# With an approximate evaluator, the sample takes all rows if they are at most this multiple of the
# target size. If clusters overlap, sampling noise costs many passes, so the multiple is larger.
_SIZE_FACTOR, _SIZE_FACTOR_IF_OVERLAPPING = 2, 8
_MIN_SEPARATED_MEMBERSHIP = 0.98  # clusters overlap if the mean top membership is lower
_EXTRA_APPROXIMATE_STALLS = 6  # approximate proposals are cheap, so they are tried for longer
_MAX_LOST_FRACTION = 0.1  # of the membership; the passes correct what the approximation ignores


def is_correction_useful(problem: Problem) -> bool:
    """Whether the sample has enough values per center coordinate. Sparse samples may not."""
    if not problem.is_sparse:
        return True
    n_coordinates = problem.config.candidates[-1] * len(problem.features)
    return n_coordinates < len(problem.sample.points.data) // _MIN_NONZEROS_PER_COORDINATE


def choose_sample_size(problem: Problem, model: Model) -> int:
    """Return the minimum number of rows in the sample that makes the proposals."""
    dataset, sample, target = problem.dataset, problem.sample, _ROWS_PER_CLUSTER * model.n_clusters
    if dataset.is_sparse:
        return 0
    if not get_backend().supports_approximation(model):
        return min(target, dataset.n_rows // 8, MAX_SAMPLE_CELLS // dataset.n_features)
    top = np.average(sample.assign_nearest(model).top_memberships, weights=sample.weights)
    factor = _SIZE_FACTOR_IF_OVERLAPPING if top < _MIN_SEPARATED_MEMBERSHIP else _SIZE_FACTOR
    n_rows = dataset.n_rows if factor * target > dataset.n_rows else target
    return dataset.engine.limit_sample_cells(n_rows * dataset.n_features) // dataset.n_features


class SampleCorrection:
    """A `Proposal` that solves the corrected problem on the sample."""

    def __init__(self, problem: Problem) -> None:
        def compute_error(exact: Evaluation) -> np.ndarray:
            return (exact.statistics - problem.sample.compute_statistics(exact.model)).vector

        self._problem, self._compute_error = problem, functools.lru_cache(16)(compute_error)

    def correct(self, rows: Evaluator, anchor: Evaluation, recent: list[Evaluation]) -> Evaluate:
        """Return a function that adds a linear estimate of the error to the statistics of `rows`.

        The estimate is exact at `anchor`, and its slopes are fitted to the `recent` passes. They
        matter in directions of low curvature, where sampling noise would dominate the step.
        """
        centers, error = anchor.model.centers, self._compute_error(anchor)
        steps = np.array([(exact.model.centers - centers).ravel() for exact in recent])
        changes = np.array([self._compute_error(exact) - error for exact in recent])
        norms = np.linalg.norm(steps, axis=1)
        # Over a shorter step, the change in the error is rounding noise.
        rounding_error = get_rounding_error(self._problem.sample.points.dtype)
        min_norm = max(1e-10, 100 * rounding_error) * np.linalg.norm(centers)
        is_usable = (norms > min_norm) & np.isfinite(changes).all(axis=1)
        steps, slopes = (array[is_usable] / norms[is_usable, None] for array in (steps, changes))
        inverse = np.linalg.inv(steps @ steps.T + _RIDGE * np.eye(len(steps)))

        def evaluate(model: Model) -> Evaluation:
            change = inverse @ (steps @ (model.centers - centers).ravel()) @ slopes
            raw = rows.compute_statistics(model)
            result = raw + raw.with_vector(error + change)
            # Integrate the corrected gradient by the midpoint rule, to get a consistent loss.
            mean = anchor.statistics.with_vector(error + change / 2)
            result.loss = raw.loss + model.compute_cost(mean) - anchor.model.compute_cost(mean)
            return Evaluation(model, result)

        return evaluate

    def __call__(self, iteration: Iteration, accepted: Evaluation) -> Model | None:
        problem, sample, model = self._problem, self._problem.sample, accepted.model
        # Stalls show that sampling noise dominates, and then accelerating the passes is better.
        # The cheaper the sample is relative to a pass, the more stalls are tolerated.
        size_ratio = problem.dataset.n_rows / len(sample)
        max_stalls = (1 if model.has_monotone_loss else 10) + size_ratio / 2
        is_large = get_backend().supports_approximation(model)
        if iteration.n_no_improvement > max_stalls + _EXTRA_APPROXIMATE_STALLS * is_large:
            return acceleration.propose_accelerated(iteration, accepted)
        approximate = get_backend().create_approximate_evaluator(sample, model, _MAX_LOST_FRACTION)
        # Evaluated exactly, a sample of most rows costs as much as the passes that it saves.
        is_stalled = iteration.n_no_improvement > max_stalls
        if not approximate and (is_stalled or (is_large and size_ratio < 4)):
            return acceleration.propose_accelerated(iteration, accepted)

        evaluator = approximate or sample
        if approximate and size_ratio < 1.001:  # the sample has all rows, so it has no error
            evaluate: Evaluate = functools.partial(sample_solver.evaluate_model, evaluator)
            tolerance, max_iter = problem.config.tol / 2, sample_solver.MAX_ITER
        else:
            evaluate = self.correct(evaluator, accepted, iteration.recent)
            tolerance = _RELATIVE_TOLERANCE * (iteration.change or 0)
            max_iter = sample_solver.choose_max_iter(problem, model, evaluator.estimate_cost(model))
        tolerance = max(tolerance, problem.config.tol / 8, problem.fine_tolerance)
        max_iter //= 4**iteration.n_rejections
        propose: Proposal = acceleration.propose_accelerated
        if approximate:
            # Approximate statistics are too noisy for L-BFGS.
            propose = acceleration.propose_momentum
        elif not model.memberships_sum_to_one:
            # Centers that do not compete for rows easily jump into each other's basin.
            propose = acceleration.propose_cautious_lbfgs
        # The correction is only valid locally, so a center must not be reseeded.
        driver = sample_solver.create_driver(problem, sample, tolerance, propose)
        return driver.run(accepted.next_model, evaluate, max_iter, reseed=False)
