"""Estimators that released versions pickled must keep opening. Never rewrite the fixtures."""

import importlib.metadata
import importlib.util
import json
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from packaging.version import Version
from sklearn.base import clone

from dfcm import FuzzyCMeans, load
from tests.helpers import ROOT
from tests.persistence import legacy_pickles

SAVED = ROOT / "tests/persistence/saved"
VERSIONS = json.loads((SAVED / "2/pickles/expected.json").read_text())["versions"]
CASES = {
    SAVED / "1/pickles": legacy_pickles.FORMAT_1_CASES,
    SAVED / "2/pickles/cases": legacy_pickles.FORMAT_2_CASES,
}
PATHS = sorted(path for directory in CASES for path in directory.glob("*.[pj][io]*"))
# The lazy results that the migration cannot rebuild. A current pickle omits all lazy results.
OMITTED_RESULTS = {"dask-categories": {"labels_", "memberships_"}}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        any(Version(importlib.metadata.version(k)) < Version(x) for k, x in VERSIONS.items()),
        reason="a pickle needs at least the library versions that wrote it",
    ),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
    pytest.mark.filterwarnings("ignore::dfcm.DfcmWarning"),
]


def load_pickle(path):
    return joblib.load(path) if path.suffix == ".joblib" else pickle.loads(path.read_bytes())


@pytest.mark.parametrize("path", PATHS, ids=lambda path: str(path.relative_to(SAVED)))
def test_pickle_opens_and_predicts_as_released(path, tmp_path):
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    input_name, parameters = CASES[path.parent][path.stem]

    model = load_pickle(path)  # before the input file exists

    X, estimator = legacy_pickles.build_input(input_name), model
    if "pipeline" in path.stem:
        estimator = model[-1]
    assert type(estimator) is FuzzyCMeans
    assert parameters.items() <= clone(estimator).get_params().items()
    if path.stem == "unfitted":
        assert estimator.fit(X).objective_ == pytest.approx(expected["objective"], rel=1e-2)
        return
    assert sorted(estimator.summary_) == expected["summary_keys"]
    for each in (model, pickle.loads(pickle.dumps(model))):
        memberships = legacy_pickles.compute_memberships(each, path.stem, X)
        assert_allclose(memberships[:3], expected["memberships"], rtol=1e-9)
    for name in expected["attributes"].keys() - OMITTED_RESULTS.get(path.stem, set()):
        actual = np.asarray(getattr(estimator, name))[-3:]
        assert_allclose(actual, expected["attributes"][name], rtol=1e-9)
    estimator.save(tmp_path / "model.json")
    assert load(tmp_path / "model.json").objective_ == expected["objective"]


def test_storage_options_stay_redacted():
    model = load_pickle(SAVED / "2/pickles/cases/storage-options.pickle")

    assert model.storage_options == {"token": "secret"} and "secret" not in repr(model)


@pytest.mark.parametrize("name", ["1/pickles/csv", "1/pickles/pipeline", "2/pickles/cases/csv"])
@pytest.mark.parametrize("module", ["pickle", "joblib"])
def test_pickle_opens_in_a_process_that_has_not_imported_dfcm(name, module):
    script = f"import sys, {module}; {module}.load(open(sys.argv[1], 'rb')).predict_proba"

    subprocess.run([sys.executable, "-c", script, SAVED / f"{name}.{module}"], check=True, cwd=ROOT)


def test_import_hook_does_not_invent_other_modules():
    assert importlib.util.find_spec("dfcm.unknown") is None
    assert importlib.util.find_spec("dfcm.formats.unknown") is None
