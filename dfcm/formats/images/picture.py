"""PNG and JPEG, with EXIF orientation applied. 16-bit color PNG needs GDAL instead of Pillow."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from dfcm.errors import InputError
from dfcm.formats.images import image
from dfcm.formats.images.extras import import_optional
from dfcm.formats.images.gdal import open_dataset
from dfcm.formats.images.image import COLORS, ImageFile, OutputSpec, Pixels, Window
from dfcm.formats.images.tiff import TILE_MULTIPLE, open_memberships_writer
from dfcm.io.atomic import wrap_write_errors

_EXIF_ORIENTATION_TAG = 0x0112
# EXIF orientations that transpose the image, and that then reverse each axis.
_TRANSPOSED, _FLIP_ROWS, _FLIP_COLUMNS = (5, 6, 7, 8), (3, 4, 7, 8), (2, 3, 6, 7)


class PillowImage(ImageFile):
    format, suffixes, labels_files = "picture", (".png", ".jpg", ".jpeg"), ("clusters.png",)
    is_decoded_at_once = True

    @contextlib.contextmanager
    def _open(self, is_preview: bool) -> Iterator[Any]:
        # Bypass `Image.open`, whose pixel limit rejects photos from current cameras.
        png = import_optional("PIL.PngImagePlugin", self.name).PngImageFile
        jpeg = import_optional("PIL.JpegImagePlugin", self.name).JpegImageFile
        with self.file.open([(0, self.file.size)], is_preview) as stream:
            content = stream if stream.seekable() else io.BytesIO(stream.read())
            reader = png if content.read(4) == b"\x89PNG" else jpeg
            content.seek(0)
            try:
                yield reader(content)
            except (SyntaxError, ValueError) as error:  # raised by Pillow for an invalid file
                raise OSError(error) from None

    def read_head(self) -> None:
        with self._open(is_preview=True) as picture:
            # `PngImageFile.getexif` would decode the pixels to find trailing metadata.
            exif = import_optional("PIL.Image", self.name).Image.getexif(picture)
            self.orientation, mode = exif.get(_EXIF_ORIENTATION_TAG), picture.mode
            self.shape = picture.size if self.orientation in _TRANSPOSED else picture.size[::-1]
            if (frame_count := getattr(picture, "n_frames", 1)) > 1:
                raise InputError(
                    f"{self.name} is animated, with {frame_count} frames, which could be slices, "
                    "times or bands. Read it with Pillow, and pass the array to dfcm.segment."
                )
            # A PNG's raw mode, such as "LA;16B", has the stored channels and bit depth.
            raw_mode = picture.tile[0][3] if picture.format == "PNG" and picture.tile else mode
            self.reads_indexes = mode == "P" and not self.expands_palette
            self.has_alpha_mask = raw_mode.partition(";")[0] in ("LA", "RGBA")
        self.dtype = np.dtype(np.uint16 if ";16" in raw_mode else np.uint8)
        is_gray = raw_mode[0] in "1LI" or self.reads_indexes
        self.colors = () if is_gray else COLORS
        self.bands = self.colors or image.build_band_names(1)
        self.color_depth = None if is_gray else 8 * self.dtype.itemsize
        self.needs_gdal = self.dtype == np.uint16 and not mode.startswith("I")
        self.block = (TILE_MULTIPLE, self.shape[1])

    def _split_alpha(self, layers: np.ndarray) -> Pixels:
        count = len(self.bands)
        return Pixels(layers[:count], layers[count] > 0 if len(layers) > count else None)

    def _decode_with_pillow(self) -> Pixels:
        with self._open(is_preview=False) as picture:
            picture.load()
            if self.reads_indexes:
                return Pixels(np.asarray(picture)[None])
            if self.dtype == np.uint16:
                gray, key = np.asarray(picture, np.uint16), picture.info.get("transparency")
                return Pixels(gray[None], None if key is None else gray != key)
            mode = ("RGB" if "red" in self.colors else "L") + "A" * picture.has_transparency_data
            layers = np.atleast_3d(picture if picture.mode == mode else picture.convert(mode))
        return self._split_alpha(np.moveaxis(layers, -1, 0))

    def _decode_with_gdal(self) -> Pixels:
        rasterio = import_optional("rasterio", f"{self.name}, a 16-bit color PNG,")
        with (
            self.file.open([(0, self.file.size)]) as stream,
            rasterio.MemoryFile(stream.read()) as content,
            open_dataset(content.name, driver="PNG") as dataset,
        ):
            if dataset.nodata is None:
                return self._split_alpha(dataset.read())
            return Pixels(dataset.read(), dataset.dataset_mask() > 0)  # color-key transparency

    def _apply_orientation(self, array: np.ndarray) -> np.ndarray:
        array = array.swapaxes(-1, -2) if self.orientation in _TRANSPOSED else array
        row_step = -1 if self.orientation in _FLIP_ROWS else 1
        return array[..., ::row_step, :: -1 if self.orientation in _FLIP_COLUMNS else 1]

    def read(self, window: Window) -> Pixels:
        values, mask = self._decode_with_gdal() if self.needs_gdal else self._decode_with_pillow()
        is_valid = None if mask is None else self._apply_orientation(mask)
        return Pixels(self._apply_orientation(values), is_valid)

    def check_writer_dependencies(self, has_memberships: bool) -> None:
        if has_memberships:
            import_optional("rasterio", f"{self.memberships_file}, which --format none skips,")

    @contextlib.contextmanager
    def open_writer(self, target: OutputSpec) -> Iterator[image.Writer]:
        labels = np.zeros(self.shape, target.label_type)
        with open_memberships_writer(target, self.shape, {}) as write_memberships:

            def write(window: Window, window_labels: np.ndarray, memberships: np.ndarray) -> None:
                labels[window] = window_labels
                write_memberships(window, memberships)

            yield write
        picture = import_optional("PIL.Image", self.name).fromarray(labels)
        if labels.dtype == np.uint8:  # a PNG palette has at most 256 entries
            picture.putpalette(target.colors.tobytes())
        with wrap_write_errors(path := target.prefix + self.labels_files[0]):
            picture.save(path, transparency=0, compress_level=1)
