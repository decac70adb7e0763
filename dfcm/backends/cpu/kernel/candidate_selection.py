"""Builds candidate lists: for each point, the clusters in which it has a large membership."""

import math
from typing import NamedTuple

import numpy as np

from dfcm.backends.cpu.kernel import simd
from dfcm.backends.cpu.kernel.simd import broadcast, count_lanes, load, store
from dfcm.numerics.jit import compiled, entry_point

MAX_CANDIDATES = 32  # simd.maximum number of candidates per point
TILE_ROWS = 128  # row indices within a tile fit in uint8
_MIN_MEMBERSHIP = 2e-4  # smaller memberships barely affect the centers


class CandidatePairs(NamedTuple):
    """(point, candidate cluster) pairs, sorted by tile and then by cluster."""

    rows: np.ndarray  # index of the point within its tile
    slots: np.ndarray  # index of the cluster in the point's candidate list
    clusters: np.ndarray
    distances: np.ndarray  # squared, at the last refresh
    fuzzy_weights: np.ndarray  # the fuzzy weight that the statistics currently include


class CandidateLists(NamedTuple):
    """The candidate lists of all points."""

    pairs: CandidatePairs
    starts: np.ndarray  # offset of each tile in `pairs`, followed by the number of pairs
    # Per point, the squared distance of one center that replaces all unlisted ones.
    unlisted_distances: np.ndarray


@compiled
def _find_threshold(memberships: np.ndarray, i: int) -> simd.Vector:
    """Return the membership that a candidate must exceed, for the vector of points at `i`."""
    threshold = broadcast(memberships, _MIN_MEMBERSHIP)
    while True:
        count = broadcast(memberships, 0.0)
        for j in range(len(memberships)):
            count += simd.select_less(threshold, load(memberships, j, i), 1.0, 0.0)
        if not simd.mask_greater(count, MAX_CANDIDATES):
            return simd.select_less(count, 2.0, math.inf, threshold)
        threshold = simd.select_less(MAX_CANDIDATES, count, threshold * 2.0, threshold)


@entry_point()
def list_pairs(
    memberships: np.ndarray, pairs: CandidatePairs, ends: np.ndarray, totals: np.ndarray
) -> None:
    """Fill `pairs`, with the memberships in place of fuzzy weights, and each tile's end offset.

    A point with one candidate gets an empty list. Rows 0 and 1 of `totals` must be zero, and
    receive each point's number of candidates and sum of their memberships. Row 2 is scratch.
    """
    end = np.uintp(0)
    for tile in range(len(ends)):
        vectors = range(tile * TILE_ROWS, (tile + 1) * TILE_ROWS, count_lanes(totals))
        for first in vectors:
            store(totals, 2, first, _find_threshold(memberships, first))
        for j in range(len(memberships)):
            for first in vectors:
                mask = simd.mask_greater(load(memberships, j, first) - load(totals, 2, first), 0.0)
                while mask:
                    i = np.uintp(first) + simd.count_trailing_zeros(mask)
                    pairs.rows[end], pairs.slots[end] = i % np.uintp(TILE_ROWS), totals[0, i]
                    pairs.clusters[end], pairs.fuzzy_weights[end] = j, memberships[j, i]
                    totals[0, i] += 1
                    totals[1, i] += memberships[j, i]
                    mask, end = mask & (mask - np.uint64(1)), end + np.uintp(1)
        ends[tile] = end
