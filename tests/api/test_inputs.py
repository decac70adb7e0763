"""The `Input` interface, and the independence of predictions from the summary."""

import copy
import dataclasses

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dfcm import FuzzyCMeans, segment
from dfcm.datasets.paths import open_input
from dfcm.execution import Engine
from dfcm.settings import Settings
from tests.helpers import IRIS


def test_selecting_features_changes_neither_the_input_nor_the_loaded_value():
    source = open_input([str(IRIS)], Settings())
    with Engine() as engine:
        loaded = source.load(engine, 3, cache=True)
        features = list(loaded.schema.features)

        selected = loaded.with_features(features[2:], loaded.dataset.select(np.array([2, 3])))

        assert selected.to_input().load(engine, 3).dataset.n_features == 2
        assert loaded.schema.features == source.load(engine, 3).schema.features == features
    with pytest.raises(dataclasses.FrozenInstanceError):
        loaded.dataset = selected.dataset


def remove_summary(estimator):
    fitted = copy.copy(estimator._fitted)
    object.__setattr__(fitted, "summary", None)
    estimator._fitted = fitted
    return estimator


def test_table_prediction_does_not_read_the_summary():
    model = FuzzyCMeans(3, categories=["species"]).fit(IRIS)
    expected = model.labels_.compute()

    remove_summary(model)

    assert_array_equal(model.predict(IRIS).compute(), expected)
    assert_array_equal(model.transform(pd.read_csv(IRIS)).argmin(axis=1), expected)


@pytest.mark.slow
def test_image_prediction_does_not_read_the_summary(tmp_path):
    pixels = np.repeat(np.arange(0, 240, 10, dtype=np.uint8), 3).reshape(4, 6, 3)
    pytest.importorskip("PIL.Image").fromarray(pixels).save(path := tmp_path / "image.png")
    expected = segment(path, 2)

    actual = segment(path, remove_summary(expected.model))

    assert_array_equal(actual.labels.compute(), expected.labels.compute())
