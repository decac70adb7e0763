"""Automatic scaling of features with a dominant value."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from dfcm import FuzzyCMeans
from tests import oracle

pytestmark = pytest.mark.filterwarnings("ignore::dfcm.DfcmWarning")
ROW_COUNT = 3000


def make_column(kind):
    rng = np.random.default_rng(1)
    uniform, amounts = rng.random(ROW_COUNT), rng.lognormal(4, 0.5, ROW_COUNT).round(2)
    return {
        "flag": (uniform < 0.03) * 1.0,
        "count": np.r_[2.0, uniform[1:] < 0.03],
        "amount": (uniform < 0.01) * amounts,
        "frequent amount": (uniform < 0.2) * amounts,
        "signed amount": (uniform < 0.02) * amounts * rng.choice([-1, 1], ROW_COUNT),
        "score at its maximum": 500 - (uniform < 0.02) * amounts,
        "amount with missing values": np.where(uniform > 0.7, np.nan, (uniform < 0.01) * amounts),
    }[kind]


def make_groups():
    labels = np.arange(ROW_COUNT) % 3
    return 15 * labels + np.random.default_rng(0).normal(size=ROW_COUNT), labels


@pytest.mark.parametrize(
    "kind",
    [
        "flag",
        "count",
        "amount",
        "frequent amount",
        "signed amount",
        "score at its maximum",
        "amount with missing values",
    ],
)
def test_zero_inflated_column_does_not_form_a_cluster(dfcm, tmp_path, kind):
    size, labels = make_groups()
    table = pd.DataFrame({"size": size, "claims": make_column(kind), "group": labels})
    table.to_csv(tmp_path / "table.csv", index=False)

    summary = dfcm.fit(tmp_path / "table.csv", "-c", 3, "--truth", "group")

    assert summary["columns"] == ["size", "claims"]
    assert summary["adjusted_rand"] > 0.995


@pytest.mark.parametrize("kind", ["flag", "count", "amount", "signed amount"])
def test_scale_is_typical_magnitude_of_nondominant_values(kind):
    X = np.c_[make_groups()[0], column := make_column(kind)]
    scale = [X[:, 0].std(), (column**2).sum() / np.abs(column).sum()]
    unique, counts = np.unique(np.c_[X[:, 0].round(), column], axis=0, return_counts=True)

    model = FuzzyCMeans(3, m=2, scale="auto").fit(X)
    copies = FuzzyCMeans(3, m=2, scale="auto").fit(np.repeat(unique, counts, axis=0))
    weighted = FuzzyCMeans(3, m=2, scale="auto").fit(unique, sample_weight=counts)

    assert_allclose(
        model.objective_, oracle.compute_objective(X / scale, model.cluster_centers_ / scale, 2)
    )
    assert_allclose(weighted.objective_, copies.objective_)
