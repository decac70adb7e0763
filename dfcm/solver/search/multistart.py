"""The search for the lowest minimum on the sample, for a fixed c and m.

`Search` generates its own starts. `LocalSearch` starts from centers that the user provides.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from dfcm.backends import get_backend
from dfcm.execution import Engine, from_numpy
from dfcm.models.fcm import Model
from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.preprocessing.problem import Problem
from dfcm.preprocessing.sampling.sample import Sample
from dfcm.solver.optimization.sample_solver import solve_cautiously, solve_sample
from dfcm.solver.search import initialization, ties
from dfcm.solver.search.initialization import run_lloyd, seed_from_memberships, seed_from_rows
from dfcm.solver.search.separation import escape_saddle_point, is_same_minimum
from dfcm.solver.search.split_merge import apply_split_merge

_T = TypeVar("_T")
# The coarse tolerance suffices to rank minima. The fine one is well below the sampling error.
COARSE_TOLERANCE, FINE_TOLERANCE = 1e-3, 1e-4
PRELIMINARY_ITER = 4  # for a large model that a larger sample will move anyway
_MIN_ROWS, _MIN_ROWS_PER_CLUSTER = 2048, 10  # of the subsample, enough to rank the starts
_LLOYD_ITER = 3  # after k-means++, enough to rank the starts
_MAX_PILOT_CLUSTERS = 48  # bounds the cost of the pilot fit that guides the subsampling
_STARTS_PER_BATCH = 10  # bounds the memory of starts that are seeded together
# At least 3 starts are solved. Beyond that, the best ones are solved up to a budget: n_init starts
# at 2**23 multiplications per evaluation, and one start per 2**18 rows if passes follow.
_MIN_STARTS, _MAX_COST_PER_START, _ROWS_PER_START = 3, 2**23, 2**18
_MIN_THREADED_COST = 2**21  # multiplications per evaluation; below it, threads contend for the GIL
_SOLVED_TIE_RATIO = 1.01  # solving on the whole sample lowers a subsample's minimum by less


def rank(items: Iterable[_T], key: Callable[[_T], float]) -> list[_T]:
    """Sort by `key`, rounded to 10 digits so that the chunking cannot change the order."""
    return sorted(items, key=lambda item: float(f"{key(item):.9e}"))


def select_best(items: Sequence[_T], key: Callable[[_T], float]) -> _T:
    """Return the item with the lowest `key`, which is not called for a single item."""
    return rank(items, key)[0] if len(items) > 1 else items[0]


def _deduplicate(models: Iterable[Model]) -> list[Model]:
    distinct: list[Model] = []
    for model in models:
        if not any(is_same_minimum(model, other) for other in distinct):
            distinct.append(model)
    return distinct


class SearchOptions(NamedTuple):
    """How much effort a solver spends on its starts. The defaults are the fast solver's."""

    # For ranking starts when passes follow, which move the centers by the sampling error anyway.
    ranking_tolerance: float = 5e-3
    # Multiplications per start above which fewer than `n_init` are seeded. The loss of a large
    # model averages over many centers, so it varies little between starts.
    max_seeding_cost: float = 2**27
    use_dataset: bool = False  # draw random memberships for all rows, not just the subsample


