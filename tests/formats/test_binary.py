"""Parquet, Arrow and NumPy files, and directories of them."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dfcm import FuzzyCMeans, read_array
from tests.helpers import generate_blobs, to_frame, write_parts


@pytest.fixture
def write_parquet(tmp_path):
    def write_parquet(name, /, **columns):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), tmp_path / name)
        return tmp_path / name

    return write_parquet


def test_spark_directory_with_partitions_and_metadata_files(dfcm, write_parquet, write, tmp_path):
    write_parquet("t/year=2/city=S%C3%A3o/part-0.snappy.parquet", x=[1, 2], y=[5, 6])
    write_parquet("t/year=10/city=__HIVE_DEFAULT_PARTITION__/000000_0", Y=[7.5], x=[2.5])
    empty = pa.array([], "int8")
    write_parquet("t/year=10/city=empty/part-0.parquet", x=empty, y=empty)
    write_parquet("t/_temporary/0/part-9.parquet", x=[99], y=[99])
    for name in ("_SUCCESS", "_metadata", "year=2/.part-0.crc", "README.md"):
        write("", f"t/{name}")

    summary = dfcm.fit(tmp_path / "t", "-c", 2, "--keep", "all", "-o", tmp_path / "out")

    assert summary["columns"] == ["x", "y"]
    saved = pq.read_table(tmp_path / "out/memberships").to_pydict()
    assert (saved["x"], saved["y"]) == ([1, 2, 2.5], [5, 6, 7.5])
    assert (saved["year"], saved["city"]) == (["2", "2", "10"], ["São", "São", None])
    assert_array_equal(read_array(tmp_path / "t", columns="year"), [[2], [2], [10]])
    assert read_array(f"{tmp_path}/t/*/*/*.parquet").shape == (2, 2)


def test_decimals_half_floats_and_nulls(write_parquet):
    path = write_parquet(
        "t.parquet",
        price=[Decimal("0.10"), None, Decimal("-1234567.89")],
        half=np.array([0.5, np.nan, 2], np.float16),
        count=pa.array([None, 7, 255], pa.uint8()),
        flag=[True, False, True],
    )

    expected = [[0.1, 0.5, np.nan], [np.nan, np.nan, 7], [-1234567.89, 2, 255]]
    assert_array_equal(read_array(path), expected)
    assert_array_equal(read_array(path, columns="count"), [[np.nan], [7], [255]])


def test_list_column_is_expanded_to_features(dfcm, write_parquet, tmp_path):
    lists = [[1.0, 0.0], None, [0.9, None], [0.0, 1.0]]
    embeddings = pa.array(lists, pa.list_(pa.float32()))
    path = write_parquet("t.parquet", e=embeddings, tags=[[1], [], [2], [3]])

    summary = dfcm.fit(path, "-c", 2, "-o", tmp_path / "fit")
    dfcm("predict", tmp_path / "fit", path, "-o", tmp_path / "new")

    assert summary["columns"] == ["e[0]", "e[1]"]
    assert summary["left_out"] == {"tags": "lists of unequal length"}
    saved = pq.read_table(tmp_path / "new/memberships").to_pydict()
    assert saved["cluster"] == [1, None, 1, 0] and saved["tags"] == [[1], [], [2], [3]]


def test_list_length_mismatch_error_has_row_number(dfcm, write_parquet):
    path = write_parquet("t.parquet", e=[[k, 1.0] for k in range(5000)] + [[1.0]])

    assert "t.parquet, row 5001, column 'e': this list has 1" in dfcm.error("fit", path, "-c", 2)


def test_errors_name_the_invalid_file(dfcm, write_parquet, tmp_path):
    write_parquet("t/1.parquet", x=[1.0, 2], y=[3.0, 5])
    second = write_parquet("t/2.parquet", x=[1.0, 2], y=[3.0, np.inf])
    fit = ("fit", tmp_path / "t", "-c", 2)
    assert "2.parquet, row 2, column 'y': the value is infinite" in dfcm.error(*fit)

    second.write_bytes(second.read_bytes()[:-20])
    assert "2.parquet cannot be read; it may be truncated" in dfcm.error(*fit)

    write_parquet("t/2.parquet", x=[1.0, 2])
    assert "2.parquet has no column 'y'" in dfcm.error(*fit)

    write_parquet("t/2.parquet", x=[1.0, 2], y=["3", "many"])
    assert "2.parquet, row 2, column 'y': 'many' is not a number" in dfcm.error(*fit)

    (tmp_path / "t/3.csv").write_text("x,y\n1,2\n")
    assert "several kinds of table" in dfcm.error(*fit)


def test_table_without_features_is_rejected(dfcm, write_parquet):
    path = write_parquet("t.parquet", id=[1, 2], name=["a", "b"])

    error = dfcm.error("fit", path, "-c", 2)

    assert "no numeric column to cluster ('id': an id; 'name': text)" in error


WRITERS = {
    "one.parquet": lambda X, path: to_frame(X).to_parquet(path),
    "groups.parquet": lambda X, path: to_frame(X).to_parquet(path, row_group_size=999),
    "tiny": lambda X, path: write_parts(to_frame(X), path, 150),
    "t.feather": lambda X, path: pa.feather.write_feather(to_frame(X), path, chunksize=7000),
    "rows.npy": lambda X, path: np.save(path, X),
    "columns.npy": lambda X, path: np.save(path, np.asfortranarray(X.astype(">f8"))),
    "t.csv": lambda X, path: to_frame(X).to_csv(path, index=False),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("resources", [(), ("--memory-limit", "1MB", "--threads", 3)], ids=str)
def test_fit_is_independent_of_format_and_memory(dfcm, tmp_path, monkeypatch, name, resources):
    monkeypatch.setattr("dfcm.execution.engine.Engine.min_chunk_bytes", 2**17)
    X, _ = generate_blobs(80_000, 3, 4, spread=2)
    WRITERS[name](X, tmp_path / name)
    expected = FuzzyCMeans(4, scale="standard").fit(X)
    options = "-o", tmp_path / "out", "--format", "parquet", *resources

    summary = dfcm.fit(tmp_path / name, "-c", 4, *options)

    assert_allclose(summary["centers"], expected.cluster_centers_, rtol=0, atol=1e-9)
    saved = pd.read_parquet(tmp_path / "out/memberships")
    assert_array_equal(saved.row, np.arange(len(X)))
    assert_array_equal(saved.cluster, expected.labels_)


@pytest.mark.slow
def test_text_is_parsed_once_even_when_it_exceeds_memory(dfcm, tmp_path, monkeypatch):
    to_frame(generate_blobs(80_000, 3, 4, spread=2)[0]).to_csv(
        path := tmp_path / "t.csv", index=False
    )
    # A second read of the file would fail.
    monkeypatch.setattr("dfcm.cli.progress.Progress.on_pass", lambda *_: path.unlink(True))
    (tmp_path / "scratch").mkdir()
    options = ["--memory-limit", "1MB", "--scratch", tmp_path / "scratch", "-o", tmp_path / "out"]

    assert dfcm.fit(path, "-c", 4, *options)["n_iter"] > 1
    assert not list((tmp_path / "scratch").iterdir())


def build_mixed_table(n):
    rng = np.random.default_rng(0)
    X, y = generate_blobs(n, 40, 3, spread=3)
    columns = {f"x{k}": pa.array(X[:, k], mask=rng.random(n) < 0.01) for k in range(36)}
    columns["vector"] = pa.FixedSizeListArray.from_arrays(X[:, 36:].ravel(), 4)
    columns["count"] = pa.array(rng.integers(5, size=n), pa.int8(), mask=np.arange(n) == n - 3)
    columns["point"] = pa.StructArray.from_arrays([np.arange(n), y], ["a", "b"])
    columns["class"] = pa.array(y.astype(str))
    # Each chunk has its own dictionary, so Arrow reads this column in uneven batches.
    parts = np.array_split(np.arange(n).astype(str), 7)
    columns["name"] = pa.chunked_array([pa.array(part).dictionary_encode() for part in parts])
    return pa.table(columns)


@pytest.mark.slow
@pytest.mark.parametrize("has_disk_space", [True, False])
@pytest.mark.parametrize("reader_bytes", [2**17, 2**22])
def test_bands_match_direct_read(dfcm, tmp_path, monkeypatch, reader_bytes, has_disk_space):
    pq.write_table(build_mixed_table(45_000), path := tmp_path / "t.parquet", row_group_size=40_000)
    command = [path, "-c", 3, "--truth", "class", "--keep", "all", "--memory-limit", "1MB", "-o"]
    monkeypatch.setattr("dfcm.execution.cache._MIN_READER_BYTES", 2**40)
    expected, inspection = dfcm.fit(*command, tmp_path / "whole"), dfcm.json("inspect", path)
    monkeypatch.setattr("dfcm.execution.cache._MIN_READER_BYTES", reader_bytes)
    monkeypatch.setattr("dfcm.formats.parquet.bands._BAND_BYTES", 2**20)
    monkeypatch.setattr("dfcm.execution.spill.SpillFile.has_disk_space", lambda *_: has_disk_space)

    actual = dfcm.fit(*command, tmp_path / "bands")

    assert dfcm.json("inspect", path) == inspection
    assert actual["confusion"] == expected["confusion"]
    assert_allclose(actual["centers"], expected["centers"], rtol=0, atol=1e-9)
    saved = [pd.read_parquet(tmp_path / name / "memberships") for name in ("bands", "whole")]
    pd.testing.assert_frame_equal(*(table.astype({"name": str}) for table in saved))


@pytest.mark.slow
def test_wide_row_group_has_bounded_memory(tmp_path):
    X, _ = generate_blobs(30_000, 800, 3, spread=3)
    to_frame(X).to_parquet(path := tmp_path / "t.parquet")
    script = (
        "import sys, pyarrow; from dfcm.cli.main import run;"
        "assert run(sys.argv[1:]) == 0; print(pyarrow.default_memory_pool().max_memory())"
    )
    command = ["fit", path, "-c", "3", "--memory-limit", "500MB", "--quiet"]

    assert int(subprocess.check_output([sys.executable, "-c", script, *command])) < X.nbytes * 0.75


def test_files_without_rows_are_rejected(dfcm, tmp_path):
    pq.ParquetWriter(tmp_path / "t.parquet", pa.schema([("x", pa.float64())])).close()
    np.save(tmp_path / "t.npy", np.empty((0, 3)))

    for path in tmp_path.iterdir():
        assert "there are 0" in dfcm.error("fit", path, "-c", 2)


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_delta_encoded_text_can_be_a_category(tmp_path, encoding):
    table = pa.table({"x": [1.5, 2.5] * 5, "city": ["Oslo", "Rome"] * 5})
    path = tmp_path / "t.parquet"
    pq.write_table(table, path, use_dictionary=False, column_encoding={"city": encoding})

    model = FuzzyCMeans(2, read_options={"categories": "city"}).fit(path)

    assert_allclose(sorted(model.cluster_centers_.tolist()), [[1.5, 1, 0], [2.5, 0, 1]], atol=1e-6)


@pytest.mark.parametrize("null_part", [0, 1])
@pytest.mark.parametrize("null_type", ["null", "float64", "int32"])
def test_all_null_file_does_not_set_kind(dfcm, write_parquet, tmp_path, null_part, null_type):
    nulls = pa.nulls(2, null_type)
    write_parquet(f"t/{null_part}.parquet", x=[1.5, 2.5], note=nulls, y=nulls)
    write_parquet(f"t/{1 - null_part}.parquet", x=[3.5, 9.5], note=["a", "b"], y=[4.5, 7])

    summary = dfcm.fit(tmp_path / "t", "-c", 2, "-o", tmp_path / "out")

    assert (summary["columns"], summary["left_out"]) == (["x", "y"], {"note": "text"})
    assert set(pq.read_table(tmp_path / "out/memberships")["note"].to_pylist()) == {None, "a", "b"}
