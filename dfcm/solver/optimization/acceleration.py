"""Proposals that accelerate the fixed-point iteration.

The fixed-point update is a gradient step on the objective, scaled by each cluster's weight. It is
slow in directions of low curvature, which L-BFGS (Nocedal 1980) estimates from recent evaluations.

With many clusters, the objective decreases by local rearrangements of a few centers, and each one
invalidates that global estimate. Large models therefore use momentum (Nesterov 1983), restarted
only for the center that overshoots (O'Donoghue and Candès 2015).
"""

import math

import numpy as np

from dfcm.models.fcm import Evaluation, Model
from dfcm.numerics.jit import entry_point
from dfcm.numerics.vectors import combine_in_place, dot
from dfcm.solver.optimization.driver import Iteration

_MIN_CURVATURE = 1e-3  # limits the step; at curvature 1, the fixed-point update is exact
# To reach the same minimum as plain updates, `propose_cautious_lbfgs` waits until the change is at
# most _CAUTIOUS_MAX_CHANGE, and limits its step to _CAUTIOUS_MAX_STEP cluster radii.
_CAUTIOUS_MAX_CHANGE, _CAUTIOUS_MAX_STEP = 0.005, 0.1
_OVERRELAXATION = 1.2  # multiplies the fixed-point update; with full momentum, 4/3 is the limit
_MAX_MOMENTUM = 0.95
# From either size, momentum converges faster than L-BFGS.
_MIN_CLUSTERS, _MIN_COORDINATES = 48, 2**17

_SecantPair = tuple[np.ndarray, np.ndarray]


@entry_point()
def _apply_two_loop_recursion(
    pairs: np.ndarray, weighted: np.ndarray, workspace: np.ndarray, step: np.ndarray
) -> None:
    """Multiply `step` in place by the inverse Hessian. The other arrays are overwritten too.

    `pairs` (n_evaluations, 2, n_coordinates) holds each evaluation's coordinates and residual, and
    `weighted` their products with the initial Hessian. `workspace` is (2, n_evaluations).
    """
    curvatures, alphas, scale = workspace[0], workspace[1], 1.0
    for i in range(len(pairs) - 1):
        for array in (pairs, weighted):
            combine_in_place(array[i, 0], -1.0, array[i + 1, 0], 1.0)
            combine_in_place(array[i, 1], 1.0, array[i + 1, 1], -1.0)
        norm, curvature = dot(weighted[i, 0], pairs[i, 0]), dot(weighted[i, 0], pairs[i, 1])
        # The absolute value makes the step descend from a saddle point instead of returning to it.
        curvatures[i] = max(abs(curvature), _MIN_CURVATURE * norm)
        if curvatures[i] > 0:
            for array in (pairs, weighted):
                combine_in_place(array[i, 1], 1.0, array[i, 0], (curvatures[i] - curvature) / norm)
            scale = curvatures[i] / dot(weighted[i, 1], pairs[i, 1])
    for i in range(len(pairs) - 2, -1, -1):
        if curvatures[i] > 0:
            alphas[i] = dot(weighted[i, 0], step) / curvatures[i]
            combine_in_place(step, 1.0, pairs[i, 1], -alphas[i])
    combine_in_place(step, scale, step, 0.0)
    for i in range(len(pairs) - 1):
        if curvatures[i] > 0:
            beta = dot(weighted[i, 1], step) / curvatures[i]
            combine_in_place(step, 1.0, pairs[i, 0], alphas[i] - beta)


def compute_quasi_newton_step(accepted: Evaluation, recent: list[Evaluation]) -> np.ndarray:
    """Return the step to the minimum of the quadratic model that `recent` determines."""
    vectors = [vector for evaluation in recent for vector in evaluation.secant_pair]
    pairs = np.concatenate(vectors).reshape(len(recent), 2, -1)
    products = accepted.model.multiply_hessian(accepted.statistics, pairs.reshape(len(vectors), -1))
    step, workspace = accepted.residual.copy(), np.empty((2, len(recent)))
    _apply_two_loop_recursion(pairs, products.reshape(pairs.shape), workspace, step)
    return step


@entry_point()
def _clip_step(step: np.ndarray, c: int, d: int, max_norm: float, factor: float) -> bool:
    """Scale `step` so that no center exceeds `max_norm`, then by `factor`. False if not finite."""
    largest = 0.0
    for j in range(c):
        largest = max(largest, dot(step[j * d : (j + 1) * d], step[j * d : (j + 1) * d]))
    combine_in_place(step, factor * min(1.0, max_norm / math.sqrt(largest)), step, 0.0)
    return math.isfinite(dot(step, step))


def propose_lbfgs(iteration: Iteration, accepted: Evaluation, max_step: float = 1) -> Model | None:
    """Propose an L-BFGS step, within `max_step` cluster radii of the fixed-point update."""
    if len(iteration.recent) < 2 or not accepted.model.has_monotone_loss:
        return None
    step = compute_quasi_newton_step(accepted, iteration.recent)
    step -= accepted.residual
    weight = sum(accepted.statistics.get_cluster_weights().tolist())
    radius = math.sqrt(max(accepted.statistics.objective, 0) / weight)
    backtracking = 0.25**iteration.n_rejections
    is_finite = _clip_step(step, *accepted.model.centers.shape, max_step * radius, backtracking)
    return accepted.next_model.shift(step) if is_finite else None


def propose_cautious_lbfgs(iteration: Iteration, accepted: Evaluation) -> Model | None:
    """Propose only short, late steps, so as to reach the same minimum as unaccelerated updates."""
    is_late = (iteration.change or 0) <= _CAUTIOUS_MAX_CHANGE
    return propose_lbfgs(iteration, accepted, _CAUTIOUS_MAX_STEP) if is_late else None


@entry_point()
def _apply_momentum(new: _SecantPair, old: _SecantPair, momentum: float, out: np.ndarray) -> bool:
    """Write the step to `out`, from two (coordinates, residual) pairs. False if not finite."""
    squared_norm, d = 0.0, out.shape[1]
    for j in range(len(out)):
        span, velocity = slice(j * d, (j + 1) * d), out[j]
        x, update, old_x, old_update = new[0][span], new[1][span], old[0][span], old[1][span]
        for k in range(np.uintp(d)):
            velocity[k] = x[k] - old_x[k] + _OVERRELAXATION * (update[k] - old_update[k])
        combine_in_place(velocity, momentum * (dot(velocity, update) > 0), update, _OVERRELAXATION)
        squared_norm += dot(velocity, velocity)
    return math.isfinite(squared_norm)


def propose_momentum(iteration: Iteration, accepted: Evaluation) -> Model | None:
    """Propose a step with more momentum after slow progress: fast convergence would overshoot."""
    if iteration.n_rejections or not iteration.n_no_improvement or len(iteration.recent) < 2:
        return None
    momentum = min(iteration.n_no_improvement / (iteration.n_no_improvement + 2), _MAX_MOMENTUM)
    step, previous = np.empty(accepted.model.centers.shape), iteration.recent[-2]
    is_finite = _apply_momentum(accepted.secant_pair, previous.secant_pair, momentum, step)
    return accepted.model.shift(step) if is_finite else None


def propose_accelerated(iteration: Iteration, accepted: Evaluation) -> Model | None:
    """Propose a momentum step for a large model, and otherwise an L-BFGS step."""
    model = accepted.model
    is_large = model.n_clusters >= _MIN_CLUSTERS or model.centers.size >= _MIN_COORDINATES
    use_momentum = is_large and model.has_monotone_loss and not model.has_covariances
    return (propose_momentum if use_momentum else propose_lbfgs)(iteration, accepted)
