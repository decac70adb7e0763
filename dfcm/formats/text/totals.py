"""Detection of rows of totals, subtotals or means, which must not be clustered.

A label alone is never sufficient: the row's numbers must also be consistent with the other rows.
"""

import itertools
import re
from collections.abc import Callable, Iterable

import numpy as np

from dfcm.formats.text.dropped_lines import format_option

_GetLine = Callable[[int], bytes]
_ReadRows = Callable[[], Iterable[np.ndarray]]

_MAX_SUMMARY_ROWS = 3  # a table may end with a total, a mean and a count
_MIN_ADDENDS = 4  # with fewer rows, one too often equals the sum of the others by chance
# A total of unrounded values differs a little from the total of the rounded ones.
_SUM_TOLERANCE = 1e-3
_MEAN_TOLERANCE = 0.01  # in standard deviations
_TOTAL = r"(?:grand |sub)?totals?|sum|summe|gesamt|totale?|totaal"
_MEAN = r"average|avg|mean|mittelwert|moyenne"

# These limits bound the cost of the search for subtotals, which runs on every text file.
_MAX_GROUP_ROWS, _MAX_SUBTOTAL_COLUMNS, _MAX_CANDIDATES = 4096, 16, 8
_MIN_UNLABELED_SUBTOTALS = 4  # fewer may be coincidences, unless they cover the entire table
# Unlike the label of a last row, that of a subtotal may include its group's name.
_search_subtotal_label = re.compile(
    rf"(?i)\b(?:{_TOTAL}|{_MEAN}|zwischensumme|ergebnis|result)\b".encode()
).search


def _has_label(words: str, line: bytes) -> bool:
    """Whether a field of `line` matches the pattern `words`, ignoring case."""
    cell = rf'(?<![^\s,;|"])({words}):?"? *([,;|\t\r\n]| [-\d]|$)'
    return bool(re.search(cell.encode(), line, re.IGNORECASE))


def _is_majority(matches: np.ndarray, row: np.ndarray, min_count: int) -> bool:
    """Whether at least `min_count`, and half, of the non-missing cells of `row` match."""
    return bool(matches.sum() >= max(min_count, np.count_nonzero(~np.isnan(row)) / 2))


def _get_rounding_error(row: np.ndarray) -> np.ndarray:
    """Return half a unit in the last decimal place of each number."""
    places = [len(np.format_float_positional(x, trim="-").partition(".")[2]) for x in row]
    return np.maximum(0.5 * 10.0 ** -np.array(places), 1e-9 * np.abs(row))


def _sum_columns(batches: Iterable[np.ndarray]) -> np.ndarray:
    """Return each column's sum and count of non-missing values, with shape (2, n_columns)."""
    parts = [(np.nansum(values, axis=0), (~np.isnan(values)).sum(axis=0)) for values in batches]
    return np.sum(parts, axis=0)


def _find_grand_total(
    values: np.ndarray, get_line: _GetLine, read_all_rows: _ReadRows | None
) -> int | None:
    """Return the index of a total or mean among the last rows of `values`, or in the first."""
    nonempty = np.flatnonzero(~np.isnan(values).all(axis=1)).tolist()
    last, totals = nonempty[1:][-_MAX_SUMMARY_ROWS:], None
    for index in last + nonempty[:1] * bool(last and not read_all_rows):
        # The aggregated rows end at this row, or at another summary row above it.
        excluded = [slice(stop, None) for stop in last if stop <= index] or [slice(index + 1)]
        row, others = values[index], values[:index] if index in last else values[index + 1 :]
        is_total, is_mean = (_has_label(words, get_line(index)) for words in (_TOTAL, _MEAN))
        # Without this condition, the second of two huge sentinels would match the column's sum.
        is_large = _is_above_max(row, others)
        if is_total and _is_majority(is_large, row, 1):  # subtotals above would distort the sum
            return index
        # An unlabeled mean must have so many digits that no data row would match it by chance.
        other_sums, other_counts = _sum_columns([others])
        means, rounding_error = other_sums / other_counts, _get_rounding_error(row)
        tolerance = _MEAN_TOLERANCE * np.sqrt(np.nansum((others - means) ** 2, 0) / other_counts)
        is_precise = rounding_error < tolerance
        is_central = _is_majority(is_precise & (np.abs(row - means) < 5 * tolerance), row, 3)
        if not (is_total or is_mean or is_central or _is_majority(is_large, row, 2)):
            continue
        if totals is None:
            totals = _sum_columns(read_all_rows() if read_all_rows else [values])
        for sums, counts in (totals - _sum_columns([values[rows]]) for rows in excluded):
            equals_sum = (np.abs(row - sums) <= _SUM_TOLERANCE * np.abs(row)) & (row != 0)
            is_large_sum = equals_sum & is_large & (counts >= _MIN_ADDENDS)
            equals_mean = np.abs(row * counts - sums) <= rounding_error * counts
            if is_total and (is_large_sum.any() or _is_majority(equals_sum, row, 1)):
                return index
            if _is_majority(is_large_sum, row, 2) or _is_majority(equals_mean & is_precise, row, 3):
                return index
            if (is_total or is_mean) and _is_majority(equals_mean & (row % 1 > 0), row, 1):
                return index
    return None


