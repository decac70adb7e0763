"""Opening a raster and its sidecar files with GDAL, from a directory, an archive or a URL."""

import contextlib
import functools
import io
import posixpath
import threading
import uuid
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from dfcm.formats.images.extras import import_optional
from dfcm.formats.images.sidecars import list_sidecar_names
from dfcm.io.files import File
from dfcm.io.siblings import read_siblings

_VIRTUAL_NAME = "image.tiff"  # the file name under which GDAL opens a stream

_open_lock = threading.Lock()  # warnings.catch_warnings is not thread-safe


def open_dataset(path: str, *args: Any, **options: Any) -> Any:
    rasterio = import_optional("rasterio", "A TIFF file")
    with _open_lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        return rasterio.open(path, *args, **{"driver": "GTiff"} | options)


def _is_streamed(file: File) -> bool:
    return file.is_compressed or not file.location.is_local


def read_sidecars(file: File) -> dict[str, bytes]:
    """Read the sidecars that GDAL cannot find itself, named as siblings of `_VIRTUAL_NAME`."""
    if not _is_streamed(file):
        return {}
    path = file.member.name if file.member else file.location.path
    name = posixpath.basename(path.partition("?")[0] if file.location.is_http else path)
    name = name[: name.lower().rfind(file.suffix) + len(file.suffix)]  # without .gz
    names = dict(zip(list_sidecar_names(name), list_sidecar_names(_VIRTUAL_NAME), strict=True))
    contents = read_siblings(file, posixpath.splitext(name)[0], list(names))
    return {names[sidecar]: content for sidecar, content in contents.items()}


def parse_text_sidecars(sidecars: Mapping[str, bytes]) -> tuple[Any, Any]:
    """Return the affine transform and the RPCs from a world file and an RPC file.

    GDAL cannot read text through rasterio's opener, so the files are put in its in-memory file
    system, next to a one-pixel TIFF.
    """
    rasterio = import_optional("rasterio", "A TIFF file")
    memory_file = functools.partial(rasterio.MemoryFile, dirname=uuid.uuid4().hex)
    with contextlib.ExitStack() as stack:
        path = stack.enter_context(memory_file(filename=_VIRTUAL_NAME)).name
        open_dataset(path, "w", width=1, height=1, count=1, dtype="uint8").close()
        for name, content in sidecars.items():
            stack.enter_context(memory_file(content, filename=name))
        with open_dataset(path) as dataset:
            return dataset.transform, dataset.rpcs


@contextlib.contextmanager
def open_tiff(file: File, sidecars: Mapping[str, bytes], is_preview: bool = False) -> Iterator[Any]:
    """Open `file` as a rasterio dataset. `sidecars` is the result of `read_sidecars`."""
    with file.open(is_preview=is_preview) as stream:
        path, options = file.location.path, {}
        if _is_streamed(file):
            streams = {name: io.BytesIO(content) for name, content in sidecars.items()}
            streams[_VIRTUAL_NAME] = io.BytesIO(stream.read()) if file.is_compressed else stream
            path, options = _VIRTUAL_NAME, {"opener": functools.partial(_open_view, streams)}
        try:
            with open_dataset(path, **options) as dataset:
                yield dataset
        except OSError as error:  # __cause__ has GDAL's error message
            raise OSError(error.__cause__ or error) from None


class _StreamView(io.RawIOBase):
    """A view of a stream, with its own position. GDAL opens and closes a file several times."""

    def __init__(self, stream: Any) -> None:
        self.stream, self.position = stream, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.stream.seek(self.position)
        self.position = self.stream.seek(offset, whence)
        return self.position

    def read(self, size: int | None = -1) -> bytes:
        self.stream.seek(self.position)
        self.position += len(content := self.stream.read(size))
        return content


def _open_view(streams: Mapping[str, Any], path: str, mode: str = "rb") -> _StreamView:
    if path not in streams:
        raise FileNotFoundError(path)
    return _StreamView(streams[path])
