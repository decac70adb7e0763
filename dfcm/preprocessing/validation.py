"""Checks that reject an impossible combination of settings and data as early as possible."""

import math

import numpy as np

from dfcm.errors import InputError
from dfcm.execution import Dataset, check_values
from dfcm.limits import MAX_COORDINATES, MAX_COVARIANCE_CELLS, MAX_DECADES, MAX_MAGNITUDE
from dfcm.models.variants import get_variant
from dfcm.numerics.moments import Moments
from dfcm.settings import VARIANTS, FitConfig, VariantOptions


def check_variant(config: FitConfig) -> None:
    """Raise InputError if the variant conflicts with another setting."""
    variant = get_variant(config.variant)
    if variant.has_covariances and (config.metric == "cosine" or config.spatial):
        option = "--metric cosine" if config.metric == "cosine" else "--spatial"
        raise InputError(f"The variant {variant.name} has its own metric, and cannot use {option}.")
    for name, field in VariantOptions.model_fields.items():
        if getattr(config, name) != field.default and name not in variant.options:
            owner = next(other for other in VARIANTS if name in get_variant(other).options)
            option = name.replace("_", " ")
            raise InputError(f"The {option} needs the variant {owner}, not {variant.name}.")


def needs_dense_rows(config: FitConfig) -> str | None:
    """Return the reason why `config` would densify sparse data, or None."""
    if config.scale not in (None, "none"):
        return f"--scale {config.scale} centers the features"
    if config.pca:
        return "PCA centers the features"
    variant = get_variant(config.variant)
    return f"The variant {variant.name} needs covariances" if variant.has_covariances else None


def adapt_to_sparse_data(config: FitConfig, n_features: int) -> FitConfig:
    """Validate `config`, and disable scaling and the outlier test, which any rare term fails."""
    if config.log or config.categories:
        raise InputError("--log and --categories do not apply to sparse rows. Weight them first.")
    if reason := needs_dense_rows(config):
        advice = "Weight them first, as TF-IDF does, or reduce them with TruncatedSVD."
        raise InputError(f"{reason}, which would make these sparse rows dense. {advice}")
    if (c := config.candidates[-1]) * n_features > MAX_COORDINATES:
        error = f"{c} clusters of {n_features:,} features exceed {MAX_COORDINATES:,} coordinates"
        raise InputError(f"{error}, the limit. Drop the rarest features, or use fewer clusters.")
    return config.model_copy(update={"scale": "none", "outliers": "keep"})


def needs_complete_rows(config: FitConfig) -> str | None:
    """Return the name of the step in `config` that cannot use partial distances, or None."""
    if config.pca:
        return "PCA"
    if config.spatial:
        return "Spatial FCM"
    if config.metric == "cosine":
        return "The cosine metric"
    variant = get_variant(config.variant)
    return f"The variant {variant.name}" if variant.has_covariances else None


def check_sizes(config: FitConfig, n_rows: int, n_dimensions: int) -> None:
    """Raise InputError if the number of clusters is too large for the data, m or the variant."""
    min_c, c, m = config.candidates[0], config.candidates[-1], config.fuzziness
    if n_rows < min_c:
        raise InputError(f"{min_c} clusters need at least {min_c} rows, but there are {n_rows}.")
    if isinstance(m, float) and (m - 1) * math.log10(c + 1) > MAX_DECADES:
        reason = "u^m would underflow to 0. Typical values are 1.1 to 3"
        raise InputError(f"m = {m:g} is too large for {c} clusters: {reason}.")
    if get_variant(config.variant).has_covariances and c * n_dimensions**2 > MAX_COVARIANCE_CELLS:
        request = f"--variant {config.variant} with {c} clusters in {n_dimensions:,} dimensions"
        limit = f"the limit of {MAX_COVARIANCE_CELLS:,} covariance entries"
        raise InputError(f"{request} exceeds {limit}. Use fewer features, or --pca.")


def check_features(data: Dataset, config: FitConfig, names: np.ndarray, moments: Moments) -> None:
    """Raise InputError for the first feature whose missing values or range `config` forbids."""
    has_missing = (moments.observed_count < data.n_rows).any()
    if has_missing and config.missing == "error":
        data.reduce("check", lambda batch: check_values(batch, allow_missing=False))
    if has_missing and config.missing == "partial" and (step := needs_complete_rows(config)):
        # Rows without any value are always skipped, so they are not an error.
        n_empty = data.reduce("check", lambda batch: np.isnan(batch.values).all(axis=1).sum())
        for name in names[moments.observed_count + n_empty < data.n_rows]:
            error = f"{step} cannot assign a row with missing values, and column {name!r} has NaN"
            raise InputError(f"{error}. Use --missing drop, or impute the values.")
    for name in names[moments.observed_count == 0]:
        raise InputError(f"The feature {name!r} has no values.")
    if not moments.weight.all():
        reason = "each has missing values or zero weight"
        raise InputError(f"0 of {data.n_rows:,} rows can be used: {reason}.")
    ranges, min_range = moments.maximum - moments.minimum, 1 / MAX_MAGNITUDE
    for name in names[(ranges > 0) & (ranges < min_range)]:
        raise InputError(f"The range of {name!r} is below the limit of {min_range:g}. Rescale it.")
