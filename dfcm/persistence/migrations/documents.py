"""Migration of model and checkpoint documents to the current format."""

from dfcm.persistence.documents import Document
from dfcm.settings import AUTO_CLUSTERS, Settings

# Defaults for the keys that a file of either format may omit.
_ADDED_SETTINGS: Document = {"spatial": 0.0, "stack": None, "drop_lines": None}
_VARIANT_SETTINGS: Document = {"noise_distance": None, "kernel_width": None}
_VARIANT_SETTINGS |= {"shrinkage": 1.0, "attraction": "nearest"}

# The values of later settings that reproduce the behavior of format 1.
_FORMAT_1_METHOD: Document = {"outliers": "keep", "log": (), "categories": (), "stability": False}
_FORMAT_1_VARIANTS: dict[str, Document] = {
    "gustafson-kessel": {"shrinkage": 0.0},
    "possibilistic": {"attraction": "all"},
}
_FORMAT_1_AUTO_CLUSTERS = [2, 10]


def get_format_1_parameters(variant: str) -> Document:
    """Return values for the estimator parameters that dfcm 0.1 did not have."""
    return _FORMAT_1_METHOD | _VARIANT_SETTINGS | _FORMAT_1_VARIANTS.get(variant, {})


def _migrate_settings(settings: Document) -> Document:
    is_standard = settings["metric"] == "euclidean" and settings["variant"] != "noise"
    scale = settings["scale"] or ("standard" if is_standard else None)
    added: Document = {"log": [], "categories": [], "codes": "use", "sheet": None, "scale": scale}
    return get_format_1_parameters(settings["variant"]) | settings | added


def _migrate_clusters(model: Document) -> Document:
    zeros = [[0.0] * len(center) for center in model["centers"]]
    return model | {"prior": zeros, "nearest_only": False}  # other variants ignore these keys


def _migrate_state(state: Document) -> Document:
    """Resume each start from its last fixed-point update, without the acceleration history."""
    iterations = [
        {
            "model": _migrate_clusters(track["fallback"] or track["model"]),
            "history": track["history"],
            "change": track["measure"],
            # Several starts are compared by their loss, which needs one more pass.
            "converged": track["converged"] and len(state["tracks"]) == 1,
        }
        for track in state["tracks"]
    ]
    return {
        "n_iter": state["n_iter"],
        "refined_after": state["stage_start"],
        "iterations": iterations,
        "sampled_around": state["scout"] and _migrate_clusters(state["scout"]),
        "choices": {"candidates": []},  # model selection runs again
    }


def migrate_checkpoint(document: Document) -> Document:
    """Return the checkpoint in the current format, plus the key `hashes_web_times`."""
    settings, state = document["settings"], document["state"]
    if is_format_1 := document["format_version"] == 1:
        settings, state = _migrate_settings(settings) | {"where": []}, _migrate_state(state)
    # The fingerprint of format 1 does not cover a web server's Last-Modified header.
    migrated = {"settings": _ADDED_SETTINGS | settings, "state": state}
    return document | migrated | {"hashes_web_times": not is_format_1}


def apply_checkpoint_defaults(settings: Settings, checkpoint: Document) -> Settings:
    """Give the settings that the user left unset the defaults of the checkpoint's release."""
    if checkpoint["format_version"] != 1:
        return settings
    saved = migrate_checkpoint(checkpoint)["settings"]
    changed = {key: x for key, x in saved.items() if x != checkpoint["settings"].get(key)}
    defaults = {key: x for key, x in changed.items() if key not in settings.model_fields_set}
    if settings.clusters == AUTO_CLUSTERS and saved["clusters"] == _FORMAT_1_AUTO_CLUSTERS:
        defaults["clusters"] = _FORMAT_1_AUTO_CLUSTERS
    parsed = Settings.build(defaults)
    return settings.model_copy(update={key: getattr(parsed, key) for key in defaults})


def migrate_model(document: Document) -> Document:
    """Return the model document in the current format."""
    settings, space = document["settings"], {"spatial": 0.0} | document["space"]
    if document["format_version"] == 1:
        settings = _migrate_settings(settings)
        space |= dict.fromkeys(("logged", "ranked", "knots"))
        document = document | {"model": _migrate_clusters(document["model"]), "categories": {}}
    settings = _ADDED_SETTINGS | _VARIANT_SETTINGS | settings
    return {"baseline": None} | document | {"settings": settings, "space": space}
