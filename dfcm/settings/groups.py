"""The settings, in groups. A field's description is its help text on the command line."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, PlainValidator

from dfcm.credentials import StorageOptions
from dfcm.limits import MAX_STARTS
from dfcm.settings import parsing
from dfcm.settings.conditions import Alternatives, parse_alternatives

INITS = ("k-means++", "random", "random-memberships", "truth")
# Taken from the file names, because importing the variants would load Numba even for --help.
_VARIANT_FILES = sorted(Path(__file__).parent.parent.glob("models/variants/[a-z]*.py"))
VARIANTS = ("fcm", *(path.stem.replace("_", "-") for path in _VARIANT_FILES))

_LOWERCASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Names = Annotated[tuple[str, ...], BeforeValidator(parsing.parse_names)]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
ClusterRange = Annotated[tuple[int, int], BeforeValidator(parsing.parse_cluster_range)]
Fuzziness = Annotated[float | Literal["mestimate"] | None, BeforeValidator(parsing.parse_fuzziness)]
Scale = Literal["auto", "standard", "minmax", "robust", "rank", "none", "rows"]
_MembershipRule = Literal["memberships-max", "memberships-sum", "memberships-norm"]
StoppingRule = Literal["centers", "centers-squared", "objective", _MembershipRule]


def _define(default: object, description: str, **constraints: Any) -> Any:
    return Field(default, description=description, **constraints)


class SettingsGroup(pydantic.BaseModel):
    """Base class of the groups: immutable, and with no unknown settings."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


class VariantOptions(SettingsGroup):
    """Settings that apply only to the variants that list them in `Model.options`."""

    noise_distance: Positive | None = _define(
        None, "Distance to the noise cluster, in scaled units. Default: estimated from the data."
    )
    kernel_width: Positive | None = _define(
        None, "Width of the kernel variant, in scaled units. Default: the spread of the data."
    )
    shrinkage: float = _define(
        1.0, "Strength of covariance shrinkage toward a sphere. 0 disables it.", ge=0, le=1e6
    )
    attraction: Annotated[Literal["nearest", "all"], _LOWERCASE] = _define(
        "nearest", "Which centers a row contributes to in the possibilistic variant."
    )


class FitConfig(VariantOptions):
    """The preprocessing, the model and the solver."""

    clusters: ClusterRange | None = _define(
        None, "Number of clusters, a range such as 2..12, or auto (2..50)."
    )
    fuzziness: Fuzziness = _define(
        None, "Fuzzifier m: a number above 1, mestimate, or auto (default: 2, or lower if needed)."
    )
    scale: Annotated[Scale, _LOWERCASE] | None = _define(
        None, "Feature scaling. Default: auto; none for cosine and sparse data; robust for noise."
    )
    log: Names = _define((), "Features to log-transform: names, all, or auto for skewed ones.")
    categories: Names = _define((), "Columns to one-hot encode: names, or auto if few values.")
    missing: Annotated[Literal["partial", "drop", "error"], _LOWERCASE] = _define(
        "partial", "For a row with missing values: use its other features, skip it, or fail."
    )
    outliers: Annotated[Literal["aside", "keep"], _LOWERCASE] = _define(
        "aside", "Exclude gross outliers from the fit, or keep them. They are always assigned."
    )
    stability: bool = _define(False, "Refit on resampled rows and report each cluster's stability.")
    init: str = _define("k-means++", f"{', '.join(INITS)}, a file of centers, or a model to refit.")
    solver: Annotated[Literal["fast", "classic"], _LOWERCASE] = _define(
        "fast", "Optimize on a sample and correct with full passes, or run textbook iterations."
    )
    n_init: Count = _define(10, "Number of random starts.", le=MAX_STARTS)
    seed: int = _define(0, "Random seed for sampling and initialization.", ge=0)
    stop: Annotated[StoppingRule, _LOWERCASE] = _define(
        "centers", "Stopping rule. Any rule except centers selects the classic solver."
    )
    tol: float = _define(1e-5, "Tolerance of the stopping rule. 0 runs all iterations.", ge=0)
    max_iter: Count = _define(1000, "Maximum number of passes over the data.")
    variant: Annotated[Literal[VARIANTS], _LOWERCASE] = _define("fcm", "Clustering model.")  # type: ignore[valid-type]
    metric: Annotated[Literal["euclidean", "cosine"], _LOWERCASE] = _define(
        "euclidean", "Distance metric."
    )
    pca: Annotated[int | float, BeforeValidator(parsing.parse_pca)] | None = _define(
        None, "Cluster on principal components: a fraction of the variance, or their number."
    )
    spatial: Annotated[float | Literal["auto"], BeforeValidator(parsing.parse_spatial)] = _define(
        0.0, "Weight of a pixel's neighbors, or auto to estimate it from the image's noise."
    )

    @property
    def candidates(self) -> range:
        low, high = self.clusters or parsing.AUTO_CLUSTERS
        return range(low, high + 1)

    @property
    def clusters_text(self) -> str:
        return "..".join(map(str, dict.fromkeys(self.clusters or parsing.AUTO_CLUSTERS)))

    @property
    def is_classic(self) -> bool:
        return self.solver == "classic" or self.stop != "centers"


