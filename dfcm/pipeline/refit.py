"""The settings of a refit, which default to those of the warm-start model."""

from typing import Any

from dfcm.formatting import normalize_name
from dfcm.prediction.fitted_model import FittedModel
from dfcm.settings import ColumnOptions, ReadOptions, Settings, VariantOptions


def _resolve_settings(fitted: FittedModel) -> dict[str, Any]:
    """Return the settings of `fitted`, with each "auto" replaced by the value that it chose."""
    saved, summary, schema = fitted.settings, fitted.summary, fitted.schema
    values = {name: getattr(saved, name) for name in saved.to_saved_dict()} | {
        "clusters": (fitted.model.n_clusters,) * 2,
        "fuzziness": fitted.model.m,
        "scale": summary.scale,
        "log": tuple(summary.logged or ()),
        "categories": tuple(schema.categories),
        "spatial": fitted.preprocessor.spatial,
        "pca": summary.n_components,
    }
    # Image bands and sparse features may be identified by index only.
    is_positional = schema.is_sparse or schema.bands == schema.features
    return values if is_positional else values | {"columns": tuple(schema.columns), "exclude": ()}


def inherit_settings(
    settings: Settings, warm_start: FittedModel, from_files: bool = True
) -> Settings:
    """Return `settings`, with the values of `warm_start` for those that were not set."""
    explicit = settings.model_fields_set
    # New rows rarely have known classes, and a dialect describes only the file that it came from.
    skipped = {"init", "truth", "stability", *explicit}
    skipped |= ReadOptions.model_fields.keys() - {"na_values"}
    if not from_files:
        skipped |= set(ColumnOptions.model_fields)
    if "variant" in explicit:
        skipped |= set(VariantOptions.model_fields)
    if explicit & {"variant", "metric"}:  # each has its own default scaling
        skipped.add("scale")
    values = {name: x for name, x in _resolve_settings(warm_start).items() if name not in skipped}

    selected = set(map(normalize_name, settings.columns))
    excluded = set(map(normalize_name, settings.exclude))
    for key in {"log", "categories"} & values.keys():
        names = (name for name in values[key] if normalize_name(name) not in excluded)
        values[key] = tuple(x for x in names if not selected or normalize_name(x) in selected)
    return settings.model_copy(update=values)
