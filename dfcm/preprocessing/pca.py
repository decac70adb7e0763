"""Principal component analysis from one pass over the dataset."""

import numpy as np

from dfcm.errors import InputError
from dfcm.execution import AdditiveTuple, Batch, Dataset
from dfcm.limits import MAX_COVARIANCE_CELLS
from dfcm.preprocessing.preprocessor import Preprocessor


def fit_pca(dataset: Dataset, preprocessor: Preprocessor, n_components: float) -> Preprocessor:
    """Append PCA to `preprocessor`. `n_components` below 1 is a fraction of the variance."""
    n_features, max_features = dataset.n_features, int(MAX_COVARIANCE_CELLS**0.5)
    if n_components > n_features:
        raise InputError(f"--pca cannot give {n_components:g} components of {n_features} features.")
    if n_features > max_features:
        raise InputError(f"--pca takes at most {max_features:,} features, not {n_features:,}.")
    scaler = preprocessor.replace(cosine=False)

    def compute_moments(batch: Batch) -> AdditiveTuple:
        X = scaler.transform(batch.values)
        is_invalid = np.isnan(X[:, 0])
        roots = np.where(is_invalid, 0, 1.0 if batch.weights is None else np.sqrt(batch.weights))
        X[is_invalid] = 0
        if batch.weights is not None:
            X *= roots[:, None]
        return AdditiveTuple((roots @ roots, roots @ X, X.T @ X))

    weight, sums, products = dataset.reduce("pca", compute_moments)
    if not weight:
        raise InputError("0 rows can be used for PCA: each is constant or has missing values.")
    mean = sums / weight
    eigenvalues, eigenvectors = np.linalg.eigh(products / weight - np.outer(mean, mean))
    variances, axes = np.maximum(eigenvalues[::-1], 0), eigenvectors.T[::-1]
    if n_components < 1:
        target = n_components * variances.sum()
        n_components = int(np.searchsorted(np.cumsum(variances), target, side="right")) + 1
    # As in scikit-learn, the entry of largest magnitude in each component is positive.
    signs = np.sign(axes[np.arange(len(axes)), np.abs(axes).argmax(axis=1)])
    components = (axes * signs[:, None])[: int(n_components)].copy()
    return preprocessor.replace(shift=scaler.shift + mean * scaler.scale, components=components)
