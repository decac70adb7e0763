"""Thumbnails of an image, its labels and their uncertainty, for the report."""

import base64
import io

import numpy as np

_MAX_SIDE = 480  # in pixels; more than a third of the report's width


class Thumbnail:
    """A strided subsample of an image or of a volume's middle slice, filled window by window."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        step = -(-max(shape[:2]) // _MAX_SIDE)
        # The sampled image coordinates along each axis. A brain scan gives an axial slice.
        self.axes = [range(0, length, step) for length in shape[:2]]
        self.axes += [range(length // 2, length // 2 + 1) for length in shape[2:]]
        self.layers: np.ndarray | None = None  # the label, the largest membership, then the bands

    def _locate(self, window: tuple[slice, ...]) -> list[slice]:
        """Return the part of the thumbnail that lies in `window`."""
        pairs = zip(self.axes, window, strict=True)
        return [slice(*np.searchsorted(axis, [span.start, span.stop])) for axis, span in pairs]

    def find_window_pixels(self, window: tuple[slice, ...]) -> tuple[slice, ...] | None:
        """Return the sampled pixels as slices relative to `window`, or None if it has none."""
        sampled = [axis[part] for axis, part in zip(self.axes, self._locate(window), strict=True)]
        if not all(sampled):
            return None
        pairs = zip(sampled, window, strict=True)
        return tuple(slice(x[0] - span.start, x[-1] + 1 - span.start, x.step) for x, span in pairs)

    def add(self, window: tuple[slice, ...], values: np.ndarray) -> None:
        """Store the `values`, of shape (n_layers, n_pixels), of the sampled pixels in `window`."""
        if self.layers is None:
            self.layers = np.full((len(values), *map(len, self.axes)), np.nan, np.float32)
        target = self.layers[:, *self._locate(window)]
        target[...] = values.reshape(target.shape)

    def render_images(self, label_colors: np.ndarray, is_rgb: bool) -> dict[str, str]:
        """Return the image, its labels and their uncertainty as base64-encoded PNG files."""
        from matplotlib import colormaps

        assert self.layers is not None
        # A scan's second axis points to the front, which is drawn at the top.
        layers = np.rot90(self.layers[..., 0], axes=(1, 2)) if len(self.axes) > 2 else self.layers
        (labels, memberships), bands = layers[:2], layers[2:]
        is_assigned = ~np.isnan(labels)
        if not is_rgb:  # false color from three evenly spaced bands
            bands = bands[np.linspace(len(bands) - 1, 0, 3).round().astype(int)]
        # Stretch the contrast, except of 8-bit RGB.
        if is_assigned.any() and not (is_rgb and 1 < np.nanmax(bands) <= 255):
            low, high = np.percentile(bands[:, is_assigned], [1, 99], axis=1)[..., None, None]
            bands = 255 * (bands - low) / np.where(high > low, high - low, 1)
        # Equal membership in all clusters gives an uncertainty of 1.
        uncertainty = np.nan_to_num(1 - memberships) / (1 - 1 / max(len(label_colors) - 1, 2))
        images = {
            "image": np.moveaxis(np.nan_to_num(bands).clip(0, 255), 0, -1),
            "labels": label_colors[np.nan_to_num(labels + 1).astype(int)],
            "uncertainty": colormaps["magma"](uncertainty.clip(0, 1), bytes=True)[..., :3],
        }
        return {name: _encode_png(rgb, is_assigned) for name, rgb in images.items()}


def _encode_png(rgb: np.ndarray, is_opaque: np.ndarray) -> str:
    from PIL import Image

    rgba = np.dstack([rgb, 255 * is_opaque]).astype(np.uint8)
    Image.fromarray(rgba).save(buffer := io.BytesIO(), "png", compress_level=3)
    return base64.b64encode(buffer.getvalue()).decode()
