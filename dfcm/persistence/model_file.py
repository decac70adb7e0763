"""The model document, which model.json and pickled estimators contain."""

import posixpath
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from dfcm.datasets.discovery import MODEL_FILE
from dfcm.diagnostics.baseline import Baseline
from dfcm.diagnostics.disclosure import redact_model
from dfcm.errors import InputError
from dfcm.io.location import Location
from dfcm.persistence import schemas
from dfcm.persistence.documents import Document, read_document, wrap_schema_errors
from dfcm.persistence.migrations.documents import migrate_model
from dfcm.prediction.fitted_model import FittedModel
from dfcm.prediction.schema import Schema
from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.settings import INITS, SAVED_SETTINGS, Settings
from dfcm.summary import FitSummary

_FEATURES, _CATEGORIES = TypeAdapter(list[str]), TypeAdapter(dict[str, list[str]])


def serialize_model(fitted: FittedModel, pack: bool = True) -> Document:
    """Return the model document, without its header. `pack` encodes large arrays in base64."""
    return {
        "settings": fitted.settings.to_saved_dict(),
        "features": list(fitted.schema.features),
        "categories": {name: list(values) for name, values in fitted.schema.categories.items()},
        "means": fitted.means,
        "deviations": fitted.stds,
        "space": schemas.PREPROCESSOR.serialize(fitted.preprocessor),
        "model": schemas.serialize_clusters(fitted.model, pack),
        "baseline": fitted.baseline and schemas.BASELINE.serialize(fitted.baseline, pack),
        "history": fitted.history,
        "summary": redact_model(fitted).summary.as_dict(),
    }


def parse_model(document: Document, name: str) -> FittedModel:
    """Migrate and validate a model document. `name` identifies it in error messages."""
    with wrap_schema_errors(name):
        document = migrate_model(document)
        summary, baseline = FitSummary.model_validate(document["summary"]), document["baseline"]
        schema = Schema(
            features=_FEATURES.validate_python(document["features"], strict=True),
            categories=_CATEGORIES.validate_python(document["categories"], strict=True),
            is_sparse=summary.top_terms is not None,
            bands=summary.bands,
            decimal=summary.decimal,
            color_depth=summary.color_depth,
            dropped_columns=tuple(summary.left_out),
        )
        fitted = FittedModel(
            settings=Settings.build(document["settings"]),
            schema=schema,
            preprocessor=Preprocessor(**schemas.PREPROCESSOR.parse(document["space"])),
            model=schemas.parse_clusters(document["model"]),
            means=schemas.parse_array(document["means"], "means"),
            stds=schemas.parse_array(document["deviations"], "deviations"),
            history=schemas.parse_array(document["history"], "history").tolist(),
            summary=summary,
            baseline=baseline and Baseline(**schemas.BASELINE.parse(baseline)),
        )
        if missing := [key for key in SAVED_SETTINGS if key not in document["settings"]]:
            raise KeyError(missing[0])
        _check_shapes(fitted)
    return fitted


def _check_shapes(fitted: FittedModel) -> None:
    """Validate the arrays' shapes, because the kernels index them without bounds checks."""
    d, (c, k) = len(fitted.schema.features), fitted.model.centers.shape
    mapping, knots = fitted.preprocessor, fitted.preprocessor.knots
    vectors = [mapping.shift, mapping.scale, mapping.logged, mapping.ranked]
    vectors += [fitted.means, fitted.stds]
    expected: list[tuple[np.ndarray | None, tuple[int, ...]]] = [(x, (d,)) for x in vectors]
    expected += [(mapping.components, (k, d))]
    expected += [] if knots is None else [(knots, (max(len(knots), 2), d))]
    expected += [(x, (c, *[k] * (x.ndim - 1))) for x in fitted.model.get_cluster_arrays().values()]
    expected += [] if fitted.schema.is_sparse else [(np.array(fitted.summary.centers), (c, d))]
    if (baseline := fitted.baseline) and not fitted.schema.is_sparse:
        expected += [(x, (d,)) for x in (baseline.gaps, baseline.counts)]
        expected += [(x, (len(baseline.shares), d)) for x in (baseline.thresholds, baseline.shares)]
    if k != mapping.n_dimensions or any(x is not None and x.shape != dims for x, dims in expected):
        raise ValueError("its arrays have inconsistent shapes")
    if not (fitted.model.m > 1 and (mapping.scale > 0).all()):
        raise ValueError("m must be greater than 1, and every scale must be positive")


def load_warm_start_model(settings: Settings) -> FittedModel | None:
    """Load the model at `settings.init`. Return None if `init` is a method or a centers file."""
    if settings.init in INITS:
        return None
    location = Location.from_url(settings.init, settings.storage_options)
    is_model = location.name.lower().endswith(".json")
    if not is_model and not (location.is_http and posixpath.splitext(location.name)[1]):
        with location.wrap_errors("read"):
            is_model = location.filesystem.exists((location / MODEL_FILE).path)
    return load_model(settings.init, settings.storage_options) if is_model else None


def load_model(path: str, storage_options: Mapping[str, Any] | None = None) -> FittedModel:
    """Load a model file, or the model.json in the directory `path`."""
    location = Location.from_url(path, storage_options)
    with location.wrap_errors("read"):
        is_json, isdir = location.name.lower().endswith(".json"), location.filesystem.isdir
        is_directory = not is_json if location.is_http else isdir(location.path)
    document = read_document(location / MODEL_FILE if is_directory else location, "model")
    if document is None:
        advice = f"Pass a {MODEL_FILE}, or the output directory of a finished fit."
        raise InputError(f"There is no model at {location.name}. {advice}")
    return parse_model(document, f"The model {location.name}")
