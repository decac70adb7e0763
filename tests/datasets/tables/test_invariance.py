"""Row order, file splits and the file format change neither the features nor a selection."""

import numpy as np
import pandas as pd
import pytest

from dfcm import read_array
from dfcm.datasets.paths import open_input
from dfcm.execution import Engine
from dfcm.settings import Settings

ROW_COUNT = 400
ROWS = np.arange(ROW_COUNT)


def generate_columns(rng):
    """Return each column's values, whether it is a feature, and a condition with its rows."""

    def draw(low, high):
        return rng.integers(low, high, ROW_COUNT)

    def draw_labels(*labels):
        return np.array(labels, object)[draw(0, len(labels))]

    salary, elevation, year = draw(43_000, 120_000), draw(2000, 2700), draw(1990, 2020)
    profit = np.where(rng.random(ROW_COUNT) < 0.4, 0, draw(1, 900))
    rate = np.where(rng.random(ROW_COUNT) < 0.4, np.nan, draw(1, 99))
    region, name = draw_labels("NA", "EU", "APAC"), draw_labels("Adams", "kim", "Young", None)
    version, is_member = draw_labels("1.0", "2.0", "beta", "rc", "dev"), draw(0, 2) == 1
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(draw(0, 60), "D")
    return {
        "obs": (ROWS + 1, False, "> 150", ROWS >= 150),
        "user_id": (10**12 + ROWS * 7, False, f"!= {10**12 + 7}", ROWS != 1),
        "year": (year, False, "in 1995, 2010", np.isin(year, [1995, 2010])),
        "salary": (salary, True, ">= 60000", salary >= 60_000),
        "elevation": (elevation, True, "< 2300", elevation < 2300),
        "profit": ([f"${x}.00" if x else " $-   " for x in profit], True, "< 99", profit < 99),
        "rate": ([f"{x}%" if x == x else None for x in rate], True, "> 50", rate > 50),
        "region": (region, False, "!= EU", region != "EU"),
        "name": (name, False, ">= K", np.isin(name, ["kim", "Young"])),
        "version": (version, False, "!= 2.0", version != "2.0"),
        "is_member": (is_member, False, "== true", is_member),
        "day": (days, False, ">= 2024-02-01", days >= "2024-02-01"),
    }


def save_parts(table, directory, suffix, part_count):
    directory.mkdir()
    for index, rows in enumerate(np.array_split(ROWS, part_count)):
        write = getattr(table.iloc[rows], "to_excel" if suffix == "xlsx" else f"to_{suffix}")
        write(directory / f"part-{index}.{suffix}", index=False)
    return directory


def list_features(path, **settings):
    data = open_input([str(path)], Settings(**settings))
    with Engine() as engine:
        return data.load(engine, 1, cache=True).schema.features


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_features_and_selected_rows_are_invariant(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("dfcm.datasets.tables.preview.PREVIEW_ROWS", 30)
    monkeypatch.setattr("dfcm.formats.text.dialect.DETECTION_SAMPLE_CELLS", 300)
    rng = np.random.default_rng(seed)
    columns = generate_columns(rng)
    table = pd.DataFrame({name: values for name, (values, *_) in columns.items()})
    table["position"] = ROWS + 0.5
    features = [name for name, (_, is_feature, *_) in columns.items() if is_feature]
    indicators = ["region=APAC", "region=EU", "region=NA", "is_member=false", "is_member=true"]

    for suffix in ("csv", "parquet", "xlsx"):
        key = rng.choice(list(columns))
        ordered = table.sample(frac=1, random_state=seed)
        if rng.random() < 0.8:
            ordered = ordered.sort_values(key, ascending=rng.random() < 0.5, na_position="first")
        path = save_parts(ordered, tmp_path / suffix, suffix, rng.choice([1, 3]))

        assert list_features(path) == [*features, "position"]
        assert list_features(path, categories="region,is_member")[4:-1] == indicators
        for name in (key, *rng.choice(list(columns), 3)):
            *_, condition, is_selected = columns[name]
            selected = read_array(path, f"{name} {condition}", columns="position").compute()
            assert sorted(selected.ravel() - 0.5) == list(ROWS[is_selected]), (suffix, name)
