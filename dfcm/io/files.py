"""A local or remote input file: decompression, and detection of concurrent modification."""

import contextlib
import os
import posixpath
import socket
import time
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import pyarrow as pa

from dfcm.errors import InputError
from dfcm.io.location import Location
from dfcm.io.remote import ByteRanges, Downloads, RemoteStream

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd"}
_READ_ERRORS = (OSError, EOFError, pa.ArrowException, zipfile.BadZipFile, zlib.error)


class Version(NamedTuple):
    """File metadata that is compared to detect a modification."""

    size: int | None
    stamp: str  # ETag or modification time
    web_time: str | None  # HTTP Last-Modified
    # ctime changes even if mtime is preserved, but is comparable only on the same host.
    ctime: float | None
    host: str

    @classmethod
    def from_info(cls, info: Mapping[str, Any]) -> Self:
        stamp = info.get("ETag") or info.get("mtime") or info.get("LastModified")
        ctime = info.get("created") if "ino" in info else None
        web_time = info.get("Last-Modified")
        return cls(info["size"], str(stamp), web_time, ctime, socket.gethostname())

    def matches(self, other: "Version") -> bool:
        on_other_host = self._replace(ctime=other.ctime, host=other.host)
        return other == (self if self.host == other.host else on_other_host)


class Member(NamedTuple):
    """A member of a zip archive."""

    name: str
    byte_range: tuple[int, int]  # (start, stop) in the archive


@dataclass(frozen=True)
class File:
    name: str
    location: Location
    size: int
    stored_size: int  # size of the archive if `member` is set, else equal to `size`
    version: Version
    downloads: Downloads = field(repr=False, compare=False)
    partition: tuple[tuple[str, str | None], ...] = ()  # Hive (key, value) pairs
    member: Member | None = None

    @property
    def _suffix_and_codec(self) -> tuple[str, str | None]:
        stem, last = posixpath.splitext(self.name.lower())
        return (posixpath.splitext(stem)[1], _CODECS[last]) if last in _CODECS else (last, None)

    @property
    def suffix(self) -> str:
        """The lowercase extension, without a compression suffix such as `.gz`."""
        return self._suffix_and_codec[0]

    @property
    def identity(self) -> tuple[str, Member | None]:
        """A key that is equal for all paths that resolve to this file."""
        path = self.location.path
        return os.path.realpath(path) if self.location.is_local else path, self.member

    @property
    def is_compressed(self) -> bool:
        return bool(self.member or self._suffix_and_codec[1])

    def _fetch_version(self) -> Version:
        with self.location.wrap_errors("read"):
            return Version.from_info(self.location.fetch_info())

    def _check_unchanged(self) -> None:
        current = self._fetch_version()
        if current.matches(self.version):
            return
        if self.location.is_http and current.size == self.version.size:
            if not self.downloads.has_volatile_date:
                time.sleep(1)  # the resolution of Last-Modified
                self.downloads.has_volatile_date = self._fetch_version() != current
            if self.downloads.has_volatile_date:
                return
        raise InputError(f"{self.name} has changed since it was first read. Run again.") from None

    @contextlib.contextmanager
    def open(
        self, prefetch_ranges: ByteRanges | None = None, is_preview: bool = False
    ) -> Iterator[pa.NativeFile]:
        """Open the decompressed content. Read errors become an `InputError` that names the file.

        `prefetch_ranges` lists the byte ranges to download ahead if the file is remote; the caller
        may extend it while the file is open. With `is_preview`, downloads are cached for reuse.
        """
        location, codec, remote = self.location, self._suffix_and_codec[1], None
        if self.is_compressed:
            prefetch_ranges = [self.member.byte_range if self.member else (0, self.size)]
        try:
            with contextlib.ExitStack() as stack:
                if location.is_local:
                    stream = stack.enter_context(pa.OSFile(os.fsencode(location.path)))
                else:
                    ranges = [] if prefetch_ranges is None else prefetch_ranges
                    size = self.stored_size
                    remote = RemoteStream(location, size, self.downloads, ranges, is_preview)
                    stream = pa.PythonFile(stack.enter_context(remote), mode="r")
                if self.member:
                    member = stack.enter_context(zipfile.ZipFile(stream).open(self.member.name))
                    stream = pa.PythonFile(member, mode="r")
                yield pa.CompressedInputStream(stream, codec) if codec else stream
        except Exception as error:
            self._check_unchanged()  # report a modification rather than its symptom
            if isinstance(error, MemoryError) or not isinstance(error, _READ_ERRORS):
                raise
            problem = "cannot be read; it may be truncated, damaged or protected"
            raise InputError(f"{self.name} {problem}: {error}") from None
        # Checking after the read also detects a modification during it.
        if remote is None or remote.has_fetched:
            self._check_unchanged()
