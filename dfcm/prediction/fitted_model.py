"""The result of a fit, as model.json stores it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dfcm.models.fcm import Model
from dfcm.prediction.predictor import Predictor
from dfcm.prediction.schema import Schema
from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.preprocessing.validation import needs_complete_rows
from dfcm.settings import Settings
from dfcm.summary import FitSummary

if TYPE_CHECKING:
    from dfcm.diagnostics.baseline import Baseline


def find_top_features(centers: np.ndarray, sizes: list[int], count: int) -> list[np.ndarray]:
    """Return for each center the `count` features that exceed the average center's the most."""
    average = np.average(centers, axis=0, weights=np.add(sizes, 1)) * (len(centers) > 1)

    def rank_features(excess: np.ndarray) -> np.ndarray:
        top = np.argpartition(-excess, min(count, len(excess)) - 1)[:count]
        return top[np.argsort(-excess[top], kind="stable")][: (excess[top] > 0).sum()]

    return [rank_features(center - average) for center in centers]


@dataclass(frozen=True)
class FittedModel:
    """A model with its diagnostics. Reading and assigning new rows never needs `summary`."""

    settings: Settings
    schema: Schema
    preprocessor: Preprocessor
    model: Model
    means: np.ndarray  # of the features, in input units
    stds: np.ndarray
    history: list[float]  # the objective after each accepted pass
    summary: FitSummary
    baseline: "Baseline | None"  # for the drift check; None in models of format 1

    @property
    def centers(self) -> np.ndarray:
        """The cluster centers in input units."""
        return self.preprocessor.inverse_transform(self.model.centers)

    def build_predictor(self, missing: str | None = None) -> Predictor:
        """Return a predictor for new rows. `missing` overrides the fit's policy for NaN."""
        missing, preprocessor = missing or self.settings.missing, self.preprocessor
        partial = missing == "partial" and not needs_complete_rows(self.settings)
        if partial != preprocessor.partial:
            preprocessor = preprocessor.replace(partial=partial)
        return Predictor(preprocessor, self.model, allow_missing=missing != "error")
