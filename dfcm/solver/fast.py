"""The fast solver: a full search on the sample, then a few variance-reduced passes."""

from dfcm.backends import get_backend
from dfcm.models.fcm import Evaluation, Model
from dfcm.preprocessing.sampling.sample import Sample
from dfcm.solver.base import Solver, SolverState
from dfcm.solver.optimization import correction
from dfcm.solver.optimization.acceleration import propose_accelerated
from dfcm.solver.optimization.driver import Iteration, Proposal
from dfcm.solver.result import SelectionResult
from dfcm.solver.search.fuzziness import MERGED, separate_merged_centers
from dfcm.solver.search.model_selection import select_model, solve_variant
from dfcm.solver.search.multistart import Search
from dfcm.solver.search.separation import is_same_minimum

# The search is repeated if rows that the uniform sample missed hold this fraction of the inertia.
_MIN_MISSED_FRACTION = 0.002
# Centers need more than 4 passes to merge. After those, they are tested every 8 passes.
_MIN_PASSES_TO_MERGE, _MERGE_CHECK_INTERVAL = 4, 8


class FastSolver(Solver):
    """Iterates one model, the best on the sample. The first pass draws an importance sample."""

    def _select_starts(self, search: Search) -> tuple[list[Model], SelectionResult]:
        model, selection = select_model(search)
        return [model], selection

    def _create_proposal(self) -> Proposal:
        is_useful = correction.is_correction_useful(self._problem)
        return correction.SampleCorrection(self._problem) if is_useful else propose_accelerated

    def _prepare_variant(self, fcm: Model, start: Model) -> Model:
        return solve_variant(self._problem, fcm, start)

    def _get_converged_model(self, iteration: Iteration) -> Model:
        """Return the model that met the stopping rule, not its successor."""
        return iteration.accepted.model if iteration.accepted else iteration.model

    def _restore(self, state: SolverState) -> None:
        if state.resampling_model:
            self._evaluate_and_resample([Iteration(state.resampling_model)])
        super()._restore(state)

    def _run_pass(self, state: SolverState, running: list[Iteration]) -> None:
        problem = self._problem
        has_final_sample = state.resampling_model or problem.is_sample_complete
        if has_final_sample or not correction.is_correction_useful(problem):
            evaluations = self._evaluate(running, sampler=None)
        else:
            evaluations = self._evaluate_and_resample(running)
            state.resampling_model = running[-1].model
            if new := self._repeat_search(running[-1].model, problem.sample):
                state.iterations, state.selection = new.iterations, new.selection
                return
        self._advance(running, evaluations)
        self._reduce_m_if_merged(state)

    def _evaluate_and_resample(self, running: list[Iteration]) -> list[Evaluation]:
        model = running[-1].model
        size = correction.choose_sample_size(self._problem, model)
        return self._evaluate(running, self._problem.build_sampler(model, size))

    def _repeat_search(self, model: Model, old_sample: Sample) -> SolverState | None:
        """If the new sample reveals distant rows, search it. Returns None unless that is better."""
        if not self._search.is_global:
            return None
        sample = self._problem.sample
        distances = sample.compute_nearest_distances(model)
        inertias = sample.weights * distances
        is_missed = distances > 2**2 * old_sample.compute_nearest_distances(model).max()
        if inertias[is_missed].sum() <= _MIN_MISSED_FRACTION * inertias.sum():
            return None
        state = self._create_state()
        new = state.iterations[0].model
        if (new.n_clusters, new.m) != (model.n_clusters, model.m):
            return state  # the losses are not comparable, so trust the better sample
        if is_same_minimum(model, new) or sample.compute_loss(model) <= sample.compute_loss(new):
            return None
        return state

    def _reduce_m_if_merged(self, state: SolverState) -> None:
        """Restart at a lower m if centers that were separate on the sample merge on all rows."""
        iteration = state.iterations[0]
        # With an approximate evaluator, one proposal does the work of many passes.
        is_large = get_backend().supports_approximation(iteration.model)
        may_have_merged = is_large or state.n_iter > _MIN_PASSES_TO_MERGE
        is_due = iteration.converged or state.n_iter % _MERGE_CHECK_INTERVAL == 0
        if not (may_have_merged and is_due) or self._problem.fixed_m or state.refined_after:
            return
        if start := separate_merged_centers(self._problem.sample, iteration.result):
            state.iterations, self._driver = [Iteration(start)], None
            state.selection = state.selection._replace(degeneracy=MERGED)
