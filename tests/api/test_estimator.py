"""`FuzzyCMeans` on each type of input, and its compatibility with scikit-learn."""

import pickle
import subprocess
import sys
import warnings

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from dfcm import FuzzyCMeans, InputError, load, read_array
from tests import oracle
from tests.helpers import IRIS, generate_blobs, read_iris, to_frame, write_parts


@pytest.mark.slow
def test_sklearn_estimator_checks():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # These two checks treat any estimator with predict_proba as a four-class classifier.
        names = ("check_estimator_sparse_array", "check_estimator_sparse_matrix")
        expected_failures = dict.fromkeys(names, "it reads the tags of a classifier")
        results = check_estimator(FuzzyCMeans(), expected_failed_checks=expected_failures)

    assert sum(result["status"] == "passed" for result in results) > 50


def load_memory_map(X, tmp_path):
    np.save(tmp_path / "X.npy", X)
    return np.load(tmp_path / "X.npy", mmap_mode="r")


def filter_dask_frame(X, _):
    table = dd.from_pandas(to_frame(np.r_[np.full((300, 3), -99), X]), npartitions=9)
    return table[table.x0 > -99]


IN_MEMORY = {
    "column-major": lambda X, _: np.asfortranarray(X),
    "list": lambda X, _: X.tolist(),
    "memory map": load_memory_map,
    "pandas": lambda X, _: to_frame(X),
    "nullable pandas": lambda X, _: to_frame(X).astype("Float64"),
    "arrow": lambda X, _: pa.Table.from_pandas(to_frame(X)),
    "arrow list": lambda X, _: pa.table({"e": X.tolist()}),
}
LAZY = {
    "dask array": lambda X, _: da.from_array(X, (170, 2)) + 0,
    "persisted": lambda X, _: da.from_array(X, (170, 3)).persist(),
    "filtered array": lambda X, _: (A := da.from_array(X, (170, 3)))[A[:, 0] > -99],
    "filtered frame": filter_dask_frame,
    "path": lambda X, tmp_path: write_parts(to_frame(X), tmp_path / "data", 3),
}


@pytest.mark.parametrize("kind", [*IN_MEMORY, *LAZY])
def test_all_input_types_give_the_same_result(kind, tmp_path):
    X, _ = generate_blobs(1000, 3, 4)
    before, expected = X.copy(), FuzzyCMeans(4, m=2).fit(X)
    data = (IN_MEMORY | LAZY)[kind](X, tmp_path)

    model = FuzzyCMeans(4, m=2).fit(data)

    D = oracle.compute_squared_distances(X, expected.cluster_centers_)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-9)
    for actual, expected_values in [
        (model.labels_, D.argmin(axis=1)),
        (model.predict(data), D.argmin(axis=1)),
        (model.memberships_, oracle.compute_memberships(D, 2)),
        (model.predict_proba(data), oracle.compute_memberships(D, 2)),
        (model.transform(data), np.sqrt(D)),
    ]:
        assert isinstance(actual, da.Array if kind in LAZY else np.ndarray)
        assert_allclose(np.asarray(actual), expected_values, atol=1e-8)
    assert model.score(data) == pytest.approx(
        -oracle.compute_objective(X, expected.cluster_centers_, 2)
    )
    assert_array_equal(X, before)


@pytest.mark.parametrize("memory_limit", [None, "1MB"])
@pytest.mark.slow
def test_lazy_input_is_computed_once(memory_limit):
    X, calls = generate_blobs(90_000, 3, 4, spread=2)[0], []
    instrumented = da.from_array(X, (9000, 3)).map_blocks(
        lambda x: calls.append(1) or x, meta=X[:0]
    )

    model = FuzzyCMeans(4, memory_limit=memory_limit).fit(
        instrumented, sample_weight=instrumented[:, 0] ** 2
    )
    model.predict_proba(instrumented)

    assert len(calls) == 10 and model.n_iter_ > 1
    expected = FuzzyCMeans(4).fit(X, sample_weight=X[:, 0] ** 2)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-9)


@pytest.mark.filterwarnings("ignore:Dask currently has limited support")
def test_weights_and_classes_align_with_unknown_length_frame():
    table = pd.read_csv(IRIS).assign(w=np.arange(150) % 3 + 1.0)
    lazy, features = dd.from_pandas(table, npartitions=4), list(table.columns[:4])
    expected = FuzzyCMeans(init="truth").fit(table[features], table.species, table.w)

    for classes, weights in ((lazy.species, lazy.w), (table.species, table.w)):
        model = FuzzyCMeans(init="truth").fit(lazy[features], classes, weights)
        assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-9)


def test_feature_names_are_checked():
    table = pd.read_csv(IRIS)
    with pytest.raises(ValueError, match="'species'"):
        FuzzyCMeans().fit(table)
    model = FuzzyCMeans().fit(table.iloc[:, :4])

    for incomplete in (table.iloc[:, 2::-1], dd.from_pandas(table.iloc[:, 2::-1], npartitions=2)):
        with pytest.raises(ValueError, match="no column 'petal_width'"):
            model.predict(incomplete)


def test_pipeline_grid_search_and_pickle():
    table = pd.read_csv(IRIS)
    X, y = table.iloc[:, :4], table.species
    pipeline = make_pipeline(StandardScaler(), FuzzyCMeans()).set_output(transform="pandas")
    grid = {"fuzzycmeans__n_clusters": [2, 3, 8]}
    all_rows = [(np.arange(150), np.arange(150))]

    search = GridSearchCV(pipeline, grid, scoring="adjusted_rand_score", cv=all_rows).fit(X, y)

    best = pickle.loads(pickle.dumps(search.best_estimator_))
    assert list(best.transform(X).columns) == [f"fuzzycmeans{j}" for j in range(3)]
    assert_array_equal(best.predict(X), FuzzyCMeans(scale="standard").fit_predict(X))


