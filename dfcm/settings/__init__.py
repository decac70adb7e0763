"""Validated settings, built from command-line options, a configuration file or the estimator."""

import re
from collections.abc import Mapping
from typing import Any, Self

from pydantic import ValidationError

from dfcm.credentials import redact_credentials
from dfcm.errors import InputError, suggest_name
from dfcm.settings.groups import (
    INITS,
    VARIANTS,
    ColumnOptions,
    FilterOptions,
    FitConfig,
    ImageOptions,
    JobOptions,
    ReadOptions,
    Resources,
    SaveOptions,
    SettingsGroup,
    TermOptions,
    UrlOptions,
    VariantOptions,
)
from dfcm.settings.parsing import AUTO_CLUSTERS

# The schema of `settings` in saved files. A new key needs a default in `persistence.migrations`.
SAVED_SETTINGS = (  # noqa: SIM905
    "noise_distance kernel_width shrinkage attraction clusters fuzziness scale log categories "
    "missing outliers stability init solver n_init seed stop tol max_iter variant metric pca "
    "spatial columns exclude keep codes weights truth na_values delimiter decimal header skip_rows "
    "drop_lines sheet encoding stack"
).split()


class _InputOptions(UrlOptions, ImageOptions, TermOptions, FilterOptions, ReadOptions):
    """The groups that determine which values are read."""


class Settings(JobOptions, SaveOptions, Resources, _InputOptions, ColumnOptions, FitConfig):
    """All settings of a fit or a prediction. `dfcm.settings.groups` describes each field."""

    @classmethod
    def build(cls, values: Mapping[str, Any], spelling: Mapping[str, str] | None = None) -> Self:
        """Validate `values`. `spelling` maps setting names to the caller's, for error messages."""
        try:
            return cls(**values)
        except ValidationError as error:
            problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
        if not problem["loc"]:
            raise InputError(f"{message[0].upper()}{message[1:]}.")
        name = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            raise InputError(f"There is no setting {name!r}.{suggest_name(name, cls.model_fields)}")
        value, display_name = values[name], (spelling or {}).get(name, name)
        if name == "storage_options":  # the value may contain credentials
            raise InputError(f"{display_name} must be KEY=VALUE, a JSON object or a mapping.")
        hint = suggest_name(str(value), re.findall(r"'(.+?)'", message))
        # Click passes the value of a repeatable option as a tuple.
        value = value[0] if isinstance(value, tuple) and len(value) == 1 else value
        value = redact_credentials(value) if isinstance(value, str) else value
        raise InputError(f"{display_name} is {value!r}, but {message}.{hint}")

    def to_saved_dict(self) -> dict[str, Any]:
        """Return the settings that determine a fit's result, as JSON values."""
        values = self.model_dump(mode="json", include=set(SAVED_SETTINGS))
        # `drop_lines` is omitted when unset, so that releases without it can read the file.
        keys = (key for key in SAVED_SETTINGS if key != "drop_lines" or self.drop_lines)
        return {key: values[key] for key in keys} | {"init": redact_credentials(self.init)}
