"""Column statistics that add over batches, and so do not depend on row order or file splits."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from dfcm.datasets.tables.conversion import convert_to_numbers
from dfcm.datasets.tables.layout import parse_numeric_sentinels
from dfcm.execution import mask_sentinels
from dfcm.formats.arrow_types import get_storage_type, is_number, is_text
from dfcm.formats.source import Source
from dfcm.formats.text import numbers
from dfcm.formats.text.cells import CellCounts, CellType, get_buffers

# Distinct values at either end that may be sentinels or typos, such as 0 and 9999 among years.
_MAX_OUTLYING_VALUES = 10
# Integers are sampled in blocks, so that the sample shows whether they are consecutive.
_BLOCK_SIZE, _SAMPLED_BLOCKS = 16, 256
_JOINED_BYTES = 2**20  # batches are concatenated up to this size before they are profiled
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing


class Histogram(NamedTuple):
    """Distinct values in ascending order, each with its count."""

    values: np.ndarray = np.empty(0, np.int64)
    counts: np.ndarray = np.empty(0, np.int64)

    def merge(self, other: "Histogram") -> "Histogram":
        values, indices = np.unique(np.append(self.values, other.values), return_inverse=True)
        counts = np.bincount(indices, np.append(self.counts, other.counts))
        return Histogram(values, counts.astype(np.int64))

    def select_extremes(self) -> "Histogram":
        end_size = _MAX_OUTLYING_VALUES + 1
        if len(self.values) <= 2 * end_size:
            return self
        ends = np.r_[:end_size, -end_size:0]
        return Histogram(self.values[ends], self.counts[ends])

    def sample_blocks(self) -> "Histogram":
        """Keep the blocks with the smallest hashes. Each sampled value has its exact count."""
        blocks = (self.values // _BLOCK_SIZE).astype(np.uint64)
        hashes = blocks * _HASH_MULTIPLIER
        block_hashes = hashes[np.flatnonzero(np.diff(blocks))]
        if len(block_hashes) < _SAMPLED_BLOCKS:
            return self
        threshold = np.partition(np.append(block_hashes, hashes[-1]), _SAMPLED_BLOCKS - 1)
        is_sampled = hashes <= threshold[_SAMPLED_BLOCKS - 1]
        return Histogram(self.values[is_sampled], self.counts[is_sampled])


@dataclass(frozen=True)
class NumberStatistics:
    """Statistics of a column's finite numbers."""

    count: int = 0
    is_integral: bool = True
    extremes: Histogram = field(default_factory=Histogram)
    sample: Histogram = field(default_factory=Histogram)  # empty unless `is_integral`

    @classmethod
    def from_values(cls, values: np.ndarray) -> Self:
        if values.dtype.kind == "f":
            values = values[np.isfinite(values)].astype(np.float64, copy=False)
        if (values[1:] > values[:-1]).all():
            histogram = Histogram(values, np.ones(len(values), np.int64))
        else:
            histogram = Histogram(*np.unique(values, return_counts=True))
        distinct, extremes = histogram.values, histogram.select_extremes()
        if distinct.dtype.kind == "f":
            if (distinct % 1).any():
                return cls(len(values), False, extremes)
            distinct = np.fmod(distinct, 2.0**63)
        sample = Histogram(distinct.astype(np.int64), histogram.counts).sample_blocks()
        return cls(len(values), True, extremes, sample)

    def __add__(self, other: "NumberStatistics") -> "NumberStatistics":
        is_integral = self.is_integral and other.is_integral
        extremes = self.extremes.merge(other.extremes).select_extremes()
        sample = self.sample.merge(other.sample).sample_blocks() if is_integral else Histogram()
        return NumberStatistics(self.count + other.count, is_integral, extremes, sample)

    @property
    def minimum(self) -> float:
        return float(self.extremes.values[0]) if self.count else np.inf

    @property
    def maximum(self) -> float:
        return float(self.extremes.values[-1]) if self.count else -np.inf

    @property
    def is_distinct(self) -> bool:
        """Whether the values are integers of which none repeats."""
        return self.is_integral and bool((self.sample.counts == 1).all())

    @property
    def consecutive_fraction(self) -> float:
        """The fraction of distinct integers whose successor occurs too."""
        values = self.sample.values
        is_testable = (values % _BLOCK_SIZE != _BLOCK_SIZE - 1) & (values != self.maximum)
        return float(np.isin(values[is_testable] + 1, values).mean()) if is_testable.any() else 0.0

    def count_outside(self, low: float, high: float) -> float:
        """Count the values outside [low, high]. Infinite if too many distinct ones are."""
        values, counts = self.extremes
        is_outside = (values < low) | (values > high)
        return counts[is_outside].sum() if is_outside.sum() <= _MAX_OUTLYING_VALUES else np.inf


