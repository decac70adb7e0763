"""A stream over a remote file that downloads each byte about once.

fsspec's cache reads far ahead and discards the excess at the next seek. Here the caller lists the
byte ranges that it will read, and only those are prefetched.
"""

import bisect
import collections
import io
import threading
from dataclasses import dataclass, field
from typing import IO, NamedTuple

from dfcm.execution import SpillFile
from dfcm.io.location import Location

ByteRanges = list[tuple[int, int]]
"""(start, stop) offsets in ascending order."""

REQUEST_BYTES = 8 * 2**20  # large enough to amortize the latency of a request
_PREVIEW_REQUEST_BYTES = 2**17  # a preview needs only the first rows
_MAX_PREFETCHED_BYTES = 3 * REQUEST_BYTES  # bounds the memory of one stream
_MAX_PREVIEW_BYTES = 64 * 2**20  # bounds the disk cache of one file


class _Segment(NamedTuple):
    start: int
    stop: int
    spill_offset: int


@dataclass
class Downloads:
    """The disk cache of one remote file: the segments read by previews, or the entire file."""

    spill_file: SpillFile
    supports_ranges: bool = True  # False if the HTTP server does not support Range requests
    has_volatile_date: bool = False  # the HTTP server changes Last-Modified on every response
    segments: list[_Segment] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def __reduce__(self) -> tuple[type, tuple[SpillFile, bool, bool]]:
        return Downloads, (self.spill_file, self.supports_ranges, self.has_volatile_date)

    @property
    def nbytes(self) -> int:
        return sum(segment.stop - segment.start for segment in self.segments)

    def add(self, start: int, content: bytes) -> None:
        offset, size = self.spill_file.write([memoryview(content)])
        bisect.insort(self.segments, _Segment(start, start + size, offset))

    def fetch_all(self, location: Location) -> None:
        """Download the entire file without Range requests."""

        def fetch() -> None:
            self.segments, start = [], 0
            with location.filesystem.open(location.path, "rb", block_size=0) as stream:
                while content := stream.read(REQUEST_BYTES):
                    self.add(start, content)
                    start += len(content)

        self.supports_ranges = False
        location.retry(fetch)


@dataclass(eq=False, repr=False)
class RemoteStream(io.RawIOBase):
    """A seekable stream. With `is_preview`, fetched bytes are cached for the first full pass."""

    location: Location
    size: int
    downloads: Downloads
    prefetch_ranges: ByteRanges
    is_preview: bool
    position: int = 0
    has_fetched: bool = False
    _prefetched: collections.deque[tuple[int, bytes]] = field(default_factory=collections.deque)
    _remote: IO[bytes] | None = None  # opened by the first fetch

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def close(self) -> None:
        if self._remote is not None:
            self._remote.close()
        super().close()

    def read(self, size: int | None = -1) -> bytes:
        stop = self.size if size is None or size < 0 else min(self.position + size, self.size)
        parts = []
        while self.position < stop:
            with self.location.wrap_errors("read"):
                part = self._read_partial(self.position, stop)
            if not part:
                raise EOFError("the file ends early")
            parts.append(part)
            self.position += len(part)
        return b"".join(parts)

    def _read_partial(self, start: int, stop: int) -> bytes:
        """Return a prefix of the range from memory, the disk cache or a new request."""
        for offset, content in reversed(self._prefetched):
            if offset <= start < offset + len(content):
                return content[start - offset : stop - offset]
        downloads, limit = self.downloads, self.size
        with downloads.lock:
            if not (downloads.supports_ranges or downloads.segments):
                self.has_fetched = True
                downloads.fetch_all(self.location)
            for segment in downloads.segments:
                if segment.start <= start < segment.stop:
                    offset = segment.spill_offset + start - segment.start
                    return downloads.spill_file.read(offset, min(stop, segment.stop) - start)
                limit = min(limit, segment.start) if segment.start > start else limit
        if not downloads.supports_ranges:
            return b""
        fetch_stop = min(max(stop, self._take_prefetch_range(start)), limit)
        try:
            content = self.location.retry(lambda: self._fetch(start, fetch_stop))
        except ValueError:  # raised by fsspec if an HTTP server ignores the Range header
            if not self.location.is_http:
                raise
            with downloads.lock:
                downloads.fetch_all(self.location)
            return self._read_partial(start, stop)
        if self.is_preview and downloads.nbytes < _MAX_PREVIEW_BYTES:
            with downloads.lock:
                downloads.add(start, content)
        elif start + len(content) > stop:
            self._prefetched.append((start, content))
            while sum(len(data) for _, data in self._prefetched) > _MAX_PREFETCHED_BYTES:
                self._prefetched.popleft()
        return content[: stop - start]

    def _take_prefetch_range(self, start: int) -> int:
        """Return the offset to prefetch up to, and remove that range from `prefetch_ranges`."""
        ranges = self.prefetch_ranges
        index = bisect.bisect_right(ranges, start, key=lambda pair: pair[0]) - 1
        if index < 0 or start >= ranges[index][1]:
            return start
        first, end = ranges[index]
        stop = min(end, start + (_PREVIEW_REQUEST_BYTES if self.is_preview else REQUEST_BYTES))
        ranges[index : index + 1] = [(a, b) for a, b in ((first, start), (stop, end)) if a < b]
        return stop

    def _fetch(self, start: int, stop: int) -> bytes:
        self.has_fetched = True
        if self._remote is None:
            (filesystem := self.location.filesystem).invalidate_cache()
            self._remote = filesystem.open(self.location.path, "rb", cache_type="none")
        self._remote.seek(start)
        return self._remote.read(stop - start)
