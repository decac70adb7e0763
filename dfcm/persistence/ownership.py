"""Identifying the files in an output directory that dfcm wrote. A file name is not sufficient.

The manifest (model.json or prediction.json) lists the other result files, each with a signature.
"""

import hashlib
import re

from dfcm.io.location import Location
from dfcm.persistence.documents import Document, read_head
from dfcm.persistence.migrations.directories import find_unlisted_results

DIGEST_FILE, REPORT_FILE, PARTS_DIRECTORY = "digest.json", "report.html", "memberships"
_HASHED_BYTES = 2**23  # bounds the cost of a signature; the format depends on this value


def compute_signature(location: Location, size: int) -> str:
    """Return the size and a hash of the head. Parquet parts, which may be many, are not hashed."""
    if location.path.endswith(".parquet"):
        return str(size)
    return f"{size}:{hashlib.sha256(read_head(location, _HASHED_BYTES)).hexdigest()[:16]}"


def is_report(location: Location) -> bool:
    """Recognize a report by its HTML head, because it is written after the manifest."""
    return bool(re.search(rb'img-src data:">\s*<title>Clusters in ', read_head(location)))


def find_results(path: Location, manifest: Document, sizes: dict[str, int]) -> list[str]:
    """Return the names in `sizes` whose files `manifest` lists and that are unmodified."""
    if "files" not in manifest:
        return find_unlisted_results(path, manifest["summary"], sizes)
    signatures = manifest["files"]
    listed = [name for name in sizes if name in signatures]
    return [x for x in listed if signatures[x] == compute_signature(path / x, sizes[x])]
