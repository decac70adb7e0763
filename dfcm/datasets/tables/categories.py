"""Finding the values of categorical columns from counts over all rows."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Mapping

import numpy as np
import pyarrow as pa

from dfcm.datasets.tables.encoders import CategoryEncoder
from dfcm.datasets.tables.labels import LabelFormat, normalize_label
from dfcm.errors import InputError
from dfcm.limits import MAX_CATEGORY_VALUES

# `--categories auto` skips columns with more values, whose indicators would swamp the others.
MAX_AUTO_VALUES = 20
# Counts are taken before the spellings of one value are merged.
_MAX_SPELLINGS = 4 * MAX_CATEGORY_VALUES


class ValueCounts(dict[str, Counter[str] | None]):
    """Additive counts of each column's values. None if a column has too many distinct ones."""

    @classmethod
    def from_table(cls, table: pa.Table) -> "ValueCounts":
        counts = cls()
        for name, column in zip(table.column_names, table.columns, strict=True):
            if pa.types.is_nested(getattr(column.type, "storage_type", column.type)):
                raise InputError(f"{name!r} holds {column.type}, and cannot be a category.")
            values, codes = LabelFormat().encode(column)
            present = np.flatnonzero(totals := np.bincount(codes))
            counts[name] = None
            if len(present) <= _MAX_SPELLINGS:
                counts[name] = cell_counts = Counter[str]()
                for code in present:
                    if (value := values[code]) is not None:
                        cell_counts[value] += int(totals[code])
        return counts

    def __add__(self, other: "ValueCounts") -> "ValueCounts":
        total = ValueCounts()
        for name in self | other:
            first, second = (x.get(name, Counter()) for x in (self, other))
            merged = None if first is None or second is None else first + second
            total[name] = merged if merged is None or len(merged) <= _MAX_SPELLINGS else None
        return total


def merge_spellings(cell_counts: Counter[str], label_format: LabelFormat) -> dict[str, int]:
    """Return the counts of the labels in sorted order, each in its most frequent spelling."""
    counts = Counter[str]()
    for cell, count in cell_counts.items():
        if (label := label_format.convert(cell)) is not None:
            counts[label.lower() if label.lower() in ("true", "false") else label] += count
    spellings, merged = dict[str, str](), Counter[str]()
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        composed = unicodedata.normalize("NFC", label)
        merged[spellings.setdefault(normalize_label(label), composed)] += counts[label]
    return dict(sorted(merged.items()))


def build_categories(
    counts: ValueCounts,
    is_named: Mapping[str, bool],
    get_label_format: Callable[[str, Collection[str]], LabelFormat],
) -> tuple[dict[str, CategoryEncoder], dict[str, str]]:
    """Return the encoders of the accepted candidates, and the reason for each rejected one.

    `is_named` has each candidate, and whether the user named it. A named column with too many
    values is an error. `get_label_format` takes a column's name and its distinct cells.
    """
    categories, rejected = {}, {}
    for name, is_required in is_named.items():
        cell_counts = counts.get(name, Counter())
        label_format = get_label_format(name, cell_counts or ())
        values = merge_spellings(cell_counts or Counter(), label_format)
        limit = MAX_CATEGORY_VALUES if is_required else MAX_AUTO_VALUES
        is_id = 2 * len(values) > max(sum(values.values()), 2 * MAX_AUTO_VALUES * is_required)
        has_too_many = cell_counts is None or len(values) > limit or is_id
        if has_too_many and is_required:
            count = f"over {limit}" if cell_counts is None else f"{len(values):,}"
            raise InputError(
                f"{name!r} has {count} different values, which is too many for a category: the "
                f"limit is {limit}, and half of the rows. Group its values, or exclude it."
            )
        if has_too_many:
            rejected[name] = "text, with too many values for a category"
        elif len(values) < 2:
            rejected[name] = "constant" if values else "empty"
        else:
            categories[name] = CategoryEncoder(tuple(values), label_format.decimal)
    return categories, rejected
