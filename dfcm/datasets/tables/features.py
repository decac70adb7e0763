"""The default choice of feature columns, and the widths of list and vector columns."""

import re
from collections.abc import Mapping

import pyarrow as pa

from dfcm.datasets.tables.conversion import find_list_lengths, measure_vectors
from dfcm.datasets.tables.drop_rules import CODE, ID, ROW_NUMBER, NumericColumn
from dfcm.datasets.tables.encoders import Encoder
from dfcm.datasets.tables.names import Evidence, NameEvidence, assess_name, is_quantity_name
from dfcm.datasets.tables.preview import PREVIEW_ROWS, scan_columns
from dfcm.datasets.tables.table import Table
from dfcm.datasets.tables.text_features import MIXED_TEXT
from dfcm.errors import InputError, InvalidCellError
from dfcm.formats.arrow_types import get_storage_type
from dfcm.formats.source import Column
from dfcm.formatting import build_default_names

COLUMNS_HINT = " Choose the columns with --columns, --exclude or --keep."
# Profiling every column of a wide table is slow, and row counters are near its first or last.
_EDGE_COLUMNS = 25
_LIST_PREVIEW_ROWS = PREVIEW_ROWS // 4  # list cells are large
_REASONS_BY_KIND = {"text": "text", "written": MIXED_TEXT, "partition": "a partition key"}
# A column without a name has no name that could contradict its values.
_UNNAMED = NameEvidence(year=Evidence.WEAK, time=Evidence.WEAK)


def infer_list_length(table: Table, column: Column) -> int | None:
    """Return the length of the column's first lists, or None if it varies or is 0."""
    if pa.types.is_fixed_size_list(dtype := get_storage_type(column.type)):
        return dtype.list_size or None
    for _, (array,) in scan_columns(table.sources, [column.name], _LIST_PREVIEW_ROWS):
        if lengths := find_list_lengths(array):
            return lengths[0] or None if len(lengths) == 1 else None
    return None


def infer_vector_shape(table: Table, column: Column) -> tuple[int, int]:
    """Return the vectors' size, and the nonzeros per row: 0 if they are dense."""
    batches = scan_columns(table.sources, [column.name], _LIST_PREVIEW_ROWS)
    shapes = (measure_vectors(array) for _, (array,) in batches)
    try:
        shape = column.vector or next(filter(None, shapes), (0, 0))
    except InvalidCellError as error:
        raise InputError(f"{table.name}, column {column.name!r}: {error.problem}") from None
    if not shape[0]:
        raise InputError(f"{table.name}: the vectors in {column.name!r} are empty.")
    return shape


def find_vector_column(table: Table, candidates: list[Column]) -> Column | None:
    """Return the Spark ML vector column among `candidates`, preferring one named `features`."""
    vectors = [column for column in candidates if column.kind == "vector"]
    vectors = [column for column in vectors if column.name == "features"] or vectors
    if len(vectors) > 1:
        names = ", ".join(repr(column.name) for column in vectors)
        raise InputError(f"{table.name} has several columns of vectors: {names}.{COLUMNS_HINT}")
    return vectors[0] if vectors else None


def _assess_numeric_columns(
    table: Table, candidates: list[Column], is_only_feature: bool
) -> dict[str, NumericColumn]:
    """Gather the evidence on each numeric column that may not be a measurement."""
    numeric = [column for column in candidates if column.kind in ("number", "empty")]
    numeric = [column for column in numeric if not pa.types.is_duration(column.type)]
    unnamed = dict(zip(build_default_names(len(table.columns)), table.columns, strict=True))
    name_evidence = {}
    for index, column in enumerate(numeric):
        evidence = assess_name(name := column.name)
        is_near_edge = min(index, len(numeric) - 1 - index) < _EDGE_COLUMNS
        may_be_counter = is_near_edge and not column.has_fractions
        if column.is_index:
            name_evidence[name] = NameEvidence(counter=Evidence.STRONG)
        elif (any(evidence) or may_be_counter) and not is_quantity_name(name):
            name_evidence[name] = _UNNAMED if unnamed.get(name) == column else evidence
    first_name = table.columns[0].name
    return {
        name: NumericColumn(name_evidence[name], profile, name == first_name, is_only_feature)
        for name, profile in table.profiles.get(list(name_evidence)).items()
    }


def _is_decided_by_type(column: Column, evidence: NumericColumn, reason: str | None) -> bool:
    """Whether a declared integer type ensures that later rows cannot change `reason`."""
    dtype, name = get_storage_type(column.type), evidence.name
    if not pa.types.is_integer(dtype):
        return False
    if reason:
        return (reason, Evidence.STRONG) in ((ID, name.identifier), (CODE, name.code))
    return dtype.bit_width == 8 and not any(name) and not evidence.profile.numbers.is_distinct


def find_drop_reasons(
    table: Table, candidates: list[Column], omits_codes: bool, encoders: Mapping[str, Encoder]
) -> tuple[dict[str, str], list[str]]:
    """Return why each non-feature is dropped, and the columns that later rows could change."""
    if vector := find_vector_column(table, candidates):
        # Spark keeps the input columns of a vector in the table, so they are redundant.
        redundant = [column.name for column in candidates if column != vector]
        return dict.fromkeys(redundant, f"beside the vectors in {vector.name}"), []
    feature_count = sum(column.kind in ("number", "list") for column in candidates) + len(encoders)
    unencoded = [column for column in candidates if column.name not in encoders]
    assessed = _assess_numeric_columns(table, unencoded, feature_count == 1)
    reasons, undecided = {}, []
    for column in candidates:
        reason = None
        if evidence := assessed.get(column.name):
            reason = evidence.find_drop_reason(omits_codes)
            is_decided = column.is_index or _is_decided_by_type(column, evidence, reason)
            if not is_decided and evidence.can_be_dropped(omits_codes):
                undecided.append(column.name)
        elif column.kind == "list":
            reason = None if infer_list_length(table, column) else "lists of unequal length"
        elif column.kind not in ("number", "empty") and column.name not in encoders:
            type_name = re.split("[<[(]", str(column.type))[0]
            reason = _REASONS_BY_KIND.get(column.kind, f"not numbers ({type_name})")
        if column.is_index and column.kind != "text" and reason != ROW_NUMBER:
            reason = "a saved index"
        if reason:
            reasons[column.name] = reason
    return reasons, undecided
