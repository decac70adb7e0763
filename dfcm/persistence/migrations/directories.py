"""Identifying the result files of dfcm 0.1, which did not list them in model.json."""

import contextlib
import posixpath
import re
from collections.abc import Collection

from dfcm.io.location import Location
from dfcm.persistence.documents import Document, read_head

_MEMBERSHIPS_HEADER = (
    rb"row[,\t][^\n]*\bcluster[,\t]membership[,\t]distance([,\t]membership_\w+)+\n"
)


def _has_centers(location: Location, centers: list[list[float]]) -> bool:
    with contextlib.suppress(ValueError):
        lines = location.filesystem.cat_file(location.path).splitlines()[-len(centers) :]
        delimiter = b"\t" if location.path.endswith(".tsv") else b","
        return [list(map(float, line.split(delimiter)[1:])) for line in lines] == centers
    return False


def find_unlisted_results(path: Location, summary: Document, names: Collection[str]) -> list[str]:
    """Return those `names` in the directory `path` whose content is consistent with `summary`."""
    candidates = [name for name in ("centers.csv", "centers.tsv") if name in names]
    centers = [name for name in candidates if _has_centers(path / name, summary["centers"])][:1]
    parts = [name for name in names if re.fullmatch(r"memberships/part-\d+\.parquet", name)]
    suffixes = [posixpath.splitext(name)[1] for name in centers] or [".csv", ".tsv"]
    candidates = [name for suffix in suffixes if (name := f"memberships{suffix}") in names]
    tables = [name for name in candidates if re.match(_MEMBERSHIPS_HEADER, read_head(path / name))]
    has_digest = "digest.json" in names and b'"dfcm digest"' in read_head(path / "digest.json")
    return centers + (parts or tables[:1]) + ["digest.json"] * has_digest
