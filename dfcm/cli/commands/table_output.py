"""Writing the per-row results of a table to the output directory."""

import contextlib
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, Protocol

from dfcm.cli.commands.passthrough import classify_passthrough_columns
from dfcm.datasets.base import Output, OutputContext
from dfcm.datasets.tables.input import LoadedTable, TableInput
from dfcm.datasets.tables.roles import select_passthrough
from dfcm.models.fcm import Model
from dfcm.persistence.directory import OutputDirectory
from dfcm.persistence.memberships import MembershipWriter, get_memberships_filename
from dfcm.prediction.columns import ResultColumns
from dfcm.prediction.predictor import Sink


class ResultWriter(Protocol):
    """Writes the result files of one kind of input."""

    format: str = "csv"  # of the tables among the results

    def list_file_names(self) -> list[str]:
        """Return the names of the files that `open` writes."""

    def open(self, staging: OutputDirectory, data: Any, model: Model) -> OutputContext:
        """Open an output in `staging`. Its `results` are additional entries of the report data."""

    def check(self, data: Any) -> None:
        """Raise now, before the fit, any error that `open` would raise for the loaded `data`."""

    def should_cache_input(self) -> bool:
        """Return whether a prediction is faster if it decodes its input into a cache first."""
        return False


class TableWriter(ResultWriter):
    """Writes the memberships, with the passthrough columns of the input."""

    def __init__(self, source: TableInput, has_report: bool) -> None:
        self.source, self.has_report = source, has_report
        self.format = source.settings.format or source.table.sources[0].output_format
        keep = ["none"] if self.format == "none" else source.settings.keep
        # By feature columns. Cached, since it may scan the timestamps of Parquet files.
        self._get_passthrough = cache(partial(select_passthrough, source.table, keep))

    def list_file_names(self) -> list[str]:
        return [get_memberships_filename(self.format)]

    def check(self, data: LoadedTable) -> None:
        self._get_passthrough(data.feature_columns)

    def should_cache_input(self) -> bool:
        # Text is read twice, since its rows are counted first. Passthrough columns are not cached.
        table = self.source.table
        has_passthrough = self._get_passthrough(tuple(self.source.required.columns))
        return not (has_passthrough or table.filter or table.sources[0].is_quick_to_read)

    @contextlib.contextmanager
    def open(self, staging: OutputDirectory, data: LoadedTable, model: Model) -> Iterator[Output]:
        kept = self._get_passthrough(data.feature_columns)
        schema, names = (kept.schema, kept.schema.names) if kept else (None, [])
        passthrough = classify_passthrough_columns(data, names) if self.has_report else None
        dataset = data.build_output_dataset(kept, passthrough.categorical if passthrough else ())
        if self.format == "none":
            yield Output(dataset, passthrough=passthrough)
            return
        columns = ResultColumns(model, self.source.settings.core)
        writer = MembershipWriter(staging, self.format, columns, schema, len(dataset.chunks))
        yield Output(dataset, Sink(writer, memberships=True), passthrough=passthrough)
        writer.finish()
