"""The immutable results of model selection and of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from dfcm.models.fcm import Model
from dfcm.preprocessing.problem import Problem
from dfcm.summary import Candidate


class SelectionResult(NamedTuple):
    """The evidence on which the number of clusters c and the fuzzifier m were selected."""

    candidates: list[Candidate]  # scores for each c; empty unless c was a range
    n_modes: int = 0  # number of modes that the density test found
    suggestions: Sequence[int] = ()  # best values of c, if the data is unimodal
    degeneracy: str | None = None  # the degeneracy that made the search lower m
    mismatches_modes: bool = False  # c equals the number of modes, but the clusters differ


class MergedCenters(NamedTuple):
    """Two clusters whose centers nearly coincide."""

    clusters: tuple[int, int]  # in ascending order
    separating_m: float | None  # an m that separates them, if too high an m is the cause


@dataclass(frozen=True)
class FitResult:
    """The fitted model, and everything else that the diagnostics need from the solver."""

    problem: Problem  # with the final sample, which the first pass may have redrawn
    model: Model
    history: list[float]  # the objective after each accepted pass
    n_iter: int  # number of passes over the dataset
    converged: bool
    is_refined: bool  # the variant was initialized from a converged FCM fit
    selection: SelectionResult
    merged_centers: MergedCenters | None
    stability: list[float] | None  # mean bootstrap Jaccard index of each cluster, if requested

    def reorder(self, order: np.ndarray) -> Self:
        """Return a copy whose cluster `i` is this result's cluster `order[i]`."""
        merged = self.merged_centers
        if merged:
            first, second = np.flatnonzero(np.isin(order, merged.clusters)).tolist()
            merged = merged._replace(clusters=(first, second))
        stability = self.stability and [self.stability[cluster] for cluster in order]
        model = self.model.reorder(order)
        return replace(self, model=model, merged_centers=merged, stability=stability)
