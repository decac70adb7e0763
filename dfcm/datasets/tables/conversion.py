"""Conversion of Arrow arrays to batches of features."""

import numpy as np
import pyarrow as pa

from dfcm.datasets.tables.encoders import CategoryEncoder, parse_numbers
from dfcm.datasets.tables.layout import TableLayout, choose_dtype
from dfcm.datasets.tables.vectors import convert_vectors, unpack_vectors
from dfcm.errors import InputError, InvalidCellError
from dfcm.execution import Batch, mask_sentinels
from dfcm.formats.arrow_types import get_storage_type, is_list, is_number, is_text
from dfcm.formats.vectors import is_vector
from dfcm.numerics.sparse import Matrix


def _unwrap(array: pa.Array) -> pa.Array:
    """Return one contiguous array, without a tensor extension type or dictionary encoding."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if isinstance(array, pa.FixedShapeTensorArray):
        return array.storage
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def convert_to_numbers(array: pa.Array, na_values: tuple[str, ...]) -> np.ndarray:
    """Convert a column to a NumPy vector, with NaN for nulls. Durations become seconds."""
    dtype = (array := _unwrap(array)).type
    if is_text(dtype):
        array = parse_numbers(array, ".", na_values)
    elif pa.types.is_decimal(dtype):
        array = array.cast(pa.string()).cast(pa.float64())  # a direct cast rounds incorrectly
    elif pa.types.is_boolean(dtype) or pa.types.is_null(dtype):
        array = array.cast(pa.float64())
    elif pa.types.is_duration(dtype):
        return array.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")
    elif not is_number(dtype):
        raise InvalidCellError(0, f"the column holds {dtype}, not numbers.")
    return array.to_numpy(zero_copy_only=False)


def _convert_lists(array: pa.Array, length: int) -> np.ndarray:
    import pyarrow.compute as pc

    if array.null_count == len(array):
        return np.full((len(array), length), np.nan)
    if is_vector(array.type):
        rows, is_null = convert_vectors(array, length, np.dtype(np.float64))
        return np.where(is_null[:, None], np.nan, rows.toarray())
    if not is_list(array.type):
        raise InvalidCellError(0, f"the column holds {array.type}, not lists of numbers.")
    sizes = pc.fill_null(pc.list_value_length(array), length).to_numpy()
    for row in map(int, np.flatnonzero(sizes != length)):
        raise InvalidCellError(row, f"this list has {sizes[row]} items, but others have {length}.")
    items = convert_to_numbers(array.flatten(), ()).reshape(-1, length)
    if not array.null_count:
        return items
    matrix = np.full((len(array), length), np.nan)  # flatten() drops the null rows
    matrix[array.is_valid().to_numpy(zero_copy_only=False)] = items
    return matrix


def measure_vectors(array: pa.Array) -> tuple[int, int] | None:
    """Return the first vector's size, and the nonzeros per row: 0 if all vectors are dense."""
    vectors = unpack_vectors(_unwrap(array.drop_null()))
    if not len(vectors.sizes):
        return None
    return int(vectors.sizes[0]), 0 if vectors.is_dense.all() else int(vectors.counts.mean()) + 1


def find_list_lengths(array: pa.Array) -> list[int]:
    """Return the distinct lengths of a column's lists, in order of first appearance."""
    import pyarrow.compute as pc

    array = _unwrap(array)
    lengths = pc.list_value_length(array) if is_list(array.type) else pa.nulls(0)
    return lengths.drop_null().unique().to_pylist()


def convert_to_matrix(table: pa.Table) -> tuple[np.ndarray, list[str]]:
    """Convert a table of numbers and lists of numbers. Return the matrix and the feature names."""
    features = []
    for name, array in zip(table.column_names, table.columns, strict=True):
        has_lists = is_list(get_storage_type(array.type))
        features.append((name, (find_list_lengths(array) or [0])[0] if has_lists else None))
    layout = TableLayout(tuple(features), choose_dtype(table.schema.types, has_sentinels=False))
    try:
        return convert_to_batch(layout, table.columns, [], len(table)).values, layout.feature_names
    except InvalidCellError as error:
        raise InputError(f"Row {error.row}, {error.problem}") from None


def _stack_blocks(blocks: list[np.ndarray], layout: TableLayout, row_count: int) -> np.ndarray:
    # Nulls turn an integer column into floats, which an integer `layout.dtype` cannot hold.
    can_cast = layout.dtype.kind == "f" or all(block.dtype.kind != "f" for block in blocks)
    dtype = layout.dtype if can_cast else np.dtype(np.float64)
    # Always copy: the result may be cached, and an Arrow buffer can be twice its content's size.
    values, start = np.empty((row_count, layout.width), dtype, "C" if len(blocks) == 1 else "F"), 0
    for block in blocks:
        width = block.shape[1] if block.ndim == 2 else 1
        values[:, start : start + width] = block.reshape(row_count, width)
        start += width
    return values


def _convert_column(
    layout: TableLayout, name: str | None, length: int | None, array: pa.Array
) -> Matrix:
    """Convert the feature column `name`, or the weights if `name` is None."""
    try:
        if isinstance(encoder := layout.encoders.get(name or ""), CategoryEncoder):
            return encoder.encode(array, layout.na_values)
        if encoder:
            block: Matrix = encoder.encode(_unwrap(array), layout.na_values)
        elif length and layout.is_sparse:
            block, is_null = convert_vectors(_unwrap(array), length, layout.dtype)
            for row in map(int, np.flatnonzero(is_null)):
                raise InvalidCellError(row, "the vector is null, but sparse rows cannot be.")
        elif length:
            block = _convert_lists(_unwrap(array), length)
        else:
            block = convert_to_numbers(array, layout.na_values)
        return block if name is None else mask_sentinels(block, layout.sentinels)
    except InvalidCellError as error:
        column = name or layout.weights
        raise InvalidCellError(error.row, f"column {column!r}: {error.problem}", column) from None


def convert_to_batch(
    layout: TableLayout, numbers: list[pa.Array], raw: list[pa.Array], row_count: int
) -> Batch:
    """Convert the arrays of the columns `layout.numbers` and `layout.raw`."""
    numeric, texts = iter(numbers), dict(zip(layout.encoders, raw, strict=False))
    others = iter(raw[len(texts) :])
    blocks = [
        _convert_column(layout, name, length, texts[name] if name in texts else next(numeric))
        for name, length in layout.features
    ]
    weights = None
    if layout.weights:
        weights = _convert_column(layout, None, None, next(numeric)).astype(np.float64)
    values = blocks[0] if layout.is_sparse else _stack_blocks(blocks, layout, row_count)
    if weights is not None and not layout.is_sparse:
        # A missing weight is no error in a row whose features are all missing.
        unweighted = np.flatnonzero(np.isnan(weights))
        weights[unweighted[np.isnan(values[unweighted]).all(axis=1)]] = 0
    classes = layout.truth_format.convert_array(next(others)) if layout.truth else None
    schema = layout.passthrough
    return Batch(values, weights, classes, pa.table([*others], schema.names) if schema else None)
