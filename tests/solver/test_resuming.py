"""Resuming from a solver state."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dfcm.persistence.checkpoint import Checkpoint
from tests.helpers import generate_blobs, to_frame


def test_checkpoint_with_other_outliers_is_not_resumed(dfcm, tmp_path, monkeypatch):
    X = generate_blobs(2000, 2, 3)[0]
    X[:20] *= np.linspace(100, 1000, 20)[:, None]
    to_frame(X).to_csv(path := tmp_path / "data.csv", index=False)
    arguments = "fit", path, "-c", 3, "-o", tmp_path / "out"
    save = Checkpoint.save

    def save_and_interrupt(checkpoint, state):
        save(checkpoint, state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:  # simulate a release that finds no outliers
        patch.setattr("dfcm.preprocessing.preparation.find_outliers", lambda *_: [])
        patch.setattr(Checkpoint, "save", save_and_interrupt)
        dfcm(*arguments, status=1)

    resumed, expected = dfcm.json(*arguments, "--resume"), dfcm.fit(path, "-c", 3)

    assert len(resumed["outliers"]) == 20
    assert_allclose(resumed["centers"], expected["centers"])
    assert resumed["objective"] == pytest.approx(expected["objective"])
