"""Assigning each column a role: feature, weights, truth, passthrough or dropped."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from dfcm.datasets.tables import features, text_features
from dfcm.datasets.tables.categories import ValueCounts, build_categories
from dfcm.datasets.tables.encoders import CategoryEncoder, Encoder, get_encoded_length
from dfcm.datasets.tables.labels import LabelFormat, can_be_short_codes
from dfcm.datasets.tables.layout import TableLayout, choose_dtype
from dfcm.datasets.tables.table import Passthrough, Table
from dfcm.errors import InputError
from dfcm.formats.arrow_types import get_storage_type, is_text
from dfcm.formats.source import Column, Columns
from dfcm.formatting import normalize_name
from dfcm.limits import MAX_FEATURES, MAX_SPARSE_FEATURES
from dfcm.settings import Settings

_Count = Callable[[list[str]], ValueCounts]  # takes column names
_LIST_ITEM = re.compile(r"(.*)\[\d+\]", re.DOTALL)
_MAX_LISTED = 12  # in an error message


class RequiredColumns(NamedTuple):
    """The columns and category values that a fitted model needs. Empty for a new fit."""

    columns: Sequence[str] = ()
    categories: Mapping[str, Sequence[str]] = {}


class Roles(NamedTuple):
    layout: TableLayout
    dropped_columns: dict[str, str]  # the reason for each column that is not a feature
    undecided: list[str]  # columns whose role or parsing depends on rows beyond the preview


def _find_column(table: Table, name: str) -> Column | None:
    """Find a column by its name, or by that of a list item such as `embedding[3]`."""
    item = _LIST_ITEM.fullmatch(name)
    return table.columns.get(name) or (table.columns.get(item[1]) if item else None)


def _get_columns(table: Table, names: Sequence[str]) -> list[Column]:
    columns = (_find_column(table, name) or table.get_column(name) for name in names)
    return list({column.name: column for column in columns}.values())


def resolve_names(settings: Settings, columns: Columns) -> Settings:
    """Rejoin column names that contain commas, which parsing a list of names has split."""

    def split_name(name: str) -> tuple[str, ...]:
        return tuple(filter(None, map(normalize_name, name.split(","))))

    by_pieces = {split_name(column.name): column.name for column in columns if "," in column.name}

    def join(pieces: tuple[str, ...]) -> Iterator[str]:
        start, keys = 0, tuple(map(normalize_name, pieces))
        while start < len(pieces):
            matches = (key for key in by_pieces if key and keys[start : start + len(key)] == key)
            longest = max(matches, key=len, default=())
            yield by_pieces[longest] if len(longest) > 1 else pieces[start]
            start += max(len(longest), 1)

    options = {"columns", "exclude", "keep", "categories", "log"} & settings.model_fields_set
    return settings.model_copy(update={key: tuple(join(getattr(settings, key))) for key in options})


def match_columns(table: Table, names: list[str], fit: Settings, is_sparse: bool) -> list[str]:
    """Return the table's column names for a model's features, `names`.

    Features that the table does not have by name match the items of its vector column by index.
    """
    if not is_sparse and _find_column(table, names[0]):
        return names
    item = _LIST_ITEM.fullmatch(names[0])
    preferred = [*filter(None, map(table.columns.get, [*fit.columns, item[1] if item else ""]))]
    vector = features.find_vector_column(table, preferred)
    vector = vector or features.find_vector_column(table, list(table.columns))
    return [vector.name] if vector else names


class _Choice(NamedTuple):
    """The feature columns, and the state of all others."""

    columns: list[Column]
    encoders: dict[str, Encoder]
    dropped: dict[str, str]
    undecided: list[str]


def _choose_by_name(table: Table, names: Sequence[str], assigned: dict[str, str]) -> _Choice:
    columns = _get_columns(table, names)
    for column in columns:
        if (role := assigned.get(column.name)) in ("weights", "truth"):
            raise InputError(f"{column.name!r} cannot be both a feature and the {role}.")
    columns = [column for column in columns if column.name not in assigned]
    chosen = {column.name for column in columns}
    dropped = {column.name: "not chosen" for column in table.columns if column.name not in chosen}
    encoders, undecided = text_features.infer_encoders(table, columns, are_named=True)
    return _Choice(columns, encoders, dropped | assigned, undecided)


def _choose_by_default(table: Table, omits_codes: bool, assigned: dict[str, str]) -> _Choice:
    columns = [column for column in table.columns if column.name not in assigned]
    encoders, undecided_texts = text_features.infer_encoders(table, columns, are_named=False)
    reasons, undecided = features.find_drop_reasons(table, columns, omits_codes, encoders)
    columns = [column for column in columns if column.name not in reasons]
    return _Choice(columns, encoders, assigned | reasons, undecided_texts + undecided)


def _add_categories(table: Table, settings: Settings, choice: _Choice, count: _Count) -> _Choice:
    columns, encoders, dropped, undecided = choice
    is_named = text_features.find_category_candidates(table, settings, columns, encoders, dropped)
    if not (names := list(is_named)):
        return choice
    for name in names:
        if dropped.get(name) in text_features.ASSIGNED_ROLES:
            raise InputError(f"{name!r} cannot be both a category and {dropped[name]}.")
    table.require(names, features.COLUMNS_HINT)
    categories, rejected = build_categories(count(names), is_named, table.get_label_format)
    reasons = (dropped | rejected | dropped).items()  # earlier reasons and their order are kept
    dropped = {name: reason for name, reason in reasons if name not in categories}
    added = [column for column in table.columns if column.name in categories]
    by_name = {column.name: column for column in columns + added if column.name not in rejected}
    ordered = by_name.values() if settings.columns else table.columns
    columns = [column for column in ordered if column.name in by_name]
    return _Choice(columns, encoders | categories, dropped, undecided)


def _measure_features(
    table: Table, columns: list[Column], encoders: Mapping[str, Encoder]
) -> tuple[dict[str, int | None], int]:
    """Return each column's length (None for a scalar), and the nonzeros per sparse row."""
    lengths, nonzeros = dict[str, int | None](), 0
    for column in columns:
        length = get_encoded_length(encoders.get(name := column.name))
        if column.kind == "list" and not (length := features.infer_list_length(table, column)):
            raise InputError(f"{table.name}: the lists in {name!r} differ in length.")
        if column.kind == "vector":
            length, nonzeros = features.infer_vector_shape(table, column)
            if nonzeros and len(columns) > 1:
                raise InputError(f"The sparse vectors in {name!r} must be the only features.")
        lengths[name] = length
    limit = MAX_SPARSE_FEATURES if nonzeros else MAX_FEATURES
    if (width := sum(length or 1 for length in lengths.values())) > limit:
        raise InputError(f"{table.name} has {width:,} features; the limit is {limit:,}.")
    return lengths, nonzeros


