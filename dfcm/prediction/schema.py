"""The features that a model expects, and how new input is matched to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from dfcm.formatting import build_default_names, list_source_columns, map_indicators


@dataclass(frozen=True)
class Schema:
    """The features of a dataset or a model, and how they are read from the input."""

    features: list[str]
    categories: Mapping[str, Sequence[str]] = field(default_factory=dict)  # values by column
    is_sparse: bool = False
    bands: list[str] | None = None  # of an image, including those that are not features
    decimal: str | None = None  # the decimal mark of the training data's text
    color_depth: int | None = None  # 16 if color images were read at 16 bits per channel
    dropped_columns: Sequence[str] = ()  # columns of the training data that are not features

    @cached_property
    def indicators(self) -> dict[str, tuple[str, str]]:
        """The column and the value of each indicator feature."""
        return map_indicators(self.categories)

    @cached_property
    def columns(self) -> list[str]:
        """The input columns from which the features are computed."""
        return list_source_columns(self.features, self.categories)

    @cached_property
    def has_names(self) -> bool:
        """Whether the columns of new rows can be matched by name."""
        is_positional = self.is_sparse or self.bands
        return not is_positional and self.features != build_default_names(len(self.features))
