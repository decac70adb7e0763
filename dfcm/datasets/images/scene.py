"""A scene: the images that form the bands of one pixel grid, and its mask."""

import functools
import itertools
import threading
import uuid
import weakref
from collections.abc import Sequence

import numpy as np

from dfcm.datasets.images.nodata import apply_scaling, find_missing, match_scaled_value
from dfcm.errors import InputError
from dfcm.formats.images.image import Image, Pixels, Window

# Two grids are equal if no corner differs by more than this fraction of a pixel.
GRID_TOLERANCE = 0.05
# Tasks run in scene order, so concurrent threads read from at most two scenes.
_MAX_CACHED_SCENES = 2
# A worker unpickles a new Scene for each task. The delay keeps its pixels for the next one.
_EVICTION_DELAY_SECONDS = 10

# The images that can only be decoded whole, by `Scene.token` and image index; oldest scene first.
_decoded_images: dict[str, tuple[threading.Lock, dict[int, Pixels]]] = {}
_cache_lock = threading.RLock()


def _check_same_grid(first: Image, other: Image, role: str) -> None:
    if other.shape != first.shape:
        actual, expected = (" x ".join(f"{n:,}" for n in image.shape) for image in (other, first))
        raise InputError(
            f"{role} {other.name} has the shape {actual}, but {first.name} has {expected}. "
            "Resample it to that grid."
        )
    if not (first.grid and other.grid):
        return
    (crs, affine), (other_crs, other_affine) = first.grid, other.grid
    corners = np.array(list(itertools.product(*((0, n) for n in first.shape), [1])))
    pixel_size = np.linalg.norm(affine[:, :-1], axis=0).min()
    if crs and other_crs and crs != other_crs:
        difference = "another coordinate system"
    elif np.abs(corners @ (affine - other_affine).T).max() > GRID_TOLERANCE * pixel_size:
        difference = "another origin, pixel size or orientation"
    else:
        return
    raise InputError(
        f"{role} {other.name} is not on the grid of {first.name}: it has {difference}. "
        "Resample it to that grid."
    )


def _remove_scene(token: str) -> None:
    with _cache_lock:
        _decoded_images.pop(token, None)


def _schedule_removal(token: str) -> None:
    if token in _decoded_images:
        timer = threading.Timer(_EVICTION_DELAY_SECONDS, _remove_scene, [token])
        timer.daemon = True
        timer.start()


class Scene:
    """`band_order` has the index in `images` of each band, if the two orders differ."""

    def __init__(
        self,
        images: Sequence[Image],
        mask: Image | None = None,
        band_order: Sequence[int] | None = None,
    ) -> None:
        self.images, self.mask, self.band_order = images, mask, band_order
        self.first, self.shape, self.token = images[0], images[0].shape, uuid.uuid4().hex
        reference = next((image for image in images if image.grid), self.first)
        for image in images:
            _check_same_grid(reference, image, "The band")
        if mask:
            _check_same_grid(reference, mask, "The mask")
        weakref.finalize(self, _remove_scene, self.token)

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        weakref.finalize(self, _schedule_removal, self.token)

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*(np.float64 if x.scaling else x.dtype for x in self.images))

    def _read_image(self, index: int, image: Image, window: Window) -> Pixels:
        if not image.is_decoded_at_once:
            return image.read(window)
        with _cache_lock:
            lock, decoded = _decoded_images.setdefault(self.token, (threading.Lock(), {}))
            for token in list(_decoded_images)[:-_MAX_CACHED_SCENES]:
                _remove_scene(token)
        with lock:
            if index not in decoded:
                decoded[index] = image.read(image.full_window)
        return decoded[index].crop(window)

    def _read_mask(self, mask: Image, window: Window) -> np.ndarray:
        """Return where any band of `mask` is nonzero and not missing."""
        values, is_valid = self._read_image(-1, mask, window)
        is_set = ~match_scaled_value(mask, values, 0)
        if (is_missing := find_missing(mask, values, ())) is not None:
            is_set &= ~is_missing
        is_set = np.logical_or.reduce(is_set)
        return is_set if is_valid is None else is_set & is_valid

    def read(self, window: Window, bands: Sequence[int], sentinels: Sequence[float]) -> Pixels:
        """Read `bands` in their physical units. A pixel that lacks only some is valid, with NaN."""
        layers, missing, masks = list[np.ndarray](), list[np.ndarray | None](), list[np.ndarray]()
        for index, image in enumerate(self.images):
            values, is_valid = self._read_image(index, image, window)
            layers.append(apply_scaling(image, values))
            missing.append(find_missing(image, values, sentinels))
            masks += [] if is_valid is None else [is_valid]
        masks += [self._read_mask(self.mask, window)] if self.mask else []
        bands = [self.band_order[k] for k in bands] if self.band_order else list(bands)
        selection = slice(None) if bands == list(range(sum(map(len, layers)))) else bands
        values = (layers[0] if len(layers) == 1 else np.concatenate(layers))[selection]
        if any(mask is not None for mask in missing):
            pairs = zip(layers, missing, strict=True)
            parts = [np.zeros(layer.shape, bool) if x is None else x for layer, x in pairs]
            is_missing = np.concatenate(parts)[selection]
            masks.append(np.logical_not(is_missing.all(axis=0)))
            if (is_missing.any(axis=0) & np.logical_and.reduce(masks)).any():
                values = np.where(is_missing, np.float32("nan"), values)
        is_valid = functools.reduce(np.logical_and, masks) if masks else None
        return Pixels(values, None if is_valid is None or is_valid.all() else is_valid)