@pytest.mark.slow
def test_models_are_interchangeable_between_python_and_cli(dfcm, tmp_path):
    X = pd.read_csv(IRIS).iloc[:, :4]
    dfcm.fit(IRIS, "-c", "2..4", "-o", tmp_path / "fit")
    saved = pd.read_csv(tmp_path / "fit/memberships.csv")
    loaded = load(tmp_path / "fit")
    assert_allclose(loaded.predict_proba(X[7:8]), saved.filter(like="membership_")[7:8], 1e-12)
    assert_allclose(clone(loaded).fit(IRIS).cluster_centers_, loaded.cluster_centers_, 1e-12)

    model = FuzzyCMeans(3, scale="minmax").fit(X)
    model.save(tmp_path / "model.json")
    dfcm("predict", tmp_path / "model.json", IRIS, "-o", tmp_path / "new")
    assert_array_equal(pd.read_csv(tmp_path / "new/memberships.csv").cluster, model.labels_)


def test_paths_accept_cli_read_options(write):
    path = write("a;b;w\n1,5;-200;1\n2,5;3;2\n8,5;9;1\n9,5;7;2\n")
    options = {"na_values": "-200", "exclude": "w"}

    assert_array_equal(read_array(path, **options), [[1.5, np.nan], [2.5, 3], [8.5, 9], [9.5, 7]])
    model = FuzzyCMeans(1, read_options=options).fit(path, sample_weight="w")
    assert_allclose(model.cluster_centers_, [[34 / 6, 29 / 5]])
    with pytest.raises(InputError, match="Did you mean 'columns'"):
        FuzzyCMeans(read_options={"colums": "a"}).fit(path)


def test_init_frame_is_matched_by_column_name():
    X = pd.read_csv(IRIS).iloc[:, :4]
    init_centers = X.iloc[[0, 60, 120]]

    init = init_centers.iloc[:, ::-1]
    model = FuzzyCMeans(3, m=2, init=init, solver="classic", tol=0, max_iter=1).fit(X)

    assert_allclose(
        model.cluster_centers_, oracle.run_step(read_iris(), init_centers.to_numpy(), 2)
    )


def test_inapplicable_option_and_changed_file_raise(write):
    with pytest.raises(InputError, match="read_options apply to files"):
        FuzzyCMeans(read_options={"exclude": "a"}).fit(read_iris())

    model = FuzzyCMeans().fit(write(IRIS.read_text()))
    write(IRIS.read_text()[:999])
    with pytest.raises(InputError, match="has changed"):
        model.labels_.compute()


def test_fit_preserves_global_random_state():
    before = np.random.get_state()
    FuzzyCMeans(random_state=None).fit(read_iris())

    np.testing.assert_equal(np.random.get_state(), before)


@pytest.mark.parametrize("module", ["dfcm", "dfcm.cli.main"])
@pytest.mark.slow
def test_importing_loads_no_heavy_library(module):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert not {"numpy", "numba", "dask", "pandas", "sklearn", "pyarrow"} & set(loaded)


def test_model_sentinels_apply_to_frames(tmp_path):
    table = to_frame(read_iris())
    table.iloc[::9, 2] = -200
    table.to_csv(path := tmp_path / "t.csv", index=False)
    model = FuzzyCMeans(3, read_options={"na_values": "-200"}).fit(path)
    expected = model.memberships_.compute()

    for X in (table, dd.from_pandas(table, npartitions=3)):
        assert_allclose(np.asarray(model.predict_proba(X)), expected, rtol=1e-12)
        assert model.score(X) == pytest.approx(-model.objective_, rel=1e-12)


@pytest.mark.filterwarnings("ignore::dfcm.DfcmWarning")
@pytest.mark.parametrize("dtype", [float, int])
def test_masked_values_are_missing(dtype):
    X = (generate_blobs(300, 3, 3)[0] * 10).astype(dtype)
    masked = np.ma.masked_array(np.where(mask := X % 7 < 1, 10**6, X), mask)
    expected = FuzzyCMeans(missing="drop").fit(np.where(mask, np.nan, X))

    for data in (masked, da.from_array(masked, (100, 3), asarray=False)):
        model = FuzzyCMeans(missing="drop").fit(data)
        assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-9)
        assert_array_equal(model.predict(data), expected.labels_)
    with pytest.raises(InputError, match="weight is missing"):
        FuzzyCMeans().fit(X, sample_weight=np.ma.masked_array(np.ones(300), mask[:, 0]))


@pytest.mark.slow
def test_weights_align_with_fused_partitions(tmp_path):
    table = to_frame(generate_blobs(4000, 6, 3)[0]).assign(w=np.arange(4000) % 3 + 1.0)
    lazy, features = dd.read_parquet(write_parts(table, tmp_path, 40)), list(table.columns[:6])

    model = FuzzyCMeans().fit(lazy[features], sample_weight=lazy.w)

    expected = FuzzyCMeans().fit(table[features], sample_weight=table.w)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-9)


@pytest.mark.parametrize("name", ["sample_weight", "y"])
@pytest.mark.parametrize("n_blocks", [3, 5])
def test_lazy_column_length_error_names_the_parameter(name, n_blocks):
    X, short = da.from_array(read_iris(), (50, 4)), da.arange(150, chunks=150 // n_blocks)
    arguments = {"y": np.arange(150) % 3, name: short[short % 10 > 0] % 3}

    with pytest.raises(InputError, match=f"^{name} has"):
        FuzzyCMeans(init="truth").fit(X, **arguments)
