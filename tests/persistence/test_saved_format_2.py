"""Files that version 0.2.0 wrote, in saved/2/, must keep opening. Never rewrite them.

The models, output directories and pickles were fitted on the files in saved/2/inputs/.
"""

import importlib.metadata
import json
import pickle
import shutil

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from packaging.version import Version
from sklearn.base import clone

from dfcm import load
from dfcm.spelling import translate_options
from tests.helpers import ROOT
from tests.persistence.test_saved_format_1 import (
    compute_format_1_fingerprint,
    write_checkpoint_input,
)

pytestmark = pytest.mark.slow

SAVED = ROOT / "tests/persistence/saved/2"
PICKLED = json.loads((SAVED / "pickles/expected.json").read_text())
# The options of each interrupted fit, and the objective at which version 0.2.0 ended it.
CHECKPOINTS = {
    "checkpoint": ("-c 3", 96264.854),
    "checkpoint-range": ("-c 2..4", 96264.854),
    "checkpoint-classic": ("-c 3 --solver classic --n-init 2", 96264.854),
    "checkpoint-log": ("-c 3 --log all", 77525.521),
    "checkpoint-where": ("-c 3 --where x0>-3", 93170.202),
    "checkpoint-gath-geva": ("-c 3 --variant gath-geva", 374497.600),
    "checkpoint-gustafson-kessel": ("-c 3 --variant gustafson-kessel", 95244.427),
    "checkpoint-kernel": ("-c 3 --variant kernel", 28058.386),
    "checkpoint-noise": ("-c 3 --variant noise", 84680.686),
    "checkpoint-pfcm": ("-c 3 --variant pfcm", 180101.063),
    "checkpoint-possibilistic": ("-c 3 --variant possibilistic", 29437.235),
}


def read_summary(path):
    return json.loads(path.read_text())["summary"]


def get_input_arguments(summary):
    """Return the arguments that select the rows on which a saved model was fitted."""
    return [
        SAVED / summary["input"],
        *(["--where", summary["where"]] if "where" in summary else []),
    ]


def list_files(directory):
    return sorted(path.relative_to(directory) for path in directory.rglob("*"))


@pytest.mark.parametrize("path", sorted(SAVED.glob("models/*.json")), ids=lambda path: path.stem)
def test_model_opens_and_predicts_as_released(dfcm, path, tmp_path):
    expected = read_summary(path)

    predicted = dfcm.json("predict", path, *get_input_arguments(expected), "-o", tmp_path)

    python_warnings = list(map(translate_options, expected["warnings"]))
    assert load(path).summary_ == expected | {"warnings": python_warnings}
    assert predicted["sizes"] == expected["sizes"]
    assert predicted["objective"] == pytest.approx(expected["objective"], rel=1e-9)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_checkpoint_resumes(dfcm, name, tmp_path, write):
    write_checkpoint_input(data := tmp_path / "t.parquet")
    # The fingerprint covers the input's path and time. For local files both formats agree.
    saved = json.loads((SAVED / f"checkpoints/{name}.json").read_text())
    saved["fingerprint"] = compute_format_1_fingerprint(data)
    directory = write(json.dumps(saved), "out/checkpoint.json").parent
    options, objective = CHECKPOINTS[name]

    printed = dfcm(
        "fit", data, *options.split(), "-o", directory, "--resume", "--json", "--format", "none"
    )

    assert f"Resuming after pass {saved['state']['n_iter']}" in printed.err
    assert json.loads(printed.out)["objective"] == pytest.approx(objective, rel=1e-5)


@pytest.mark.parametrize("name", ["csv", "parquet", "sparse", "image"])
def test_fit_directory_supports_status_report_refit_and_overwrite(dfcm, name, tmp_path):
    directory = shutil.copytree(SAVED / "directories" / name, tmp_path / "out")
    expected = read_summary(directory / "model.json")
    arguments = get_input_arguments(expected)
    arguments += ["--terms", SAVED / "inputs/terms.txt"] * (name == "sparse")

    assert dfcm.json("status", directory)["summary"] == expected

    dfcm("report", directory)
    assert "Rows to look at" in (page := (directory / "report.html").read_text()) or "<img" in page

    refit = dfcm.fit(*arguments, "--init", directory, "-o", tmp_path / "refit")
    assert refit["sizes"] == expected["sizes"]
    assert_allclose(refit["centers"], expected["centers"], rtol=1e-3, atol=1e-3)

    dfcm.fit(
        SAVED / "inputs/numbers.parquet", "-c", 2, "-o", directory, "--overwrite", "--format", "tsv"
    )
    expected_names = {"centers.tsv", "digest.json", "memberships.tsv", "model.json"}
    assert set(map(str, list_files(directory))) == expected_names


@pytest.mark.parametrize(("name", "model"), [("prediction", "csv"), ("image-prediction", "image")])
def test_prediction_directory_is_overwritten_with_equal_results(dfcm, name, model, tmp_path):
    directory = shutil.copytree(saved := SAVED / "directories" / name, tmp_path / "out")
    expected = read_summary(saved / "prediction.json")
    command = "predict", saved.parent / model, SAVED / expected["input"], "-o", directory

    assert "--overwrite" in dfcm.error(*command)
    predicted = dfcm.json(*command, "--overwrite")

    assert list_files(directory) == list_files(saved)
    assert predicted["sizes"] == expected["sizes"]
    assert predicted["objective"] == pytest.approx(expected["objective"], rel=1e-9)


@pytest.mark.skipif(
    any(
        Version(importlib.metadata.version(k)) < Version(x) for k, x in PICKLED["versions"].items()
    ),
    reason="a pickle needs at least the library versions that wrote it",
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("path", sorted(SAVED.glob("pickles/*.[pj][io]*")), ids=lambda p: p.name)
def test_pickle_opens_and_predicts_as_released(path, tmp_path):
    expected, table = PICKLED["results"][path.stem], pd.read_csv(SAVED / "inputs/customers.csv")
    X = table[["width", "height", *["plan"] * (path.stem == "frame")]]
    X = X if "frame" in path.stem else X.to_numpy()

    model = joblib.load(path) if path.suffix == ".joblib" else pickle.loads(path.read_bytes())

    estimator = model[-1] if "pipeline" in path.stem else model
    assert_array_equal(np.asarray(estimator.labels_), expected["labels"])
    assert_allclose(np.asarray(estimator.memberships_)[:6], expected["memberships"], rtol=1e-9)
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert_allclose(each.predict_proba(X)[:6], expected["memberships"], rtol=1e-9)
    estimator.save(tmp_path / "model.json")
    estimator.report(tmp_path / "report.html")
    assert load(tmp_path / "model.json").objective_ == expected["objective"]
    assert "3 clusters of 90 rows" in (tmp_path / "report.html").read_text()
    assert_array_equal(clone(model).fit_predict(X), expected["labels"])
