"""Assembling the assignments of an image's rows into label and membership images."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dfcm.backends.base import Assignment
from dfcm.execution import Batch
from dfcm.numerics.jit import entry_point
from dfcm.prediction.predictor import AssignedBatches


class WindowResult(NamedTuple):
    labels: np.ndarray  # the cluster index plus 1; 0 for an unassigned pixel
    memberships: np.ndarray  # (n_memberships or 0, *shape); NaN for an unassigned pixel
    thumbnail: np.ndarray | None = None  # (2 + n_features, n_pixels): label, membership, features


def allocate_window(shape: tuple[int, ...], width: int, has_memberships: bool) -> WindowResult:
    """Return uninitialized results for a model with `width` memberships."""
    memberships = np.empty((width if has_memberships else 0, *shape), np.float32)
    return WindowResult(np.empty(shape, np.min_scalar_type(width)), memberships)


@entry_point(n_inputs=1)
def _scatter(indices: np.ndarray, values: np.ndarray, offset: float, out: np.ndarray) -> None:
    """Set ``out[:, indices] = values + offset``. With a nonzero `offset`, NaN becomes 0."""
    for j in range(len(out)):
        for i in range(len(indices)):
            value = values[j, i] + offset
            out[j, np.uintp(indices[i])] = 0 if offset and not value >= 0 else value


def _fill_thumbnail(
    thumbnail: np.ndarray, pixels: np.ndarray, batch: Batch, start: int, assignment: Assignment
) -> None:
    """Fill the columns of those `pixels` that are in `batch`. Indices are flat, in the window."""
    if (origins := batch.origins) is None:
        columns = np.arange(*pixels.searchsorted([start, start + len(batch)]))
        rows = pixels[columns] - start
    else:
        rows = origins.searchsorted(pixels.astype(origins.dtype)).clip(max=len(batch) - 1)
        columns = np.flatnonzero(origins[rows] == pixels)
        rows = rows[columns]
    results = [assignment.labels[rows], assignment.top_memberships[rows]]
    thumbnail[:, columns] = np.vstack([*results, batch.values[rows].T])


@dataclass(frozen=True)
class WindowAssembler:
    """A `Sink.consume` that returns the `WindowResult` of one chunk."""

    shape: tuple[int, ...]
    n_memberships: int
    has_memberships: bool
    thumbnail_slices: tuple[slice, ...] | None = None  # the pixels that a thumbnail shows
    out: WindowResult | None = None  # filled in place; each of its layers must be contiguous

    def __call__(self, batches: AssignedBatches, index: int) -> WindowResult:
        window = self.out or allocate_window(self.shape, self.n_memberships, self.has_memberships)
        size, start, thumbnail, slices = math.prod(self.shape), 0, None, self.thumbnail_slices
        labels, memberships = window.labels.reshape(1, size), window.memberships.reshape(-1, size)
        pixels = np.ravel_multi_index(np.mgrid[slices], self.shape).ravel() if slices else None
        for batch, assignment in batches:
            if batch.origins is None:  # no pixel of the window is masked
                span = slice(start, start + len(batch))
                np.fmax(assignment.labels + 1, 0, out=labels[0, span], casting="unsafe")
                memberships[:, span] = assignment.memberships if self.has_memberships else 0
            else:
                if not start:
                    labels[:], memberships[:] = 0, np.nan
                _scatter(batch.origins, assignment.labels[None], 1.0, labels, key=labels.dtype)
                for j, layer in enumerate(memberships):
                    _scatter(batch.origins, assignment.memberships[j:], 0.0, layer[None])
            if pixels is not None:
                if thumbnail is None:
                    thumbnail = np.full((2 + batch.values.shape[1], len(pixels)), np.nan)
                _fill_thumbnail(thumbnail, pixels, batch, start, assignment)
            start += len(batch)
        if not start:
            labels[:], memberships[:] = 0, np.nan
        return window._replace(thumbnail=thumbnail)
