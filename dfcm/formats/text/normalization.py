"""Rewriting irregular CSV records into the strict form that Arrow's parser expects.

This also detects errors that Arrow ignores, such as an unclosed quote that would consume the rest
of the file. The compiled functions read `text` at `src` and write `out` at `dst`.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from dfcm.numerics.jit import compiled, entry_point

OK, WRONG_WIDTH, OPEN_QUOTE, TEXT_AFTER_QUOTE, _INCOMPLETE = range(5)
_QUOTE, _SPACE, _TAB, _LF, _CR = b'" \t\n\r'
_Array: TypeAlias = np.ndarray


class NormalizedBlock(NamedTuple):
    text: np.ndarray
    consumed_bytes: int  # length of the complete, valid records at the start of the input
    row_offsets: np.ndarray  # offset in the input of each row of `text`
    status: int
    error_offset: int
    n_fields: int  # fields read from the invalid record


@compiled
def _skip_padding(text: _Array, src: int, delimiter: int) -> int:
    while src < len(text) and (text[src] == _SPACE or (text[src] == _TAB and delimiter != _TAB)):
        src += 1
    return src


@compiled
def _copy_quoted(text: _Array, src: int, out: _Array, dst: int) -> int:
    """Copy the quoted field at `src` and return its length, or 0 if the quote is not closed."""
    out[dst] = _QUOTE
    is_open, end = True, src + 1
    while end < len(text) and (is_open or text[end] == _QUOTE):
        is_open ^= text[end] == _QUOTE
        out[dst + end - src] = text[end]
        end += 1
    return 0 if is_open else end - src


@compiled
def _copy_record(
    text: _Array, src: int, out: _Array, dst: int, layout: tuple[int, int, bool], is_stop: _Array
) -> tuple[int, int, int, int, int]:
    """Copy the first `width` fields of a record. `is_stop[byte]` is True if `byte` ends a field.

    Returns the status, the new `src` and `dst`, and the number of fields with and without the
    trailing empty ones.
    """
    delimiter, width, skips_empty = layout
    n_fields = n_used = 0
    while True:
        src = _skip_padding(text, src, delimiter)
        begin = end = dst + (0 < n_fields < width)
        if src < len(text) and text[src] == _QUOTE:
            length = _copy_quoted(text, src, out, begin)
            if length == 0:
                return OPEN_QUOTE, src, dst, n_fields, n_used
            opening, end, src = src, begin + length, _skip_padding(text, src + length, delimiter)
            is_delimited = delimiter == _SPACE and src > opening + length
            if src < len(text) and not is_stop[text[src]] and not is_delimited:
                return TEXT_AFTER_QUOTE, opening, dst, n_fields, n_used
            is_empty, is_absent = length == 2 and width > 1, False
        else:
            # Unsigned indexes avoid Numba's check for negative ones.
            while src < len(text) and not is_stop[text[np.uintp(src)]]:
                out[np.uintp(end)] = text[np.uintp(src)]
                src, end = src + 1, end + 1
            while end > begin and (out[end - 1] == _SPACE or out[end - 1] == _TAB):
                end -= 1
            is_empty = is_absent = end == begin
        if not (is_absent and skips_empty):
            if n_fields < width:
                if n_fields:
                    out[dst] = delimiter
                dst = end
            n_fields += 1
            n_used = n_used if is_empty else n_fields
        if src == len(text):
            return _INCOMPLETE, src, dst, n_fields, n_used
        if text[src] == _LF or text[src] == _CR:
            return OK, src + 1, dst, n_fields, n_used
        src += delimiter != _SPACE


@entry_point()
def _copy_records(
    text: _Array, out: _Array, row_offsets: _Array, is_stop: _Array, delimiter: int, width: int
) -> tuple[int, int, int, int, int, int]:
    src = dst = n_rows = int(np.intp(0))  # a literal 0 would compile another specialization
    while src < len(text):
        layout = (delimiter, width, delimiter == _SPACE)
        status, next_src, end, n_fields, n_used = _copy_record(text, src, out, dst, layout, is_stop)
        if status == OK and n_used > width and delimiter == _TAB:
            # Retry without empty fields, in case repeated tabs align the columns.
            packed = (delimiter, width, True)
            _, _, end, n_nonempty, _ = _copy_record(text, src, out, dst, packed, is_stop)
            if n_nonempty == width:
                n_fields = n_used = width
        if status == _INCOMPLETE:
            break
        if status != OK:
            return src, dst, n_rows, status, next_src, n_fields
        if n_used or n_fields >= max(width, 2):  # keep rows of empty fields, but not blank lines
            if n_fields < width or n_used > width:
                return src, dst, n_rows, WRONG_WIDTH, src, n_fields
            out[end], row_offsets[n_rows] = _LF, src
            dst, n_rows = end + 1, n_rows + 1
        src = next_src
    return src, dst, n_rows, OK, src, width


def normalize_block(block: bytes, delimiter: str, width: int) -> NormalizedBlock:
    """Remove blank lines, padding and trailing delimiters, and check quotes and field counts."""
    is_stop = np.zeros(256, bool)
    is_stop[[_LF, _CR, ord(delimiter), _TAB if delimiter == " " else _LF]] = True
    text, out = np.frombuffer(block, np.uint8), np.empty(len(block) + 2, np.uint8)
    offsets = np.empty(len(block) // max(width, 2) + 1, np.int32)
    src, dst, n_rows, *error = _copy_records(text, out, offsets, is_stop, ord(delimiter), width)
    return NormalizedBlock(out[:dst], src, offsets[:n_rows], *error)
