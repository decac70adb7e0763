"""The columns that are read from a table, with their roles and encoders."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np
import pyarrow as pa

from dfcm.datasets.tables.encoders import CategoryEncoder, Encoder
from dfcm.datasets.tables.labels import LabelFormat
from dfcm.formats.arrow_types import get_storage_type, is_list, is_number
from dfcm.formats.text import numbers
from dfcm.formats.vectors import is_vector
from dfcm.formatting import map_indicators


def list_indicator_names(column: str, category: CategoryEncoder) -> list[str]:
    """List the names of a category's one-hot features, such as `plan=Monthly`."""
    return list(map_indicators({column: category.values}))


@dataclass(frozen=True)
class TableLayout:
    """Everything that a task needs to convert the columns of a file to a batch."""

    # Each feature column's name, and its number of features unless it is a scalar.
    features: tuple[tuple[str, int | None], ...]
    dtype: np.dtype
    weights: str | None = None
    truth: str | None = None
    passthrough: pa.Schema | None = None  # columns that are copied to the output
    na_values: tuple[str, ...] = ()
    passthrough_bytes: int = 0  # per row, estimated from a preview
    passthrough_labels: Sequence[str] = ()  # passthrough columns whose values are counted
    nonzeros: int = 0  # per row of the only feature column, if it is sparse
    encoders: Mapping[str, Encoder] = field(default_factory=dict)  # by column name
    truth_format: LabelFormat = field(default_factory=LabelFormat)
    profiled: Sequence[str] = ()  # columns whose profiles are computed while the rows are read

    def __getstate__(self) -> dict[str, object]:
        """Omit cached properties: each task gets a copy, and `feature_names` can be very long."""
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @cached_property
    def feature_names(self) -> list[str]:
        def list_names(column: str, length: int | None) -> list[str]:
            if isinstance(encoder := self.encoders.get(column), CategoryEncoder):
                return list_indicator_names(column, encoder)
            return [column] if length is None else [f"{column}[{item}]" for item in range(length)]

        return [name for feature in self.features for name in list_names(*feature)]

    @property
    def categories(self) -> dict[str, list[str]]:
        encoders = self.encoders.items()
        return {name: list(x.values) for name, x in encoders if isinstance(x, CategoryEncoder)}

    @property
    def is_sparse(self) -> bool:
        return bool(self.nonzeros)

    @cached_property
    def width(self) -> int:
        """The number of features."""
        return sum(length or 1 for _, length in self.features)

    @property
    def row_size(self) -> int:
        """The number of stored values per row, including the indices of a sparse row."""
        return 2 * self.nonzeros or self.width or len(self.profiled)

    @cached_property
    def sentinels(self) -> list[float]:
        return parse_numeric_sentinels(self.na_values)

    @property
    def row_bytes(self) -> int:
        extra_bytes = 8 * bool(self.weights) + 16 * bool(self.truth)
        return max(1, self.row_size * self.dtype.itemsize + extra_bytes)

    @property
    def numbers(self) -> list[str]:
        """The columns that the reader parses as numbers: numeric features, then the weights."""
        numeric = [column for column, _ in self.features if column not in self.encoders]
        return [*numeric, self.weights] if self.weights else numeric

    @property
    def raw(self) -> list[str]:
        """The columns that are read unconverted: encoded features, truth, then passthrough."""
        passthrough = self.passthrough.names if self.passthrough else []
        return [*self.encoders, *filter(None, [self.truth]), *passthrough]


def choose_dtype(column_types: Iterable[pa.DataType], has_sentinels: bool) -> np.dtype:
    """Return the smallest dtype that holds all of these types exactly, or else float64."""
    stored = (get_storage_type(x["values"].type if is_vector(x) else x) for x in column_types)
    types = {x.value_type if is_list(x) else x for x in stored}
    is_narrow = all(is_number(x) and x.bit_width <= 32 for x in types)
    if is_narrow and all(map(pa.types.is_floating, types)):
        return np.dtype(np.float32)
    if is_narrow and not has_sentinels and all(map(pa.types.is_integer, types)):
        return np.result_type(*(x.to_pandas_dtype() for x in types))
    return np.dtype(np.float64)


def parse_numeric_sentinels(na_values: tuple[str, ...]) -> list[float]:
    """Return the numbers among `na_values`, so that "-200" also matches -200.0 in any format."""
    texts = [text.lower() for text in na_values if numbers.is_number(text)]
    return (
        numbers.parse_numbers(pa.array(texts), ".", ())[0].drop_null().to_pylist() if texts else []
    )
