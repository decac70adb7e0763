"""A test for a density minimum between two groups of rows.

The rows are projected onto a line through both groups. If the projected density is unimodal, no
interval between the groups is less dense than both of them. A likelihood-ratio test on row counts
compares the intervals, so small groups give no significant result.
"""

import itertools

import numpy as np

# Quantile ranges of a group that serve as its peak intervals.
_PEAKS = np.array([[0.25, 0.75], [0.1, 0.9]])
# Candidate intervals for the minimum, as fractions of the segment between the groups' medians.
_DIPS = np.array([(a, b) for a, b in itertools.combinations(range(1, 12), 2) if b - a > 1]) / 12
_MIN_GROUP_SIZE = 3  # fewer rows have no interquartile range
_MIN_ROWS_PER_FEATURE = 10  # for a covariance estimate that can choose a better direction

_Pair = list[np.ndarray]  # one array for each of the two groups


def _project_between_means(groups: _Pair, weights: _Pair) -> _Pair:
    """Project each row onto the line from the first group's mean (0) to the second's (1).

    Means are leave-one-out. Otherwise, in high dimensions, any row is biased toward its own group.
    """
    masks = [~np.isnan(X) for X in groups]
    filled = [np.where(mask, X, 0) for X, mask in zip(groups, masks, strict=True)]
    sums = [w @ X for w, X in zip(weights, filled, strict=True)]
    weight_sums = [w @ mask for w, mask in zip(weights, masks, strict=True)]
    projections = []
    for own, other in ((0, 1), (1, 0)):
        X, mask, w = filled[own], masks[own], weights[own][:, None]
        means = (sums[own] - w * X) / (weight_sums[own] - w * mask)
        axes = np.nan_to_num(sums[other] / weight_sums[other] - means, posinf=0, neginf=0)
        squared_norms = np.einsum("ij,ij,ij->i", axes, axes, mask)
        positions = np.einsum("ij,ij,ij->i", np.nan_to_num(X - means), axes, mask) / squared_norms
        # Skip a row that is missing the features in which the groups differ.
        positions[squared_norms < np.einsum("ij,ij->i", axes, axes) / 2] = np.nan
        projections.append(1 - positions if own else positions)
    return projections


def _compute_discriminants(groups: _Pair, weights: _Pair) -> list[np.ndarray]:
    """Return linear discriminants for unequal covariances (Anderson and Bahadur 1962)."""
    means = [w @ X / w.sum() for X, w in zip(groups, weights, strict=True)]
    first, second = (
        (X - mean).T * (w / w.sum()) @ (X - mean)
        for X, mean, w in zip(groups, means, weights, strict=True)
    )
    ridge = (1e-3 * np.trace(first + second) / len(first) or 1) * np.eye(len(first))
    pooled = [fraction * first + (1 - fraction) * second + ridge for fraction in (0.02, 0.5, 0.98)]
    return [np.linalg.solve(covariance, means[1] - means[0]) for covariance in pooled]


def _compute_z_scores(
    peak_count: np.ndarray, peak_width: np.ndarray, dip_count: np.ndarray, dip_width: np.ndarray
) -> np.ndarray:
    """Return the root deviance against equal density in peak and dip; 0 if the dip is denser."""
    expected = (peak_count + dip_count) * dip_width / (dip_width + peak_width)
    cells = (dip_count, expected), (peak_count, peak_count + dip_count - expected)
    deviance = sum(np.nan_to_num(count * np.log(count / null)) for count, null in cells)
    return np.where(dip_count < expected, np.sqrt(2 * np.maximum(deviance, 0)), 0)


def _score_projection(projections: _Pair, weights: _Pair) -> float:
    """Return the z-score of the interval that is most clearly less dense than both groups."""
    weights = [w[np.isfinite(x)] for x, w in zip(projections, weights, strict=True)]
    projections = [x[np.isfinite(x)] for x in projections]
    if min(map(len, projections)) < _MIN_GROUP_SIZE:
        return 0.0
    order = np.argsort(positions := np.concatenate(projections))
    positions, totals = positions[order], np.append(0, np.cumsum(np.concatenate(weights)[order]))

    def sum_weights(intervals: np.ndarray) -> np.ndarray:
        start = np.searchsorted(positions, intervals[:, 0], "right")
        return np.maximum(totals[np.searchsorted(positions, intervals[:, 1])] - totals[start], 0)

    first, second = map(np.sort, projections)
    low, high = first[len(first) // 2], second[len(second) // 2]
    dips = np.vstack([low + (high - low) * _DIPS, [first[-1], second[0]]])
    scores = []
    for x, w in zip((first, second), weights, strict=True):
        peaks = x[np.rint(_PEAKS * (len(x) - 1)).astype(int)]
        unit = w @ w / w.sum()  # converts weights to effective row counts
        peak_counts, dip_counts = sum_weights(peaks)[:, None] / unit, sum_weights(dips) / unit
        z_scores = _compute_z_scores(peak_counts, np.diff(peaks), dip_counts, np.diff(dips).T)
        scores.append(z_scores.max(axis=0))
    return float(np.minimum(*scores)[dips[:, 0] < dips[:, 1]].max(initial=0))


def score_density_minimum(groups: _Pair, weights: _Pair) -> float:
    """Return the evidence for a density minimum between two groups of rows, as a z-score."""
    with np.errstate(all="ignore"):
        score = _score_projection(_project_between_means(groups, weights), weights)
        masks, n_features = [~np.isnan(X).any(axis=1) for X in groups], groups[0].shape[1]
        if n_features > 1 and min(map(np.sum, masks)) >= _MIN_ROWS_PER_FEATURE * n_features:
            groups = [X[mask] for X, mask in zip(groups, masks, strict=True)]
            weights = [w[mask] for w, mask in zip(weights, masks, strict=True)]
            for axis in _compute_discriminants(groups, weights):
                score = max(score, _score_projection([X @ axis for X in groups], weights))
    return score
