"""centers.csv: writing the fitted centers, and reading initial centers."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from dfcm.credentials import redact_credentials
from dfcm.datasets.discovery import discover_files
from dfcm.datasets.tables.layout import TableLayout
from dfcm.datasets.tables.table import Table
from dfcm.errors import InputError, get_cli_message, suggest_name
from dfcm.formats.writers import DELIMITERS, format_header
from dfcm.io.atomic import open_atomic
from dfcm.limits import MAX_CLUSTERS
from dfcm.persistence.directory import OutputDirectory
from dfcm.prediction.fitted_model import FittedModel
from dfcm.settings import INITS, Settings


def get_centers_filename(format: str) -> str:
    return "centers.tsv" if format == "tsv" else "centers.csv"


def write_centers(fitted: FittedModel, directory: OutputDirectory, format: str) -> None:
    format = "tsv" if format == "tsv" else "csv"
    id_names = ["cluster", *["label"] * bool(fitted.summary.bands)]
    while set(id_names) & set(fitted.schema.features):
        id_names = [f"dfcm_{name}" if name in fitted.schema.features else name for name in id_names]
    with open_atomic(directory / get_centers_filename(format)) as stream:
        stream.write(format_header([*id_names, *fitted.schema.features], DELIMITERS[format]))
        # Written row by row, because an Arrow table with a column per feature can be slow.
        for index, center in enumerate(fitted.centers):
            cells = [str(index), str(index + 1)][: len(id_names)]
            cells += pa.array(center).cast(pa.string()).to_pylist()
            stream.write((DELIMITERS[format].join(cells) + "\n").encode())


def open_centers(settings: Settings) -> Table | None:
    """Open the centers file at `settings.init`. Return None if `init` names a method."""
    if (init := settings.init) in INITS:
        return None
    try:
        return Table(discover_files([init], settings), Settings())
    except InputError as error:
        raise InputError(
            f"init is {redact_credentials(init)!r}, which is neither one of {', '.join(INITS)} "
            f"nor a table of centers or a model.{suggest_name(init, INITS)} "
            f"{get_cli_message(error)}"
        ) from None


def read_centers(table: Table | None, features: Sequence[str]) -> np.ndarray | None:
    """Read the centers. Columns are matched by name, or by position if there is no header."""
    if table is None:
        return None
    if not table.sources[0].has_names and len(columns := table.sources[0].columns) == len(features):
        names = [column.name for column in columns]
    else:
        # Names that look like spreadsheet formulas were saved with a leading apostrophe.
        names = [f"'{name}" if table.columns.get(f"'{name}") else name for name in features]
        table.require(names)
    layout = TableLayout(tuple((name, None) for name in names), np.dtype(np.float64))
    if len(centers := table.read_head_features(layout, MAX_CLUSTERS + 1)) > MAX_CLUSTERS:
        raise InputError(f"{table.name} has more than {MAX_CLUSTERS:,} starting centers.")
    return centers
