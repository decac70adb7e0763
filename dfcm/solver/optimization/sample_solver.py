"""The fixed-point iteration on a sample."""

import functools

from dfcm.backends import get_backend
from dfcm.backends.base import Evaluator
from dfcm.models.fcm import Evaluation, Model
from dfcm.preprocessing.problem import Problem
from dfcm.preprocessing.sampling.sample import Sample
from dfcm.solver.optimization.acceleration import propose_accelerated, propose_cautious_lbfgs
from dfcm.solver.optimization.driver import Driver, Proposal, get_rounding_error
from dfcm.solver.optimization.stopping import STOPPING_RULES

MAX_ITER = 600  # bounds any solve on a sample
# Lower bounds on the iteration limit. A variant without a monotone loss cannot be accelerated.
_MIN_ITER, _MIN_UNACCELERATED_ITER = 16, 100
_CAUTIOUS_MAX_ITER = 300  # cautious steps converge slowly
_MIN_APPROXIMATE_TOLERANCE = 1e-4  # an approximate evaluator cannot meet a smaller tolerance
_MAX_LOST_FRACTION = 0.015  # if it ignored more membership, a short solve would miss merged centers


def choose_max_iter(problem: Problem, model: Model, evaluation_cost: int) -> int:
    """Return the number of evaluations that cost about as much as two passes over the dataset."""
    pass_cost = problem.dataset.n_rows * problem.sample.estimate_row_cost(model)
    minimum = _MIN_ITER if model.has_monotone_loss else _MIN_UNACCELERATED_ITER
    return min(max(2 * pass_cost // evaluation_cost, minimum), MAX_ITER)


def evaluate_model(evaluator: Evaluator, model: Model) -> Evaluation:
    return Evaluation(model, evaluator.compute_statistics(model))


def create_driver(problem: Problem, sample: Sample, tolerance: float, propose: Proposal) -> Driver:
    """Return a driver for `sample` that stops by the shift of the centers."""
    rule = functools.partial(STOPPING_RULES["centers"], problem)
    return Driver(propose, rule, tolerance, sample, get_rounding_error(sample.points.dtype))


def solve_sample(
    problem: Problem,
    sample: Sample,
    model: Model,
    tolerance: float,
    max_iter: int | None = None,
    propose: Proposal = propose_accelerated,
) -> Model:
    """Iterate from `model` to a fixed point on `sample`."""
    max_iter = max_iter or choose_max_iter(problem, model, sample.estimate_cost(model))
    approximate = None
    if tolerance >= _MIN_APPROXIMATE_TOLERANCE:
        approximate = get_backend().create_approximate_evaluator(sample, model, _MAX_LOST_FRACTION)
    evaluate = functools.partial(evaluate_model, approximate or sample)
    driver = create_driver(problem, sample, tolerance, propose)
    return driver.run(model, evaluate, max_iter, reseed=not approximate)


def solve_cautiously(problem: Problem, sample: Sample, model: Model, tolerance: float) -> Model:
    """Like `solve_sample`, but reach the same minimum as unaccelerated updates."""
    propose = propose_cautious_lbfgs
    return solve_sample(problem, sample, model, tolerance, _CAUTIOUS_MAX_ITER, propose)
