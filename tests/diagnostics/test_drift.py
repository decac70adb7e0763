"""Drift detection in predictions, with and without a stored baseline."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest

from dfcm import DfcmWarning, FuzzyCMeans, load
from tests.helpers import IRIS, generate_blobs, to_frame


def make_shops(n_rows, seed=0):
    """Return normal, heavy-tailed, discrete, partly missing and zero-mean features."""
    labels = (rng := np.random.default_rng(seed)).integers(3, size=n_rows)
    return pd.DataFrame(
        {
            "size": rng.normal(40 + 4 * labels),
            "spend": rng.lognormal(labels, 1.2),
            "share": rng.choice([0.1, 0.2, 0.7], n_rows),
            "age": np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(40, 9, n_rows)),
            "change": rng.normal(0, 2, n_rows),
        }
    )


@pytest.fixture(scope="module")
def model():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return FuzzyCMeans(3, scale="auto").fit(make_shops(100_000))


@pytest.fixture(scope="module", params=["with_baseline", "without_baseline"])
def model_path(request, model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("model") / "model.json")
    if request.param == "without_baseline":  # as in model format 1
        path.write_text(json.dumps(json.loads(path.read_text()) | {"baseline": None}))
    return path


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_same_distribution_shows_no_drift(model_path):
    model, new = load(model_path), make_shops(60_000, seed=1)
    sizes = (1, 10, 100, 2000)
    batches = [new[start : start + size] for size in sizes for start in range(0, 30 * size, size)]

    for batch in (*batches, new, new.astype(np.float32)):
        model.predict(batch)
        assert model.drift(batch)["features"] == []


@pytest.mark.parametrize(
    ("name", "factor"),
    [("size", 2.54), ("spend", 100), ("share", 100), ("change", 60), ("age", None)],
)
def test_rescaled_or_missing_feature_is_reported(dfcm, model_path, tmp_path, name, factor):
    new = make_shops(3000, seed=1)
    new[name] *= factor or np.nan
    new.to_csv(tmp_path / "new.csv", index=False)

    summary = dfcm.json("predict", model_path, tmp_path / "new.csv", "-o", tmp_path / "out")

    (warning,), (details,) = summary["warnings"], summary["drift"]["details"]
    assert summary["drift"]["features"] == [name] and repr(name) in warning
    assert details["fit"]["mean"] == pytest.approx(make_shops(100_000)[name].mean(), abs=0.1)
    if factor:
        assert details["new"]["mean"] == pytest.approx(new[name].mean())
        assert f"deviation {int(new[name].std(ddof=0) // 1)}"[:11] in warning
    else:
        assert "100% of its values are missing, against" in warning
    with pytest.warns(DfcmWarning, match=f"'{name}' has drifted"):
        load(model_path).predict(new)


def test_smaller_shift_needs_more_rows(model):
    new = make_shops(5000, seed=1).eval("spend = spend / 3")

    assert model.drift(new)["features"] == ["spend"]
    assert model.drift(new[:10])["features"] == []
    assert model.drift(new.eval("spend = spend * 3.1"))["features"] == []
    assert model.drift(new[:10].eval("size = size * 1000"))["features"] == ["size"]


def test_distant_fraction_and_cluster_sizes_are_compared_with_fit(dfcm, tmp_path):
    X = generate_blobs(40_000, 2, 2, seed=2)[0]
    to_frame(X[:20_000]).to_parquet(tmp_path / "old.parquet")
    fit = dfcm.fit(tmp_path / "old.parquet", "-c", 2, "-o", tmp_path / "fit")
    # Permuting each column preserves the marginal distributions but not the joint one.
    to_frame(np.random.default_rng(0).permuted(X, axis=0)).to_parquet(tmp_path / "permuted.parquet")
    to_frame(X[20_000:]).to_parquet(tmp_path / "same.parquet")

    same, permuted = (
        dfcm.json("predict", tmp_path / "fit", tmp_path / f"{name}.parquet", "-o", tmp_path / name)
        for name in ("same", "permuted")
    )

    threshold = pd.read_parquet(tmp_path / "fit/memberships").distance.quantile(0.99)
    distances = pd.read_parquet(tmp_path / "permuted/memberships").distance
    distant_fraction = (distances > threshold).mean()
    assert same["drift"]["far_share"] == pytest.approx(0.01, abs=0.005) and not same["warnings"]
    assert permuted["drift"]["far_share"] == pytest.approx(distant_fraction, abs=0.02)
    assert distant_fraction > 0.1
    assert permuted["drift"]["features"] == []
    assert "far from every center" in permuted["warnings"][0]
    assert same["drift"]["sizes"] == {
        key: [size / 20_000 for size in summary["sizes"]]
        for key, summary in (("fit", fit), ("new", same))
    }


def test_categorical_column_is_reported_once(dfcm, tmp_path):
    dfcm.fit(IRIS, "-c", 3, "--categories", "species", "-o", tmp_path / "fit")
    for value, expected in (("setosa", "100% are setosa, against 33%"), ("new", "missing or new")):
        pd.read_csv(IRIS).assign(species=value).to_csv(path := tmp_path / "new.csv", index=False)

        summary = dfcm.json("predict", tmp_path / "fit", path, "-o", tmp_path / value)

        assert summary["drift"]["features"] == ["species"] and expected in summary["warnings"][0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [["--pca", 2], ["--missing", "drop"], ["--metric", "cosine"], []], ids=str
)
def test_renamed_category_causes_no_drift_in_other_features(dfcm, tmp_path, options):
    X, labels = generate_blobs(3000, 3, 3)
    table = to_frame(X).assign(plan=np.array(["basic", "plus", "max"])[labels])
    table.to_csv(tmp_path / "old.csv", index=False)
    renamed = table.replace({"plan": {"basic": "starter"}})
    renamed.to_csv(tmp_path / "renamed.csv", index=False)
    renamed.assign(x1=X[:, 1] + 30).to_csv(tmp_path / "shifted.csv", index=False)
    model = tmp_path / "fit"
    dfcm.fit(tmp_path / "old.csv", "-c", 3, "--categories", "plan", *options, "-o", model)

    for name, expected in (("renamed", ["plan"]), ("shifted", ["x1", "plan"])):
        summary = dfcm.json("predict", model, tmp_path / f"{name}.csv", "-o", tmp_path / name)
        assert summary["drift"]["features"] == expected


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::dfcm.DfcmWarning")
def test_rows_unassigned_in_fit_cause_no_drift():
    X, labels = generate_blobs(3000, 3, 3)
    with_missing = to_frame(X).assign(x2=np.where(labels == 0, np.nan, X[:, 2]))
    with_zeros = to_frame(X * (labels[:, None] > 0))

    drop_model = FuzzyCMeans(2, missing="drop").fit(with_missing)
    cosine_model = FuzzyCMeans(2, metric="cosine").fit(with_zeros)

    assert drop_model.drift(with_missing)["features"] == []
    assert drop_model.drift(with_missing.assign(x2=np.nan))["features"] == ["x2"]
    assert cosine_model.drift(with_zeros)["features"] == []
