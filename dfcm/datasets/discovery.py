"""Expanding input paths, directories, globs and URLs to an ordered list of files."""

import contextlib
import functools
import glob
import itertools
import json
import os
import posixpath
import re
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import unquote

import fsspec

from dfcm.datasets.lakehouses import reject_logs, reject_logs_in_parents
from dfcm.errors import InputError
from dfcm.execution import SpillFile
from dfcm.formats import SOURCES_BY_SUFFIX
from dfcm.formats.images import IMAGES_BY_SUFFIX
from dfcm.formats.text.reader import TextSource
from dfcm.io.files import File, Member, Version
from dfcm.io.location import Location
from dfcm.io.remote import Downloads
from dfcm.settings import Settings

MODEL_FILE, PREDICTION_FILE = "model.json", "prediction.json"
RESULT_FILE_PATTERN = re.compile(
    r"(centers|memberships)\.[ct]sv|memberships/part-\d+\.parquet"
    r"|([^/]*_)?(clusters|memberships)\.(png|tif|tif\.aux\.xml|nii\.gz|lut)"
)
# Hidden files, Office lock files, and the directory markers of S3 clients.
_HIDDEN_FILE = re.compile(r"[_.]|~\$|.*_\$folder\$$")
# Spark and Hive end a part's name with a counter, such as .c000, or with nothing.
_PART_SUFFIX = re.compile(r"(\.c?\d+)?")
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|notice|changelog)(\.txt)?|(model|prediction|digest|status|checkpoint)\.json"
    r"|.*\.(md|rst|html?|pdf|docx?|png|jpe?g|svg|py|r|sh|sql|ipynb|ya?ml|toml|ini|log|crc|md5|sha\d*"
    r"|aux\.xml|aux|rrd|ovr|msk|tfw|tiff?w|pgw|jgw|wld|prj|rpb|vat\.(dbf|cpg)|stale-\w+)",
    re.IGNORECASE,
)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_MAX_LISTED = 5  # in a warning

Listing = dict[str, dict[str, Any]]


