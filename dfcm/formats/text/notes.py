"""Detection of notes below a table, such as a source line or footnotes."""

import csv
import re
from collections.abc import Sequence

from dfcm.formats.text import numbers
from dfcm.formats.text.records import WHITESPACE

# Only the end of a table is searched, so that the cost does not depend on its size.
MAX_NOTE_ROWS = 50
_TAIL_BYTES = 2**14
_match_note_prefix = re.compile(r"(?i)[!*†©]|# |(?:data )?(?:sources?|(?:foot)?notes?) ?:").match


def count_note_rows(rows: Sequence[Sequence[str]], column_count: int) -> int:
    """Return how many of the last `rows` are notes, with the blank rows among and after them.

    Notes are rows of prose. The first has a prefix such as `Source:`, or follows a blank row.
    """
    note_count = 0
    for index in reversed(range(len(rows))):
        if not (cells := [cell for cell in rows[index] if cell]):
            continue
        # An unquoted sentence is split at its commas.
        is_one_cell = len(cells) == 1 or len(rows[index]) != column_count
        if not is_one_cell or any(map(numbers.has_number, cells)):
            break
        follows_blank_row = index > 0 and not any(rows[index - 1])
        if _match_note_prefix(cells[0]) or (follows_blank_row and " " in " ".join(cells)):
            note_count = len(rows) - index
    return note_count


def strip_notes(block: bytes, delimiter: str, column_count: int) -> bytes:
    """Return the last `block` of a text file without the notes at its end."""
    end = len(block.rstrip(b" \t\r\n" + delimiter.encode()))
    end += sum(map(len, block[end:].splitlines()[:1]))  # include the last line's empty fields
    start = max(end - _TAIL_BYTES, 0)
    lines = block[start:end].splitlines(keepends=True)[start > 0 :][-MAX_NOTE_ROWS:]
    rows: list[list[str]] = []
    for line in reversed(lines):
        text = line.decode(errors="replace").strip("\r\n")
        if text.count('"') % 2:  # part of a field with line breaks
            break
        if delimiter == WHITESPACE:
            cells = [text] if _match_note_prefix(text.strip('"')) else text.split()
        else:
            cells = next(csv.reader([text], delimiter=delimiter), [])
        rows.insert(0, [cell.strip(' \t"') for cell in cells])
        if any(map(numbers.has_number, rows[0])):
            break
    note_count = count_note_rows(rows, column_count)
    return block[: end - sum(map(len, lines[-note_count:]))] if note_count else block
