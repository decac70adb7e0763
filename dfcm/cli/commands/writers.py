"""The result writer for each kind of file input."""

from dfcm.cli.commands.image_output import ImageWriter
from dfcm.cli.commands.table_output import ResultWriter, TableWriter
from dfcm.datasets.base import Input
from dfcm.datasets.images.input import ImageInput
from dfcm.datasets.tables.input import TableInput

_WRITERS: dict[type, type] = {TableInput: TableWriter, ImageInput: ImageWriter}


def create_writer(source: Input, has_report: bool) -> ResultWriter:
    """Return the writer for `source`. With `has_report`, it also collects data for the report."""
    return _WRITERS[type(source)](source, has_report)
