"""Initial centers in input units and in normalized units."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import zscore

from dfcm import FuzzyCMeans
from tests import oracle
from tests.helpers import generate_blobs, to_frame

ONE_STEP = "--solver", "classic", "--max-iter", 1


@pytest.mark.parametrize(
    "options",
    [
        "--scale rank --metric cosine",
        "--log all --metric cosine",
        "--log all --metric cosine --scale standard --pca 3",
        "--scale rows",
        "--scale rows --log all",
        "--scale rank",
    ],
)
def test_saved_centers_are_a_fixed_point_as_init(dfcm, tmp_path, options):
    to_frame(np.exp(generate_blobs(300, 5, 3, spread=1.5)[0])).to_csv(
        path := tmp_path / "x.csv", index=False
    )
    arguments = path, "-c", 3, "-m", 1.5, *options.split()
    first = dfcm.fit(*arguments, "--tol", 1e-10, "-o", tmp_path / "out")

    second = dfcm.fit(*arguments, "--init", tmp_path / "out/centers.csv", *ONE_STEP)

    assert_allclose(second["centers"], first["centers"], atol=1e-7)


@pytest.mark.filterwarnings("ignore::dfcm.DfcmWarning")
def test_input_rows_as_initial_centers_are_still_normalized():
    X = np.exp(generate_blobs(300, 5, 3, spread=1.5)[0])
    standardized = zscore(np.log1p(X), axis=1)

    model = FuzzyCMeans(3, m=2, scale="rows", log="all", init=X[:3], solver="classic", max_iter=1)

    assert_allclose(
        model.fit(X).cluster_centers_, oracle.run_step(standardized, standardized[:3], 2)
    )
