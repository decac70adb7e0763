"""Grouping the spans of a table's files into chunks of about equal cost."""

from collections.abc import Sequence

from dfcm.datasets.tables.chunks import FileChunk, Part
from dfcm.datasets.tables.filters import Filter
from dfcm.datasets.tables.layout import TableLayout
from dfcm.execution import Dataset, Engine
from dfcm.formats.source import Source, Span

_MAX_OVERFILL = 1.25  # a chunk can exceed its target size by this factor, to avoid tiny remainders

# Opening a file costs about as much as decoding this many bytes.
_OPEN_COST = 2**17


def plan_dataset(
    sources: Sequence[Source],
    row_filter: Filter | None,
    engine: Engine,
    layout: TableLayout,
    split_text: bool,
) -> Dataset:
    """Plan the chunks without reading them. Costs are in decoded bytes."""
    row_bytes = layout.row_bytes
    # A narrow integer costs as much as the float64 that it is converted to.
    row_cost = max(row_bytes, 8 * layout.row_size)

    def estimate_cost(span: Span) -> int:
        return _OPEN_COST + (span.nbytes if span.n_rows is None else span.n_rows * row_cost)

    def choose_span_bytes(source: Source) -> int | None:
        if not source.file.downloads.supports_ranges:  # each task would download the whole file
            return None
        if source.is_quick_to_read:
            return target * row_bytes // row_cost
        return target if split_text else None

    unsplit = [span for source in sources for span in source.plan_spans(None, row_bytes)]
    target = engine.choose_chunk_bytes(sum(map(estimate_cost, unsplit)))
    budget = engine.get_cache_budget(sum(span.nbytes for span in unsplit))
    groups, group_cost = [list[Part]()], 0
    for source in sources:
        for span in source.plan_spans(choose_span_bytes(source), row_bytes):
            if group_cost and group_cost + estimate_cost(span) > _MAX_OVERFILL * target:
                groups.append([])
                group_cost = 0
            groups[-1].append((source, span))
            group_cost += estimate_cost(span)
    # If large files cannot be split, Arrow's thread pool parallelizes their decoding.
    use_threads = len(groups) < engine.threads and group_cost > 2 * target and engine.is_local
    chunks = [FileChunk(tuple(group), layout, budget, row_filter, use_threads) for group in groups]
    is_counted = not row_filter and all(span.n_rows is not None for span in unsplit)
    counts = [chunk.n_rows for chunk in chunks] if is_counted else None
    return Dataset(engine, chunks, counts, layout.width, layout.dtype, is_sparse=layout.is_sparse)
