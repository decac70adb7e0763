"""The loop that all solvers share: select starts on the sample, then iterate over the dataset."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from dfcm.models.fcm import Evaluation, Model
from dfcm.preprocessing.precision import is_resolved_in_float32
from dfcm.preprocessing.problem import Problem
from dfcm.preprocessing.sampling.priority import Sampler
from dfcm.preprocessing.sketch import sketch_problem
from dfcm.solver.optimization.driver import Driver, Iteration, Proposal, get_rounding_error
from dfcm.solver.optimization.stopping import STOPPING_RULES
from dfcm.solver.passes import Pass, compute_cluster_statistics
from dfcm.solver.result import FitResult, MergedCenters, SelectionResult
from dfcm.solver.search.fuzziness import find_initial_m, reduce_m
from dfcm.solver.search.multistart import LocalSearch, Search, SearchOptions, select_best
from dfcm.solver.search.separation import find_merged_pair
from dfcm.solver.stability import compute_stability

_PRECISION_CHECK_INTERVAL = 8  # in passes; the check compares all pairs of centers


@dataclass
class SolverState:
    """Everything that a solver needs to continue after a pass. Checkpoints save it."""

    iterations: list[Iteration]  # one per start
    selection: SelectionResult
    n_iter: int = 0  # number of passes so far
    refined_after: int = 0  # `n_iter` when the variant was initialized from the FCM fit, if it was
    resampling_model: Model | None = None  # the model that guided the redrawing of the sample


class Solver(ABC):
    """One run of a solver. A subclass defines the starts, the proposals and any recovery steps.

    Parameters
    ----------
    problem : Problem
    init_centers : ndarray of shape (n_clusters, n_dimensions) or None
        In transformed units. If None, the starts are generated as `problem.config.init` specifies.
    """

    search_options: ClassVar[SearchOptions] = SearchOptions()

    def __init__(self, problem: Problem, init_centers: np.ndarray | None) -> None:
        self._problem, self._config = problem, problem.config
        self._search = Search(problem, self.search_options)
        if init_centers is not None:
            self._search = LocalSearch(problem, self.search_options, init_centers=init_centers)
        self._driver: Driver | None = None
        self._needs_float64, self._pass_count = False, 0

    @abstractmethod
    def _select_starts(self, search: Search) -> tuple[list[Model], SelectionResult]:
        """Select c and m, and return the models from which the passes start."""

    @abstractmethod
    def _create_proposal(self) -> Proposal:
        """Return the function that proposes the model for the next pass."""

    @abstractmethod
    def _run_pass(self, state: SolverState, running: list[Iteration]) -> None:
        """Make one pass, and update `state`. `running` are its unconverged iterations."""

    @abstractmethod
    def _prepare_variant(self, fcm: Model, start: Model) -> Model:
        """Return the first model of a variant, given its `start` from the converged `fcm` fit."""

    def _get_converged_model(self, iteration: Iteration) -> Model:
        return iteration.model

    def _restore(self, state: SolverState) -> None:
        """Rebuild what a checkpoint omits. A state without a selection of c gets one."""
        if len(self._config.candidates) > 1 and not state.selection.candidates:
            new = self._create_state()
            state.selection, c = new.selection, new.iterations[0].model.n_clusters
            state.iterations = [it for it in state.iterations if it.model.n_clusters == c]

    def fit(self, state: SolverState | None, on_pass: Callable[[SolverState], None]) -> FitResult:
        """Run to convergence from `state`, or from the beginning if it is None."""
        if state:
            self._restore(state)
        state = state or self._create_state()
        model = self._converge(state, on_pass)
        if not isinstance(model, (problem := self._problem).variant):
            totals = compute_cluster_statistics(problem.dataset, problem.preprocessor, model)
            assigned = problem.sample.to_assigned_sample(model)
            start = problem.variant.from_plain_fit(model, totals, assigned, self._config)
            state.iterations = [Iteration(self._prepare_variant(model, start))]
            state.refined_after = state.n_iter
            model = self._converge(state, on_pass)
        if self._search.is_global:
            # Sort mainly by the first feature, so that labels do not depend on the seed.
            std = self._problem.std
            keys = (model.centers / std) @ np.arange(1, len(std) + 1) ** -2.5
            model = model.reorder(np.argsort(keys, kind="stable"))
        pair = find_merged_pair(self._problem.sample, model)
        return FitResult(
            problem=self._problem,
            model=model,
            history=state.iterations[0].history,
            n_iter=state.n_iter,
            converged=state.iterations[0].converged,
            is_refined=state.refined_after > 0,
            selection=state.selection,
            merged_centers=pair and MergedCenters(pair, self._find_separating_m(state, model)),
            stability=compute_stability(self._problem, model) if self._config.stability else None,
        )

    def _create_state(self) -> SolverState:
        self._problem.dataset.engine.report_progress("search", 0, 1)
        starts, selection = self._select_starts(replace(self._search, problem=self._problem))
        return SolverState(list(map(Iteration, starts)), selection)

    def _converge(self, state: SolverState, on_pass: Callable[[SolverState], None]) -> Model:
        """Make passes up to `max_iter`, keep only the best iteration, and return its model."""
        while state.n_iter - state.refined_after < self._config.max_iter:
            if not (running := [it for it in state.iterations if not it.converged]):
                break
            state.n_iter += 1
            self._run_pass(state, running)
            on_pass(state)
        best = select_best(state.iterations, Iteration.get_loss)
        state.iterations, best.recent = [best], []  # `recent` is large with many features
        if best.converged:
            return self._get_converged_model(best)
        empty = self._problem.sample.compute_statistics(best.result).find_empty_clusters()
        return self._problem.sample.reseed_empty_clusters(best.result, empty)

    def _get_dtype(self, model: Model) -> type:
        return np.float64 if self._needs_float64 else self._problem.choose_precision(model)

    def _evaluate(self, running: list[Iteration], sampler: Sampler | None) -> list[Evaluation]:
        """Evaluate the next models in one pass. With a `sampler`, also replace the sample."""
        problem, models = self._problem, [iteration.model for iteration in running]
        is_due = self._pass_count % _PRECISION_CHECK_INTERVAL == 0
        if is_due and self._get_dtype(models[-1]) is np.float32:
            sample, tol = problem.sample, self._config.tol
            self._needs_float64 = not all(is_resolved_in_float32(x, sample, tol) for x in models)
        self._pass_count += 1
        needs_previous = self._config.stop.startswith("memberships")
        previous = [it.accepted.model if it.accepted else None for it in running if needs_previous]
        data, transform = (problem.dataset, problem.preprocessor) if sampler else problem.pass_input
        task = Pass(transform, models, self._get_dtype(models[-1]), previous, sampler)
        evaluations, reservoir = task.run(data)
        self._problem = problem.with_sample(reservoir) if reservoir else problem
        return evaluations

    def _advance(self, running: list[Iteration], evaluations: list[Evaluation]) -> None:
        if not self._driver:  # created late, because the first pass may replace the sample
            rule = functools.partial(STOPPING_RULES[self._config.stop], self._problem)
            propose, sample = self._create_proposal(), self._problem.sample
            rounding_error = get_rounding_error(self._get_dtype(running[0].model))
            self._driver = Driver(propose, rule, self._config.tol, sample, rounding_error)
        for iteration, evaluation in zip(running, evaluations, strict=True):
            self._driver.advance(iteration, evaluation)

    def _find_separating_m(self, state: SolverState, model: Model) -> float | None:
        """Return an m that separates the merged centers, or None if m is not the cause."""
        if state.refined_after or not model.memberships_sum_to_one:
            return None
        sketch = self._problem.is_sparse and sketch_problem(self._problem)
        search = Search(sketch.problem if sketch else self._problem, self.search_options)
        return find_initial_m(search, model.n_clusters, reduce_m(model.m))[0]
