"""Opening the paths that a user names, as a table or as images."""

import contextlib
from collections.abc import Sequence

from dfcm.datasets.discovery import DiscoveredFiles, discover_files
from dfcm.datasets.images.bands import BandError
from dfcm.datasets.images.files import build_scenes, open_image_files
from dfcm.datasets.images.input import ImageInput
from dfcm.datasets.tables.input import TableInput
from dfcm.errors import InputError
from dfcm.formats.images.image import ImageFile
from dfcm.prediction.fitted_model import FittedModel
from dfcm.settings import Settings


def open_input(
    paths: Sequence[str],
    settings: Settings,
    fitted: FittedModel | None = None,
    warm_start: FittedModel | None = None,
) -> TableInput | ImageInput:
    """Open `paths` for a prediction with `fitted`, or else for a fit from any `warm_start`."""
    found = discover_files(paths, settings)
    if found.are_images:
        return open_images(found, settings, fitted, warm_start)
    for name in ("mask", "spatial", "stack"):
        if getattr(settings, name):
            raise InputError(f"--{name} applies to images, but {found.files[0].name} is a table.")
    return TableInput(found, settings, fitted)


def _choose_color_depth(images: Sequence[ImageFile], model: FittedModel | None) -> int:
    """Return the bits per channel that all color images are scaled to: the model's, if any."""
    if model is None:
        return min((image.color_depth or 16 for image in images), default=8)
    return model.schema.color_depth or (16 if model.means.max() > 255 else 8)


def open_images(
    found: DiscoveredFiles,
    settings: Settings,
    fitted: FittedModel | None = None,
    warm_start: FittedModel | None = None,
) -> ImageInput:
    """Open image files, and decide whether an alpha band is a mask or a feature."""
    masks = discover_files([settings.mask], settings).files if settings.mask else []
    if len(masks) > 1:
        raise InputError(f"--mask takes one file, but matches {len(masks):,}.")
    is_stack = settings.stack if settings.stack is not None else fitted and fitted.settings.stack
    images, mask, with_alpha_data = open_image_files(found.files, masks[0] if masks else None)
    model, warnings = fitted or warm_start, list(found.warnings)
    if with_alpha_data and not (model or settings.columns or settings.exclude):
        warnings.append(
            f"A band of {with_alpha_data[0].name} is tagged as alpha, but its values are not "
            "those of a mask, so it is a feature. Choose the bands with --columns or --exclude."
        )

    def build_input(images: Sequence[ImageFile]) -> ImageInput:
        depth = _choose_color_depth(images, model)
        images = [image.with_color_depth(depth) for image in images]
        scenes, bands, messages = build_scenes(images, mask, bool(is_stack))
        return ImageInput(scenes, bands, settings, fitted, warm_start, [*warnings, *messages])

    try:
        return build_input([x.with_alpha_as_band() if x in with_alpha_data else x for x in images])
    except BandError:
        # --columns, the model or another image may need alpha as a band, and a model as a mask.
        alternatives = [[image.with_alpha_as_band() for image in images], *[images] * bool(fitted)]
        for alternative in alternatives if any(x.has_alpha_mask for x in images) else ():
            with contextlib.suppress(BandError):
                return build_input(alternative)
        raise
