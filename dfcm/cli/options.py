"""Command-line options generated from the settings, and the configuration file."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any

import click

from dfcm.cli.display import Display
from dfcm.credentials import redact_credentials
from dfcm.errors import InputError, suggest_name
from dfcm.settings import Settings, SettingsGroup, VariantOptions

_SHORT_FLAGS = {"clusters": "-c", "fuzziness": "-m", "output": "-o"}
_ALIASES = {"c": "clusters", "n_clusters": "clusters", "m": "fuzziness", "random_state": "seed"}
_ALIASES["filters"] = "where"
_LISTS = ("columns", "exclude", "keep", "na_values", "log", "categories")
_INTEGERS = ("clusters", "n_init", "seed", "max_iter", "skip_rows", "workers", "threads")
_NUMBERS = ("fuzziness", "tol", "pca", "core", "worker_timeout", "spatial")
_METAVARS = {
    **dict.fromkeys(_INTEGERS, "N"),
    **dict.fromkeys((*_NUMBERS, *VariantOptions.model_fields), "X"),
    "attraction": "NAME",
    **dict.fromkeys(_LISTS, "A,B"),
    **dict.fromkeys(("output", "scratch"), "DIR"),
    **dict.fromkeys(("terms", "mask"), "FILE"),
    "where": '"NAME OP VALUE"',
    "memory_limit": "SIZE",
    "decimal": "MARK",
    "drop_lines": "N,N-N",
    "storage_options": "KEY=VALUE",
}
_CONFIG_HELP = "YAML file of settings. Command-line options take precedence."
_DISPLAY = {"json": "Print the summary as JSON.", "quiet": "Print only warnings and errors."}

Command = Callable[..., object]
Decorator = Callable[[Command], Command]


def _format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _build_option(name: str) -> Decorator:
    field, flag = Settings.model_fields[name], _format_flag(name)
    if field.annotation in (bool, bool | None):
        flag += f"/--no-{name}" * (field.default is None)
        return click.option(flag, is_flag=True, default=None, help=field.description)
    literal = name not in _NUMBERS and re.search(r"Literal\[(.*?)\]", repr(field.annotation))
    choices = re.findall(r"'([\w-]+)'", literal[1]) if literal else []
    text = field.description or ""
    text += f" One of {', '.join(choices)}." if choices else ""
    if field.default not in (None, (), {}) and name != "spatial":
        text += f" [default: {field.default}]"
    flags = [_SHORT_FLAGS[name], flag] if name in _SHORT_FLAGS else [flag]
    metavar = _METAVARS.get(name, "NAME")
    is_repeatable = name in (*_LISTS, "storage_options", "where")
    return click.option(*flags, metavar=metavar, multiple=is_repeatable, help=text)


def add_options(*settings: type[SettingsGroup] | str) -> Decorator:
    """Add an option for each setting or group member, plus --config, --json and --quiet.

    The decorated function receives a `Settings` and a `Display` instead of these options.
    """
    names = [n for s in settings for n in ([s] if isinstance(s, str) else s.model_fields)]

    def decorate(function: Command) -> Command:
        @functools.wraps(function)
        def run_command(config: str | None, **given: Any) -> None:
            flags = {name: given.pop(name) for name in (*names, *_DISPLAY)}
            function(*_build_settings(config, flags), **given)

        decorators = [*map(_build_option, names)]
        for name, text in _DISPLAY.items():
            flag = _format_flag(name)
            decorators.append(click.option(flag, is_flag=True, default=None, help=text))
        decorators.append(click.option("--config", metavar="FILE", help=_CONFIG_HELP))
        for option in reversed(decorators):
            option(run_command)
        return run_command

    return decorate


def _read_config(path: str, applicable: Iterable[str]) -> dict[str, Any]:
    import yaml

    try:
        with open(path, "rb") as file:
            content = yaml.safe_load(file) or {}
    except (OSError, yaml.YAMLError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        message = f"Cannot read the configuration {redact_credentials(path)}: {reason}"
        raise InputError(message) from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must be a YAML mapping, such as `clusters: 3`.")
    known, values = [*Settings.model_fields, *_DISPLAY], {}
    for key, value in content.items():
        name = str(key).strip().lower().replace("-", "_")
        name = _ALIASES.get(name, name)
        if name == "no_header" and isinstance(value, bool):
            name, value = "header", not value
        if name not in known:
            raise InputError(f"{path}: there is no setting {key!r}.{suggest_name(name, known)}")
        if name in applicable and value is not None:
            values[name] = value
    return values


def _build_settings(config: str | None, flags: dict[str, Any]) -> tuple[Settings, Display]:
    values = _read_config(config, flags) if config else {}
    given = {name: value for name, value in flags.items() if value not in (None, ())}
    values |= {name: ",".join(value) if name in _LISTS else value for name, value in given.items()}
    display = Display(*(bool(values.pop(name, False)) for name in _DISPLAY))
    return Settings.build(values, {name: _format_flag(name) for name in given}), display
