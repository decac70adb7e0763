"""Stopping rules. Each measures a change, which the driver compares with `tol`."""

import math
from collections.abc import Callable

import numpy as np

from dfcm.models.fcm import Evaluation
from dfcm.numerics.jit import entry_point
from dfcm.preprocessing.problem import Problem

_EPSILON = 1e-27  # relative to the total scatter; a smaller objective is rounding error


@entry_point()
def _find_max_shift(old: np.ndarray, new: np.ndarray, std: np.ndarray, maxima: np.ndarray) -> float:
    """Return max |new - old| / std, propagating NaN. `maxima` is a zeroed workspace."""
    for j in range(len(old)):
        for k in range(np.uintp(len(maxima))):
            # Discount rounding error, or a center with a huge coordinate would never converge.
            shift = abs(new[j, k] - old[j, k]) - 1e-15 * abs(old[j, k])
            maxima[k] = shift if shift > maxima[k] or math.isnan(shift) else maxima[k]
    largest = 0.0
    for k in range(len(maxima)):
        shift = maxima[k] / std[k]
        largest = shift if shift > largest or math.isnan(shift) else largest
    return largest


def _measure_max_shift(problem: Problem, new: Evaluation, history: list[float]) -> float:
    # If every row lies on a center, rounding errors keep any redundant centers moving.
    if history and history[-1] <= new.statistics.objective < _EPSILON * problem.estimated_scatter:
        return 0.0
    before, after = (np.ascontiguousarray(model.centers) for model in (new.model, new.next_model))
    return _find_max_shift(before, after, problem.std.astype(float), np.zeros(len(problem.std)))


def _measure_squared_shift(problem: Problem, new: Evaluation, history: list[float]) -> float:
    return float(((new.next_model.centers - new.model.centers) ** 2).sum())


def _measure_objective(problem: Problem, new: Evaluation, history: list[float]) -> float | None:
    return abs(new.statistics.objective - history[-1]) / (history[-1] or 1.0) if history else None


STOPPING_RULES: dict[str, Callable[[Problem, Evaluation, list[float]], float | None]] = {
    "centers": _measure_max_shift,
    "centers-squared": _measure_squared_shift,
    "objective": _measure_objective,
    "memberships-max": lambda _, new, __: new.change.largest if new.change else None,
    "memberships-sum": lambda _, new, __: new.change.absolute if new.change else None,
    "memberships-norm": lambda _, new, __: math.sqrt(new.change.squared) if new.change else None,
}
"""The rule for each value of `stop`.

A rule takes the problem, the new evaluation and the previous objectives, and returns the change, or
None if it is not yet defined. `Evaluation.change` is computed only for names "memberships-*".
Every rule but "centers" selects the classic solver.
"""
