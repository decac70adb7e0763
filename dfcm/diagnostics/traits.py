"""Traits: the few non-redundant columns that distinguish a cluster's members from all rows."""

from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dfcm.preprocessing.problem import Problem
from dfcm.summary import Trait

MAX_CLUSTERS_WITH_TRAITS = 200  # the report lists no more clusters than this
_MAX_FEATURE_TRAITS, _MAX_PASSTHROUGH_TRAITS = 4, 2  # per cluster, to keep its description short
_MAX_CANDIDATES = 24  # features examined per cluster; bounds the cost on wide data
_MIN_CONTRAST = 0.2  # in standard deviations; conventionally a small effect
_MAX_CORRELATION = 0.75  # a feature more correlated with a listed one is redundant
_CORRELATION_ROWS = 512  # gives a standard error of about 0.02 at that correlation


class _Candidate(NamedTuple):
    contrast: float
    redundancy_key: Hashable  # equal for traits that select the same rows
    trait: Trait


def _iter_passthrough_candidates(
    columns: Mapping[str, Any], member_counts: np.ndarray, cluster: int
) -> Iterator[_Candidate]:
    for name, column in columns.items():
        build_trait = partial(Trait, column=name, is_feature=False)
        if "means" in column:
            mean, overall, std = column["means"][cluster], column["mean"], column["deviation"]
            if mean is not None and std:
                trait = build_trait(value=None, members=mean, overall=overall)
                yield _Candidate(abs(mean - overall) / std, name, trait)
        elif (counts := np.array(column["counts"]))[cluster].any():
            # The denominators include rows in which the column is missing.
            rates = counts[cluster] / member_counts[cluster]
            base_rates = counts.sum(axis=0) / member_counts[: len(counts)].sum()
            contrasts = (rates - base_rates) / np.sqrt(base_rates * (1 - base_rates) + 1e-9)
            k = contrasts.argmax()
            trait = build_trait(value=column["values"][k], members=rates[k], overall=base_rates[k])
            yield _Candidate(contrasts[k], tuple(counts[:, k]), trait)


def _select_passthrough_traits(candidates: Iterator[_Candidate]) -> list[Trait]:
    traits: dict[Hashable, Trait] = {}
    for candidate in sorted(candidates, key=lambda candidate: -candidate.contrast):
        if candidate.contrast >= _MIN_CONTRAST:
            traits.setdefault(candidate.redundancy_key, candidate.trait)
    return list(traits.values())[:_MAX_PASSTHROUGH_TRAITS]


def _sample_unit_columns(problem: Problem) -> np.ndarray:
    """Return one unit vector per feature. The dot product of two is the features' correlation."""
    values, moments = problem.sample.values, problem.moments
    values = problem.preprocessor.apply_nonlinear(values[:: len(values) // _CORRELATION_ROWS + 1])
    scores = (values.astype(float) - moments.mean) / np.where(moments.std > 0, moments.std, np.inf)
    scores = np.nan_to_num(scores).clip(-1e6, 1e6)  # so that the norm cannot overflow
    scores -= scores.mean(axis=0)
    return np.ascontiguousarray((scores / np.linalg.norm(scores, axis=0).clip(1e-300)).T)


def _select_features(scores: np.ndarray, columns: tuple[str, ...], units: np.ndarray) -> list[int]:
    """Greedily select the best features that are uncorrelated and from distinct input columns."""
    selected: list[int] = []
    for k in np.argsort(-scores, kind="stable")[:_MAX_CANDIDATES].tolist():
        if scores[k] < _MIN_CONTRAST or len(selected) == _MAX_FEATURE_TRAITS:
            break
        is_correlated = any(abs(units[k] @ units[i]) > _MAX_CORRELATION for i in selected)
        if not is_correlated and all(columns[k] != columns[i] for i in selected):
            selected.append(k)
    return selected


def select_traits(
    problem: Problem, means: np.ndarray, passthrough: Mapping[str, Any], member_counts: np.ndarray
) -> list[list[Trait]]:
    """Return each cluster's traits. `means` has a row per cluster, and a last one for all rows."""
    means, overall, std = means[:-1], means[-1], problem.input_moments.std
    contrasts = np.nan_to_num(means - overall) / np.where(std > 0, std, np.inf)
    sources = (problem.indicators.get(name, (name, None)) for name in problem.features)
    columns, categories = zip(*sources, strict=True)
    # A category is a trait only if it is overrepresented.
    scores = np.where([category is None for category in categories], np.abs(contrasts), contrasts)
    units = _sample_unit_columns(problem)

    def iter_traits(cluster: int) -> Iterator[Trait]:
        for k in _select_features(scores[cluster], columns, units):
            name, value, mean = columns[k], categories[k], means[cluster, k]
            yield Trait(column=name, value=value, members=mean, overall=overall[k], is_feature=True)
        candidates = _iter_passthrough_candidates(passthrough, member_counts, cluster)
        yield from _select_passthrough_traits(candidates)

    return [list(iter_traits(cluster)) for cluster in range(len(means))]
