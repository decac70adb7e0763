"""`Problem`: a dataset with its fitted preprocessor, statistics and sample; the solver's input."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dfcm.execution import Dataset
from dfcm.metrics.indices import TotalScatter
from dfcm.models.fcm import Model
from dfcm.models.variants import get_variant
from dfcm.numerics.moments import Moments
from dfcm.numerics.sparse import is_sparse
from dfcm.preprocessing.precision import supports_float32
from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.preprocessing.sampling.construction import build_sample
from dfcm.preprocessing.sampling.priority import Reservoir, Sampler
from dfcm.preprocessing.sampling.sample import Sample
from dfcm.preprocessing.sampling.sizes import compute_sample_size
from dfcm.settings import FitConfig
from dfcm.summary import Outlier

# Minimum multiplications per pass for float32, by input dtype. Smaller fits gain nothing from it,
# and in float64 their results depend less on the chunking.
_MIN_COST_FOR_FLOATS, _MIN_COST_FOR_INTEGERS = 2**20, 2**28
_MIN_TOLERANCES = {np.float32: 5e-7, np.float64: 1e-14}  # smaller updates are rounding errors
_RESAMPLE_SIZE_FACTOR = 2  # the importance sample makes the last updates, so it is larger
_MIN_FEATURES_TO_CACHE = 32  # from this width, a PCA projection costs more than a pass
_MIN_COORDINATES_TO_ROUND = 1024  # with fewer center coordinates, a float64 sample is cheap


@dataclass(frozen=True)
class Problem:
    """A validated clustering problem. `prepare` builds it."""

    dataset: Dataset
    config: FitConfig
    features: list[str]
    preprocessor: Preprocessor
    sample: Sample
    is_sample_complete: bool  # the sample holds all rows
    moments: Moments  # after any log or rank transform, before scaling
    mean: np.ndarray  # in transformed units
    std: np.ndarray  # in transformed units; `tol` is relative to it
    dropped_columns: dict[str, str]  # name to reason
    outliers: list[Outlier]  # rows that are excluded from the fit
    extremes: tuple[np.ndarray, np.ndarray]  # minima and maxima in input units, with the outliers
    input_moments: Moments  # in input units
    indicators: Mapping[str, tuple[str, str]]  # one-hot feature to its column and category

    @property
    def variant(self) -> type[Model]:
        return get_variant(self.config.variant)

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.sample.points)

    @property
    def mean_model(self) -> Model:
        """A model with a single center near the mean. Its statistics give the total scatter."""
        return Model(self.mean[None], 2.0, self.preprocessor.cosine).with_centers(self.mean[None])

    @functools.cached_property
    def estimated_scatter(self) -> float:
        """An estimate of the total sum of squares, as a scale for relative thresholds."""
        return float(self.moments.weight.max() * (self.std @ self.std))

    @property
    def is_complete(self) -> bool:
        """Whether no value is missing."""
        return bool(self.input_moments.observed_count.min() == self.dataset.n_rows)

    @property
    def total_scatter(self) -> TotalScatter | None:
        """The exact total scatter, or None if it needs a pass with `mean_model`."""
        scaler, moments = self.preprocessor, self.moments
        if not scaler.is_affine or scaler.spatial or not self.is_complete:
            return None
        scatter = moments.weight @ (moments.std / scaler.scale) ** 2
        return TotalScatter((moments.mean - scaler.shift) / scaler.scale, float(scatter))

    @property
    def fixed_m(self) -> float | None:
        """The configured fuzzifier, or None if the solver selects it."""
        if self.config.fuzziness != "mestimate":
            return self.config.fuzziness
        # Mfuzz's estimate (Schwämmle and Jensen 2010).
        n, d = self.dataset.n_rows - len(self.outliers), self.preprocessor.n_dimensions
        exponent = -0.0406 * math.log(n) - 0.1134
        return 1 + (1418 / n + 22.05) / d**2 + (12.33 / n + 0.243) * d**exponent

    @property
    def fine_tolerance(self) -> float:
        """1% of `config.tol`, so that a solve on the sample never limits the accuracy."""
        return max(0.01 * self.config.tol, _MIN_TOLERANCES[self.sample.points.dtype.type])

    @functools.cached_property
    def pass_input(self) -> tuple[Dataset, Preprocessor]:
        """The dataset and preprocessor for repeated passes, with rank and PCA steps cached."""
        full, width = self.preprocessor, self.preprocessor.n_dimensions
        is_wide_pca = full.components is not None and len(self.features) >= _MIN_FEATURES_TO_CACHE
        if full.spatial or (not is_wide_pca and full.ranked is None):
            return self.dataset, full
        rest = Preprocessor.create_identity(width).replace(cosine=full.cosine, partial=full.partial)
        if full.components is None:
            rest = rest.replace(shift=full.shift, scale=full.scale)
        return self.dataset.map_and_cache(full.apply_pre_affine_steps, width), rest

    def choose_precision(self, model: Model) -> type:
        """Return float32 if the data fits it and it is both faster and accurate, else float64."""
        scaler, dtype = self.preprocessor, self.dataset.dtype
        min_cost = _MIN_COST_FOR_FLOATS if dtype.kind == "f" else _MIN_COST_FOR_INTEGERS
        is_large = self.dataset.n_rows * model.centers.size >= min_cost
        is_eligible = scaler.is_backend_only and not (self.is_sparse or model.has_covariances)
        if not (is_large and is_eligible and np.can_cast(dtype, np.float32)):
            return np.float64
        is_safe = supports_float32(self.config, scaler, self.moments, self.std, model.m)
        error = np.abs(scaler.get_affine_transform(np.float32).shift - scaler.shift)
        return np.float32 if is_safe and (error <= 1e-7 * self.moments.std).all() else np.float64

    def build_sampler(self, model: Model, min_size: int = 0) -> Sampler:
        """Return a sampler that prefers rows far from the centers of `model`."""
        sample, dataset, c = self.sample, self.dataset, self.config.candidates[-1]
        mean_distance = sample.compute_scatter(model) / sample.weights.sum() if len(sample) else 0.0
        floor = mean_distance or 1e-9 * float(self.std @ self.std)
        n_rows = None if self.is_sparse else dataset.n_rows
        size = compute_sample_size(dataset.row_size, c, n_rows, _RESAMPLE_SIZE_FACTOR)
        size = max(size, min_size)
        total = self.moments.weight.max() * (mean_distance + floor)
        return Sampler.from_total_importance(self.config.seed, size, dataset.n_rows, total, floor)

    def with_sample(self, reservoir: Reservoir) -> Self:
        """Return a copy whose sample is built from `reservoir`."""
        # This sample makes the last updates, so its rounding would show in the centers.
        n_coordinates = self.config.candidates[-1] * self.preprocessor.n_dimensions
        may_round = n_coordinates >= _MIN_COORDINATES_TO_ROUND or self.dataset.dtype == np.float32
        dtype = self.sample.points.dtype.type if may_round else np.float64
        sample = build_sample(self.dataset.engine, self.preprocessor, reservoir, dtype)
        return replace(self, sample=sample)
