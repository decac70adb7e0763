"""Opening image files as scenes, and naming their bands and output files."""

import itertools
import posixpath
import re
from collections.abc import Sequence

from dfcm.datasets.images.bands import BandError, Bands, match_bands
from dfcm.datasets.images.scene import Scene
from dfcm.errors import InputError
from dfcm.formats.images import IMAGES_BY_SUFFIX
from dfcm.formats.images.image import ImageFile
from dfcm.formats.images.picture import PillowImage
from dfcm.formats.source import deduplicate_names
from dfcm.formatting import format_count
from dfcm.io.files import File


def open_image(file: File, expands_palette: bool = True) -> ImageFile:
    if file.suffix not in IMAGES_BY_SUFFIX:
        raise InputError(f"{file.name} is not an image: PNG, JPEG, TIFF or NIfTI.")
    return IMAGES_BY_SUFFIX[file.suffix](file, expands_palette)


def build_short_names(images: Sequence[ImageFile]) -> list[str]:
    """Return case-insensitively unique names: the file stems, or longer paths if those collide."""
    paths = [image.name.split("/") for image in images]
    common = itertools.takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False))
    depth = min(len(list(common)), min(map(len, paths)) - 1)
    relative = ["/".join(parts[depth:]) for parts in paths]
    stems = [re.sub(r"\.\w+(\.(gz|bz2|zstd?))?$", "", x, flags=re.IGNORECASE) for x in relative]
    numbered = [f"{k}_{posixpath.basename(stem)}" for k, stem in enumerate(stems, 1)]
    for choice in (map(posixpath.basename, stems), stems, relative, numbered):
        names = [re.sub(r"^\.|[^\w.+=,@() -]", "_", name) for name in choice]
        if len({name.casefold() for name in names}) == len(names):
            break
    return names


def _build_stack_band_names(images: Sequence[ImageFile]) -> list[str]:
    names = []
    for image, stem in zip(images, build_short_names(images), strict=True):
        names += [stem] if len(image.bands) == 1 else [f"{stem}_{band}" for band in image.bands]
    return deduplicate_names(names)


def _check_compatible(first: ImageFile, other: ImageFile) -> None:
    if len(other.bands) != len(first.bands):
        raise BandError(
            f"{other.name} has {format_count(len(other.bands), 'band')}, but {first.name} has "
            f"{len(first.bands)}. One model needs the same in each. If the files are the bands of "
            "one image, give --stack."
        )
    are_pictures = isinstance(first, PillowImage) and isinstance(other, PillowImage)
    if are_pictures and not first.color_depth and first.dtype != other.dtype:
        raise InputError(
            f"{other.name} has {8 * other.dtype.itemsize} bits for a value, but {first.name} has "
            f"{8 * first.dtype.itemsize}. Convert them to one depth."
        )


def open_image_files(
    files: Sequence[File], mask_file: File | None
) -> tuple[list[ImageFile], ImageFile | None, list[ImageFile]]:
    """Return the images, the mask, and the images whose alpha band holds data."""
    mask = open_image(mask_file, expands_palette=False) if mask_file else None
    if mask_file:  # a glob may match the mask too
        files = [file for file in files if file.identity != mask_file.identity] or files
    # One thread pool for both steps, since each new thread has to open PROJ's database.
    opened = files[0].location.map(lambda file: (x := open_image(file), x.is_alpha_data()), files)
    return [image for image, _ in opened], mask, [image for image, is_data in opened if is_data]


def build_scenes(
    images: Sequence[ImageFile], mask: ImageFile | None, is_stack: bool
) -> tuple[list[Scene], Bands, list[str]]:
    """Return the scenes, their common bands, and any warnings."""
    if is_stack and len(images) > 1:
        return [Scene(images, mask)], Bands("the stack", _build_stack_band_names(images)), []
    all_bands = [Bands(image.name, image.bands, image.colors) for image in images]
    reference = next((bands for bands in all_bands if bands.are_named), all_bands[0])
    scenes, warnings = [], []
    for image, bands in zip(images, all_bands, strict=True):
        _check_compatible(images[0], image)
        order = None
        if bands.names != reference.names:
            order, messages = match_bands(reference, bands, range(len(reference.names)))
            warnings += messages
        scenes.append(Scene([image], mask, order))
    return scenes, reference, warnings[:1]
