"""Reading and writing JSON documents with a format name and a format version."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import pydantic
import pydantic_core

from dfcm import __version__
from dfcm.errors import InputError
from dfcm.io.atomic import open_atomic
from dfcm.io.location import Location

FORMAT_VERSION = 2

Document = dict[str, Any]


class DamagedFileError(InputError):
    """A file appears to be dfcm's, but is truncated or does not match its schema."""


def encode_json(content: object, indent: int | None = None) -> bytes:
    """Encode `content`, with NumPy values as plain values and NaN as null."""
    return pydantic_core.to_json(
        content, indent=indent, inf_nan_mode="null", fallback=lambda array: array.tolist()
    )


def add_header(kind: str, content: Mapping[str, object]) -> Document:
    header = {"format": f"dfcm {kind}", "format_version": FORMAT_VERSION, "dfcm": __version__}
    return {**header, **content}


def check_header(document: object, kind: str, name: str) -> Document:
    """Return `document` if it is of this `kind` and in a format version that can be read."""
    if not isinstance(document, dict) or document.get("format") != f"dfcm {kind}":
        raise InputError(f"{name} is not a dfcm {kind} file, or it is damaged.")
    if not isinstance(version := document.get("format_version"), int) or version < 1:
        raise DamagedFileError(f"{name} is damaged: it has no valid format_version.")
    if version > FORMAT_VERSION:
        supported = f"this dfcm reads up to version {FORMAT_VERSION}"
        raise InputError(f"{name} has format version {version}, and {supported}. Upgrade dfcm.")
    return document


def write_document(location: Location, kind: str, content: Mapping[str, object]) -> None:
    with open_atomic(location) as stream:
        stream.write(encode_json(add_header(kind, content), 1 if kind == "model" else None) + b"\n")


def read_document(location: Location, kind: str) -> Document | None:
    """Return the document at `location`, or None if the file does not exist."""
    location.filesystem.invalidate_cache()
    with location.wrap_errors("read"):
        try:
            text = location.retry(lambda: location.filesystem.cat_file(location.path))
        except (FileNotFoundError, NotADirectoryError):
            return None
    try:
        document = json.loads(text)
    except ValueError:
        message = f"{location.name} is damaged, or it is not a dfcm {kind} file."
        raise DamagedFileError(message) from None
    return check_header(document, kind, location.name)


def read_head(location: Location, size: int = 2**17) -> bytes:
    """Read the first `size` bytes of a file. The default is enough to identify its format."""
    with location.filesystem.open(location.path, "rb", cache_type="none") as stream:
        return stream.read(size)


@contextlib.contextmanager
def wrap_schema_errors(name: str, advice: str = "") -> Iterator[None]:
    """Turn errors from a missing or mistyped key of the file `name` into `DamagedFileError`."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        problem = f"it has no key {error}" if isinstance(error, KeyError) else str(error)
        if isinstance(error, pydantic.ValidationError):
            first = error.errors()[0]
            problem = f"{'.'.join(map(str, first['loc'])) or 'a value'}: {first['msg'].lower()}"
        raise DamagedFileError(f"{name} is damaged: {problem.rstrip('.')}.{advice}") from None
