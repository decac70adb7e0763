"""A parsed path or URL. Only `Location.name`, which is redacted, may be displayed or saved."""

import contextlib
import http.client
import os
import posixpath
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem, make_path_posix

from dfcm.credentials import redact_credentials
from dfcm.errors import DfcmError, InputError

_Result = TypeVar("_Result")
_HTTP_SCHEMES = ("http://", "https://")
_RETRYABLE_STATUSES = (408, 429, 500, 502, 503, 504)
_RETRY_DELAYS = (0.2, 1, 3, 8)  # seconds


def _build_http_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Accept HTTP headers nested under `headers`, as in Dask, or at top level, as in pandas."""
    flat_headers = {k: v for k, v in options.items() if isinstance(v, str) and k != "proxy"}
    # Range offsets would not match the file if the response were compressed.
    headers = {"Accept-Encoding": "identity", **flat_headers, **options.get("headers", {})}
    return {k: v for k, v in options.items() if k not in flat_headers} | {"headers": headers}


def get_http_status(error: BaseException) -> int | None:
    status = getattr(error.__cause__ or error, "status", None)
    return status if isinstance(status, int) else None


@dataclass(frozen=True)
class Location:
    name: str
    filesystem: fsspec.AbstractFileSystem = field(repr=False)
    path: str = field(repr=False)
    has_secret: bool = False

    @classmethod
    def from_url(cls, url: str, storage_options: Mapping[str, Any] | None = None) -> Self:
        name = redact_credentials(url)
        if "://" not in url:
            return cls(name, LocalFileSystem(), make_path_posix(url).rstrip("/") or "/")
        options, is_http = storage_options or {}, url.startswith(_HTTP_SCHEMES)
        # Any HTTP URL may redirect to a signed URL, which is a secret.
        unopened = cls(name, LocalFileSystem(), "", is_http or name != url or bool(options))
        with unopened.wrap_errors("open"):
            system_options = _build_http_options(options) if is_http else options
            system, path = fsspec.url_to_fs(url, **system_options)
        path = path if is_http else path.rstrip("/") or path
        return replace(unopened, filesystem=system, path=path)

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    @property
    def is_http(self) -> bool:
        return self.path.startswith(_HTTP_SCHEMES)

    @property
    def is_object_store(self) -> bool:
        """Whether the location is in object storage, which has no real directories."""
        return self.filesystem.async_impl and not self.path.startswith("/") and not self.is_http

    def __truediv__(self, relative: str) -> Self:
        return self._map_path(lambda path: posixpath.join(path, relative))

    def with_name(self, name: str) -> Self:
        """Return the file `name` in the same directory."""
        return self._map_path(lambda path: posixpath.join(posixpath.dirname(path), name))

    def _map_path(self, function: Callable[[str], str]) -> Self:
        """Apply `function` to `name` and `path`. An HTTP URL keeps its query string."""
        path, separator, query = self.path.partition("?") if self.is_http else (self.path, "", "")
        return replace(self, name=function(self.name), path=function(path) + separator + query)

    def fetch_info(self) -> dict[str, Any]:
        """Return the file's current size and timestamps, bypassing the listing cache."""
        self.filesystem.invalidate_cache()
        info = self.retry(lambda: self.filesystem.info(self.path))
        is_link = self.is_local and info.get("islink")
        return self.filesystem.info(os.path.realpath(self.path)) if is_link else info

    def map(self, function: Callable[[Any], _Result], items: Iterable[Any]) -> list[_Result]:
        """Apply the I/O-bound `function` to `items`, concurrently if the location is remote."""
        with ThreadPoolExecutor(1 if self.is_local else 16) as pool:
            return list(pool.map(function, items))

    def retry(self, request: Callable[[], _Result]) -> _Result:
        """Call `request`, retrying transient HTTP errors. Object store clients retry internally."""
        for seconds in _RETRY_DELAYS if self.is_http else ():
            try:
                return request()
            except Exception as error:
                from aiohttp import ClientPayloadError, ServerDisconnectedError

                is_disconnected = isinstance(error, ClientPayloadError | ServerDisconnectedError)
                if not (is_disconnected or get_http_status(error) in _RETRYABLE_STATUSES):
                    raise
            time.sleep(seconds)
        return request()

    def describe_error(self, error: BaseException) -> str:
        """Describe a failed access, omitting library messages that may contain credentials."""
        if status := get_http_status(error):
            return f"the server answers {status} {http.client.responses.get(status, '')}".strip()
        error = error.__cause__ if self.is_http and error.__cause__ else error
        if isinstance(error, FileNotFoundError):
            return "there is no such file, directory or bucket"
        if not self.has_secret or isinstance(error, ImportError):
            return str(error) or type(error).__name__
        code = getattr(error, "errno", None)
        return os.strerror(code) if code and code > 0 else type(error).__name__

    @contextlib.contextmanager
    def wrap_errors(self, action: str) -> Iterator[None]:
        """Convert storage library exceptions to an `InputError` without credentials."""
        try:
            yield
        except (DfcmError, MemoryError):
            raise
        except Exception as error:
            reason = self.describe_error(error)
            raise InputError(f"Cannot {action} {self.name}: {reason}.") from None
