"""Splitting a pixel grid into windows, one per task."""

import itertools
import math
from collections.abc import Sequence

from dfcm.execution import CPU_COUNT
from dfcm.formats.images.image import Window

_WINDOW_CELLS = 2**23  # values or memberships per window: 64 MiB of float64
_MIN_WIDTH = 8  # masks, indices and labels take memory even with one band
_MIN_TASK_PIXELS = 2**17  # outweighs the overhead of a task


def get_max_pixels(n_bands: int, n_clusters: int) -> int:
    """Return the maximum number of pixels in a window."""
    return max(_WINDOW_CELLS // max(2 * n_bands, n_clusters, _MIN_WIDTH), 1)


def choose_window_shape(shape: Sequence[int], block: Sequence[int], limit: int) -> tuple[int, ...]:
    """Return a window shape of whole storage blocks, with up to `limit` pixels.

    The last axis grows first, which preserves row-major pixel order where possible.
    """
    size = list(map(min, block, shape))
    for axis in reversed(range(len(shape))):
        while size[axis] < shape[axis] and 2 * math.prod(size) <= limit:
            size[axis] = min(2 * size[axis], shape[axis])
    if block[0] == 1 and size[1:] == list(shape[1:]):
        # Full-width strips preserve the order at any height, so divide them evenly among threads.
        count = min(CPU_COUNT, math.prod(shape) // _MIN_TASK_PIXELS) or 1
        size[0] = math.ceil(shape[0] / (count * math.ceil(shape[0] / size[0] / count)))
    return tuple(size)


def list_windows(shape: tuple[int, ...], size: tuple[int, ...]) -> list[Window]:
    """List the windows of shape `size` that tile `shape`, in row-major order."""

    def split_axis(length: int, step: int) -> list[slice]:
        return [slice(start, min(start + step, length)) for start in range(0, length, step)]

    return list(itertools.product(*map(split_axis, shape, size)))


def get_window_shape(window: Window) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in window)


def pad_window(window: Window, shape: tuple[int, ...], margin: int) -> tuple[Window, Window]:
    """Return `window` padded by `margin` within `shape`, and `window` relative to that."""
    starts = [max(part.start - margin, 0) for part in window]
    stops = [min(part.stop + margin, length) for part, length in zip(window, shape, strict=True)]
    inner = (slice(w.start - x, w.stop - x) for w, x in zip(window, starts, strict=True))
    return tuple(map(slice, starts, stops)), tuple(inner)
