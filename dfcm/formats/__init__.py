"""The registry of table formats. Each format is a subclass of `Source`, listed in `FORMATS`."""

from dfcm.errors import InputError
from dfcm.formats.arff import ArffSource
from dfcm.formats.arrow import ArrowSource
from dfcm.formats.images import IMAGES_BY_SUFFIX
from dfcm.formats.npy import NumpySource
from dfcm.formats.parquet.reader import ParquetSource
from dfcm.formats.source import Source
from dfcm.formats.sparse import MatrixMarketSource, NpzSource
from dfcm.formats.text.reader import TextSource
from dfcm.formats.workbook.reader import WorkbookSource
from dfcm.io.files import File

# TextSource must be last, because its empty `magic` matches any file.
FORMATS: tuple[type[Source], ...] = (
    ParquetSource,
    ArrowSource,
    NumpySource,
    NpzSource,
    MatrixMarketSource,
    WorkbookSource,
    ArffSource,
    TextSource,
)
SOURCES_BY_SUFFIX = {suffix: source for source in FORMATS for suffix in source.suffixes}
# Rejected explicitly, because they would otherwise be parsed as text.
_UNSUPPORTED_SUFFIXES = (".json", ".jsonl", ".xz", ".tar", ".7z", ".h5")


def detect_format(file: File) -> type[Source]:
    """Return the reader for `file`, by its extension or else by its magic bytes."""
    name, suffix = file.name, file.suffix
    if suffix in SOURCES_BY_SUFFIX:
        return SOURCES_BY_SUFFIX[suffix]
    if suffix in IMAGES_BY_SUFFIX:
        remedy = "In Python, pass it to dfcm.segment."
        raise InputError(f"{name} is an image, where a table is needed. {remedy}")
    if suffix in (".nc", ".nc4"):
        raise InputError(f"Open {name} with xarray, and pass it to dfcm.segment in Python.")
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(f"{name}: dfcm does not read {suffix} files. Save it as CSV or Parquet.")
    with file.open(is_preview=True) as stream:
        prefix = stream.read(16)
    return next(source for source in FORMATS if prefix.startswith(source.magic))
