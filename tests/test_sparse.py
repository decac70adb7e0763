"""Compare sparse input, via the API and the CLI, with the oracle and with dense input."""

import json
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from dfcm import FuzzyCMeans, InputError, load
from tests import oracle
from tests.helpers import assert_same_centers

# These tests are slow because they compile the sparse kernel.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::dfcm.DfcmWarning")]


def generate_documents(n=600, d=300, c=3, length=30):
    """Return word counts and topics. Half of a document's words come from its topic's 20."""
    rng = np.random.default_rng(n)
    topics, shape = np.arange(n) % c, (n, length)
    topic_words = topics[:, None] * 20 + rng.integers(20, size=shape)
    words = np.where(rng.random(shape) < 0.5, topic_words, rng.integers(d, size=shape))
    coordinates = np.arange(n).repeat(length), words.ravel()
    return sp.csr_array((np.ones(words.size), coordinates), (n, d)), topics


X, TOPICS = generate_documents()
TERMS = [f"t{k}" for k in range(X.shape[1])]
SPARK_VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


def to_spark_vectors(matrix, dense_every=0):
    rows = [matrix[[i]] for i in range(matrix.shape[0])]
    cells = [
        {"type": 1, "values": row.toarray()[0]}
        if dense_every and i % dense_every == 0
        else {"type": 0, "size": row.shape[1], "indices": row.indices, "values": row.data}
        for i, row in enumerate(rows)
    ]
    return pa.array(cells, SPARK_VECTOR)


@pytest.fixture(scope="module")
def expected():
    return FuzzyCMeans(3, metric="cosine", tol=1e-9).fit(X.toarray())


@pytest.mark.parametrize("c", [1, 3, 11])
def test_iterations_match_oracle(c):
    dense, w = X.toarray(), np.random.default_rng(0).integers(3, size=X.shape[0])
    V = dense[:c] + 0.1

    model = FuzzyCMeans(c, m=1.3, init=V, solver="classic", tol=0, max_iter=2)
    model.fit(X, sample_weight=w)

    V = oracle.run_step(dense, oracle.run_step(dense, V, 1.3, w), 1.3, w)
    assert_allclose(model.cluster_centers_, V, 0, 1e-12)
    U = oracle.compute_memberships(oracle.compute_squared_distances(dense, V), 1.3)
    assert_allclose(model.memberships_, U, 0, 1e-10)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metric": "cosine"},
        {"init": "truth"},
        {"init": "random-memberships", "solver": "classic", "n_init": 2},
    ],
    ids=str,
)
def test_sparse_fit_matches_dense_fit(options):
    sparse, dense = (
        FuzzyCMeans(3, tol=1e-9, **options).fit(rows, TOPICS) for rows in (X, X.toarray())
    )

    assert sparse.m_ == dense.m_ and adjusted_rand_score(TOPICS, sparse.labels_) > 0.98
    assert_allclose(sparse.cluster_centers_, dense.cluster_centers_, 0, 1e-7)
    assert_allclose(dense.predict_proba(X), sparse.predict_proba(X.toarray()), 0, 1e-6)
    assert sparse.indices_ == pytest.approx(dense.indices_, rel=1e-5)


def with_duplicates(matrix):
    halves = (np.repeat(matrix.data / 2, 2), np.repeat(matrix.indices, 2), 2 * matrix.indptr)
    return sp.csr_array(halves, matrix.shape)


