"""Default fits compared with k-means, on dense and sparse data."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse
from sklearn.cluster import KMeans
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.feature_extraction.text import TfidfTransformer

from benchmarks.harness import (
    Options,
    Table,
    build_runner,
    create_temp_directory,
    format_ratio,
    format_seconds,
    make_blobs,
    measure_iteration_times,
)
from benchmarks.in_memory import load_flights, load_pixels, standardize
from benchmarks.out_of_core import run_fit_command
from dfcm import FuzzyCMeans

MINILM, BERT = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased"
# To bound the total time, slower fits are repeated with fewer seeds.
_N_SEEDS, _SECONDS_FOR_THREE_SEEDS, _SECONDS_FOR_ONE_SEED = 5, 2, 20

Cases = Iterator[tuple[str, np.ndarray, int]]
"""The name, the data and the number of clusters of each case."""


class Measurement(NamedTuple):
    seconds: float
    inertia: float


def load_token_embeddings(model_name: str) -> np.ndarray:
    """Return a language model's token embeddings, normalized to unit length."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(model_name, "model.safetensors"), "np") as weights:
        X = weights.get_tensor(next(key for key in weights.keys() if "word_embeddings" in key))  # noqa: SIM118
    return X / np.linalg.norm(X, axis=1, keepdims=True)


def extract_patches(image_name: str, size: int) -> np.ndarray:
    patches = extract_patches_2d(load_sample_image(image_name), (size, size))
    return patches.reshape(len(patches), -1) / np.float32(255)


def make_documents(
    n: int, n_terms: int, n_topics: int, length: int = 100
) -> scipy.sparse.csr_matrix:
    """Return TF-IDF rows of Zipf-distributed texts. 30% of the words are topic-specific."""
    rng = np.random.default_rng(0)
    cumulative = np.cumsum(1 / (np.arange(n_terms) + 5))
    rankings = np.array([rng.permutation(n_terms) for _ in range(n_topics + 1)], np.int32)
    blocks = []
    for topics in np.array_split(rng.integers(n_topics, size=n), 10):
        ranks = cumulative.searchsorted(rng.random((len(topics), length)) * cumulative[-1])
        words = rankings[(topics[:, None] + 1) * (rng.random(ranks.shape) < 0.3), ranks]
        rows = np.arange(len(topics), dtype=np.int32).repeat(length)
        counts = np.ones(words.size, np.float32), (rows, words.ravel())
        blocks.append(scipy.sparse.csr_matrix(counts, (len(topics), n_terms)))
    return TfidfTransformer().fit_transform(scipy.sparse.vstack(blocks))


def compute_inertia(X, labels: np.ndarray) -> float:
    """Return the within-cluster sum of squares of the hard partition `labels`."""
    members = scipy.sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))))
    sums = members @ X
    squares = (X * X if isinstance(X, np.ndarray) else X.multiply(X)).astype(float).sum()
    return squares - ((sums * sums).sum(axis=1) / members.sum(axis=1).clip(1)).sum()


def get_kmeans_classes() -> dict[str, type]:
    import sklearnex.cluster

    return {"scikit-learn": KMeans, "intelex": sklearnex.cluster.KMeans}


def _fit_kmeans(kmeans_class: type, X, c: int, seed: int) -> np.ndarray:
    return kmeans_class(c, n_init=1, random_state=seed).fit(X).labels_


def _fit_faiss(X: np.ndarray, c: int, seed: int) -> np.ndarray:
    import faiss

    (model := faiss.Kmeans(X.shape[1], c, seed=seed)).train(X)
    return model.assign(X)[1]


def _fit_cosine(X, c: int, seed: int) -> np.ndarray:
    return FuzzyCMeans(c, metric="cosine", random_state=seed).fit_predict(X)


def _measure_medians(X, fits: dict[str, Callable[[int], np.ndarray]]) -> dict[str, Measurement]:
    """Return the median time and inertia of each fit over seeds. The fits are interleaved."""
    results: dict[str, list[Measurement]] = {name: [] for name in fits}
    for seed in range(_N_SEEDS):
        for name, fit in fits.items():
            time.sleep(0.1)  # until the previous library's threads stop spin-waiting
            start, labels = time.perf_counter(), fit(seed)
            seconds = time.perf_counter() - start
            results[name].append(Measurement(seconds, compute_inertia(X, labels)))
        slowest = max(runs[-1].seconds for runs in results.values())
        if slowest > _SECONDS_FOR_ONE_SEED or (seed == 2 and slowest > _SECONDS_FOR_THREE_SEEDS):
            break
    return {name: Measurement(*np.median(runs, axis=0)) for name, runs in results.items()}


