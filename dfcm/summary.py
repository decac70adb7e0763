"""The schema of the summary. Field names are the keys of `--json`, `summary_` and model.json."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, model_validator

from dfcm.spelling import translate_options

Indices = dict[str, float | None]
Candidate = dict[str, bool | int | float | None]
"""The scores for one candidate number of clusters."""

MIN_COUNT = 5
"""Statistics of fewer rows are withheld from shared files. See `diagnostics.disclosure`."""


class FeatureDrift(BaseModel):
    """A drifted feature. `fit` and `new` hold its mean, std and missing fraction, if known."""

    model_config = ConfigDict(defer_build=True)

    column: str
    value: str | None  # for a category, whose means are the fractions of rows with this value
    kind: str  # whether the values or the fraction of missing values differ
    fit: dict[str, float]
    new: dict[str, float]


class Drift(BaseModel):
    """The differences between new rows and the training rows."""

    model_config = ConfigDict(defer_build=True)

    features: list[str]
    details: list[FeatureDrift]
    far_share: float | None
    sizes: dict[str, list[float]]  # fraction of rows per cluster, under the keys `fit` and `new`


class Summary(BaseModel):
    """The keys common to a fit and a prediction. Keys that do not apply are unset.

    A variant may add keys of its own.
    """

    model_config = ConfigDict(strict=True, allow_inf_nan=False, extra="allow", defer_build=True)

    input: str | None = None
    n_files: int | None = None
    decimal: str | None = None
    where: str | None = None
    # For images, whose rows are the valid, unmasked pixels.
    bands: list[str] | None = None
    n_pixels: int | None = None
    color_depth: int | None = None  # 16 for a color PNG that was read at 16 bits
    n_rows: int
    n_rows_used: int
    # For sparse input with many features, `columns` and `centers` are unset.
    columns: list[str] = []
    n_features: int | None = None
    n_clusters: int
    m: float
    sizes: list[int]
    centers: list[list[float]] = []
    top_terms: list[list[str]] | None = None  # for sparse rows
    objective: float
    n_noise: int | None = None
    core: float | None = None
    core_sizes: list[int] | None = None
    accuracy: float | None = None
    adjusted_rand: float | None = None
    confusion: dict[str, list[int | None]] | None = None  # None is a withheld count
    n_labelled: int | None = None  # the total of `confusion`, if part of it is withheld
    drift: Drift | None = None  # only for a prediction
    warnings: list[str]

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        widths = {len(center) for center in self.centers} | {len(self.columns)}
        counts = {len(self.sizes), len(self.centers or self.top_terms or ())}
        if counts != {self.n_clusters} or len(widths) > 1:
            raise ValueError("the shapes of centers and sizes do not match n_clusters and columns")
        return self

    @property
    def labelled_row_count(self) -> int:
        """The number of assigned rows that have a known class."""
        counts = (count or 0 for row in (self.confusion or {}).values() for count in row)
        return self.n_labelled or sum(counts)

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def as_python_dict(self) -> dict[str, Any]:
        """Return the value of ``summary_``, whose warnings name Python parameters."""
        return self.as_dict() | {"warnings": list(map(translate_options, self.warnings))}


class Outlier(BaseModel):
    """A gross outlier that was excluded from the fit."""

    row: int
    column: str
    cause: str
    pixel: str | None = None  # its coordinates, in an image


class Trait(BaseModel):
    """A column's mean, or the frequency of `value`, in one cluster and in all rows."""

    column: str
    value: str | None = None
    members: float
    overall: float | None  # None if withheld
    is_feature: bool = True
    is_high: bool | None = None  # replaces a withheld `overall`


class FitSummary(Summary):
    """The summary of a fit. docs/command-line.md describes each key."""

    left_out: dict[str, str]
    m_reason: str
    scale: str
    indices: Indices
    n_iter: int
    converged: bool
    member_means: list[list[float | None]] | None = None
    member_counts: list[int] | None = None  # `sizes` without outliers and rows of weight 0
    observed_counts: list[list[int]] | None = None  # per cluster and feature, if any is missing
    # Per cluster, the features that are nonzero in 1 to MIN_COUNT - 1 members.
    rare_features: list[list[int]] | None = None
    # For sparse rows: the top terms that are nonzero in fewer than MIN_COUNT rows.
    rare_terms: list[str] | None = None
    kept_columns: dict[str, dict[str, Any]] | None = None
    traits: list[list[Trait]] | None = None
    logged: list[str] | None = None
    n_components: int | None = None
    spatial: float | None = None
    candidates: list[Candidate] | None = None
    n_clusters_reason: str | None = None
    clear_clusters: bool | None = None
    suggested_clusters: list[int] | None = None
    outliers: list[Outlier] = []
    stability: list[float] | None = None
    moved: list[float | None] | None = None  # the shift of each center, in a refit
    n_withheld_warnings: int | None = None
