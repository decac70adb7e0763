"""`solve`, the entry point of the solvers."""

import math
from collections.abc import Callable

import numpy as np

from dfcm.preprocessing.problem import Problem
from dfcm.solver.base import Solver, SolverState
from dfcm.solver.classic import ClassicSolver
from dfcm.solver.fast import FastSolver
from dfcm.solver.passes import Pass
from dfcm.solver.result import FitResult

SOLVERS: dict[str, type[Solver]] = {"fast": FastSolver, "classic": ClassicSolver}
# Above the error of the objective in a float32 pass, and far below the effect of another scaling.
_RESUME_TOLERANCE = 1e-5


def _is_resumable(problem: Problem, state: SolverState) -> bool:
    """Whether repeating the last accepted pass of `state` on `problem` gives the same objective.

    A state is in transformed units but does not record the preprocessor, so it is invalid if the
    features, the scaling or the excluded outliers have changed.
    """
    if state.iterations[0].model.centers.shape[1] != problem.preprocessor.n_dimensions:
        return False
    if not (saved := state.iterations[0].accepted):
        return True  # it has no statistics, so its centers only serve as a start
    (new,), _ = Pass(problem.preprocessor, [saved.model]).run(problem.dataset)
    objectives = new.statistics.objective, saved.statistics.objective
    return math.isclose(*objectives, rel_tol=_RESUME_TOLERANCE)


def solve(
    problem: Problem,
    init_centers: np.ndarray | None = None,
    state: SolverState | None = None,
    on_pass: Callable[[SolverState], None] = lambda state: None,
    on_message: Callable[[str], None] = lambda message: None,
) -> FitResult:
    """Fit the model that `problem.config` specifies.

    Parameters
    ----------
    problem : Problem
        The result of `prepare`.
    init_centers : ndarray of shape (n_clusters, n_dimensions), optional
        Initial centers in transformed units. The result keeps their order.
    state : SolverState, optional
        A checkpoint to resume from; it is updated in place. If it does not match `problem`, the fit
        restarts.
    on_pass : callable
        Receives the state after each pass over the dataset.
    on_message : callable
        Receives a message that says whether `state` was resumed.

    Returns
    -------
    FitResult
    """
    if state and not _is_resumable(problem, state):
        on_message("The checkpoint does not match the preprocessed data. Restarting the fit.")
        state = None
    if state:
        on_message(f"Resuming after pass {state.n_iter}.")
    # `is_classic` also holds for a stopping rule that needs consecutive unaccelerated updates.
    name = "classic" if problem.config.is_classic else problem.config.solver
    return SOLVERS[name](problem, init_centers).fit(state, on_pass)
