"""Row indices in the unfiltered input, for the output of a job that uses `--where`."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dfcm.datasets.tables.chunks import FileChunk, Part
from dfcm.datasets.tables.layout import TableLayout
from dfcm.datasets.tables.table import Table
from dfcm.execution import NO_CACHE, Dataset, Engine
from dfcm.formats.source import Span


def add_row_offsets(table: Table, chunks: Sequence[FileChunk], engine: Engine) -> list[FileChunk]:
    """Return `chunks` with the index of each part's first row.

    This opens the files that the filter skips, and counts the rows of all text files.
    """
    planned, parts = dict[str, list[Span]](), list[Part]()
    for source, span in itertools.chain.from_iterable(chunk.parts for chunk in chunks):
        planned.setdefault(source.cache_key, []).append(span)
    for source in table.open_unfiltered_sources():
        spans = planned.get(source.cache_key) or source.plan_spans(None, 1)
        spans = sorted([*spans, *source.list_skipped_spans()], key=lambda span: span.start)
        parts += [(source, span) for span in spans]
    layout, known_counts = TableLayout((), np.dtype(float)), [span.n_rows for _, span in parts]
    counts = None if None in known_counts else [count or 0 for count in known_counts]
    part_chunks = [FileChunk((part,), layout, NO_CACHE) for part in parts]
    starts = Dataset(engine, part_chunks, counts, 0, layout.dtype).count_rows().starts
    offsets = {(x.cache_key, span): start for (x, span), start in zip(parts, starts, strict=False)}
    return [replace(c, row_offsets=[offsets[x.cache_key, s] for x, s in c.parts]) for c in chunks]
