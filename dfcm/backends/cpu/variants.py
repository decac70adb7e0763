"""SIMD formulas of the variants in `dfcm.models.variants`.

Each variant has a named tuple of kernel parameters, registers a function that builds it with
`build_parameters`, and overrides hooks of `kernel.formulas` for that tuple type. A variant that
registers nothing uses the formulas of standard FCM.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from dfcm.backends.cpu.kernel import formulas, powers, products, simd
from dfcm.backends.cpu.kernel.hooks import register_override
from dfcm.backends.cpu.kernel.simd import broadcast, count_lanes, load, store
from dfcm.backends.cpu.kernel.tiles import WEIGHT, Tile, pad_feature_count
from dfcm.models.covariance import CovarianceModel
from dfcm.models.fcm import Model
from dfcm.models.variants import gath_geva, kernel, pfcm, possibilistic

_MINUS_LOG2_E = -1 / math.log(2)  # exp(-x) = exp2(x * _MINUS_LOG2_E)
_NO_PARAMETERS = formulas.NoParameters()


@functools.singledispatch
def build_parameters(model: Model, dtype: np.dtype) -> tuple[object, ...]:
    """Return the kernel parameters of `model`. Their type selects the kernel's formulas."""
    return _NO_PARAMETERS


# Gustafson-Kessel


class Whitening(NamedTuple):
    """The squared distance to cluster j is |matrices[j] @ x - offsets[j]|²."""

    matrices: np.ndarray  # upper triangular, with the number of rows padded to a multiple of 4
    offsets: np.ndarray


@build_parameters.register
def _build_whitening(model: CovarianceModel, dtype: np.dtype) -> Whitening:
    n_clusters, n_features = model.centers.shape
    matrices = np.zeros((n_clusters, pad_feature_count(n_features), n_features))
    matrices[:, :n_features] = model.whitening_matrices
    return Whitening(matrices, np.einsum("jak,jk->ja", matrices, model.centers, order="C"))


@register_override(formulas.compute_distances, Whitening)
def _compute_mahalanobis(whitening: Whitening, tile: Tile, centers: np.ndarray, width: int) -> None:
    points, (matrices, offsets) = tile.points, whitening
    n_clusters, _, n_features = matrices.shape
    for i in range(0, width, count_lanes(points)):
        for j in range(n_clusters):
            squares = broadcast(points, 0.0)
            for axis in range(0, n_features, 4):
                a = broadcast(points, -offsets[j, axis])
                b = broadcast(points, -offsets[j, axis + 1])
                c = broadcast(points, -offsets[j, axis + 2])
                d = broadcast(points, -offsets[j, axis + 3])
                for k in range(axis, n_features):
                    x = load(points, k, i)
                    a += x * matrices[j, axis, k]
                    b += x * matrices[j, axis + 1, k]
                    c += x * matrices[j, axis + 2, k]
                    d += x * matrices[j, axis + 3, k]
                squares += a * a + b * b + c * c + d * d
            store(tile.distances, j, i, squares)


@register_override(formulas.add_extra_sums, Whitening)
def _add_second_moments(whitening: Whitening, tile: Tile, width: int, extra: np.ndarray) -> None:
    points, weighted = tile.points, tile.observed  # the mask is no longer needed; reuse it
    n_clusters, _, d = whitening.matrices.shape
    for j in range(n_clusters):
        for k in range(d):
            for i in range(0, width, count_lanes(points)):
                store(weighted, k, i, load(points, k, i) * load(tile.fuzzy_weights, j, i))
        # The matrix is symmetric, so compute blocks of four rows only up to the diagonal.
        for k in range(0, d, 4):
            end = min(k + 4, d)
            products.add_products(weighted[k:], points, end - k, end, width, extra[j * d + k :])


# Gath-Geva


class Gaussians(NamedTuple):
    whitening: Whitening
    log_factors: np.ndarray  # ln(√det F / P)


@build_parameters.register
def _build_gaussians(model: gath_geva.GathGevaModel, dtype: np.dtype) -> Gaussians:
    log_factors = np.linalg.slogdet(model.shapes)[1] / 2 - np.log(np.maximum(model.shares, 1e-300))
    return Gaussians(_build_whitening(model, dtype), log_factors)


@register_override(formulas.compute_distances, Gaussians)
def _compute_gaussian_distances(
    parameters: Gaussians, tile: Tile, centers: np.ndarray, width: int
) -> None:
    formulas.compute_distances(parameters.whitening, tile, centers, width)


@register_override(formulas.compute_memberships, Gaussians)
def _compute_gaussian_memberships(
    parameters: Gaussians, tile: Tile, m: float, halvings: int, width: int, loss_weight: int
) -> tuple[float, float]:
    distances, u, log_factors = tile.distances, tile.memberships, parameters.log_factors
    rate, objective = _MINUS_LOG2_E / (m - 1), broadcast(distances, 0.0)
    for i in range(0, width, count_lanes(distances)):
        # A softmax, shifted by the smallest log distance to prevent overflow.
        smallest, normalizer = broadcast(distances, math.inf), broadcast(distances, 0.0)
        for j in range(len(distances)):
            smallest = simd.minimum(load(distances, j, i) * 0.5 + log_factors[j], smallest)
        for j in range(len(distances)):
            excess = load(distances, j, i) * 0.5 + log_factors[j] - smallest
            store(u, j, i, powers.exp2(simd.minimum(excess * rate, 0.0)))
            normalizer += load(u, j, i)
        for j in range(len(distances)):
            store(u, j, i, load(u, j, i) / normalizer)
            power = formulas.compute_power_m(load(u, j, i), m, halvings)
            weight = power * load(tile.rows, WEIGHT, i)
            store(tile.fuzzy_weights, j, i, weight)
            objective += weight * load(distances, j, i)
    return simd.sum_lanes(objective), simd.sum_lanes(objective)


