"""Numeric columns that are not measurements: row counters, ids, codes, years and times.

A column is dropped if its name and all of its values agree on what it is, or if the values alone
prove it. No rule depends on the order of the rows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dfcm.datasets.tables.names import Evidence, NameEvidence
from dfcm.datasets.tables.profiles import ColumnProfile

ROW_NUMBER, ID, CODE = "a row number", "an id", "a code"


class _TimeRange(NamedTuple):
    """The range of plausible times in one numeric encoding."""

    reason: str
    wide: tuple[float, float]  # sufficient under a name that says "time"
    recent: tuple[float, float]  # required under a name that only suggests one


_YEARS = _TimeRange("a year", (1500, 2100), (1900, 2040))
_SPREADSHEET_DAYS = _TimeRange("a date", (15_000, 60_000), (36_500, 47_500))
_UNIX_TIMES = [
    _TimeRange("a timestamp", (3e8 * unit, 2.6e9 * unit), (7e8 * unit, 2e9 * unit))
    for unit in (1, 1e3, 1e6, 1e9)
]
_COMPACT_DATES = 1500_01_01, 2100_12_31

_MAX_OUTLYING_FRACTION = 0.01  # sentinels and typos among times
_MIN_COUNTER_FRACTION = 0.9  # a counter has gaps where rows were deleted or are blank
# Sample sizes below which measurements could show a pattern by chance.
_MIN_ROWS_IN_RANGE, _MIN_DISTINCT_ROWS = 20, 100
_MIN_EXPECTED_COLLISIONS = 3
_MIN_CODE_DIGITS = 5
# The minimum length of a counter, by name evidence: in one run, and if it restarts at 0 or 1.
_MIN_COUNTER_LENGTH = {Evidence.NONE: 50, Evidence.WEAK: 10, Evidence.STRONG: 2}
_MIN_RESTARTING_LENGTH = {Evidence.NONE: 1000, Evidence.WEAK: 50, Evidence.STRONG: 5}


@dataclass(frozen=True)
class NumericColumn:
    """The evidence about one numeric column."""

    name: NameEvidence
    profile: ColumnProfile
    is_first: bool  # in its table, where row numbers usually are
    is_only_feature: bool

    def find_drop_reason(self, omits_codes: bool) -> str | None:
        """Return why the column is not a feature, or None."""
        values = self.profile.numbers
        if not values.count or (values.minimum >= 0 and values.maximum <= 1):  # flags, fractions
            return None
        if values.is_integral and self.name.identifier == Evidence.STRONG:
            return ID
        if values.is_integral and self._is_counter():
            return ROW_NUMBER
        if values.is_distinct and self._is_distinct_by_design():
            return ID
        if not omits_codes or self.is_only_feature:
            return None
        return CODE if values.is_integral and self._is_code() else self._find_time_reason()

    def can_be_dropped(self, omits_codes: bool) -> bool:
        """For a profile of some rows: whether any other rows could give a drop reason."""
        values, name = self.profile.numbers, self.name
        may_be_label = (
            values.is_distinct
            or (self.is_first and values.minimum >= 0)
            or name.identifier
            or name.counter
            or (omits_codes and (name.code or self._get_fixed_width() >= _MIN_CODE_DIGITS))
        )
        if values.is_integral and may_be_label:
            return True
        ranges = [bounds for _, bounds in self._list_time_ranges()] if omits_codes else []
        return any(values.count_outside(*bounds) < np.inf for bounds in ranges) or (
            omits_codes and self._are_compact_dates() and values.maximum >= _COMPACT_DATES[0]
        )

    def _is_counter(self) -> bool:
        values, evidence = self.profile.numbers, self.name.counter
        # A ranking of some rows is consecutive too, but leaves the other rows empty.
        filled_fraction = values.count / self.profile.row_count
        if min(values.consecutive_fraction, filled_fraction) < _MIN_COUNTER_FRACTION:
            return False
        if not evidence and self.profile.cells.number_count < self.profile.cells.total:
            return False  # a generated counter has no typos
        starts_table = values.minimum in (0, 1) and (self.is_first or evidence)
        if values.is_distinct and (evidence or not self.is_only_feature):
            evidence = max(evidence, Evidence.WEAK) if starts_table else evidence
            return values.count >= _MIN_COUNTER_LENGTH[evidence]
        # In concatenated tables, no number is more frequent than a smaller one.
        is_decreasing = (np.diff(values.sample.counts) <= 0).all()
        is_long = values.maximum >= _MIN_RESTARTING_LENGTH[evidence]
        return bool(starts_table and is_decreasing and is_long)

    def _is_distinct_by_design(self) -> bool:
        values, name = self.profile.numbers, self.name
        expected_collisions = values.count**2 / (2 * (values.maximum - values.minimum + 1))
        return values.count > 1 and bool(
            name.identifier
            or self._is_zero_padded(3)
            or (name.counter == Evidence.STRONG and values.count >= _MIN_DISTINCT_ROWS)
            or (name.counter and expected_collisions >= _MIN_EXPECTED_COLLISIONS)
        )

    def _get_fixed_width(self) -> int:
        """Return the number of digits if all text cells have the same, else 0."""
        widths = self.profile.cells.count_by_length("digits")
        return next(iter(widths)) if len(widths) == 1 else 0

    def _is_zero_padded(self, min_width: int) -> bool:
        """Numbers are not written with leading zeros, so such text is a label."""
        has_zeros = any(cell_type.starts_with_zero for cell_type in self.profile.cells.types)
        return has_zeros and self._get_fixed_width() >= min_width

    def _is_code(self) -> bool:
        values = self.profile.numbers
        low, high = (len(str(int(value))) for value in (values.minimum, values.maximum))
        has_fixed_width = low == high >= _MIN_CODE_DIGITS
        return (
            self.name.code == Evidence.STRONG
            or (self.name.code == Evidence.WEAK and has_fixed_width)
            or self._is_zero_padded(_MIN_CODE_DIGITS)
        )

    def _list_time_ranges(self) -> list[tuple[str, tuple[float, float]]]:
        """List the encodings that the name allows, each with its reason and bounds."""
        is_integral = self.profile.numbers.is_integral
        candidates = [(_YEARS, self.name.year)] if is_integral else []
        candidates += [(x, self.name.time) for x in _UNIX_TIMES]
        if is_integral or self.name.time == Evidence.STRONG:
            candidates.append((_SPREADSHEET_DAYS, self.name.time))
        return [
            (times.reason, times.wide if evidence == Evidence.STRONG else times.recent)
            for times, evidence in candidates
            if evidence
        ]

    def _are_compact_dates(self) -> bool:
        """Whether the values, outliers aside, spell dates as 20240131 does."""
        values, (low, high) = self.profile.numbers, _COMPACT_DATES
        sample = values.sample.values
        dates = sample[(sample >= low) & (sample <= high)]
        months, days = dates // 100 % 100, dates % 100
        are_valid = ((months >= 1) & (months <= 12) & (days >= 1) & (days <= 31)).all()
        return bool(values.is_integral and are_valid and values.count_outside(low, high) < np.inf)

    def _find_time_reason(self) -> str | None:
        values = self.profile.numbers
        ranges = self._list_time_ranges()
        # Measurements with a wide range would not all end in a valid month and day.
        is_evident = values.count >= _MIN_ROWS_IN_RANGE and values.maximum - values.minimum > 31
        if (self.name.time or is_evident) and self._are_compact_dates():
            ranges.append(("a date", _COMPACT_DATES))
        is_named = Evidence.STRONG in (self.name.year, self.name.time)
        if values.count < _MIN_ROWS_IN_RANGE and not is_named:
            return None
        max_outlying = _MAX_OUTLYING_FRACTION * values.count
        matches = (name for name, bounds in ranges if values.count_outside(*bounds) <= max_outlying)
        return next(matches, None)