def _match_aggregates(group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compare each row of `group` but the first with the rows above it.

    Returns whether most of its numbers are their sums or means, and which of them are sums.
    """
    # Columns are contiguous here, which makes the running sums several times faster.
    columns = np.array(group.T, float, order="C")
    is_missing = np.isnan(columns)
    counts = np.arange(1.0, len(group))
    if is_missing.any():
        columns[is_missing], counts = 0, counts - is_missing.cumsum(axis=1)[:, :-1]
    cells, sums = columns[:, 1:], columns.cumsum(axis=1)[:, :-1]
    tolerance = _SUM_TOLERANCE * np.abs(cells)
    is_sum = np.abs(cells - sums) < tolerance
    is_match = is_sum | (np.abs(cells - sums / counts) < tolerance)
    match_counts, nonzero_counts = (x.sum(axis=0, dtype=np.int8) for x in (is_match, cells != 0))
    return (2 * match_counts >= nonzero_counts) & (match_counts > 0), is_sum.T


def _is_above_max(row: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Whether each cell of `row` is clearly larger in magnitude than its column in `others`."""
    return np.abs(row) > np.fmax.reduce(np.abs(others)) * (1 + 10 * _SUM_TOLERANCE)


def _find_labeled_subtotals(values: np.ndarray, has_label: Callable[[int], bool]) -> list[int]:
    """Return the labeled rows that aggregate their groups, provided that most of them do."""
    labeled = list(filter(has_label, range(len(values))))
    subtotals: list[int] = []
    match_count = group_count = matched_row_count = 0
    for previous, index in itertools.pairwise([-1, *labeled]):
        row, group = values[index], values[previous + 1 : index]
        if not len(group):  # the total of an outer group follows an inner one's
            is_outer = _is_majority(np.abs(row) >= np.abs(values[previous]), row, 1)
            is_subtotal = is_outer and subtotals[-1:] == [previous]
        else:
            is_match = bool(_match_aggregates(values[previous + 1 : index + 1])[0][-1])
            is_above_max = _is_above_max(row, group)
            is_subtotal = is_match or _is_majority(is_above_max, row, 1)
            # Small integers often equal a mean by chance, and a single row is its own sum.
            is_evidence = is_match and len(group) > 1 and bool((is_above_max | (row % 1 > 0)).any())
            match_count += is_evidence
            matched_row_count += len(group) * is_evidence
            group_count += len(group) > 1 or not is_match
        subtotals += [index] * is_subtotal
    is_certain = 2 * match_count > group_count and 2 * len(subtotals) > len(labeled)
    return subtotals if is_certain and matched_row_count >= _MIN_ADDENDS else []


def _find_subtotals(values: np.ndarray, has_label: Callable[[int], bool]) -> list[int]:
    """Return the indexes of the rows that each aggregate the rows since the previous one."""
    values, subtotals, start = values[:, :_MAX_SUBTOTAL_COLUMNS], list[int](), 0
    while True:
        group = values[start : start + _MAX_GROUP_ROWS]
        is_match, is_sum = _match_aggregates(group)
        matches = (np.flatnonzero(is_match)[:_MAX_CANDIDATES] + 1).tolist()
        # Labels are slow to read, so the first group must show that there are any.
        is_labeled = start == 0 and any(map(has_label, matches))
        if is_labeled and (labeled := _find_labeled_subtotals(values, has_label)):
            return labeled
        for index in (index for index in matches if index > 2):
            if (is_sum[index - 1] & _is_above_max(group[index], group[:index])).sum() > 1:
                break
        else:
            break
        subtotals.append(start + index)
        start += index + 1
    covers_table = len(subtotals) > 1 and start >= len(values) - _MAX_SUMMARY_ROWS
    return subtotals if covers_table or len(subtotals) >= _MIN_UNLABELED_SUBTOTALS else []


def find_total_rows(
    values: np.ndarray, get_line: _GetLine, read_all: _ReadRows | None = None, is_last: bool = True
) -> list[int]:
    """Return the ascending indexes of the subtotals and totals among `values`.

    `get_line` returns a row's text, for its label. `is_last` is True if `values` end the table.
    `read_all` is needed if they do not also start it, and is called only for a likely total.
    """

    def has_label(index: int) -> bool:
        return bool(_search_subtotal_label(get_line(index)))

    last = len(values) - 1
    with np.errstate(all="ignore"):
        rows = _find_subtotals(values, has_label)
        # A pivot table has each subtotal above its group, so the first row is a large one.
        is_candidate = is_last and not rows and last > 2
        if is_candidate and _is_majority(_is_above_max(values[0], values[1:4]), values[0], 2):
            reversed_rows = _find_subtotals(values[::-1], lambda index: has_label(last - index))
            rows = [last - index for index in reversed_rows]
        if is_last:
            remaining = values.copy() if rows else values
            remaining[rows] = np.nan
            grand_total = _find_grand_total(remaining, get_line, read_all)
            rows += [] if grand_total is None else [grand_total]
    return sorted(rows)


def describe_totals(option: str | None, line_indexes: list[int]) -> str:
    """Return the problem and the remedy for the first of these lines of totals."""
    flag, other_count = format_option(option, line_indexes), len(line_indexes) - 1
    subject = f", as do {other_count:,} more. Remove them" if other_count else ". Remove it"
    return f"this looks like a row of totals, not of data{subject}, or pass {flag}."
