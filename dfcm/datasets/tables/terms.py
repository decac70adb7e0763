"""Reading the names of sparse features from the `--terms` file."""

from dfcm.errors import InputError
from dfcm.io.location import Location
from dfcm.settings import Settings


def read_terms(settings: Settings, count: int) -> list[str]:
    """Read `count` feature names, one per line, in column order."""
    location = Location.from_url(settings.terms or "", settings.storage_options)
    with location.wrap_errors("read"):
        content = location.filesystem.cat_file(location.path)
    try:
        terms = content.decode("utf-8-sig").replace("\r\n", "\n").rstrip("\n").split("\n")
    except UnicodeError:
        raise InputError(f"{location.name} is not UTF-8 text.") from None
    if len(terms) != count:
        raise InputError(
            f"{location.name} has {len(terms):,} lines, but there are {count:,} features. "
            "It needs one term on each line, and no header."
        )
    return terms
