"""Finding the text columns that can be features: amounts, vectors, durations and categories."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from dfcm.datasets.tables.categories import MAX_AUTO_VALUES
from dfcm.datasets.tables.drop_rules import CODE
from dfcm.datasets.tables.encoders import AmountEncoder, Encoder, infer_encoder
from dfcm.datasets.tables.table import Table
from dfcm.formats.arrow_types import get_storage_type, is_text
from dfcm.formats.source import Column
from dfcm.formats.text.cells import CellCounts
from dfcm.settings import Settings

MIXED_TEXT = "text, with mixed signs or lengths"
ASSIGNED_ROLES = ("excluded", "weights", "truth")  # these columns cannot be categories


def _can_change_kind(cells: CellCounts, encoder: Encoder | None, is_typed: bool) -> bool:
    """Whether rows beyond the previewed `cells` could change how the column is read."""
    if encoder:  # the conversion checks every cell, but cannot check the decimal mark
        return isinstance(encoder, AmountEncoder) and not any(x.decimal for x in cells.types)
    if not cells.total or cells.count("amount", "vector", "duration") or cells.numbers == {"0"}:
        return True
    # In a sorted file, one placeholder may fill the preview.
    return not is_typed and (cells.number_count > 0 or len(cells.words) == 1)


def infer_encoders(
    table: Table, columns: Sequence[Column], are_named: bool
) -> tuple[dict[str, Encoder], list[str]]:
    """Return the encoders of amounts, vectors and durations, and the columns still undecided."""
    source = table.sources[0]
    # Text in remote binary files is rarely numeric, and not worth a download.
    is_readable = are_named or not table.is_typed or source.file.location.is_local
    columns = [x for x in columns if is_readable and x.kind in ("text", "written", "empty")]
    names = [column.name for column in columns if is_text(get_storage_type(column.type))]
    encoders, undecided = dict[str, Encoder](), []
    for name, profile in table.profiles.get(names).items():
        if encoder := infer_encoder(profile.cells, table.read_options.decimal, source.decimal):
            encoders[name] = encoder
        if _can_change_kind(profile.cells, encoder, table.is_typed):
            undecided.append(name)
    return encoders, undecided


def find_category_candidates(
    table: Table,
    settings: Settings,
    features: Sequence[Column],
    encoders: Mapping[str, Encoder],
    dropped: Mapping[str, str],
) -> dict[str, bool]:
    """Return each column that may be a category, and whether the user named it."""
    is_auto = [name.lower() for name in settings.categories] == ["auto"]
    named = [] if is_auto else [table.get_column(name).name for name in settings.categories]
    text_kinds = "text", "written", "partition"
    texts = [x for x in features if x.name not in encoders and x.kind in text_kinds]
    profiles = table.profiles.get([column.name for column in texts])
    named += [c.name for c in texts if c.is_nominal or profiles[c.name].cells.kind != "number"]
    if not is_auto and (features or named or settings.columns):
        return dict.fromkeys(named, True)
    names = []
    for column in features if settings.columns else table.columns:
        reason, is_boolean = dropped.get(column.name), get_storage_type(column.type) == pa.bool_()
        if reason in ("text", CODE, MIXED_TEXT) or (is_boolean and reason not in ASSIGNED_ROLES):
            names.append(column.name)
    # The preview rules out most free text, which saves counting its values in all rows.
    profiles = table.profiles.get(names)
    candidates = [name for name in names if len(profiles[name].cells.words) <= 4 * MAX_AUTO_VALUES]
    return dict.fromkeys(candidates, False) | dict.fromkeys(named, True)