@dataclass(frozen=True)
class ColumnProfile:
    """Additive statistics of one column."""

    row_count: int = 0
    cells: CellCounts = field(default_factory=CellCounts)
    numbers: NumberStatistics = field(default_factory=NumberStatistics)

    def __add__(self, other: "ColumnProfile") -> "ColumnProfile":
        row_count = self.row_count + other.row_count
        return ColumnProfile(row_count, self.cells + other.cells, self.numbers + other.numbers)


def _profile_text(
    cells: pa.StringArray, decimal: str | None, na_values: tuple[str, ...]
) -> tuple[CellCounts, np.ndarray]:
    """Return the counts of the cells, and the values of those that are numbers."""
    import pyarrow.compute as pc

    offsets, data = get_buffers(cells := cells.drop_null())
    lengths = np.diff(offsets)
    # Up to 18 digits fit int64.
    if lengths.min(initial=1) > 0 and lengths.max(initial=0) <= 18 and data.tobytes().isdigit():
        values = cells.cast(pa.int64()).to_numpy()
        return CellCounts.from_digits(cells, values), values
    distinct, counts = cells.value_counts().flatten()
    distinct = pc.utf8_trim_whitespace(distinct)
    null_spellings = pa.array(sorted(numbers.get_null_spellings(na_values)))
    is_present = pc.invert(pc.is_in(pc.ascii_lower(distinct), null_spellings))
    distinct, counts = distinct.filter(is_present), counts.filter(is_present).to_numpy()
    cell_counts = CellCounts.from_distinct_cells(distinct, counts)
    if not cell_counts.number_count:
        return cell_counts, np.empty(0)
    values = numbers.parse_numbers(distinct, decimal, ())[0].to_numpy(zero_copy_only=False)
    return cell_counts, values.repeat(counts)


def _profile_column(
    array: pa.ChunkedArray, decimal: str | None, na_values: tuple[str, ...]
) -> ColumnProfile:
    """Profile a batch of one column. `decimal` is the decimal mark of its text."""
    if is_text(get_storage_type(array.type)):
        array = array.cast(pa.string()).combine_chunks()
        cell_counts, values = _profile_text(array, decimal, na_values)
    elif is_number(get_storage_type(array.type)):
        values = convert_to_numbers(array.drop_null(), ())
        cell_counts = CellCounts(+Counter({CellType("number"): int((values == values).sum())}))
    else:
        return ColumnProfile(len(array))
    values = mask_sentinels(values, parse_numeric_sentinels(na_values))
    return ColumnProfile(len(array), cell_counts, NumberStatistics.from_values(values))


class Profiles(dict[str, ColumnProfile]):
    """Profiles by column name. Adding two combines the statistics of their rows."""

    def __add__(self, other: "Profiles") -> "Profiles":
        shared = {name: self[name] + other[name] for name in self.keys() & other.keys()}
        return Profiles(self | other | shared)


class Profiler:
    """Profiles batches of one source's columns. Short batches are joined, to save fixed costs."""

    def __init__(self, source: Source, names: Sequence[str]) -> None:
        self._names, self._na_values = names, source.read_options.na_values
        self._decimal = source.decimal or source.read_options.decimal
        self._profiles, self._pending, self._pending_bytes = Profiles(), list[pa.Table](), 0

    def add(self, arrays: Sequence[pa.Array]) -> None:
        self._pending.append(batch := pa.table(list(arrays), self._names))
        self._pending_bytes += batch.get_total_buffer_size()
        if self._pending_bytes >= _JOINED_BYTES:
            self.flush()

    def flush(self) -> Profiles:
        """Return the profiles of all batches so far."""
        if self._pending:
            columns = pa.concat_tables(self._pending).columns
            profiles = (_profile_column(x, self._decimal, self._na_values) for x in columns)
            self._profiles += Profiles(zip(self._names, profiles, strict=True))
            self._pending, self._pending_bytes = [], 0
        return self._profiles
