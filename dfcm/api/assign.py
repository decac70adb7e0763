"""Adding the result columns to a data frame, for `FuzzyCMeans.assign`."""

import sys
from typing import Any

import pandas as pd
import pyarrow as pa

from dfcm.datasets.arrays.frames import read_arrow_stream, select_columns
from dfcm.datasets.arrays.input import build_array_input
from dfcm.datasets.base import Input
from dfcm.errors import InputError
from dfcm.execution import Engine
from dfcm.prediction.columns import ResultColumns
from dfcm.prediction.fitted_model import FittedModel
from dfcm.prediction.predictor import AssignedBatches, Sink

Table = Any  # a pandas data frame or an Arrow table


def _predict_table(fitted: FittedModel, data: Input) -> pa.Table:
    columns = ResultColumns(fitted.model)

    def collect(batches: AssignedBatches, index: int) -> list[pa.RecordBatch]:
        return [pa.record_batch(columns.build_arrays(x), schema=columns.schema) for _, x in batches]

    with Engine() as engine:
        dataset = data.load(engine, fitted.model.n_memberships).dataset
        result = fitted.build_predictor().run(dataset, Sink(collect, memberships=True))
    return pa.Table.from_batches(result.value, columns.schema)


def add_result_columns(table: Table, fitted: FittedModel, data: Input | None = None) -> Table:
    """Return `table` with the result columns. `data` is its features, if already extracted."""
    columns = ResultColumns(fitted.model)
    if not data and len(table):
        features = select_columns(table, fitted.schema)
        data = build_array_input(features, fitted.settings, fitted.schema)
    results = _predict_table(fitted, data) if data else columns.schema.empty_table()
    if isinstance(table, pa.Table):
        names = [*columns.rename_conflicts(table.column_names), *results.column_names]
        return pa.table([*table.columns, *results.columns], names=names)
    names = [name for name in table.columns if isinstance(name, str)]
    table = table.rename(columns=dict(zip(names, columns.rename_conflicts(names), strict=True)))
    added = results.to_pandas(types_mapper={pa.int32(): pd.Int32Dtype()}.get)
    return pd.concat([table, added.set_axis(table.index)], axis=1)


def read_table(frame: Any) -> Table:
    """Read `frame` into memory, since a stream can be read only once."""
    table = frame if isinstance(frame, pd.DataFrame) else read_arrow_stream(frame)
    if table is None:
        raise InputError(
            f"assign takes a data frame, not {type(frame).__name__}. Use predict for arrays, "
            "and the command dfcm predict for files."
        )
    return table


def convert_like(table: Table, frame: Any) -> Any:
    """Convert an Arrow `table` to the type of `frame`, if its library has a `from_arrow`."""
    library: Any = sys.modules.get(type(frame).__module__.partition(".")[0].lstrip("_"))
    if not hasattr(library, "from_arrow") or not isinstance(table, pa.Table):
        return table
    result = library.from_arrow(table)
    was_lazy = hasattr(result, "lazy") and not isinstance(result, type(frame))
    return result.lazy() if was_lazy else result
