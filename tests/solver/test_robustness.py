"""Property test: any data and settings give a valid result or a justified InputError."""

import json
import typing
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dfcm import DfcmWarning, FuzzyCMeans, InputError
from dfcm.settings import VARIANTS
from dfcm.settings.groups import Scale

pytestmark = pytest.mark.slow
SCALES = typing.get_args(Scale)
DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "discrete": lambda rng, shape: rng.integers(3, size=shape),
    "mostly zero": lambda rng, shape: rng.normal(size=shape) * (rng.random(shape) < 0.05),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "collinear": lambda rng, shape: rng.normal(size=(shape[0], 1)) * np.ones(shape),
    "mixed magnitudes": lambda rng, shape: (
        rng.normal(size=shape) * 10.0 ** rng.integers(-30, 30, shape[1])
    ),
    "missing": lambda rng, shape: np.where(rng.random(shape) < 0.4, np.nan, rng.normal(size=shape)),
}
OPTIONS = {
    "n_clusters": st.sampled_from([1, 2, 3, 7, "2..4"]),
    "m": st.sampled_from(["auto", 1.0001, 1.3, 2, 50]),
    "init": st.sampled_from(["k-means++", "random", "random-memberships"]),
    "solver": st.sampled_from(["fast", "classic"]),
    "stop": st.sampled_from(["centers", "centers", "objective", "memberships-max"]),
    "scale": st.sampled_from(SCALES),
    "missing": st.sampled_from(["partial", "drop"]),
    "variant": st.sampled_from(VARIANTS),
    "metric": st.sampled_from(["euclidean", "cosine"]),
    "pca": st.sampled_from([1, 0.9]),
}


def is_error_justified(message, X, w, options):
    """Whether the data and the options have the defect that `message` names."""
    is_missing = np.isnan(X)
    used = ~(is_missing.any(axis=1) if options.get("missing") == "drop" else is_missing.all(axis=1))
    rows = X[used & (True if w is None else w > 0)]
    c = int(str(options.get("n_clusters", 3))[0])
    # These map different rows to the same point, or to NaN.
    is_lossy = (
        options.get("scale") == "rows" or options.get("metric") == "cosine" or "pca" in options
    )
    defects = {
        "own metric": options.get("metric") == "cosine"
        and options.get("variant") in ("gustafson-kessel", "gath-geva"),
        "cannot assign a row": is_missing.any() and options.get("missing") != "drop",
        "has no values": is_missing.all(axis=0).any(),
        "rows can be used": is_lossy or not len(rows) or np.isnan(rows).all(axis=0).any(),
        "distinct rows": len(np.unique(np.nan_to_num(rows), axis=0)) < c + is_missing.any() * c
        or (is_lossy and (X.shape[1] <= 2 or len(X) <= 60 or options.get("pca"))),
        "need at least": len(X) < c,
    }
    return next((is_true for text, is_true in defects.items() if text in message), False)


def check_fit(distribution, shape, is_weighted, options):
    rng = np.random.default_rng(shape)
    X = DISTRIBUTIONS[distribution](rng, shape)
    w = rng.integers(3, size=len(X)) * 1e-3 if is_weighted else None

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", DfcmWarning)
        try:
            model = FuzzyCMeans(n_init=2, max_iter=20, **options).fit(X, sample_weight=w)
        except InputError as error:
            assert is_error_justified(str(error), X, w, options), error
            return

    json.dumps(model.summary_, allow_nan=False)
    U = model.memberships_[~np.isnan(model.memberships_).all(axis=1)]
    assert len(U) == model.summary_["n_rows_used"] and ((U >= 0) & (U <= 1 + 1e-12)).all()
    assert (U[:, : model.n_clusters_].sum(axis=0) > 0).all()
    assert options.get("variant") == "possibilistic" or np.allclose(U.sum(axis=1), 1)


@settings(max_examples=400)
@given(
    distribution=st.sampled_from(list(DISTRIBUTIONS)),
    shape=st.tuples(st.sampled_from([1, 2, 3, 8, 60, 2500, 70_000]), st.integers(1, 5)),
    is_weighted=st.booleans(),
    options=st.fixed_dictionaries({}, optional=OPTIONS),
)
def test_random_settings_give_valid_result_or_error(distribution, shape, is_weighted, options):
    check_fit(distribution, shape, is_weighted, options)


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant_and_scaling_gives_valid_result_or_error(variant, scale):
    for distribution in DISTRIBUTIONS:
        check_fit(distribution, (60, 3), False, {"variant": variant, "scale": scale})
