"""Warm starts from a previous model."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.base import clone

from dfcm import FuzzyCMeans, segment
from tests import oracle
from tests.helpers import generate_blobs, generate_image, to_frame


def make_ring(n, seed):
    """Return six clusters whose default order is nearly tied."""
    rng = np.random.default_rng(seed)
    centers = np.array([[0, 5.66], [1, 0], [2, -5.66], [6, 5.66], [7, 0], [8, -5.66]]) * [3, 1]
    X = centers[rng.integers(6, size=n)] + rng.normal(0, 0.8, (n, 2))
    return to_frame(np.exp(X / 6)).assign(kind=rng.choice(["a", "b"], n), extra=rng.random(n))


def test_refit_keeps_cluster_numbers_and_settings(dfcm, tmp_path):
    make_ring(600, 0).to_csv(tmp_path / "0.csv", index=False)
    flags = "--columns", "x0,x1", "--log", "x0,x1", "--scale", "minmax", "-m", 1.6
    first = dfcm.fit(tmp_path / "0.csv", "-c", "2..8", "-o", out := tmp_path / "fit", *flags)
    assert "moved" not in first

    previous = first
    for seed in range(1, 13):
        make_ring(300, seed).iloc[:, ::-1].to_parquet(path := tmp_path / "new.parquet")
        refit = dfcm.fit(path, "--init", out, "-o", out, "--overwrite")

        for key in ("columns", "n_clusters", "m", "scale", "logged"):
            assert refit[key] == first[key]
        points = [np.log1p(summary["centers"]) for summary in (first, previous, refit)]
        assert_array_equal(cdist(points[0], points[2]).argmin(axis=1), range(len(points[0])))
        unit = np.ptp(np.log1p(make_ring(300, seed)[["x0", "x1"]].to_numpy()), axis=0)
        assert_allclose(
            refit["moved"], np.linalg.norm((points[2] - points[1]) / unit, axis=1), 1e-6
        )
        previous = refit


def test_explicit_options_override_inherited_settings(dfcm, tmp_path):
    X, labels = generate_blobs(900, 3, 4, seed=3)
    table = to_frame(X).assign(kind=np.array(list("abab"))[labels])
    table[labels > 0].to_csv(tmp_path / "old.csv", index=False)
    table.replace({"kind": {"b": "c"}}).to_csv(new := tmp_path / "new.csv", index=False)
    old = dfcm.fit(tmp_path / "old.csv", "-c", 3, "--categories", "auto", "-o", tmp_path / "fit")
    model = "--init", tmp_path / "fit/model.json"

    more = dfcm.fit(new, *model, "-c", 4, "-m", 1.5)
    narrower = dfcm.fit(tmp_path / "old.csv", *model, "--exclude", "kind,x2")

    assert more["m"] == 1.5 and more["columns"][3:] == ["kind=a", "kind=c"]
    assert more["sizes"][:3] == narrower["sizes"] == old["sizes"] and more["moved"][3] is None
    assert (
        narrower["columns"]
        == dfcm.fit(new, *model, "--columns", "x0,x1")["columns"]
        == ["x0", "x1"]
    )
    to_frame(X[:, :2]).to_csv(new, index=False)
    assert "has no column 'x2'" in dfcm.error("fit", new, *model)


@pytest.mark.parametrize("options", [{"scale": "rank"}, {"metric": "cosine"}, {"pca": 0.9}, {}])
def test_init_accepts_estimator_or_model_file(tmp_path, options):
    X = generate_blobs(1200, 5, 4, seed=1)[0]
    start = FuzzyCMeans(4).fit(X).cluster_centers_[::-1]
    first = FuzzyCMeans(4, m=1.7, init=start, **options).fit(to_frame(X[:600]))
    first.save(tmp_path / "model.json")
    new = to_frame(X[600:]).assign(note="text").iloc[:, ::-1]

    for init in (first, tmp_path / "model.json"):
        refit = clone(FuzzyCMeans(init=init)).fit(new)

        assert (refit.n_clusters_, refit.m_) == (4, 1.7)
        assert (refit.labels_ == first.predict(new)).mean() > 0.99
    if not options:
        assert FuzzyCMeans("3", init=first).fit(new).n_clusters_ == 3
        V = refit.cluster_centers_
        assert_allclose(oracle.run_step(X[600:], V, 1.7), V, atol=1e-4)


@pytest.mark.slow
def test_images_and_sparse_rows_are_refitted():
    first = segment(
        generate_image((40, 40))[0], 3, -1, spatial=0.5, init=[[190] * 3, [120] * 3, [50] * 3]
    )
    image = generate_image((40, 40), seed=5)[0]
    rows = scipy.sparse.csr_array(generate_blobs(300, 30, 3)[0].clip(0))
    sparse_model = FuzzyCMeans(3, metric="cosine", init=rows[[7, 3, 0]].toarray()).fit(rows[:200])

    refit = segment(image, 3, -1, init=first.model)
    sparse_refit = FuzzyCMeans(init=sparse_model).fit(rows[100:])

    assert refit.model.summary_["spatial"] == 0.5
    assert_array_equal(refit.labels, segment(image, first.model, -1).labels)
    assert_array_equal(sparse_refit.labels_, sparse_model.predict(rows[100:]))


def find_lost_cluster_warnings(summary):
    return [warning for warning in summary["warnings"] if "The new rows lack" in warning]


@pytest.mark.parametrize("lost", range(3))
@pytest.mark.parametrize("options", [[], ["--scale", "none"], ["-c", 4]], ids=str)
def test_refit_warns_about_lost_cluster(dfcm, tmp_path, lost, options):
    labels = np.arange(1800) % 3
    table = to_frame(10 * labels[:, None] + np.random.default_rng(0).normal(size=(1800, 2)))
    table[:900].to_csv(tmp_path / "old.csv", index=False)
    table[900:].to_csv(tmp_path / "all.csv", index=False)
    table[900:][labels[900:] != lost].to_csv(tmp_path / "lacking.csv", index=False)
    dfcm.fit(tmp_path / "old.csv", "-c", 3, "-o", tmp_path / "fit")
    arguments = "--init", tmp_path / "fit", *options

    lacking = dfcm.fit(tmp_path / "lacking.csv", *arguments)
    complete = dfcm.fit(tmp_path / "all.csv", *arguments)

    (warning,) = find_lost_cluster_warnings(lacking)
    assert f"lack cluster {lost} of the earlier model: 0% of them" in warning
    assert find_lost_cluster_warnings(complete) == []
    for kept in {0, 1, 2} - {lost}:
        assert_allclose(lacking["centers"][kept], 10 * kept, atol=1.5)
