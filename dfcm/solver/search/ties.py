"""Near ties: different partitions whose objectives are too close to rank on a subsample."""

from collections.abc import Callable, Sequence

from dfcm.models.fcm import Model
from dfcm.preprocessing.sampling.sample import Sample
from dfcm.solver.search.separation import compute_ari

TIE_RATIO = 1.05  # on the subsample, the ratio of two objectives has a standard error of up to 2%
_SAME_PARTITION_ARI = 0.8  # above it, split-and-merge moves resolve the remaining differences
_MAX_TIED = 3  # data without clusters has any number of equally good minima
_MAX_COST = 2**23  # multiplications per evaluation of the sample; above it, ties are not resolved


def can_resolve_ties(subsample: Sample, sample: Sample, model: Model) -> bool:
    """Whether `sample` has more rows than its `subsample`, and is cheap enough to evaluate."""
    # Subsampling increases the weights, to represent the omitted rows.
    is_smaller = subsample is not sample and subsample.weights.sum() > subsample.input_weights.sum()
    return bool(is_smaller and sample.estimate_cost(model) <= _MAX_COST)


def are_different_partitions(subsample: Sample, first: Model, second: Model) -> bool:
    return compute_ari(subsample, first, second) < _SAME_PARTITION_ARI


def find_tied_models(
    subsample: Sample, models: Sequence[Model], objective: Callable[[Model], float], ratio: float
) -> list[Model]:
    """Return the first of the ranked `models`, and other partitions within `ratio` of it."""
    tied, limit = [models[0]], ratio * objective(models[0])
    for model in models[1:]:
        if len(tied) == _MAX_TIED or objective(model) > limit:
            break
        if all(are_different_partitions(subsample, model, other) for other in tied):
            tied.append(model)
    return tied