@register_override(formulas.add_extra_sums, Gaussians)
def _add_gaussian_sums(parameters: Gaussians, tile: Tile, width: int, extra: np.ndarray) -> None:
    formulas.add_extra_sums(parameters.whitening, tile, width, extra)
    n_clusters = len(tile.memberships)
    for j in range(n_clusters):
        membership_sum = broadcast(tile.rows, 0.0)
        for i in range(0, width, count_lanes(tile.rows)):
            membership_sum += load(tile.memberships, j, i) * load(tile.rows, WEIGHT, i)
        extra[len(extra) - n_clusters + j, 0] += simd.sum_lanes(membership_sum)


# Kernel fuzzy c-means


class RbfKernel(NamedTuple):
    gamma: float  # 1 / kernel_width²


@build_parameters.register
def _build_rbf_kernel(model: kernel.KernelModel, dtype: np.dtype) -> RbfKernel:
    return RbfKernel(model.kernel_width**-2.0)


@register_override(formulas.compute_memberships, RbfKernel)
def _compute_kernel_memberships(
    parameters: RbfKernel, tile: Tile, m: float, halvings: int, width: int, loss_weight: int
) -> tuple[float, float]:
    distances, u, weights = tile.distances, tile.memberships, tile.fuzzy_weights
    for j in range(len(distances)):
        for i in range(0, width, count_lanes(distances)):
            x = load(distances, j, i) * parameters.gamma
            # For small x, 1 - exp(-x) would cancel; use its Taylor series.
            series = x * (1 - x * (1 / 2 - x * (1 / 6 - x * (1 / 24 - x * (1 / 120 - x / 720)))))
            store(u, j, i, simd.select_less(x, 0.03, series, 1 - powers.exp2(x * _MINUS_LOG2_E)))
    costs = formulas.compute_fcm_memberships(u, tile, m, halvings, width, loss_weight)
    for j in range(len(distances)):
        for i in range(0, width, count_lanes(distances)):
            similarity = powers.exp2(load(distances, j, i) * (parameters.gamma * _MINUS_LOG2_E))
            store(weights, j, i, load(weights, j, i) * similarity)
    return costs


# Possibilistic fuzzy c-means


class Pfcm(NamedTuple):
    gamma: np.ndarray


@build_parameters.register
def _build_pfcm(model: pfcm.PossibilisticFuzzyModel, dtype: np.dtype) -> Pfcm:
    return Pfcm(np.maximum(model.gamma, np.finfo(dtype).tiny).astype(dtype))


@register_override(formulas.compute_memberships, Pfcm)
def _compute_pfcm_memberships(
    parameters: Pfcm, tile: Tile, m: float, halvings: int, width: int, loss_weight: int
) -> tuple[float, float]:
    distances, weights = tile.distances, tile.fuzzy_weights
    fcm_costs = formulas.compute_fcm_memberships(distances, tile, m, halvings, width, loss_weight)
    objective = loss = broadcast(distances, 0.0)
    for j in range(len(distances)):
        for i in range(0, width, count_lanes(distances)):
            distance, weight = load(distances, j, i), load(tile.rows, WEIGHT, i)
            t = parameters.gamma[j] / (distance + parameters.gamma[j])
            store(weights, j, i, load(weights, j, i) + t * t * weight)
            objective += t * t * distance * weight
            # t² d² + gamma (1 - t)² simplifies to t d².
            loss += t * distance * load(tile.rows, loss_weight, i)
    return fcm_costs[0] + simd.sum_lanes(objective), fcm_costs[1] + simd.sum_lanes(loss)


# Possibilistic c-means


class Pcm(NamedTuple):
    eta: np.ndarray
    nearest_only: bool


@build_parameters.register
def _build_pcm(model: possibilistic.PossibilisticModel, dtype: np.dtype) -> Pcm:
    return Pcm(np.maximum(model.eta, np.finfo(dtype).tiny).astype(dtype), model.nearest_only)


@register_override(formulas.compute_memberships, Pcm)
def _compute_pcm_memberships(
    parameters: Pcm, tile: Tile, m: float, halvings: int, width: int, loss_weight: int
) -> tuple[float, float]:
    distances = tile.distances
    objective = loss = broadcast(distances, 0.0)
    for i in range(0, width, count_lanes(distances)):
        nearest = broadcast(distances, math.inf)
        for j in range(len(distances) if parameters.nearest_only else 0):
            nearest = simd.minimum(load(distances, j, i), nearest)
        for j in range(len(distances)):
            eta, distance = parameters.eta[j], load(distances, j, i)
            if halvings == 0:  # m = 2
                u = eta / (distance + eta)
            else:
                # The ratio is at most 1, so its power cannot overflow.
                ratio = simd.minimum(distance, eta) / simd.maximum(distance, eta)
                power = powers.raise_to_inverse_exponent(ratio, m, halvings)
                u = simd.select_less(distance, eta, 1.0, power) / (1.0 + power)
            u_power = powers.raise_to_exponent(u, m, halvings)  # u^(m - 1)
            weight = simd.select_less(nearest, distance, 0.0, u * u_power) * load(
                tile.rows, WEIGHT, i
            )
            store(tile.memberships, j, i, u)
            store(tile.fuzzy_weights, j, i, weight)
            objective += weight * distance
            # u^m d² + eta (1 - u)^m simplifies to d² u^(m - 1), whose limit as u → 0 is eta.
            loss += simd.select_less(0.0, u, distance * u_power, eta) * load(
                tile.rows, loss_weight, i
            )
    return simd.sum_lanes(objective), simd.sum_lanes(loss)
