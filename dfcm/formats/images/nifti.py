"""NIfTI-1 and NIfTI-2 volumes, through nibabel. Axes beyond the third are the bands."""

import contextlib
import itertools
import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from dfcm.errors import InputError
from dfcm.formats.images import image
from dfcm.formats.images.extras import import_optional
from dfcm.formats.images.image import COLORS, ImageFile, OutputSpec, Pixels, Window
from dfcm.io.atomic import wrap_write_errors

_GEOMETRY_FIELDS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z"),
)


class Nifti(ImageFile):
    format, suffixes, labels_files = "nifti", (".nii",), ("clusters.nii.gz", "clusters.lut")
    memberships_file = "memberships.nii.gz"
    size_limit_remedy = "Decompress it: a plain .nii is read by slices"
    is_quantized = True

    def read_head(self) -> None:
        nibabel = import_optional("nibabel", self.name)
        with self.file.open(is_preview=True) as stream:
            start = stream.read(nibabel.Nifti2Header.sizeof_hdr)
            classes = nibabel.Nifti1Header, nibabel.Nifti2Header
            if not (matches := [c for c in classes if c.may_contain_header(start)]):
                raise OSError("it has no NIfTI header")
            try:
                self.header = header = matches[0](start[: matches[0].sizeof_hdr])
                affine, (scale, offset) = header.get_best_affine(), header.get_slope_inter()
            except (nibabel.spatialimages.HeaderDataError, ValueError) as error:
                raise OSError(error) from None
            if min(data_shape := header.get_data_shape()) < 1:
                raise OSError(f"its shape is {data_shape}")
        self.shape, count = (*data_shape, 1, 1)[:3], math.prod(data_shape[3:])
        stored = header.get_data_dtype()
        self.dtype = np.dtype(np.uint8) if stored.names else stored.newbyteorder("=")
        self.bands = COLORS if stored.names else image.build_band_names(count)
        if stored.names:
            if count > 1:
                raise InputError(f"{self.name} has {count} RGB volumes. Save each as its own file.")
            self.colors, self.has_alpha_mask = COLORS, "A" in stored.names
        if header["sform_code"] or header["qform_code"]:
            self.grid = image.Grid(None, affine[:3])
        if not stored.names and (scale, offset) not in ((None, None), (1, 0)):
            self.scaling = [scale] * count, [offset] * count
        self.is_decoded_at_once = self.file.is_compressed
        self.block = (*self.shape[:2], 1)  # a slice is contiguous in the input and in the outputs

    def read(self, window: Window) -> Pixels:
        stored, offset = self.header.get_data_dtype(), self.header.get_data_offset()
        offset = max(offset, self.header.single_vox_offset)
        shape = (*self.shape, math.prod(self.header.get_data_shape()[3:]))
        size = offset + math.prod(shape) * stored.itemsize
        with self.file.open() as stream:
            # Reading past the end makes the decompressor verify the checksum.
            content = stream.read_buffer(size + 1) if self.is_decoded_at_once else None
            if (self.file.size if content is None else len(content)) < size:
                raise EOFError("it ends before its last voxel")
            if content is None:
                fileslice = import_optional("nibabel.fileslice", self.name).fileslice
                values = fileslice(stream, window, shape, stored, offset, "F")
            else:
                values = np.ndarray(shape, stored, content, offset, order="F")
        if stored.names:
            values = structured_to_unstructured(values[..., 0])
        values = np.moveaxis(values, -1, 0).astype(self.dtype, copy=False)
        return Pixels(values[:-1], values[-1] > 0) if self.has_alpha_mask else Pixels(values)

    def _build_header(self, shape: tuple[int, ...], dtype: Any, intent: str, max_value: int) -> Any:
        """Copy only the geometry from the input header, whose text fields may name a patient."""
        header = type(self.header)()
        header.set_data_dtype(dtype)
        header.set_data_shape(shape)
        for name in _GEOMETRY_FIELDS:
            header[name] = self.header[name]
        header["pixdim"][:4], header["cal_max"] = self.header["pixdim"][:4], max_value
        header["xyzt_units"] = self.header["xyzt_units"] % 8  # without the unit of time
        header.set_intent(intent)
        header.set_slope_inter(1, 0)
        return header

    @contextlib.contextmanager
    def _open_volumes(self, path: str, header: Any) -> Iterator[image.BandWriter]:
        """Buffer windows in a temporary file, because the compressed output is sequential."""
        buffer = tempfile.TemporaryFile(dir=os.path.dirname(path))  # noqa: SIM115
        try:

            def write(window: Window, volumes: np.ndarray) -> None:
                with wrap_write_errors(path):
                    for index, part in enumerate(volumes):
                        slice_index = index * self.shape[2] + window[2].start
                        buffer.seek(slice_index * math.prod(self.shape[:2]) * part.itemsize)
                        buffer.write(part.tobytes("F"))

            yield write
            opener = import_optional("nibabel.openers", self.name).Opener
            with wrap_write_errors(path), opener(path, "wb") as file:
                buffer.seek(0)
                header.write_to(file)
                shutil.copyfileobj(buffer, file, 2**22)
        finally:
            with contextlib.suppress(OSError):  # on a full disk, flushing would fail again
                buffer.close()

    @contextlib.contextmanager
    def open_writer(self, target: OutputSpec) -> Iterator[image.Writer]:
        labels_path, lut_path = (target.prefix + name for name in self.labels_files)
        count, axes = len(target.names), self.header.get_data_shape()[:3]
        with contextlib.ExitStack() as files:
            header = self._build_header(axes, target.label_type, "label", count)
            write_labels = files.enter_context(self._open_volumes(labels_path, header))
            if target.has_memberships:
                header = self._build_header((*self.shape, count), np.float32, "none", 1)
                path = target.prefix + self.memberships_file
                write_memberships = files.enter_context(self._open_volumes(path, header))

            def write(window: Window, labels: np.ndarray, memberships: np.ndarray) -> None:
                write_labels(window, labels[None])
                if target.has_memberships:  # neuroimaging tools expect 0 outside the mask
                    write_memberships(window, np.fmax(memberships, 0))

            yield write
        colors = (" ".join(f"{value / 255:.3f}" for value in color) for color in target.colors[1:])
        lines = map("{} {} {}\n".format, itertools.count(1), colors, target.names)
        with wrap_write_errors(lut_path):  # NIfTI stores no colors; FSLeyes reads this table
            Path(lut_path).write_text("".join(lines))
