"""The safeguarded fixed-point iteration, shared by solves on the sample and on the dataset.

The driver receives the evaluation of a model, accepts it unless the loss increased, tests the
stopping rule, and obtains the next model from a proposal function. It never reads the dataset.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import DTypeLike

from dfcm.models.fcm import Evaluation, Model
from dfcm.preprocessing.sampling.sample import Sample

_MAX_REJECTIONS = 3  # in a row; then the fixed-point update is used, which is always accepted
# Memory for L-BFGS: at most this many evaluations, holding at most this many floats in total.
_MAX_RECENT, _MAX_RECENT_FLOATS = 13, 2**20
_DIVERGENCE_FACTOR = 1e6  # the only increase that is rejected if the loss is not monotone


@dataclass
class Iteration:
    """The state of the iteration from one start. Checkpoints save it."""

    model: Model  # the next model to evaluate
    is_proposed: bool = False  # `model` is a proposal, so it may be rejected
    accepted: Evaluation | None = None  # the last accepted evaluation
    recent: list[Evaluation] = field(default_factory=list)  # accepted or not, oldest first
    history: list[float] = field(default_factory=list)  # objective of each accepted evaluation
    change: float | None = None  # the last value of the stopping rule
    n_rejections: int = 0  # since the last accepted evaluation
    n_no_improvement: int = 0  # evaluations that were rejected or did not halve `change`
    converged: bool = False

    def get_loss(self) -> float:
        return self.accepted.loss if self.accepted else math.inf

    @property
    def result(self) -> Model:
        """The best model so far. It is never an unevaluated proposal."""
        return self.accepted.next_model if self.accepted and self.is_proposed else self.model


Proposal = Callable[[Iteration, Evaluation], Model | None]
"""Maps an iteration and its accepted evaluation to a model, or None for the fixed-point update."""

Evaluate = Callable[[Model], Evaluation]


def get_rounding_error(dtype: DTypeLike) -> float:
    """Return the relative rounding error of the loss, beyond `Model.relative_tolerance`."""
    return 1e-7 if dtype == np.float32 else 0.0


def propose_fixed_point_update(iteration: Iteration, accepted: Evaluation) -> None:
    """Propose nothing, so that the iteration is not accelerated."""


@dataclass(frozen=True)
class Driver:
    """Advances an `Iteration` with one proposal function and one stopping rule."""

    propose: Proposal
    compute_change: Callable[[Evaluation, list[float]], float | None]  # the stopping rule
    tolerance: float  # 0 disables the stopping rule
    sample: Sample  # provides new centers for empty clusters
    rounding_error: float = 0.0  # relative increases of the loss up to this are ignored

    def advance(self, iteration: Iteration, new: Evaluation) -> None:
        """Accept or reject `new`, the evaluation of `iteration.model`, and set the next model."""
        capacity = min(max(_MAX_RECENT_FLOATS // len(new.statistics.vector), 2), _MAX_RECENT)
        iteration.recent = [*iteration.recent, new][-capacity:]
        accepted, empty = iteration.accepted, new.statistics.find_empty_clusters()
        if accepted and iteration.is_proposed and (empty or self._is_worse(new, accepted)):
            iteration.n_rejections += 1
            iteration.n_no_improvement += 1
        else:
            change = self.compute_change(new, iteration.history)
            iteration.n_no_improvement += (change or 0) > (iteration.change or math.inf) / 2
            iteration.history.append(new.statistics.objective)
            iteration.accepted, iteration.change, iteration.n_rejections = new, change, 0
            if empty:
                iteration.model = self.sample.reseed_empty_clusters(new.next_model, empty)
                iteration.is_proposed = False
                return
            iteration.converged = change is not None and change <= self.tolerance > 0
            accepted = new
        may_propose = not iteration.converged and iteration.n_rejections < _MAX_REJECTIONS
        proposal = self.propose(iteration, accepted) if may_propose else None
        iteration.model, iteration.is_proposed = proposal or accepted.next_model, bool(proposal)

    def _is_worse(self, new: Evaluation, accepted: Evaluation) -> bool:
        tolerance = max(self.rounding_error, new.model.relative_tolerance)
        factor = 1 + (tolerance if new.model.has_monotone_loss else _DIVERGENCE_FACTOR)
        return not new.loss <= accepted.loss * factor  # true for NaN

    def run(self, model: Model, evaluate: Evaluate, max_iter: int, reseed: bool = True) -> Model:
        """Iterate from `model`. If `reseed` is false, stop as soon as a cluster becomes empty."""
        iteration = Iteration(model)
        for _ in range(max_iter):
            new = evaluate(iteration.model)
            if not (reseed or iteration.is_proposed) and new.statistics.find_empty_clusters():
                return iteration.accepted.model if iteration.accepted else model
            self.advance(iteration, new)
            if iteration.converged:
                break
        return iteration.result
