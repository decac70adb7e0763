"""The memberships table. Each chunk writes one part, and CSV or TSV parts are concatenated."""

import os
import shutil
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from dfcm.backends.base import Assignment
from dfcm.errors import InputError
from dfcm.execution import Batch
from dfcm.formats.writers import DELIMITERS, format_header, write_parquet, write_text
from dfcm.io.atomic import open_atomic
from dfcm.io.location import Location
from dfcm.persistence.directory import OutputDirectory
from dfcm.persistence.ownership import PARTS_DIRECTORY
from dfcm.prediction.columns import ResultColumns
from dfcm.prediction.predictor import AssignedBatches

_COPY_BYTES = 2**23  # large enough to amortize a request to an object store


def get_memberships_filename(format: str) -> str:
    return PARTS_DIRECTORY if format == "parquet" else f"memberships.{format}"


def _cast_column(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    try:
        if pa.types.is_dictionary(column.type) and not pa.types.is_dictionary(field.type):
            column = column.cast(column.type.value_type)
        return column if column.type == field.type else column.cast(field.type)
    except pa.ArrowException as error:
        raise InputError(
            f"The files disagree on the type of {field.name!r}, and it cannot be copied "
            f"exactly ({error}). Choose the columns to copy with --keep."
        ) from None


@dataclass(frozen=True)
class MembershipWriter:
    """A sink that writes the results of one chunk. Call `finish` after the last chunk.

    Parameters
    ----------
    directory : OutputDirectory
    format : {"parquet", "csv", "tsv"}
    results : ResultColumns
    passthrough : pyarrow.Schema or None
        The input columns that are copied to the output.
    n_chunks : int
    """

    directory: OutputDirectory
    format: str
    results: ResultColumns
    passthrough: pa.Schema | None
    n_chunks: int

    @cached_property
    def schema(self) -> pa.Schema:
        copied = self.passthrough or pa.schema([])
        renamed = zip(self.results.rename_conflicts(copied.names, "row"), copied.types, strict=True)
        return pa.schema([("row", pa.int64()), *renamed, *self.results.schema])

    def _build_table(self, batch: Batch, assignment: Assignment) -> pa.Table:
        copied = (
            map(_cast_column, batch.passthrough.columns, self.passthrough)
            if self.passthrough
            else ()
        )
        columns = [pa.array(batch.row_numbers), *copied, *self.results.build_arrays(assignment)]
        return pa.table(columns, schema=self.schema)

    def _get_part(self, index: int) -> Location:
        # Zero-padded, so that lexicographic order is numeric order.
        digits = max(5, len(str(self.n_chunks)))
        return self.directory / f"{PARTS_DIRECTORY}/part-{index:0{digits}d}.{self.format}"

    def __call__(self, batches: AssignedBatches, index: int) -> None:
        tables = (self._build_table(*pair) for pair in batches)
        with open_atomic(self._get_part(index)) as stream:
            if self.format == "parquet":
                write_parquet(stream, tables, self.schema)
                return
            if index == 0:
                stream.write(format_header(self.schema.names, DELIMITERS[self.format]))
            write_text(stream, tables, DELIMITERS[self.format])

    def finish(self) -> None:
        if self.format == "parquet":
            return
        target = self.directory / get_memberships_filename(self.format)
        system, parts = target.filesystem, [self._get_part(k).path for k in range(self.n_chunks)]
        system.invalidate_cache()
        if target.is_local:
            os.replace(parts.pop(0), target.path)
        with system.open(target.path, "ab" if target.is_local else "wb") as output:
            for part in parts:
                with system.open(part, "rb") as stream:
                    shutil.copyfileobj(stream, output, _COPY_BYTES)
                system.rm_file(part)
