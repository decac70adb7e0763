"""The two hooks that read the data, with their default implementations for a dense matrix.

`sparse`, `spatial` and `candidate_steps` override them for other representations of the rows.
"""

from typing import NamedTuple

import numpy as np

from dfcm.backends.cpu.kernel import formulas
from dfcm.backends.cpu.kernel.hooks import define_hook
from dfcm.backends.cpu.kernel.products import add_products, add_weighted_sums
from dfcm.backends.cpu.kernel.tiles import PaddedTransform, Tile, fill_tile, mask_missing


class Inputs(NamedTuple):
    """The arguments of a kernel call that are the same for all tiles."""

    weights: np.ndarray
    transform: PaddedTransform
    centers: np.ndarray
    parameters: tuple[object, ...]  # its type selects the overrides of the hooks in `formulas`


@define_hook
def compute_tile_distances(
    values: np.ndarray, start: int, count: int, inputs: Inputs, tile: Tile, had_missing: bool
) -> tuple[int, bool]:
    """Load a tile and compute its distances. Return its width and whether it has missing values.

    `had_missing` is the result for the previous tile.
    """
    weights, transform, centers, parameters = inputs
    width, n_features = fill_tile(values, weights, start, count, transform, tile), centers.shape[1]
    # NaN propagates to the distances, so scan the points only if missing values are likely.
    has_missing = had_missing and formulas.has_nan(tile.points, n_features, width)
    if not has_missing:
        formulas.compute_distances(parameters, tile, centers, width)
        has_missing = formulas.has_nan(tile.distances, np.intp(1), width)
    if has_missing:
        mask_missing(tile, n_features, width, transform.min_observed)
        if transform.min_observed < n_features:
            formulas.compute_partial_distances(tile, centers, width)
        else:
            formulas.compute_distances(parameters, tile, centers, width)
    return width, has_missing


@define_hook
def accumulate(
    values: np.ndarray,
    start: int,
    width: int,
    inputs: Inputs,
    tile: Tile,
    has_missing: bool,
    weight_sums: np.ndarray,
    weighted_sums: np.ndarray,
) -> bool:
    """Add the tile to the sufficient statistics.

    Return True if its weights were added to `tile.feature_weight_sums`, not to `weight_sums`.
    """
    (n_clusters, n_features), weights = inputs.centers.shape, tile.fuzzy_weights
    if has_missing and inputs.transform.min_observed < n_features:
        add_products(weights, tile.points, n_clusters, n_features, width, weighted_sums)
        totals = tile.feature_weight_sums
        add_products(weights, tile.observed, n_clusters, n_features, width, totals)
        return True
    add_weighted_sums(tile, n_features, width, weight_sums, weighted_sums)
    return False
