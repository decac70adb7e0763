"""`--drop-lines`: excluding lines of a text file, or rows of a sheet, from the table.

Line indexes are 0-based here, and 1-based in the option.
"""

import sys
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

END_OF_FILE = sys.maxsize
_BLOCK_BYTES = 2**21  # bounds the memory of a scan for line offsets


def parse_line_ranges(option: str | None) -> list[range]:
    """Return the line indexes that a value such as `2,5-7,60-` names."""
    ranges = []
    for item in option.split(",") if option else ():
        first, dash, last = item.partition("-")
        ranges.append(range(int(first) - 1, int(last or END_OF_FILE) if dash else int(first)))
    return ranges


def build_line_mask(option: str | None, line_count: int) -> np.ndarray:
    """Return whether each of the first `line_count` lines is dropped."""
    is_dropped = np.zeros(line_count, bool)
    for lines in parse_line_ranges(option):
        is_dropped[lines.start : lines.stop] = True
    return is_dropped


def format_option(option: str | None, line_indexes: Iterable[int]) -> str:
    """Return the flag that drops `line_indexes` as well as the lines in `option`."""
    items = [*filter(None, [option]), *(str(index + 1) for index in line_indexes)]
    return f"--drop-lines {','.join(items)}"


def suggest_dropping(option: str | None, line_index: int, subheader: range) -> str:
    """Return the remedy for an invalid line. `subheader` has the text lines below the header."""
    if line_index in subheader:
        return f" For a second header row or units, pass {format_option(option, subheader)}."
    return f" If the row is not data, pass {format_option(option, [line_index])}."


def find_byte_ranges(stream: pa.NativeFile, option: str | None) -> list[range]:
    """Return the byte offsets of the dropped lines. Reading stops after the last of them."""
    ranges = parse_line_ranges(option)
    bounds = {bound for lines in ranges for bound in (lines.start, lines.stop)}
    pending = sorted(bounds - {END_OF_FILE}, reverse=True)
    offsets = dict.fromkeys(bounds, END_OF_FILE)
    line_index, offset, remainder = 0, 0, b""
    while pending and (block := stream.read(_BLOCK_BYTES)):
        # The last line may continue in the next block, if only with the LF of a CRLF.
        *lines, remainder = (remainder + block).splitlines(keepends=True)
        starts = np.cumsum([offset, *map(len, lines)])
        while pending and pending[-1] < line_index + len(starts):
            bound = pending.pop()
            offsets[bound] = int(starts[bound - line_index])
        line_index, offset = line_index + len(lines), int(starts[-1])
    return [range(offsets[lines.start], offsets[lines.stop]) for lines in ranges]


def blank_byte_ranges(block: bytes, offset: int, byte_ranges: Sequence[range]) -> bytes:
    """Overwrite dropped bytes with line breaks, which parsers skip. Offsets stay valid."""
    if not byte_ranges:
        return block
    content = np.frombuffer(block, np.uint8).copy()
    for dropped in byte_ranges:
        content[max(dropped.start - offset, 0) : max(dropped.stop - offset, 0)] = ord("\n")
    return content.tobytes()
