"""The first rows of a table's columns, and the column profiles that are known so far."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from dfcm.datasets.tables.chunks import read_span
from dfcm.datasets.tables.profiles import ColumnProfile, Profiler, Profiles
from dfcm.datasets.tables.schema import select_distinct_schemas
from dfcm.formats.source import ReadRequest, Source

PREVIEW_ROWS = 1000  # enough to decide most columns' roles, and quick to read
_MAX_BATCH_SIZE = 2**14  # bounds the memory of a long preview


def scan_columns(
    sources: Sequence[Source], names: list[str], batch_size: int, max_batches: int | None = None
) -> Iterator[tuple[Source, list[pa.Array]]]:
    """Yield unconverted batches of the columns `names`, from the files that have all of them."""
    request = ReadRequest((), names, batch_size, max_batches=max_batches, is_preview=True)
    for source in sources:
        keys = {key for key, _ in source.file.partition}
        if names and all(name in keys or source.columns.get(name) for name in names):
            for span in source.plan_spans(None, 1):
                yield from ((source, raw) for _, raw in read_span(source, span, request))


@dataclass(frozen=True)
class ProfileCache:
    """Each column's profile: of all rows if it is in `complete`, and otherwise of the first."""

    sources: Sequence[Source]
    complete: Profiles = field(default_factory=Profiles)
    previews: Profiles = field(default_factory=Profiles)  # computed on demand

    def _is_in_every_file(self, name: str) -> bool:
        return all(source.columns.get(name) for source in select_distinct_schemas(self.sources))

    def compute_preview(self, names: Sequence[str], row_count: int) -> Profiles:
        """Profile the first `row_count` rows. A column that some file lacks is read separately."""
        total = Profiles(dict.fromkeys(names, ColumnProfile()))
        size = min(row_count, _MAX_BATCH_SIZE)
        is_shared = {name: self._is_in_every_file(name) for name in names}
        shared = [name for name in names if is_shared[name]]
        for group in (shared, *([name] for name in names if not is_shared[name])):
            remaining = row_count
            for source, arrays in scan_columns(self.sources, group, size, -(-row_count // size)):
                profiler = Profiler(source, group)
                profiler.add([array[:remaining] for array in arrays])
                total += profiler.flush()
                if (remaining := remaining - len(arrays[0])) <= 0:
                    break
        return total

    def get(self, names: Sequence[str]) -> Profiles:
        """Return the profiles of `names`, previewing the columns that have none."""
        known = ChainMap(self.complete, self.previews)
        if unknown := [name for name in names if name not in known]:
            self.previews.update(self.compute_preview(unknown, PREVIEW_ROWS))
        return Profiles({name: known[name] for name in names})

    def list_incomplete(self, names: Iterable[str]) -> list[str]:
        """List those of `names` that a full pass can profile, and has not yet."""
        pending = (name for name in dict.fromkeys(names) if name not in self.complete)
        return list(filter(self._is_in_every_file, pending))
