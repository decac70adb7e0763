"""Cluster colors for charts and label images."""

import colorsys

import numpy as np

# The Okabe-Ito palette, which stays distinguishable with the common color vision deficiencies.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000")
NOISE_COLOR = "#999999"
# Label images replace black, which marks unlabeled pixels, with the palette's yellow.
_LABEL_PALETTE = (*PALETTE[:-1], "#F0E442")
_HUE_STEP = 0.618034  # the golden ratio spreads any number of hues evenly


def _get_label_color(cluster: int) -> bytes:
    if cluster < len(_LABEL_PALETTE):
        return bytes.fromhex(_LABEL_PALETTE[cluster][1:])
    saturation, value = (0.45, 0.9)[cluster % 2], 0.95 - cluster % 3 / 5
    channels = colorsys.hsv_to_rgb(cluster * _HUE_STEP % 1, saturation, value)
    return bytes(round(255 * channel) for channel in channels)


def get_label_colors(n_clusters: int, has_noise: bool) -> np.ndarray:
    """Return a distinct RGB row for each image label: unlabeled, the clusters, then noise."""
    clusters = b"".join(map(_get_label_color, range(n_clusters)))
    noise = bytes.fromhex(NOISE_COLOR[1:]) if has_noise else b""
    return np.frombuffer(bytes(3) + clusters + noise, np.uint8).reshape(-1, 3)