class ColumnOptions(SettingsGroup):
    """The role of each column."""

    columns: Names = _define((), "Feature columns. Default: the numeric columns, except IDs.")
    exclude: Names = _define((), "Columns that are not features.")
    keep: Names = _define(
        (), "Columns to copy to the output: names, all or none. Default: all non-features."
    )
    codes: Annotated[Literal["omit", "use"], _LOWERCASE] = _define(
        "omit", "Whether codes, keys, years and timestamps are features."
    )
    weights: str | None = _define(None, "Column of row weights.")
    truth: str | None = _define(None, "Column of known class labels.")


class ReadOptions(SettingsGroup):
    """Overrides for what the readers would otherwise infer."""

    na_values: Names = _define((), "Additional values to treat as missing, such as -200.")
    delimiter: Annotated[str, AfterValidator(parsing.parse_delimiter)] | None = _define(
        None, "Delimiter of a text file: a character, tab, or space for any whitespace."
    )
    decimal: Literal[".", ","] | None = _define(None, "Decimal mark of a text file.")
    header: bool | None = _define(None, "Whether a text file has a header line.")
    skip_rows: int | None = _define(None, "Number of lines above a text file's table.", ge=0)
    drop_lines: Annotated[str, BeforeValidator(parsing.parse_line_ranges)] | None = _define(
        None, "Lines or sheet rows that are not data, such as 2,31-33,60- (to the end)."
    )
    sheet: str | None = _define(None, "Sheet to read, if a workbook has several tables.")
    encoding: Annotated[str, AfterValidator(parsing.check_encoding)] = _define(
        "utf-8", "Encoding of a text file."
    )


class FilterOptions(SettingsGroup):
    """The row filter."""

    where: Annotated[Alternatives, PlainValidator(parse_alternatives)] = _define(
        (), 'Read only the rows that meet a condition, such as "year >= 2020". Repeatable.'
    )


class TermOptions(SettingsGroup):
    """The feature names of sparse input."""

    terms: str | None = _define(None, "File with the feature names of sparse data, one per line.")


class ImageOptions(SettingsGroup):
    """The pixels to read, and how files combine into an image."""

    mask: str | None = _define(None, "Image on the same grid. Only its nonzero pixels are used.")
    stack: bool | None = _define(None, "Whether the files are the bands of one image.")


class UrlOptions(SettingsGroup):
    """Access to remote filesystems."""

    storage_options: Annotated[
        dict[str, Any], BeforeValidator(parsing.parse_key_values), AfterValidator(StorageOptions)
    ] = _define({}, "Options for fsspec, such as anon=true, or a JSON object. They are not saved.")


class Resources(SettingsGroup):
    """The scheduler, threads, memory and disk to use."""

    scheduler: str | None = _define(None, "Address or scheduler file of a Dask scheduler.")
    workers: Count | None = _define(None, "Number of local worker processes to start.")
    threads: Count | None = _define(None, "Number of threads (per worker with --workers).", le=4096)
    memory_limit: Annotated[ByteSize, AfterValidator(parsing.check_memory_limit)] | None = _define(
        None, "Total memory for all local processes, such as 1GB. Default: half of the RAM."
    )
    scratch: str | None = _define(None, "Directory for temporary data that exceeds the memory.")
    worker_timeout: Positive | None = _define(None, "Seconds to wait while there is no worker.")

    @property
    def has_scheduler(self) -> bool:
        return self.scheduler not in (None, "threads")

    @pydantic.model_validator(mode="after")
    def _check_one_cluster(self) -> Self:
        if self.has_scheduler and (self.workers or self.threads):
            raise ValueError("a scheduler has its own workers and threads; give one or the other")
        return self


class SaveOptions(SettingsGroup):
    """The output directory and its content."""

    output: str | None = _define(None, "Output directory.")
    format: Annotated[Literal["parquet", "csv", "tsv", "none"], _LOWERCASE] | None = _define(
        None, "File format of the memberships. Default: that of the input."
    )
    core: float | None = _define(None, "Minimum membership that marks a core row.", gt=0, le=1)
    overwrite: bool = _define(False, "Replace earlier results in the output directory.")


class JobOptions(SettingsGroup):
    """Options for long-running fits."""

    resume: bool = _define(False, "Resume from the checkpoint in the output directory.")
    detach: bool = _define(False, "Submit the fit to the scheduler and return immediately.")
