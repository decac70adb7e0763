"""The output directory. Results are staged inside it, and published only when complete."""

import contextlib
import os
import posixpath
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, Self

from dfcm.datasets.discovery import MODEL_FILE, PREDICTION_FILE, RESULT_FILE_PATTERN
from dfcm.errors import InputError
from dfcm.formats.images.sidecars import list_derived_names
from dfcm.io.files import File
from dfcm.io.location import Location
from dfcm.persistence import ownership
from dfcm.persistence.documents import Document, read_document, wrap_schema_errors, write_document
from dfcm.persistence.ownership import DIGEST_FILE, PARTS_DIRECTORY, REPORT_FILE

CHECKPOINT_FILE, STATUS_FILE = "checkpoint.json", "status.json"
# A manifest marks the results as complete, so it is removed first and published last.
_MANIFESTS = {MODEL_FILE: "model", PREDICTION_FILE: "prediction"}
_STAGING_PREFIX, _REPLACED_PREFIX = ".dfcm-staging-", "replaced-"

_is_result = re.compile(f"{RESULT_FILE_PATTERN.pattern}|{DIGEST_FILE}").fullmatch


def _find_sidecars(results: Sequence[str], names: Set[str]) -> set[str]:
    """Return the `names` that a GIS would read as sidecar files of an image in `results`."""
    images = (name for name in results if name.endswith((".tif", ".png")))
    sidecars = {sidecar.lower() for name in images for sidecar in list_derived_names(name)}
    return {name for name in names if name.lower() in sidecars}