@dataclass(eq=False)
class Search:
    """A multistart search on `problem.sample`. It caches its subsample and k-means solutions."""

    problem: Problem
    options: SearchOptions = field(default_factory=SearchOptions)
    variant: type[Model] | None = None  # overrides `problem.variant`

    is_global: ClassVar[bool] = True  # whether it may leave the basin and order of its start

    def __post_init__(self) -> None:
        self.config, self.sample = self.problem.config, self.problem.sample
        self._extra_starts: list[Model] = []
        self._get_kmeans_starts = functools.cache(self._seed_kmeans)
        self.get_kmeans = functools.cache(self._fit_kmeans)

    def with_spherical_clusters(self) -> "Search":
        """Return a search without covariances, in which c and m can be judged against k-means."""
        return replace(self, variant=Model) if self.problem.variant.has_covariances else self

    @functools.cached_property
    def _templates(self) -> list[Model]:
        X, weights = self.sample.full_points, self.sample.weights
        variant = self.variant or self.problem.variant
        return variant.create_initial_models(self.problem.mean_model, X, weights, self.config)

    @property
    def template(self) -> Model:
        """A one-cluster model, of which the starts are copies with other centers."""
        return self._templates[0]

    @property
    def ranking_tolerance(self) -> float:
        is_final = self.problem.is_sample_complete or not self.is_global
        return COARSE_TOLERANCE if is_final else self.options.ranking_tolerance

    @functools.cached_property
    def _importance(self) -> np.ndarray:
        """Subsampling weights that prefer rows far from the centers of a pilot fit."""
        c, seed = min(self.config.candidates[-1], _MAX_PILOT_CLUSTERS), self.config.seed
        uniform = self.sample.subsample(seed + 1, _MIN_ROWS // 2)
        (pilot,) = seed_from_rows(uniform, self.template, c, [np.random.default_rng([seed])], True)
        distances = self.sample.compute_nearest_distances(run_lloyd(uniform, pilot, 1))
        return distances + max(distances.mean(), 1e-12)

    def draw_subsample(self, size: int) -> Sample:
        """Return `size` rows of the sample, or all if those have too few distinct rows."""
        if len(self.sample) <= size:
            return self.sample
        subsample = self.sample.subsample(self.config.seed + 1, size, self._importance)
        c = self.config.candidates[-1]
        return subsample if len(subsample.find_distinct(c)) >= c else self.sample

    @functools.cached_property
    def subsample(self) -> Sample:
        """The rows on which the starts are seeded and ranked."""
        size = max(_MIN_ROWS, _MIN_ROWS_PER_CLUSTER * self.config.candidates[-1])
        return self.sample.deduplicate() if len(self.sample) <= size else self.draw_subsample(size)

    def _is_threaded(self, c: int) -> bool:
        return self.subsample.points.size * c >= _MIN_THREADED_COST

    def _map(self, c: int, task: Callable[[_T], Any], items: Sequence[_T]) -> list[Any]:
        if not self._is_threaded(c) or len(items) == 1:
            return list(map(task, items))
        return self.problem.dataset.engine.map_locally(task, items)

    def _seed_from_rows(self, c: int, by_distance: bool) -> list[Model]:
        subsample, seed, templates = self.subsample, self.config.seed, self._templates
        n_distances = c * initialization.count_local_trials(c) * len(subsample)
        fraction = min(1, self.options.max_seeding_cost / (n_distances * templates[0].work_per_row))
        count = math.ceil(fraction * self.config.n_init) if c > 1 else 1
        is_split = self._is_threaded(c) or len(templates) > 1
        n_batches = min(count, (1 + is_split) * math.ceil(count / _STARTS_PER_BATCH))

        def seed_batch(index: int) -> list[Model]:
            rngs = [np.random.default_rng([seed, c, k]) for k in range(index, count, n_batches)]
            template = templates[index % len(templates)]
            starts = seed_from_rows(subsample, template, c, rngs, by_distance)
            return [run_lloyd(subsample, x, _LLOYD_ITER if by_distance else 1) for x in starts]

        return [start for batch in self._map(c, seed_batch, range(n_batches)) for start in batch]

    def _seed_kmeans(self, c: int) -> list[Model]:
        """Return the k-means++ starts, in ascending order of inertia."""
        subsample, inertia = self.subsample, self.subsample.compute_scatter
        starts = rank(self._seed_from_rows(c, by_distance=True), inertia)
        if not ties.can_resolve_ties(subsample, self.sample, starts[0]):
            return starts
        # Only the first few may be solved, so they must not all be the same partition.
        tied = ties.find_tied_models(subsample, starts, inertia, ties.TIE_RATIO)
        return [*tied, *(start for start in starts if start not in tied)]

    def _fit_kmeans(self, c: int) -> Model:
        """Return an approximation of the best k-means solution."""
        return run_lloyd(self.subsample, self._get_kmeans_starts(c)[0], _LLOYD_ITER)

    def reset_extra_starts(self, model: Model) -> None:
        """Make `model` the only start that `find_best_start` tries besides those of `init`."""
        self._extra_starts = [model]

    def add_continuation(self, model: Model) -> None:
        """Add `model`, a minimum at a higher m, as a start, unless a similar start exists.

        A higher m has fewer local minima, so it can reach a basin that all k-means starts miss.
        """
        if not ties.can_resolve_ties(self.subsample, self.sample, model):
            return
        known = [*self._extra_starts, *self._get_kmeans_starts(model.n_clusters)[:_MIN_STARTS]]
        if all(ties.are_different_partitions(self.subsample, model, start) for start in known):
            self._extra_starts.append(model)

    def _seed(self, c: int, m: float) -> list[Model]:
        config, template = self.config, self.template.replace(m=m)
        if config.init == "k-means++":
            return [start.replace(m=m) for start in self._get_kmeans_starts(c)]
        if config.init != "random-memberships":
            return [start.replace(m=m) for start in self._seed_from_rows(c, by_distance=False)]
        data, preprocessor = self.problem.dataset, self.problem.preprocessor
        if not self.options.use_dataset:
            data = from_numpy(Engine(1), c, self.subsample.points, self.subsample.weights)
            preprocessor = Preprocessor.create_identity(preprocessor.n_dimensions)
        template = template.with_centers(np.repeat(template.centers, c, axis=0))
        return seed_from_memberships(data, preprocessor, template, config.n_init, config.seed)

    def create_starts(self, c: int, m: float, extra_starts: Sequence[Model] = ()) -> list[Model]:
        """Return `extra_starts` and the starts of `init`, calibrated for the variant."""
        starts = [self.template.with_centers(x.centers).replace(m=m) for x in extra_starts]
        starts += self._seed(c, m)
        if type(self.template).calibrate is Model.calibrate:
            return starts
        centers = (self.get_kmeans(c) if self.is_global else starts[0]).centers
        pilot = self.template.with_centers(centers)
        parameters = pilot.calibrate(self.subsample.to_assigned_sample(pilot), self.config)
        return [start.replace(**parameters) for start in starts]

    def solve(self, sample: Sample, model: Model, tolerance: float) -> Model:
        """Iterate from `model` to a fixed point on `sample`."""
        return solve_sample(self.problem, sample, model, tolerance)

    def _select_on_sample(self, models: list[Model]) -> Model:
        """Return the model with the lowest loss on the whole sample, solving near ties there."""
        sample, loss = self.sample, functools.cache(self.sample.compute_loss)
        if len(models) == 1:
            return models[0]
        models = rank(models, loss)
        if not ties.can_resolve_ties(self.subsample, sample, models[0]):
            return models[0]
        tied = ties.find_tied_models(self.subsample, models, loss, _SOLVED_TIE_RATIO)
        if len(tied) == 1:
            return models[0]
        return select_best([self.solve(sample, model, COARSE_TOLERANCE) for model in tied], loss)

    def find_best_start(self, c: int, m: float) -> Model:
        """Rank the starts on the subsample, and solve the best on the whole sample."""
        problem, subsample = self.problem, self.subsample
        extra_starts = [start for start in self._extra_starts if start.n_clusters == c]
        models = _deduplicate(self.create_starts(c, m, extra_starts))
        if len(models) > 1:
            count = _MAX_COST_PER_START * len(models) // subsample.estimate_cost(models[0])
            if not problem.is_sample_complete:
                count = min(count, problem.dataset.n_rows // _ROWS_PER_START)
            solve = functools.partial(self.solve, subsample, tolerance=self.ranking_tolerance)
            solved = self._map(c, solve, models[: max(count, _MIN_STARTS)])
            models = _deduplicate(rank(solved, subsample.compute_loss))
        best = self._select_on_sample(models)
        if get_backend().supports_approximation(best) and not problem.is_sample_complete:
            return solve_sample(problem, self.sample, best, COARSE_TOLERANCE, PRELIMINARY_ITER)
        return self.solve(self.sample, best, FINE_TOLERANCE)

    def escape_local_minimum(self, model: Model) -> Model:
        """Return a better model, or `model` itself if there is no saddle point or move."""
        model = escape_saddle_point(self.problem, model) or model
        better = apply_split_merge(self.problem, model, COARSE_TOLERANCE)
        return self.solve(self.sample, better, FINE_TOLERANCE) if better else model

    def finalize(self, model: Model) -> Model:
        """Solve to full accuracy if the sample holds all rows. Otherwise the passes do that."""
        if not self.problem.is_sample_complete:
            return model
        return self.solve(self.sample, model, self.problem.fine_tolerance)

    def find_minimum(self, c: int, m: float) -> Model:
        """Run the whole search for one `c` and `m`."""
        return self.finalize(self.escape_local_minimum(self.find_best_start(c, m)))


@dataclass(eq=False, kw_only=True)
class LocalSearch(Search):
    """A search that stays in the basin of `init_centers`, and keeps their order."""

    init_centers: np.ndarray  # in transformed units

    is_global: ClassVar[bool] = False

    def _seed(self, c: int, m: float) -> list[Model]:
        return [self.template.replace(m=m).with_centers(self.init_centers)]

    def solve(self, sample: Sample, model: Model, tolerance: float) -> Model:
        return solve_cautiously(self.problem, sample, model, tolerance)

    def find_best_start(self, c: int, m: float) -> Model:
        return self.solve(self.sample, self.create_starts(c, m)[0], FINE_TOLERANCE)

    def escape_local_minimum(self, model: Model) -> Model:
        return escape_saddle_point(self.problem, model) or model
