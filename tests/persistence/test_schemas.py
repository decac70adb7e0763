"""The schemas cover every field, and saving reproduces the released format key for key."""

import dataclasses
import json

import pytest

from dfcm import load
from dfcm.diagnostics.baseline import Baseline
from dfcm.models.variants import get_variant
from dfcm.persistence import schemas
from dfcm.preprocessing.preprocessor import Preprocessor
from dfcm.settings import SAVED_SETTINGS, VARIANTS, ColumnOptions, FitConfig, ReadOptions, Settings
from tests.helpers import ROOT

MODELS = sorted((ROOT / "tests/persistence/saved/2/models").glob("*.json"))


def test_every_field_has_a_key():
    records = {Preprocessor: schemas.PREPROCESSOR, Baseline: schemas.BASELINE}
    records |= {get_variant(name): schemas.MODELS[name] for name in VARIANTS}

    for record, schema in records.items():
        attributes = {schema.attributes.get(key, key) for key in schema.parsers}
        assert attributes == {field.name for field in dataclasses.fields(record)}


def test_every_setting_that_determines_a_fit_is_saved():
    names = {*FitConfig.model_fields, *ColumnOptions.model_fields, *ReadOptions.model_fields}

    assert set(SAVED_SETTINGS) == names | {"stack"}
    assert Settings(drop_lines="2").to_saved_dict()["drop_lines"] == "2"


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_saving_reproduces_the_released_file(path, tmp_path):
    load(path).save(tmp_path / "model.json")

    saved, released = (json.loads(each.read_text()) for each in (tmp_path / "model.json", path))
    assert list(saved) == [key for key in released if key != "files"]
    for key in saved.keys() - {"dfcm", "summary"}:  # the summary is now redacted
        assert json.dumps(saved[key]) == json.dumps(released[key])
