"""Discovery of input files in directories, globs and archives."""

import os
import shutil
from types import SimpleNamespace

import pandas as pd
import pytest

from dfcm import DfcmWarning, read_array
from tests.helpers import generate_three_clusters

TABLE = generate_three_clusters()
PARQUET, TEXT = TABLE.to_parquet(), TABLE.to_csv(index=False)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_spark_and_hive_part_names_are_read(dfcm, write, tmp_path, suffix):
    for name in (f"part-00000-1f.c000.{suffix}", "part-00001-1f.c000", "000002_0", "_SUCCESS"):
        write(PARQUET if suffix == "parquet" else TEXT, name)

    summary = dfcm.fit(tmp_path, "-c", 3)

    assert summary["n_rows"] == 180 and not summary["warnings"]


@pytest.mark.parametrize(
    "name", ["more.xlsx", "part-1.orc", "t.csv.bak", "t.csv.1", "sub/_more.CSV"]
)
def test_skipped_data_file_is_reported(dfcm, write, tmp_path, name):
    for filename in ("t.csv", "README.md", name):
        write(TEXT, filename)

    for summary in (dfcm.fit(tmp_path, "-c", 3), dfcm.json("inspect", tmp_path)):
        assert summary["n_rows"] == 60
        assert summary["warnings"] == [
            f"Skipped {tmp_path / name}. To read such a file, name it as an input."
        ]
    with pytest.warns(DfcmWarning, match=name):
        read_array(tmp_path)


@pytest.mark.parametrize(
    "entry", ["..", "", "data", "data/day=1", "data/day=1/0.parquet", "*/*/*.parquet"]
)
@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("Delta", "_delta_log/00000.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Iceberg", "metadata/00001-ab.metadata.json"),
    ],
)
def test_lakehouse_is_rejected_at_any_depth(dfcm, write, tmp_path, kind, log, entry):
    write("{}", f"lake/table/{log}")
    write(PARQUET, "lake/table/data/day=1/0.parquet")

    assert f"{kind} table" in dfcm.error("fit", tmp_path / "lake/table" / entry, "-c", 3)


def test_plain_metadata_directory_is_not_iceberg(write, tmp_path):
    write("{}", "metadata/about.json")

    assert read_array(write(PARQUET, "data/0.parquet").parent).shape == (60, 3)


@pytest.mark.parametrize(
    "entry", ["year=2", "year=2/city=b", "year=2/city=b/0.parquet", "year=2/*"]
)
def test_single_partition_keeps_its_keys(dfcm, write, tmp_path, entry):
    write(PARQUET, "t/year=1/city=a/0.parquet")
    write(PARQUET, "t/year=2/city=b/0.parquet")
    dfcm.fit(tmp_path / "t", "-c", 3, "-o", tmp_path / "fit")

    unpartitioned = write(PARQUET, "unpartitioned.parquet")
    dfcm("predict", tmp_path / "fit", tmp_path / "t" / entry, unpartitioned, "-o", tmp_path / "new")

    saved = pd.read_parquet(tmp_path / "new/memberships")[["year", "city"]].fillna("")
    assert saved.to_numpy().tolist() == [["2", "b"]] * 60 + [["", ""]] * 60


@pytest.mark.parametrize("model", ['{"layers": 3}', "[]", "not JSON"])
def test_foreign_model_json_does_not_hide_tables(write, tmp_path, model):
    for name in ("a.csv", "centers.csv"):
        write(TEXT, name)
    write(model, "model.json")

    assert read_array(tmp_path).shape == (120, 3)


def test_delta_table_is_detected_through_symlink_and_zip(dfcm, write, tmp_path):
    write("{}", "table/_delta_log/0.json")
    (tmp_path / "link.parquet").symlink_to(write(PARQUET, "table/0.parquet"))
    shutil.make_archive(tmp_path / "table", "zip", tmp_path / "table")

    for name in ("link.parquet", "table.zip"):
        assert "Delta table" in dfcm.error("fit", tmp_path / name, "-c", 3)


def test_delta_partition_is_detected_in_windows_path(dfcm, write, monkeypatch):
    write("{}", "table/_delta_log/0.json")
    partition = write(PARQUET, "table/day=1/0.parquet").parent
    windows_path = SimpleNamespace(
        islink=os.path.islink, realpath=lambda path: os.path.realpath(path).replace("/", "\\")
    )
    monkeypatch.setattr("dfcm.datasets.lakehouses.os", SimpleNamespace(path=windows_path, sep="\\"))

    assert "Delta table" in dfcm.error("fit", partition, "-c", 3)
