"""Reading small files next to a given file, in the same archive, directory or URL path."""

import contextlib
import functools
import glob
import posixpath
import zipfile
from collections.abc import Sequence
from dataclasses import replace

from dfcm.io.files import File
from dfcm.io.location import Location, get_http_status


def read_siblings(file: File, prefix: str, names: Sequence[str]) -> dict[str, bytes]:
    """Return the content of each of the base `names` that exists next to `file`.

    All `names` start with `prefix`. Matching is case-insensitive if the storage can be listed.
    """
    if file.member:
        return _read_zip_siblings(file, posixpath.dirname(file.member.name), names)
    location = file.location
    with location.wrap_errors("read the sidecar files of"):
        stored_names = _find_stored_names(location, prefix, names)
    siblings = [location.with_name(name) for name in stored_names.values()]
    read = functools.partial(_read_if_present, file)
    contents = dict(zip(stored_names, location.map(read, siblings), strict=True))
    return {name: content for name, content in contents.items() if content}


def _read_zip_siblings(file: File, directory: str, names: Sequence[str]) -> dict[str, bytes]:
    zip_file = replace(file, name=file.location.name, member=None, size=file.stored_size)
    with zip_file.open(is_preview=True) as stream, zipfile.ZipFile(stream) as archive:
        members = {member.lower(): member for member in archive.namelist()}
        paths = {name: posixpath.join(directory, name).lower() for name in names}
        return {name: archive.read(members[x]) for name, x in paths.items() if x in members}


def _find_stored_names(location: Location, prefix: str, names: Sequence[str]) -> dict[str, str]:
    """Map each existing name to its stored letter case. Without a listing, return all `names`."""
    if not location.is_http:
        with contextlib.suppress(PermissionError):
            paths = location.filesystem.glob(f"{glob.escape(location.with_name(prefix).path)}*")
            stored = {base.lower(): base for base in map(posixpath.basename, paths)}
            return {name: stored[name.lower()] for name in names if name.lower() in stored}
    return {name: name for name in names}


def _is_absent(location: Location, error: Exception) -> bool:
    """Whether `error` means "not found". Signed URLs and unlistable buckets deny access instead."""
    if location.is_http:
        return get_http_status(error) in (400, 401, 403, 404, 405, 409, 410)
    is_denied = isinstance(error, PermissionError) and not location.is_local
    return is_denied or isinstance(error, FileNotFoundError)


def _read_if_present(file: File, sibling: Location) -> bytes | None:
    with sibling.wrap_errors("read"):
        try:
            # Some download services ignore the name in the URL, and would send `file` again.
            if sibling.is_http and sibling.fetch_info()["size"] == file.stored_size:
                return None
            return sibling.retry(lambda: sibling.filesystem.cat_file(sibling.path))
        except Exception as error:
            if _is_absent(sibling, error):
                return None
            raise
