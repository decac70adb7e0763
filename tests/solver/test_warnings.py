"""Which warnings a model file keeps. Disclosure recognizes them by their wording."""

import json

import numpy as np
import pytest

from dfcm import FuzzyCMeans
from dfcm.diagnostics.disclosure import _SAFE_WARNING
from tests.helpers import generate_blobs, read_iris, to_frame

pytestmark = pytest.mark.filterwarnings("ignore::dfcm.DfcmWarning")
NOISE = np.random.default_rng(0).normal(size=(300, 3))


@pytest.mark.parametrize(
    ("X", "options", "phrase"),
    [
        (np.exp(2 * NOISE), {"outliers": "keep"}, "are skewed"),
        (np.exp(2 * NOISE[:, :1]), {"outliers": "keep"}, "is skewed"),
        (read_iris() * [1, 1, 100, 1], {}, "alone decides"),
        (NOISE, {"n_clusters": "2..4"}, "no clear clusters"),
        (generate_blobs(600, 2, 6, spread=50)[0], {"n_clusters": "2..3"}, "The density test found"),
        (generate_blobs(300, 20, 1)[0], {"m": 2}, "have merged"),
        (NOISE, {"solver": "classic", "max_iter": 1}, "reached max_iter"),
        (np.r_[read_iris(), [[np.nan] * 4]], {}, "could not be assigned"),
    ],
)
def test_model_file_keeps_warnings_without_cell_values(tmp_path, X, options, phrase):
    FuzzyCMeans(**options).fit(to_frame(X)).save(path := tmp_path / "model.json")

    assert any(phrase in text for text in json.loads(path.read_text())["summary"]["warnings"])


@pytest.mark.parametrize(
    "text",
    [
        "Gaps part the data into 2 groups, but the clusters cut across them.",
        "The data shows about 6 clusters, which is more than the 3 fitted.",
        "'x' alone decides the clusters: it makes up 95% of the differences between the centers.",
        "'x', 'y' and 3 more are skewed, so a few large values weigh much.",
        "Refits on resampled rows often miss cluster 1 (0.40). Do not trust it.",
    ],
)
def test_wordings_of_earlier_releases_are_safe(text):
    assert _SAFE_WARNING.match(text)


@pytest.mark.parametrize(
    "text",
    [
        "1 outlier took no part in the fit: row 3 ('x' is 9999, and the others lie from 1 to 2).",
        "-200 looks like a marker for a missing value in 'x'.",
        "Column 'x' has the text 'secret' in row 3.",
    ],
)
def test_warnings_that_quote_cells_are_not_safe(text):
    assert not _SAFE_WARNING.match(text)
