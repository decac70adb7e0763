"""The classic solver: unaccelerated fixed-point updates over the dataset, from every start."""

import math

from dfcm.models.fcm import Model
from dfcm.preprocessing.sketch import sketch_problem
from dfcm.solver.base import Solver, SolverState
from dfcm.solver.optimization.driver import Iteration, Proposal, propose_fixed_point_update
from dfcm.solver.result import SelectionResult
from dfcm.solver.search.model_selection import find_safe_start, select_parameters
from dfcm.solver.search.multistart import COARSE_TOLERANCE, Search, SearchOptions
from dfcm.solver.search.separation import escape_saddle_point


class ClassicSolver(Solver):
    """Iterates all `n_init` starts, which share each pass, and keeps the best."""

    search_options = SearchOptions(COARSE_TOLERANCE, max_seeding_cost=math.inf, use_dataset=True)

    def _select_starts(self, search: Search) -> tuple[list[Model], SelectionResult]:
        sketch = sketch_problem(search.problem) if search.problem.is_sparse else None
        dense = Search(sketch.problem, search.options) if sketch else search
        c, m, selection, _ = select_parameters(dense.with_spherical_clusters())
        if sketch and search.is_global and self._config.init != "random-memberships":
            starts = dense.create_starts(c, m)
            return list(map(sketch.subspace.inverse_transform, starts)), selection
        return search.create_starts(c, m), selection

    def _create_proposal(self) -> Proposal:
        return propose_fixed_point_update

    def _prepare_variant(self, fcm: Model, start: Model) -> Model:
        has_fallback = start.create_fallback_start(self._config) is not None
        return find_safe_start(self._problem, fcm, start)[0] if has_fallback else start

    def _run_pass(self, state: SolverState, running: list[Iteration]) -> None:
        self._advance(running, self._evaluate(running, sampler=None))
        # The stopping rule cannot tell a saddle point from a minimum.
        for iteration in running:
            if iteration.converged and (new := escape_saddle_point(self._problem, iteration.model)):
                iteration.model, iteration.converged = new, False

    def _find_separating_m(self, state: SolverState, model: Model) -> float | None:
        # Before convergence, centers may still be near their common start.
        return super()._find_separating_m(state, model) if state.iterations[0].converged else None
