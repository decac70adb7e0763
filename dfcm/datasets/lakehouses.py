"""Detection of Delta, Hudi and Iceberg tables, whose Parquet files include deleted rows."""

import contextlib
import os
import posixpath
import re
from collections.abc import Iterable

from dfcm.errors import InputError
from dfcm.io.location import Location

_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata": "an Iceberg"}
_LOG_FILE = re.compile(r"(?:^|/)(_delta_log(?=/)|\.hoodie(?=/)|metadata(?=/[^/]*\.metadata\.json))")


def reject_logs(name: str, paths: Iterable[str]) -> None:
    """Raise InputError for the input `name` if one of `paths` is in a transaction log."""
    for match in filter(None, map(_LOG_FILE.search, paths)):
        raise InputError(
            f"{name} is part of {_LOGS[match[1]]} table, whose files include deleted rows. "
            "Export the table to plain Parquet."
        )


def reject_logs_in_parents(root: Location, paths: Iterable[str]) -> None:
    """Check each parent directory of `paths`, which were match under `root`, for a log."""
    seen: set[str] = set()
    for path in paths:
        is_link = root.is_local and (os.path.islink(path) or not seen)
        # On Windows, a resolved path has backslashes.
        parent = posixpath.dirname(os.path.realpath(path).replace(os.sep, "/") if is_link else path)
        while parent and parent not in seen:
            seen.add(parent)
            # There may be thousands of partitions, and each listing is a request.
            is_partition = "=" in posixpath.basename(parent) and len(parent) > len(root.path)
            for log in () if is_partition else _LOGS:
                # A user may be allowed to read the data, but not to list its parent directories.
                with contextlib.suppress(OSError):
                    reject_logs(root.name, root.filesystem.ls(f"{parent}/{log}", detail=False))
            parent = posixpath.dirname(parent)