def _get_natural_sort_key(path: str) -> list[int | str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", path))]


def _is_hidden(relative: str) -> bool:
    return any(_HIDDEN_FILE.match(part) and "=" not in part for part in relative.split("/"))


def _is_text_file(file: File) -> bool:
    return SOURCES_BY_SUFFIX.get(file.suffix, TextSource) is TextSource


def _parse_partition(root: str, relative: str) -> tuple[tuple[str, str | None], ...]:
    """Return the Hive keys in a file's path, including those at the end of `root`."""
    parents = list(itertools.takewhile(lambda part: "=" in part, reversed(root.split("/"))))
    pairs = [part.split("=", 1) for part in parents[::-1] + relative.split("/")[:-1] if "=" in part]
    return tuple((unquote(k), None if v == _HIVE_NULL else unquote(v)) for k, v in pairs)


def _drop_results(system: fsspec.AbstractFileSystem, paths: list[str]) -> list[str]:
    """Drop dfcm's own output files from `paths`, unless there are no others."""

    @functools.cache
    def read_document(directory: str) -> dict[str, Any] | None:
        for name in (MODEL_FILE, PREDICTION_FILE):
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                content = json.loads(system.cat_file(f"{directory}/{name}"))
                if content["format"] in ("dfcm model", "dfcm prediction"):
                    return content
        return None

    def is_result(path: str) -> bool:
        match = re.fullmatch(rf"(.*)/({RESULT_FILE_PATTERN.pattern})", path)
        content = match and read_document(match[1])
        return bool(match and content and match[2] in content.get("files", [match[2]]))

    return [path for path in paths if not is_result(path)] or paths


def _list_files(system: fsspec.AbstractFileSystem, root: str) -> Listing:
    found = system.find(root, detail=True)
    for path, info in list(found.items()):
        if info.get("islink") and system.isdir(path):
            del found[path]
            if not os.path.realpath(root).startswith(os.path.realpath(path)):
                found |= _list_files(system, f"{path}/")
    return found


def _expand_glob(pattern: Location) -> tuple[Location, Listing]:
    """Return the directory before the first wildcard, and the files that match."""
    system, path = pattern.filesystem, pattern.path
    # Brackets in the name of an existing directory are literal.
    wildcards = "*?" if system.isdir(re.sub(r"/?[^/]*[*?].*", "", path)) else "*?["
    root = re.sub(rf"/?[^/]*[{re.escape(wildcards)}].*", "", path)
    # The name of a URL stops at its first question mark.
    rest = path[len(root) :] if pattern.is_local else path[len(root) :].partition("?")[0]
    name = pattern.name.rstrip("/")[: -len(rest.strip("/")) or None]
    found: Listing = {}
    for match, info in system.glob(glob.escape(root) + path[len(root) :], detail=True).items():
        found |= _list_files(system, match) if info["type"] == "directory" else {match: info}
    if not found:
        raise InputError(f"{pattern.name}: there is no such file or directory.")
    return replace(pattern, name=name, path=root), found


class _Finder:
    """Finds the input files, and records the skipped files that may hold data."""

    def __init__(self, settings: Settings) -> None:
        self.storage_options, self.skipped = settings.storage_options, list[str]()
        self.spill_file = SpillFile(None if settings.has_scheduler else settings.scratch)

    @property
    def warnings(self) -> list[str]:
        more = len(self.skipped) - _MAX_LISTED
        names = ", ".join(self.skipped[:_MAX_LISTED]) + f" and {more:,} more" * (more > 0)
        return [f"Skipped {names}. To read such a file, name it as an input."] * bool(names)

    def find(self, inputs: Sequence[str]) -> list[File]:
        files: list[File] = []
        for url in inputs:
            location = Location.from_url(url, self.storage_options)
            with location.wrap_errors("read"):
                location.filesystem.invalidate_cache()
                found = [
                    member
                    for file in self._expand(location)
                    for member in self._expand_archive(file)
                ]
            if not found:
                hint = "".join(f" {warning}" for warning in self.warnings)
                raise InputError(f"{location.name} holds no table and no image.{hint}")
            if not location.is_http:
                binary = [file for file in found if file.suffix not in TextSource.suffixes]
                reject_logs_in_parents(location, [file.location.path for file in binary])
            files += found
        # A file outside the partitions has None for their keys.
        keys = dict.fromkeys(key for file in files for key, _ in file.partition)
        return [replace(f, partition=tuple((keys | dict(f.partition)).items())) for f in files]

    def _build_file(self, location: Location, info: Mapping[str, Any], root: str) -> File:
        version = Version.from_info(location.fetch_info() if info.get("islink") else info)
        downloads = Downloads(self.spill_file, supports_ranges=info.get("partial", True))
        if version.size is None:
            downloads.fetch_all(location)
        partition = () if location.is_http else _parse_partition(root, location.path[len(root) :])
        size = version.size or downloads.nbytes
        return File(location.name, location, size, size, version, downloads, partition)

    def _expand(self, location: Location) -> list[File]:
        system, path = location.filesystem, location.path
        if location.is_http or system.isfile(path):
            return [self._build_file(location, location.fetch_info(), posixpath.dirname(path))]
        if system.isdir(path):
            root, found = location, _list_files(system, path)
        elif location.is_local and os.path.exists(path):
            raise InputError(f"{location.name} is a pipe or a device: save it to a file.")
        else:
            root, found = _expand_glob(location)
        reject_logs(location.name, found)
        includes_hidden = _is_hidden(path[len(root.path) :])
        files = []
        for name in sorted(_drop_results(system, list(found)), key=_get_natural_sort_key):
            relative = name[len(root.path) :].lstrip("/")
            file = self._build_file(root / relative, found[name], root.path)
            parent, base = posixpath.split(relative)
            if includes_hidden or not _is_hidden(relative):
                files.append(file)
            elif base[:1] == "_" and file.suffix in SOURCES_BY_SUFFIX and not _is_hidden(parent):
                self.skipped.append(file.name)
        # A glob with an explicit extension selects its matches, even if the extension is unknown.
        is_explicit = root is not location and re.search(r"\.\w+$", path)
        return files if is_explicit else self._select_data(files, location.name)

    def _select_data(self, files: list[File], input_name: str) -> list[File]:
        """Select the data files of a directory or an archive. They must have one format."""
        tables, names = [], {file.name for file in files}
        for file in files:
            if _NOT_DATA.fullmatch(posixpath.basename(file.name)):
                continue
            is_copy = file.suffix and file.name.removesuffix(file.suffix) in names  # t.csv.1
            is_part = _PART_SUFFIX.fullmatch(file.suffix) and not is_copy
            if is_part or file.suffix in (*SOURCES_BY_SUFFIX, ".zip", ".xz"):
                tables.append(file)
            else:
                self.skipped.append(file.name)
        images = [file for file in files if file.suffix in IMAGES_BY_SUFFIX]
        # Images next to a table are assumed to be plots of it. Text files next to a raster are
        # assumed to be metadata, such as Landsat's MTL.txt.
        has_rasters = any(not _NOT_DATA.fullmatch(file.name) for file in images)
        if images and all(has_rasters and file.suffix == ".txt" for file in tables):
            image_names = {file.name for file in images}
            self.skipped = [name for name in self.skipped if name not in image_names]
            self.skipped += [file.name for file in tables]
            return images
        known = [x for x in tables if x.suffix in SOURCES_BY_SUFFIX]
        formats = {SOURCES_BY_SUFFIX[x.suffix]: x.name for x in known}
        if preferred := {x: name for x, name in formats.items() if not x.is_secondary_format}:
            others = {suffix for x in formats.keys() - preferred.keys() for suffix in x.suffixes}
            self.skipped += [file.name for file in tables if file.suffix in others]
            tables, formats = [file for file in tables if file.suffix not in others], preferred
        if len(formats) > 1:
            raise InputError(
                f"{input_name} holds several kinds of table ({', '.join(formats.values())}). "
                "Name the files, or use a glob such as '*.parquet'."
            )
        # Spark leaves an empty text file for an empty partition.
        return [x for x in tables if x.size or not _is_text_file(x)]

    def _expand_archive(self, file: File) -> list[File]:
        if file.suffix != ".zip":
            return [file]
        with file.open(is_preview=True) as stream:
            archive = zipfile.ZipFile(stream)
        reject_logs(file.name, archive.namelist())
        ends = [*sorted(entry.header_offset for entry in archive.infolist()), file.size]
        byte_ranges = {start: (start, stop) for start, stop in itertools.pairwise(ends)}
        members = []
        for entry in sorted(archive.infolist(), key=lambda x: _get_natural_sort_key(x.filename)):
            if not (entry.is_dir() or _is_hidden(entry.filename)):
                member = Member(entry.filename, byte_ranges[entry.header_offset])
                name = f"{file.name}/{entry.filename}"
                members.append(replace(file, name=name, member=member, size=entry.file_size))
        return members if len(members) == 1 else self._select_data(members, file.name)


class DiscoveredFiles(NamedTuple):
    files: list[File]
    warnings: list[str]

    @property
    def are_images(self) -> bool:
        return self.files[0].suffix in IMAGES_BY_SUFFIX


def discover_files(inputs: Sequence[str], settings: Settings) -> DiscoveredFiles:
    """List the data files of `inputs`, each input's in natural sort order."""
    finder = _Finder(settings)
    return DiscoveredFiles(finder.find(inputs), finder.warnings)
