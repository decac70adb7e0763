"""A temporary file for data that does not fit in memory."""

import mmap
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable
from functools import cached_property
from typing import IO

from dfcm.errors import DfcmError


class SpillFile:
    """An append-only, thread-safe temporary file.

    It is created at the first write and has no name, so it is deleted even if the process is
    killed. An unpickled copy is a new, empty file.
    """

    def __init__(self, directory: str | None) -> None:
        self.directory, self._lock, self._size = directory, threading.Lock(), 0

    def __reduce__(self) -> tuple[type, tuple[str | None]]:
        return SpillFile, (self.directory,)

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(dir=self.directory, prefix="dfcm-", buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def has_disk_space(self, size: int) -> bool:
        """Whether the free disk space would still exceed the file's size after `size` bytes."""
        try:
            free_bytes = shutil.disk_usage(self.directory or tempfile.gettempdir()).free
        except OSError:
            return False
        return self._size + 2 * size < free_bytes

    def write(self, buffers: Iterable[memoryview]) -> tuple[int, int]:
        """Append `buffers` at an offset that mmap accepts. Return that offset and their size."""
        try:
            with self._lock:
                offset = self._file.seek(self._size + -self._size % mmap.ALLOCATIONGRANULARITY)
                for buffer in buffers:
                    while buffer:
                        buffer = buffer[self._file.write(buffer) :]
                self._size = self._file.tell()
                return offset, self._size - offset
        except OSError as error:
            raise DfcmError(
                f"Cannot write scratch data in {self.directory or tempfile.gettempdir()}: "
                f"{error.strerror}. Set --scratch to another directory, or raise --memory-limit."
            ) from None

    def map_range(self, offset: int, size: int) -> memoryview:
        """Return a read-only memory map. Each one holds a file descriptor while it exists."""
        descriptor = self._file.fileno()
        return memoryview(mmap.mmap(descriptor, size, access=mmap.ACCESS_READ, offset=offset))

    def read(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)
