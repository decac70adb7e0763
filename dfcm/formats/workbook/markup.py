"""Sheet metadata that python-calamine does not report, and the size check before loading."""

from dataclasses import dataclass, field

from dfcm.errors import InputError
from dfcm.formats.workbook.cells import Cell, Position, format_reference
from dfcm.limits import MAX_CELLS_PER_VALUE, MAX_SHEET_CELLS, MAX_SPARSE_SHEET_CELLS


@dataclass
class Markup:
    merged_ranges: list[tuple[Position, Position]] = field(default_factory=list)  # inclusive
    hidden_rows: list[range] = field(default_factory=list)
    hidden_columns: list[range] = field(default_factory=list)
    overrides: dict[Position, Cell] = field(default_factory=dict)  # cells that calamine misreads


class SheetTooLargeError(InputError):
    """The bounding box of a sheet's values, which is allocated densely, exceeds a limit."""


def is_within_limits(cell_count: int, value_count: int) -> bool:
    limit = max(MAX_SPARSE_SHEET_CELLS, MAX_CELLS_PER_VALUE * value_count)
    return cell_count <= min(limit, MAX_SHEET_CELLS)


def check_extent(location: str, bottom: Position, right: Position, value_count: int) -> None:
    """Raise `SheetTooLargeError`, given the cells with the largest row and column index."""
    cell_count = (bottom[0] + 1) * (right[1] + 1)
    if is_within_limits(cell_count, value_count):
        return
    references = " and ".join(dict.fromkeys(map(format_reference, (right, bottom))))
    problem = f"of which only {value_count:,} have a value"
    if cell_count > MAX_SHEET_CELLS:
        problem = f"past the limit of {MAX_SHEET_CELLS:,}"
    extent = f"extends to cell {references}, and so spans {cell_count:,} cells, {problem}"
    remedy = "Delete any cell outside the table, or save the table as CSV."
    raise SheetTooLargeError(f"{location} {extent}. {remedy}")
