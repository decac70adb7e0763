"""Atomic file writes, and error reporting for failed writes."""

import contextlib
import errno
import os
import uuid
from collections.abc import Iterator
from typing import IO

import pyarrow as pa

from dfcm.io.location import Location

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PROBE_BYTES = 2**22  # large enough to need new blocks on any file system


def _find_write_errno(path: str) -> int | None:
    """Return the errno of appending to `path`, or None if the write succeeds."""
    try:
        with open(path, "ab") as stream:
            stream.write(os.urandom(_PROBE_BYTES))  # zeros would be compressed by some file systems
    except OSError as error:
        return error.errno
    return None


@contextlib.contextmanager
def wrap_write_errors(path: str) -> Iterator[None]:
    """Re-raise a write error with the local `path` and the operating system's message.

    GDAL discards errno, so it is recovered by a further write, which corrupts the failed file.
    """
    try:
        yield
    except OSError as error:
        if error.filename:
            raise
        if code := error.errno or _find_write_errno(path):
            raise OSError(code, os.strerror(code), path) from None
        raise OSError(errno.EIO, str(error.__cause__ or error), path) from None


@contextlib.contextmanager
def open_atomic(location: Location) -> Iterator[IO[bytes]]:
    """Open `location` for writing. The file becomes visible only if the block succeeds."""
    path = location.path
    if not location.is_local:
        with location.wrap_errors("write"):
            stream = location.filesystem.open(path, "wb")  # close() commits the upload
        try:
            yield stream
        except BaseException:
            stream.discard()
            stream.closed = True
            raise
        with location.wrap_errors("write"):
            stream.close()
        return
    directory, name = os.path.split(path)
    temporary_path = os.path.join(directory, f".{name}.{uuid.uuid4().hex}")
    if not os.path.isdir(directory):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), directory)
    try:
        with pa.OSFile(os.fsencode(temporary_path), "wb") as stream:
            yield stream
        os.replace(temporary_path, path)
    except OSError as error:
        if error.filename or error.errno not in _DISK_FULL_ERRNOS:
            raise
        raise OSError(error.errno, os.strerror(error.errno), path) from None
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(temporary_path)
