"""Textbook reference implementations, independent of dfcm.

Notation: X is the data (n, d), V the centers (c, d), D the squared distances (n, c), U the
memberships (n, c), w the row weights, and P the fuzzy weights w U^m.
"""

import itertools

import numpy as np


def compute_squared_distances(X, V):
    """Return partial distances: over the observed features, rescaled to all features."""
    observed = (~np.isnan(X)).sum(axis=1, keepdims=True)
    return np.nansum((X[:, None] - V) ** 2, axis=2) * X.shape[1] / observed


def compute_memberships(D, m):
    U = np.empty_like(D)
    on_center = (D == 0).any(axis=1)
    U[on_center] = D[on_center] == 0
    nonzero = D[~on_center]
    U[~on_center] = (nonzero.min(axis=1, keepdims=True) / nonzero) ** (1 / (m - 1))
    return U / U.sum(axis=1, keepdims=True)


def compute_fuzzy_weights(U, m, w=None):
    return U**m * (1 if w is None else w[:, None])


def compute_centers(X, P):
    return P.T @ np.nan_to_num(X) / (P.T @ ~np.isnan(X))


def run_step(X, V, m, w=None):
    return compute_centers(
        X, compute_fuzzy_weights(compute_memberships(compute_squared_distances(X, V), m), m, w)
    )


def compute_objective(X, V, m, w=None):
    D = compute_squared_distances(X, V)
    return (compute_fuzzy_weights(compute_memberships(D, m), m, w) * D).sum()


def iterate(X, V, m, n_steps, w=None):
    for _ in range(n_steps):
        V = run_step(X, V, m, w)
    return V


def normalize(X):
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def run_cosine_step(X, V, m):
    U = compute_memberships(1 - normalize(X) @ normalize(V).T, m)
    return normalize(compute_centers(normalize(X), U**m)), U


def run_noise_step(X, V, m, delta):
    U = compute_memberships(np.c_[compute_squared_distances(X, V), np.full(len(X), delta**2)], m)
    return compute_centers(X, U[:, :-1] ** m), U


def compute_possibilistic_eta(X, V, m):
    D = compute_squared_distances(X, V)
    P = compute_memberships(D, m) ** m
    return (P * D).sum(axis=0) / P.sum(axis=0)


def run_possibilistic_step(X, V, m, eta, attraction="all"):
    D = compute_squared_distances(X, V)
    U = 1 / (1 + (D / eta) ** (1 / (m - 1)))
    contributes = (D.min(axis=1, keepdims=True) == D) | (attraction == "all")
    return compute_centers(X, U**m * contributes), U


def run_pfcm_step(X, V, m, gamma):
    D = compute_squared_distances(X, V)
    U, T = compute_memberships(D, m), 1 / (1 + D / gamma)
    return compute_centers(X, U**m + T**2), U, T


def run_kernel_step(X, V, m, width):
    K = np.exp(-compute_squared_distances(X, V) / width**2)
    U = compute_memberships(1 - K, m)
    return compute_centers(X, U**m * K), U


def update_gath_geva(X, U, m):
    P, shares = U**m, U.mean(axis=0)
    V, D = compute_centers(X, P), np.empty_like(U)
    for j, offsets in enumerate(X - V[:, None]):
        F = (P[:, [j]] * offsets).T @ offsets / P[:, j].sum()
        q = np.einsum("ia,ab,ib->i", offsets, np.linalg.inv(F), offsets)
        D[:, j] = np.sqrt(np.linalg.det(F)) / shares[j] * np.exp(q / 2)
    return V, compute_memberships(D, m)


def update_gustafson_kessel(X, U, m):
    """Return the centers for U, and the memberships under the resulting covariances."""
    d, P = X.shape[1], U**m
    V, D = compute_centers(X, P), np.empty_like(U)
    for j, offsets in enumerate(X - V[:, None]):
        F = (P[:, [j]] * offsets).T @ offsets / P[:, j].sum()
        F += 1e-6 * np.trace(F) / d * np.eye(d)
        A = np.linalg.det(F) ** (1 / d) * np.linalg.inv(F)
        D[:, j] = np.einsum("ia,ab,ib->i", offsets, A, offsets)
    return V, compute_memberships(D, m)


def compute_indices(X, V, m):
    D = compute_squared_distances(X, V)
    U, (n, c), mean = compute_memberships(D, m), D.shape, X.mean(axis=0)
    closest = min(((a - b) ** 2).sum() for i, a in enumerate(V) for b in V[:i])
    spread, within = ((V - mean) ** 2).sum(axis=1), D.min(axis=1).sum()
    coefficient = (U**2).sum() / n
    return {
        "partition_coefficient": coefficient,
        "modified_partition_coefficient": 1 - c * (1 - coefficient) / (c - 1),
        "partition_entropy": -(U * np.log(U)).sum() / n,
        "xie_beni": (U**m * D).sum() / (n * closest),
        "fukuyama_sugeno": (U**m * (D - spread)).sum(),
        "kwon": ((U**2 * D).sum() + spread.mean()) / closest,
        "calinski_harabasz": (((X - mean) ** 2).sum() - within) / (c - 1) / (within / (n - c)),
    }


def compute_neighbor_means(image, mask):
    """Return neighbor means, channels last. A neighbor offset along k axes has weight 2^-k."""
    totals, weights = np.zeros(image.shape), np.zeros(mask.shape)
    for pixel in np.argwhere(mask):
        for step in itertools.product((-1, 0, 1), repeat=mask.ndim):
            other, weight = pixel + step, 0.5 ** np.count_nonzero(step)
            if any(step) and ((other >= 0) & (other < mask.shape)).all() and mask[*other]:
                totals[*pixel] += weight * image[*other]
                weights[*pixel] += weight
    weights = weights[..., None]
    return np.where(weights > 0, totals / np.where(weights > 0, weights, 1), image)


def run_spatial_step(X, Y, V, m, alpha):
    """FCM_S1. Return the centers, the memberships and J."""
    D = compute_squared_distances(X, V) + alpha * compute_squared_distances(Y, V)
    U = compute_memberships(D, m)
    return compute_centers((X + alpha * Y) / (1 + alpha), U**m), U, (U**m * D).sum()
