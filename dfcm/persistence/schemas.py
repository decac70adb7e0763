"""The keys and types with which a model, a preprocessor and a baseline are saved.

These tables define the file format; the dataclasses do not. After a field is renamed, keep its key
and map it in `attributes`. A new key needs a default in `migrations.documents`.
"""

import base64
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from dfcm.models.fcm import Model
from dfcm.models.variants import get_variant
from dfcm.persistence.documents import Document

# Larger arrays are saved in base64: as JSON numbers they take twice the space and ten times the
# memory.
MAX_UNPACKED_SIZE = 2**18


def parse_array(value: object, key: str) -> np.ndarray:
    if isinstance(value, dict):
        value = np.frombuffer(base64.b64decode(value["float64"]), "<f8").reshape(value["shape"])
    array = np.array(value)
    if not (array.ndim and array.dtype.kind in "iuf" and np.isfinite(array).all()):
        raise ValueError(f"{key} must be a list of finite numbers")
    return array.astype(np.float64, copy=False)


def _parse_optional_array(value: object, key: str) -> np.ndarray | None:
    return None if value is None else parse_array(value, key)


def _parse_float(value: Any, key: str) -> float:
    if type(value) not in (int, float):
        raise ValueError(f"{key} must be a number")
    return float(value)


def _parse_bool(value: object, key: str) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{key} must be true or false")
    return value


def _serialize_value(value: object, pack: bool) -> object:
    if pack and isinstance(value, np.ndarray) and value.size > MAX_UNPACKED_SIZE:
        content = base64.b64encode(np.ascontiguousarray(value, "<f8").data).decode()
        return {"shape": value.shape, "float64": content}
    return value.item() if isinstance(value, np.generic) else value


class RecordSchema(NamedTuple):
    parsers: Mapping[str, Callable[[Any, str], Any]]  # by key, in the file's order
    attributes: Mapping[str, str] = {}  # by key, where the attribute has a different name

    def serialize(self, record: object, pack: bool = False) -> Document:
        """Return the saved form of `record`. With `pack`, large arrays are encoded in base64."""
        values = {key: getattr(record, self.attributes.get(key, key)) for key in self.parsers}
        return {key: _serialize_value(value, pack) for key, value in values.items()}

    def parse(self, document: Document) -> dict[str, Any]:
        """Return the record's constructor arguments. Every key is required."""
        values = {key: parse(document[key], key) for key, parse in self.parsers.items()}
        return {self.attributes.get(key, key): value for key, value in values.items()}


PREPROCESSOR = RecordSchema(
    {"shift": parse_array, "scale": parse_array, "by_row": _parse_bool}
    | {"components": _parse_optional_array, "cosine": _parse_bool, "partial": _parse_bool}
    | dict.fromkeys(("logged", "ranked", "knots"), _parse_optional_array)
    | {"spatial": _parse_float}
)
BASELINE = RecordSchema(
    {"far": _parse_float} | dict.fromkeys(("gaps", "thresholds", "shares", "counts"), parse_array)
)
_FCM: Document = {"centers": parse_array, "m": _parse_float, "spherical": _parse_bool}
_COVARIANCES: Document = _FCM | {"shapes": parse_array, "prior": parse_array}
MODELS = {
    "fcm": RecordSchema(_FCM),
    "gath-geva": RecordSchema(_COVARIANCES | {"shares": parse_array}),
    "gustafson-kessel": RecordSchema(_COVARIANCES),
    "kernel": RecordSchema(_FCM | {"kernel_width": _parse_float}),
    "noise": RecordSchema(_FCM | {"noise_distance": _parse_float}),
    "pfcm": RecordSchema(_FCM | {"gamma": parse_array}),
    "possibilistic": RecordSchema(_FCM | {"eta": parse_array, "nearest_only": _parse_bool}),
}


def serialize_clusters(model: Model, pack: bool = True) -> Document:
    return {"variant": model.name, **MODELS[model.name].serialize(model, pack)}


def parse_clusters(document: Document) -> Model:
    if (variant := document["variant"]) not in MODELS:
        raise ValueError(f"there is no variant {variant!r}")
    return get_variant(variant)(**MODELS[variant].parse(document))
