"""The quality of default fits, on data with known classes."""

import collections
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.preprocessing import StandardScaler

from benchmarks.harness import (
    Options,
    Table,
    create_temp_directory,
    format_ratio,
    format_seconds,
    make_blobs,
    measure_best,
    write_partitions,
)
from dfcm import FuzzyCMeans

VARIANTS = ["fcm", "gustafson-kessel", "gath-geva", "possibilistic", "pfcm", "kernel", "noise"]
LabeledData = tuple[np.ndarray, np.ndarray]


def load_labeled_files(directory: Path | None) -> dict[Path, LabeledData]:
    """Load every CSV file under `directory`. The last column is the class."""
    paths = sorted(directory.rglob("*.csv")) if directory else []
    return {
        path: (table.iloc[:, :-1].to_numpy(float), pd.factorize(table.iloc[:, -1])[0])
        for path, table in zip(paths, map(pd.read_csv, paths), strict=True)
    }


def make_mixture(seed: int) -> LabeledData:
    """Return 2 to 40 Gaussian clusters in 2 to 50 dimensions, with sizes that vary tenfold."""
    rng = np.random.default_rng([1, seed])
    c, d = rng.integers(2, 41), rng.choice([2, 2, 3, 5, 10, 20, 50])
    stds, separation = rng.uniform(0.6, 1.4, c), rng.choice([6, 8, 12])
    centers, bound = np.empty((0, d)), 0.6 * separation * c ** (1 / d)
    while (k := len(centers)) < c:
        center, bound = rng.uniform(-bound, bound, d), bound * 1.001
        distances = np.linalg.norm(centers - center, axis=1)
        if (distances > separation * (stds[k] + stds[:k]) / 2).all():
            centers = np.vstack([centers, center])
    y = np.repeat(np.arange(c), (30 * 10 ** rng.random(c)).astype(int))
    return centers[y] + rng.normal(size=(len(y), d)) * stds[y, None], y


def make_unimodal(seed: int) -> LabeledData:
    """Return 40 to 5,000 normal, uniform, skewed, heavy-tailed or correlated rows of one class."""
    rng = np.random.default_rng([2, seed])
    shape = rng.choice([40, 60, 120, 300, 1000, 5000]), rng.choice([1, 2, 2, 3, 5, 10, 50])
    normal, mixing = rng.normal(size=shape), rng.normal(size=(shape[1], shape[1]))
    samples = normal, rng.random(shape), rng.exponential(size=shape), rng.standard_t(4, shape)
    return [*samples, normal @ mixing][seed % 5], np.zeros(shape[0], int)


def _standardize(X: np.ndarray) -> np.ndarray:
    return StandardScaler().fit_transform(X)


def _count_by_dfcm(X: np.ndarray) -> int:
    summary = FuzzyCMeans("auto", scale="standard").fit(X).summary_
    return 1 if summary.get("suggested_clusters") else summary["n_clusters"]


def _count_by_bic(X: np.ndarray) -> int:
    """Add mixture components until the BIC has not improved for eight counts."""
    X, scores = _standardize(X), []
    while len(scores) < min(50, len(X) // 2) and (
        not scores or np.argmin(scores) + 8 > len(scores)
    ):
        scores.append(GaussianMixture(len(scores) + 1, random_state=0).fit(X).bic(X))
    return int(np.argmin(scores)) + 1


def _count_by_hdbscan(X: np.ndarray) -> int:
    return max(1, HDBSCAN(min_cluster_size=15).fit_predict(_standardize(X)).max() + 1)


def measure_count_accuracy(options: Options) -> Table:
    """Number of datasets for which each method finds the true number of clusters"""
    groups = collections.defaultdict(list)
    for path, data in load_labeled_files(options.labeled_directory).items():
        groups[f"files in `{path.parent.name}`"].append(data)
    groups["Gaussian mixtures"] = list(map(make_mixture, range(50)))
    groups["unimodal, with no clusters"] = list(map(make_unimodal, range(100)))
    yield ["data", "datasets", "dfcm `-c auto`", "GaussianMixture, by BIC", "HDBSCAN"]
    for name, datasets in groups.items():
        methods = _count_by_dfcm, _count_by_bic, _count_by_hdbscan
        n_correct = [sum(method(X) == y.max() + 1 for X, y in datasets) for method in methods]
        yield [name, *map(str, [len(datasets), *n_correct])]


def measure_count_cost(options: Options) -> Table:
    """Time of `-c auto`, compared with one fit at the true c"""
    yield ["data", "true c", "`-c auto`", "time ratio"]
    with create_temp_directory(options, 1) as directory:
        partitions = write_partitions(directory / "parts", 10, 1_000_000, 10, 8)
        for name, X, limit in (
            ("5,000 x 2", make_blobs(5000, 2, 8, spread=20), None),
            ("10,000,000 x 10 in Parquet, 300 MB of memory", partitions, "300MB"),
        ):
            fits = (partial(FuzzyCMeans(c, memory_limit=limit).fit, X) for c in (8, "auto"))
            fixed, auto = measure_best(3, *fits)
            yield [name, format_seconds(fixed), format_seconds(auto), format_ratio(auto / fixed)]


def _iter_methods() -> Iterator[tuple[str, Callable[[np.ndarray, int], np.ndarray]]]:
    yield (
        "KMeans(n_init=10)",
        lambda X, c: KMeans(c, n_init=10, random_state=0).fit_predict(_standardize(X)),
    )
    yield (
        "GaussianMixture",
        lambda X, c: GaussianMixture(c, random_state=0).fit_predict(_standardize(X)),
    )
    yield "HDBSCAN", lambda X, c: HDBSCAN(min_cluster_size=15).fit_predict(_standardize(X))
    for name in VARIANTS:
        yield (
            f"dfcm {name}",
            lambda X, c, name=name: FuzzyCMeans(c, variant=name, scale="standard").fit_predict(X),
        )


def measure_agreement(options: Options) -> Table:
    """Adjusted Rand index (ARI) against the true classes, at the true c"""
    datasets = list(load_labeled_files(options.labeled_directory).values())
    datasets = datasets or list(map(make_mixture, range(30)))
    yield [f"{len(datasets)} datasets", "mean ARI", "over 0.05 below KMeans", "over 0.25 below"]
    kmeans_scores = None
    for name, method in _iter_methods():
        scores = np.array([adjusted_rand_score(y, method(X, y.max() + 1)) for X, y in datasets])
        kmeans_scores = scores if kmeans_scores is None else kmeans_scores
        n_worse = [str((kmeans_scores - scores > margin).sum()) for margin in (0.05, 0.25)]
        yield [name, f"{scores.mean():.3f}", *n_worse]
