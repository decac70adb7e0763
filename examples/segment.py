"""Segment a photograph by color, and a noisy brain scan with spatial FCM."""

from pathlib import Path

import numpy as np
from matplotlib import cbook
from matplotlib.figure import Figure
from scipy import ndimage
from sklearn.datasets import load_sample_image

import dfcm

photo = load_sample_image("flower.jpg")
by_color = dfcm.segment(photo, 5, channel_axis=-1)

with cbook.get_sample_data("s1045.ima.gz") as file:
    scan = np.frombuffer(file.read(), ">u2").reshape(256, 256)[20:210, 10:220]
head_mask = ndimage.binary_fill_holes(scan > 20)
noisy = scan + np.random.default_rng(0).normal(0, 25, scan.shape)
plain, spatial = (dfcm.segment(noisy, 3, mask=head_mask, spatial=weight) for weight in (0, "auto"))

quantized = by_color.model.cluster_centers_[by_color.labels - 1] / 255
panels = {
    "a photograph": (photo, None),
    "each pixel as its center": (quantized, None),
    "uncertainty": (1 - by_color.memberships.max(axis=-1), "magma"),
    "a scan with added noise": (noisy, "gray"),
    "plain FCM": (plain.labels, "cividis"),
    'spatial="auto"': (spatial.labels, "cividis"),
}
figure = Figure((8, 4.6), layout="constrained")
for ax, (title, (image, cmap)) in zip(figure.subplots(2, 3).flat, panels.items(), strict=True):
    ax.imshow(image, cmap, interpolation="nearest")
    ax.set_title(title, fontsize=10)
    ax.set_axis_off()
Path("results").mkdir(exist_ok=True)
figure.savefig("results/segments.png")
print(f"Wrote results/segments.png. Spatial weight: {spatial.model.summary_['spatial']}.")