def _list_undecided_labels(table: Table, truth: str | None) -> list[str]:
    """List the truth and filter columns whose type, or whose NA, the preview cannot decide."""
    names = [*filter(None, [truth]), *(table.filter.names if table.filter else ())]
    texts = [name for name in names if is_text(get_storage_type(table.get_column(name).type))]
    return [
        name
        for name, profile in table.profiles.get(texts).items()
        if not profile.cells.total
        or (not table.is_typed and can_be_short_codes(profile.cells.words | profile.cells.numbers))
    ]


def choose_roles(
    table: Table, settings: Settings, required: RequiredColumns, count: _Count
) -> Roles:
    """Assign the roles from the table's current profiles. `count` counts values in all rows."""
    options = settings.weights, settings.truth
    weights, truth = (table.get_column(name).name if name else None for name in options)
    assigned = {column.name: "excluded" for column in _get_columns(table, settings.exclude)}
    assigned |= {name: role for name, role in ((weights, "weights"), (truth, "truth")) if name}
    if "column_1" in required.columns[:1] and not table.columns.get("column_1"):
        raise InputError(
            f"The model's features have no names, but the columns of {table.name} do. "
            "Fit on a table with names, or give a file without a header."
        )
    if names := required.columns or settings.columns:
        choice = _choose_by_name(table, names, assigned)
    else:
        choice = _choose_by_default(table, settings.codes == "omit", assigned)
    if not required.columns:
        choice = _add_categories(table, settings, choice, count)
    columns, encoders, dropped, undecided = choice
    for name, values in required.categories.items():
        name = table.get_column(name).name
        encoders[name] = CategoryEncoder(tuple(values), table.sources[0].decimal)
        undecided = [other for other in undecided if other != name]
    encoders = {column.name: encoders[column.name] for column in columns if column.name in encoders}
    lengths, nonzeros = _measure_features(table, columns, encoders)
    types = [pa.float64() if column.name in encoders else column.type for column in columns]
    layout = TableLayout(
        tuple(lengths.items()),
        choose_dtype(types, bool(settings.na_values)),
        weights,
        truth,
        na_values=settings.na_values,
        nonzeros=nonzeros,
        encoders=encoders,
        truth_format=table.get_label_format(truth) if truth else LabelFormat(),
    )
    table.require(layout.numbers + layout.raw, features.COLUMNS_HINT)
    undecided += _list_undecided_labels(table, truth)
    return Roles(layout, dropped, table.profiles.list_incomplete(undecided))


def build_no_features_error(table: Table, dropped_columns: dict[str, str]) -> InputError:
    reasons = [f"{name!r}: {reason}" for name, reason in dropped_columns.items()]
    return InputError(
        f"{table.name} has no numeric column to cluster ({'; '.join(reasons[:_MAX_LISTED])}). "
        "Name the features with --columns, or check how the file is read."
    )


def select_passthrough(
    table: Table, keep: Sequence[str], feature_names: Sequence[str]
) -> Passthrough | None:
    """Return the columns that `keep` selects. The default is all non-features."""
    if (keyword := keep[0].lower() if len(keep) == 1 else None) == "none":
        return None
    if keep and keyword != "all":
        names = [column.name for column in _get_columns(table, keep)]
    else:
        omitted = {column.name for column in _get_columns(table, () if keep else feature_names)}
        names = [column.name for column in table.columns if column.name not in omitted]
    table.require(names, features.COLUMNS_HINT)
    return table.plan_passthrough(names) if names else None