@dataclass(frozen=True)
class OutputDirectory:
    """A local or remote directory for the results of a job.

    Parameters
    ----------
    location : Location
    """

    location: Location

    @classmethod
    def from_url(cls, path: str, storage_options: Mapping[str, Any] | None = None) -> Self:
        return cls(Location.from_url(path, storage_options))

    @property
    def name(self) -> str:
        return self.location.name

    def __truediv__(self, name: str) -> Location:
        return self.location / name

    def list_sizes(self, subdirectory: str = "") -> dict[str, int]:
        """Return the size of each entry of `subdirectory`, by its path relative to this one."""
        self.location.filesystem.invalidate_cache()
        with self.location.wrap_errors("list"):
            try:
                entries = self.location.filesystem.ls((self / subdirectory).path, detail=True)
            except (FileNotFoundError, NotADirectoryError):
                return {}
        names = (posixpath.basename(entry["name"].rstrip("/")) for entry in entries)
        paths = [posixpath.join(subdirectory, name) for name in names]
        return {path: entry["size"] for path, entry in zip(paths, entries, strict=True)}

    def has(self, name: str) -> bool:
        self.location.filesystem.invalidate_cache()
        with self.location.wrap_errors("read"):
            return bool(self.location.filesystem.exists((self / name).path))

    def read(self, name: str, kind: str) -> Document | None:
        return read_document(self / name, kind)

    def write(self, name: str, kind: str, content: Mapping[str, object]) -> None:
        write_document(self / name, kind, content)

    def remove(self, *names: str) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                self.location.filesystem.rm_file((self / name).path)

    def has_dfcm_header(self, name: str) -> bool:
        head = self.location.filesystem.cat_file((self / name).path)[:12].rstrip(b"\0")
        return b'{"format":"d'.startswith(head)

    def discard(self, name: str) -> None:
        """Remove a damaged file if it has dfcm's header. Otherwise only rename it."""
        if self.has_dfcm_header(name):
            self.remove(name)
        else:
            self.move(name, self / f"{name}.damaged-{uuid.uuid4().hex[:8]}")

    def remove_if_empty(self, subdirectory: str = "") -> None:
        if not self.location.is_object_store:
            with contextlib.suppress(OSError):
                self.location.filesystem.rmdir((self / subdirectory).path)

    def move(self, name: str, target: Location) -> None:
        system, path = self.location.filesystem, (self / name).path
        if self.location.is_local:
            os.replace(path, target.path)
        elif self.location.is_object_store:  # `mv` would treat brackets as a glob
            system.cp_file(path, target.path)
            system.rm_file(path)
        else:
            system.mv(path, target.path)

    def create(self, subdirectory: str = "") -> None:
        if self.location.is_http:
            raise InputError(f"Cannot write to {self.name}: HTTP URLs are read-only.")
        with self.location.wrap_errors("read"):
            if self.location.filesystem.isfile(self.location.path):
                raise InputError(f"{self.name} is a file. The output must be a directory.")
        # Buckets have no directories, and `makedirs` would create a mistyped bucket.
        if not self.location.is_object_store:
            with self.location.wrap_errors("create"):
                self.location.filesystem.makedirs((self / subdirectory).path, exist_ok=True)

    def _list_stages(self) -> list[str]:
        return [name for name in self.list_sizes() if name.startswith(_STAGING_PREFIX)]

    def _find_results(self, sizes: dict[str, int]) -> list[str]:
        """Return the names of the result files that dfcm wrote, except the manifests."""
        manifests = list(_MANIFESTS.items())
        if not sizes.keys() & _MANIFESTS:
            # If a job was killed in `publish`, the old and new manifests are in its stage.
            manifests = [
                (f"{stage}/{prefix}{name}", kind)
                for stage in self._list_stages()
                for prefix in ("", _REPLACED_PREFIX)
                for name, kind in manifests
            ]
        own = [REPORT_FILE] * (REPORT_FILE in sizes and ownership.is_report(self / REPORT_FILE))
        for name, kind in manifests:
            if document := self.read(name, kind):
                with wrap_schema_errors((self / name).name):
                    own += ownership.find_results(self.location, document, sizes)
        return own

    def _list_files(self) -> dict[str, int]:
        return self.list_sizes() | self.list_sizes(PARTS_DIRECTORY)

    def check_conflicts(self, inputs: Sequence[File], written: Set[str], may_replace: bool) -> None:
        """Raise if the job would replace an input, earlier results or a file not written by dfcm.

        `written` names the job's output files. PARTS_DIRECTORY in it includes every part.
        """
        sizes = self._list_files()
        own = {*self._find_results(sizes), *(sizes.keys() & _MANIFESTS)}
        own_paths = {os.path.realpath((self / name).path) for name in own}
        for file in inputs if own_paths else ():
            if os.path.realpath(file.location.path) in own_paths:
                advice = "Use another directory."
                raise InputError(f"The output would replace the input {file.name}. {advice}")
        for name in sorted(sizes.keys() - own):
            if name.partition("/")[0] in written and _is_result(name):
                raise self._build_conflict_error(name)
        if sizes.keys() & _MANIFESTS and not may_replace:
            raise InputError(f"{self.name} already holds results. Replace them with --overwrite.")

    def _build_conflict_error(self, name: str) -> InputError:
        return InputError(
            f"{self.name} holds {name}, which dfcm did not write, or which has been changed. "
            "Move it, or use another directory."
        )

    def check_report_is_free(self) -> None:
        if self.has(REPORT_FILE) and not ownership.is_report(self / REPORT_FILE):
            raise self._build_conflict_error(REPORT_FILE)

    def _clear_stages(self) -> None:
        if not (stages := self._list_stages()):
            return
        if not (sizes := self._list_files()).keys() & _MANIFESTS:
            self.remove(*self._find_results(sizes))  # partly published; its manifest is staged
        for stage in stages:
            # A worker may still be writing there; the next job removes the remainder.
            with contextlib.suppress(OSError):
                for path in self.location.filesystem.find((self / stage).path):
                    self.location.filesystem.rm_file(path)
                self.remove_if_empty(f"{stage}/{PARTS_DIRECTORY}")
                self.remove_if_empty(stage)

    @contextlib.contextmanager
    def open_staging(self) -> Iterator["OutputDirectory"]:
        """Create a hidden directory for new results, to be passed to `publish`."""
        self._clear_stages()
        stage = OutputDirectory(self / f"{_STAGING_PREFIX}{uuid.uuid4().hex}")
        stage.create(PARTS_DIRECTORY)
        try:
            yield stage
        except OSError as error:
            if isinstance(error.filename, str):  # the staging directory is about to be removed
                error.filename = error.filename.replace(stage.location.path, self.name)
            raise
        finally:
            self._clear_stages()

    def publish(self, stage: "OutputDirectory", manifest: str, content: Document) -> None:
        """Replace the results with those in `stage`, and write `content` as their manifest."""
        staged = {name: size for name, size in stage._list_files().items() if _is_result(name)}
        new = {name: ownership.compute_signature(stage / name, staged[name]) for name in staged}
        stage.write(manifest, _MANIFESTS[manifest], content | {"files": new})
        old = self._find_results(sizes := self._list_files())
        stale = _find_sidecars([*old, *new], sizes.keys() - old)
        for name in new.keys() & (sizes.keys() - old - stale):  # created while the job was running
            raise self._build_conflict_error(name)
        for name in sizes.keys() & _MANIFESTS:
            self.move(name, stage / f"{_REPLACED_PREFIX}{name}")
        for name in stale:  # renamed, not removed: dfcm did not write them
            self.move(name, self / f"{name}.stale-{uuid.uuid4().hex[:8]}")
        self.remove(*old)
        self.remove_if_empty(PARTS_DIRECTORY)
        if any(name.startswith(f"{PARTS_DIRECTORY}/") for name in new):
            self.create(PARTS_DIRECTORY)
        for name in [*new, manifest]:
            stage.move(name, self / name)