def _compare_case(name: str, X: np.ndarray, c: int) -> list[str]:
    fuzzifiers: list[float] = []

    def fit_dfcm(seed: int) -> np.ndarray:
        model = FuzzyCMeans(c, random_state=seed).fit(X)
        fuzzifiers.append(model.m_)
        return model.labels_

    fits = {key: partial(_fit_kmeans, cls, X, c) for key, cls in get_kmeans_classes().items()}
    results = _measure_medians(X, {"dfcm": fit_dfcm, **fits, "faiss": partial(_fit_faiss, X, c)})
    fastest = min(fits, key=lambda library: results[library].seconds)
    dfcm, kmeans, faiss = results["dfcm"], results[fastest], results["faiss"]
    return [
        f"{name}, {len(X):,} x {X.shape[1]}, c = {c}",
        f"{format_seconds(dfcm.seconds)}, m = {fuzzifiers[-1]:.4g}",
        f"{fastest} {format_seconds(kmeans.seconds)}",
        format_ratio(dfcm.seconds / kmeans.seconds),
        f"{dfcm.inertia / kmeans.inertia:.3f}",
        f"{format_seconds(faiss.seconds)}, {faiss.inertia / kmeans.inertia:.3f}",
    ]


def _iter_main_cases(options: Options) -> Cases:
    yield from (("pixels", load_pixels(options), c) for c in (5, 16))
    yield from (("flights", standardize(load_flights().dropna()), c) for c in (6, 20, 40))
    yield from (("patches", extract_patches("flower.jpg", 8), c) for c in (8, 32, 256))
    yield from (("tokens", load_token_embeddings(MINILM), c) for c in (20, 256))


def _iter_additional_cases() -> Cases:
    yield "Gaussian clusters", make_blobs(100_000, 12, 7), 7
    yield "Gaussian clusters", make_blobs(600_000, 30, 15, spread=1), 15
    yield "Gaussian clusters", make_blobs(150_000, 160, 25, spread=0.4), 25
    yield from (("other patches", extract_patches("china.jpg", 6), c) for c in (10, 36))
    yield from (("other tokens", load_token_embeddings(BERT), c) for c in (30, 200))


def _compare_cases(cases: Cases, dtype: type) -> Table:
    yield ["data", "dfcm", "faster KMeans", "time ratio", "inertia ratio", "faiss"]
    warmup = make_blobs(70_000, 64, 50).astype(dtype)  # compiles or loads each library's kernels
    _compare_case("", warmup[::2], 4)
    _compare_case("", warmup, 50)
    for name, X, c in cases:
        yield _compare_case(name, np.ascontiguousarray(X, dtype), c)


def compare_float32(options: Options) -> Table:
    """A default fit compared with KMeans(n_init=1), in float32"""
    return _compare_cases(_iter_main_cases(options), np.float32)


def compare_float64(options: Options) -> Table:
    """A default fit compared with KMeans(n_init=1), in float64"""
    return _compare_cases(_iter_main_cases(options), np.float64)


def compare_additional_datasets(_: Options) -> Table:
    """A default fit compared with KMeans(n_init=1), in float32, on additional datasets"""
    return _compare_cases(_iter_additional_cases(), np.float32)


def _run_kmeans(kmeans_class: type, X: np.ndarray, init: np.ndarray, n_iter: int) -> None:
    kmeans_class(len(init), init=init, n_init=1, tol=0, max_iter=n_iter).fit(X)


def compare_iteration(_: Options) -> Table:
    """One iteration with many clusters, in float32, at the automatically selected m"""
    classes = get_kmeans_classes()
    yield ["data", "dfcm", *(f"time ratio to {library}" for library in classes)]
    patches = extract_patches("flower.jpg", 8)[::4].copy()
    for name, X in (("tokens", load_token_embeddings(MINILM)), ("patches", patches)):
        for c in (256, 1024):
            model = FuzzyCMeans(c, max_iter=1).fit(X)
            init = model.cluster_centers_.astype(np.float32)
            runners = [(build_runner(X, init, m=model.m_), 16)]
            runners += [(partial(_run_kmeans, cls, X, init), 8) for cls in classes.values()]
            seconds, *kmeans_times = measure_iteration_times(runners)
            yield [
                f"{name}, {len(X):,} x {X.shape[1]}, c = {c:,}, m = {model.m_:.4g}",
                format_seconds(seconds),
                *(format_ratio(seconds / baseline) for baseline in kmeans_times),
            ]


def compare_sparse(options: Options) -> Table:
    """Sparse data with the cosine metric, compared with scikit-learn's KMeans(n_init=1)"""
    yield ["documents x terms, c", "dfcm", "KMeans", "time ratio", "inertia ratio", "command, 1GB"]
    _fit_cosine(make_documents(70_000, 1000, 3), 3, 0)  # compiles the kernels
    for n, d, c in ((500_000, 100_000, 20), (60_000, 20_000, 50), (300_000, 2000, 8)):
        X = make_documents(n, d, c)
        fits = {"dfcm": partial(_fit_cosine, X, c), "KMeans": partial(_fit_kmeans, KMeans, X, c)}
        dfcm, kmeans = _measure_medians(X, fits).values()
        with create_temp_directory(options, 1) as directory:
            scipy.sparse.save_npz(directory / "documents.npz", X, compressed=False)
            command = run_fit_command(directory / "documents.npz", c, "--metric", "cosine")
        yield [
            f"{n:,} x {d:,}, {c}",
            format_seconds(dfcm.seconds),
            format_seconds(kmeans.seconds),
            format_ratio(dfcm.seconds / kmeans.seconds),
            f"{dfcm.inertia / kmeans.inertia:.3f}",
            command.format_cost(),
        ]