@pytest.mark.parametrize(
    "convert",
    [
        sp.csc_matrix,
        lambda matrix: sp.coo_array(matrix.astype(np.int16)),
        with_duplicates,
        lambda matrix: pd.DataFrame(matrix.toarray()).astype(pd.SparseDtype(float, 0)),
        lambda matrix: da.from_array(matrix.toarray(), (170, 120)).map_blocks(sp.csr_matrix),
    ],
)
def test_result_is_independent_of_container_type(convert, expected):
    model = FuzzyCMeans(3, metric="cosine", tol=1e-9).fit(convert(X), terms=TERMS)

    assert_allclose(model.cluster_centers_, expected.cluster_centers_, 0, 1e-7)
    assert_array_equal(model.labels_, expected.labels_)
    topics = [{int(term[1:]) // 20 for term in terms} for terms in model.summary_["top_terms"]]
    assert sorted(map(tuple, topics)) == [(0,), (1,), (2,)]


def test_selects_true_topic_count_with_high_stability():
    model = FuzzyCMeans(range(2, 7), metric="cosine", stability=True).fit(X)

    assert model.n_clusters_ == 3 and min(model.summary_["stability"]) > 0.9


def test_all_zero_row_is_unassigned_with_cosine_metric():
    model = FuzzyCMeans(3, metric="cosine", variant="noise").fit(sp.vstack([X, X[[0]] * 0, X[[1]]]))

    assert model.labels_[-2] == -1 and np.isnan(model.memberships_[-2]).all()
    assert adjusted_rand_score([*TOPICS, 1], np.delete(model.labels_, -2)) > 0.98


@pytest.mark.parametrize(
    "options, message",
    [
        ({"scale": "standard"}, "centers the features"),
        ({"pca": 2}, "PCA"),
        ({"variant": "gath-geva"}, "covariances"),
    ],
)
def test_options_that_densify_raise(options, message):
    with pytest.raises(InputError, match=f"{message}.*would make these sparse rows dense"):
        FuzzyCMeans(3, **options).fit(X)


def test_invalid_values_and_indices_raise():
    bad = X.copy()
    bad.data[bad.indptr[7]] = np.nan
    with pytest.raises(InputError, match=f"Row 7, column {bad.indices[bad.indptr[7]]}: .*missing"):
        FuzzyCMeans(3).fit(bad)
    bad.indices[3] = 10**6
    with pytest.raises(InputError, match="index is out of range"):
        FuzzyCMeans(3).fit(bad)


WRITERS = {
    "csr.npz": sp.save_npz,
    "csc.npz": lambda path, matrix: sp.save_npz(path, matrix.tocsc()),
    "counts.mtx": scipy.io.mmwrite,
    "spark.parquet": lambda path, matrix: pq.write_table(
        pa.table({"id": np.arange(matrix.shape[0]) * 7, "features": to_spark_vectors(matrix, 9)}),
        path,
        row_group_size=100,
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_fit_and_predict_from_files(
    name, dfcm, tmp_path, write, expected, small_chunks, monkeypatch
):
    monkeypatch.setattr("dfcm.formats.sparse._MIN_GROUP_BYTES", 2**10)
    monkeypatch.setattr("dfcm.datasets.tables.chunks.get_batch_size", lambda width: 64)
    WRITERS[name](path := tmp_path / name, X)
    terms = write("\r\n".join(TERMS) + "\r\n", "terms.txt")
    flags = ["--metric", "cosine", "--tol", 1e-9]

    summary = dfcm.fit(path, "-c", 3, *flags, "--terms", terms, "-o", tmp_path / "fit")
    dfcm("predict", tmp_path / "fit", path, "-o", tmp_path / "new")

    assert_allclose(summary["centers"], expected.cluster_centers_, 0, 1e-7)
    assert summary["columns"] == TERMS and dfcm.json("inspect", path)["n_features"] == 300
    for directory in ("fit", "new"):
        labels = pd.read_parquet(tmp_path / directory / "memberships")["cluster"]
        assert_array_equal(labels, expected.labels_)
    assert_array_equal(load(tmp_path / "fit").predict(X), expected.labels_)


def test_dense_spark_vectors_are_read_as_dense_features(dfcm, tmp_path):
    pq.write_table(pa.table({"v": to_spark_vectors(X[:, :60], 1)}), path := tmp_path / "t.parquet")

    summary = dfcm.fit(path, "-c", 3, "--scale", "standard")

    dense = FuzzyCMeans(3, scale="standard").fit(X[:, :60].toarray())
    assert_same_centers(summary["centers"], dense.cluster_centers_, 1e-6)


def test_invalid_files_are_reported(dfcm, tmp_path, write):
    sp.save_npz(good := tmp_path / "good.npz", X)
    sp.save_npz(narrow := tmp_path / "narrow.npz", X[:, :200])
    np.savez(dense := tmp_path / "dense.npz", X.toarray())
    cells = [{"type": 0, "size": 4, "indices": [k], "values": [1.0]} for k in (0, 1, 2, 4)]
    pq.write_table(pa.table({"v": pa.array(cells, SPARK_VECTOR)}), spark := tmp_path / "t.parquet")
    short = write("%%MatrixMarket matrix coordinate real general\n3 3 4\n1 1 1\n", "short.mtx")
    dfcm.fit(good, "-c", 3, "-o", tmp_path / "fit")

    assert "not a sparse matrix" in dfcm.error("fit", dense, "-c", 3)
    assert "truncated" in dfcm.error("fit", write(good.read_bytes()[:-200], "cut.npz"), "-c", 3)
    assert "short.mtx is damaged" in dfcm.error("fit", short, "-c", 2)
    assert "row 4, column 'v': the index 4 is outside" in dfcm.error("fit", spark, "-c", 2)
    assert "has size 200, but others 300" in dfcm.error("fit", good, narrow, "-c", 3)
    assert "2 lines, but there are 300" in dfcm.error(
        "fit", good, "-c", 3, "--terms", write("a\nb\n")
    )
    assert "200 features, but the model has 300" in dfcm.error(
        "predict", tmp_path / "fit", narrow, "-o", tmp_path / "new"
    )


def test_wide_input_uses_little_memory_and_writes_small_results(dfcm, tmp_path, write):
    wide, topics = generate_documents(20_000, 100_000, 3)
    sp.save_npz(path := tmp_path / "wide.npz", wide, compressed=False)
    terms = write("\n".join(["<b>t0", *(f"t{k}" for k in range(1, 100_000))]), "terms.txt")
    tracemalloc.start()

    flags = ["--metric", "cosine", "--terms", terms, "-o", tmp_path / "fit", "--json"]
    stdout = dfcm("fit", path, "-c", 3, *flags).out

    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    dfcm("report", tmp_path / "fit")
    page = (tmp_path / "fit/report.html").read_text()
    assert peak < 300e6 and len(stdout) < 5000 and len(page) < 1e6  # dense rows would take 16 GB
    assert all(term in page for term in json.loads(stdout)["top_terms"][1] if "<" not in term)
    assert "<b>t0" not in page
    assert adjusted_rand_score(topics, load(tmp_path / "fit").predict(wide)) > 0.98


def test_distributed_fit_matches_local_fit(cluster, dfcm, tmp_path, expected):
    for k in range(3):
        sp.save_npz(tmp_path / f"part.{k}.npz", X[200 * k : 200 * (k + 1)])
    flags = ["--metric", "cosine", "--tol", 1e-9, "--scheduler", cluster.address]

    summary = dfcm.fit(tmp_path, "-c", 3, *flags)
    with cluster.client.as_current():
        model = FuzzyCMeans(3, metric="cosine", tol=1e-9).fit(X)

    for centers in (summary["centers"], model.cluster_centers_):
        assert_allclose(centers, expected.cluster_centers_, 0, 1e-7)
