"""Applying `--where` to files, row groups and rows."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import pyarrow as pa

from dfcm.datasets.tables.comparison import Comparison
from dfcm.datasets.tables.labels import LabelFormat
from dfcm.errors import InputError, InvalidCellError
from dfcm.formats.source import Column, Columns, InvalidTextError, Source
from dfcm.formats.text import numbers
from dfcm.formats.text.cells import CellCounts
from dfcm.io.files import File
from dfcm.settings import Settings
from dfcm.settings.conditions import Alternatives, Condition, format_conditions


@dataclass(frozen=True)
class Filter:
    """Comparisons in disjunctive normal form: a row must meet all of any one alternative."""

    alternatives: Sequence[Sequence[Comparison]]

    @classmethod
    def from_conditions(
        cls,
        where: Alternatives,
        columns: Columns,
        input_name: str,
        get_label_format: Callable[[str], LabelFormat],
        get_cells: Callable[[str], CellCounts] = lambda _: CellCounts(),
        is_typed: bool = True,
    ) -> Self:
        """The callbacks take a column's name. `get_cells` returns the counts of its text cells."""

        def build_comparison(condition: Condition) -> Comparison:
            column = columns.require(condition.name, input_name)
            cells, label_format = get_cells(column.name), get_label_format(column.name)
            return Comparison.from_condition(condition, column, cells, label_format, is_typed)

        return cls([list(map(build_comparison, conditions)) for conditions in where])

    @cached_property
    def names(self) -> list[str]:
        return [*dict.fromkeys(x.name for group in self.alternatives for x in group)]

    def select_rows(
        self, columns: Mapping[str, pa.Array], n_rows: int, decimal: str | None
    ) -> np.ndarray:
        """Return a boolean mask. `decimal` is the decimal mark of text columns."""

        def evaluate(comparison: Comparison) -> np.ndarray:
            try:
                return comparison.evaluate(columns[comparison.name], decimal)
            except (ValueError, InvalidCellError, pa.ArrowException) as error:
                reason = getattr(error, "problem", error)
                invalid = InvalidTextError(f"--where cannot compare {comparison.name!r}: {reason}")
                invalid.column = comparison.name
                raise invalid from None

        is_selected = np.zeros(n_rows, bool)
        for group in self.alternatives:
            is_selected |= np.logical_and.reduce(list(map(evaluate, group)))
        return is_selected

    def find_skipped_groups(self, source: Source) -> set[int]:
        """Return the indices of the row groups whose statistics exclude every row."""

        def can_match(comparisons: Sequence[Comparison], ranges: dict[str, pa.Array]) -> bool:
            return all(x.name not in ranges or x.can_match(ranges[x.name]) for x in comparisons)

        groups = enumerate(source.read_value_ranges(self.names))
        return {k for k, group in groups if not any(can_match(x, group) for x in self.alternatives)}


def count_key_cells(files: Sequence[File], key: str, na_values: tuple[str, ...]) -> CellCounts:
    """Count the values of a Hive partition key, once per file."""
    values = (dict(file.partition)[key] for file in files)
    nulls = numbers.get_null_spellings(na_values)
    return CellCounts.from_cells(x for x in values if x is not None and x.lower() not in nulls)


def select_files(files: Sequence[File], settings: Settings) -> list[File]:
    """Drop the files in Hive partitions that `settings.where` excludes, without opening any."""
    keys = Columns([Column(key, "partition", pa.string()) for key, _ in files[0].partition])
    where = tuple(tuple(c for c in group if keys.get(c.name)) for group in settings.where)
    if not (where and all(where)):
        return list(files)
    label_format, name = LabelFormat(settings.na_values), files[0].name
    count_cells = partial(count_key_cells, files, na_values=settings.na_values)
    key_filter = Filter.from_conditions(where, keys, name, lambda _: label_format, count_cells)
    partitions = [dict(file.partition) for file in files]
    columns = {key.name: pa.array([x[key.name] for x in partitions], pa.string()) for key in keys}
    selected = list(itertools.compress(files, key_filter.select_rows(columns, len(files), ".")))
    if not selected:
        raise build_no_rows_error(settings, name.partition("=")[0].rpartition("/")[0])
    return selected


def build_no_rows_error(settings: Settings, name: str) -> InputError:
    conditions = format_conditions(settings.where)
    return InputError(f"--where leaves no rows: {name or 'the input'} has none with {conditions}.")
