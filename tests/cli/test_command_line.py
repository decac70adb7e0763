"""The `dfcm` commands, end to end."""

import csv
import json
import os
import re
import resource
import subprocess

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dfcm.settings import Settings
from tests import oracle
from tests.helpers import (
    CONFIGS,
    DFCM,
    IRIS,
    SONAR,
    generate_blobs,
    read_directory,
    read_iris,
    to_frame,
)


@pytest.mark.parametrize(
    ("path", "c", "truth", "accuracy", "n_iter"),
    [(IRIS, 3, "species", 133 / 150, 4), (SONAR, 2, "column_61", 115 / 208, 19)],
)
def test_class_means_config_reproduces_reference_accuracy(dfcm, path, c, truth, accuracy, n_iter):
    summary = dfcm.fit(path, "-c", c, "--truth", truth, "--config", CONFIGS / "class-means.yaml")

    assert (summary["accuracy"], summary["n_iter"]) == (accuracy, n_iter)
    assert any("merged" in warning for warning in summary["warnings"]) == (path == SONAR)


def test_example_configs_run(dfcm, tmp_path):
    def fit(name, *options):
        return dfcm.fit(IRIS, "-c", 3, "--config", CONFIGS / f"{name}.yaml", *options)

    assert fit("scikit-fuzzy")["indices"]["partition_coefficient"] == pytest.approx(
        0.7834, abs=1e-4
    )
    assert fit("plain-numpy", "--truth", "species")["accuracy"] > 0.8
    assert fit("batch-export", "-o", tmp_path)["converged"]
    assert pd.read_csv(tmp_path / "memberships.tsv", sep="\t").shape == (150, 8)
    assert pd.read_csv(tmp_path / "centers.tsv", sep="\t").shape == (3, 5)


def test_sonar_agrees_with_e1071_and_scikit_fuzzy(dfcm):
    summary = dfcm.fit(SONAR, "-c", 2, "-m", 1.5, "--scale", "minmax", "--tol", 1e-12)

    assert summary["objective"] == pytest.approx(374.71105469726194, rel=1e-11)
    assert summary["indices"]["xie_beni"] == pytest.approx(1.901017967644463, rel=1e-9)
    assert sorted(summary["sizes"]) == [99, 109]


def test_output_directory_has_model_centers_and_memberships(dfcm, tmp_path):
    summary = dfcm.fit(IRIS, "-c", 3, "-o", tmp_path)

    assert set(read_directory(tmp_path)) == {
        "model.json",
        "centers.csv",
        "memberships.csv",
        "digest.json",
    }
    assert json.loads((tmp_path / "model.json").read_text())["summary"] == summary
    centers = pd.read_csv(
        tmp_path / "centers.csv", index_col="cluster", float_precision="round_trip"
    )
    assert list(centers.columns) == summary["columns"]
    assert_array_equal(centers, summary["centers"])
    saved, scale = pd.read_csv(tmp_path / "memberships.csv"), read_iris().std(axis=0)
    D = oracle.compute_squared_distances(read_iris() / scale, centers.to_numpy() / scale)
    U = oracle.compute_memberships(D, 2)
    assert list(saved.columns[:5]) == ["row", "species", "cluster", "membership", "distance"]
    expected = np.c_[D.argmin(axis=1), U.max(axis=1), np.sqrt(D.min(axis=1)), U]
    assert_allclose(saved.iloc[:, 2:], expected, atol=1e-12)
    assert summary["sizes"] == np.bincount(saved.cluster).tolist()


def test_terminal_output_shows_centers_sizes_and_reasons(dfcm):
    printed = dfcm("fit", IRIS, "-c", "2..4")

    assert "Nothing will be saved" in printed.err
    assert re.search(r"rows +50 +100", printed.out) and re.search(r"petal_width +0.3", printed.out)
    assert "species (text)" in printed.out and "valley of density" in printed.out
    assert dfcm("fit", IRIS, "-c", 3, "--quiet") == ("", "")


def test_reaching_max_iter_saves_and_warns(dfcm, tmp_path):
    printed = dfcm("fit", IRIS, "-c", 3, "--solver", "classic", "--max-iter", 2, "-o", tmp_path)

    assert "reached max_iter" in printed.err
    assert not json.loads((tmp_path / "model.json").read_text())["summary"]["converged"]


def test_initial_centers_keep_their_order(dfcm, tmp_path):
    centers = dfcm.fit(IRIS, "-c", 3, "-o", tmp_path / "fit")["centers"]
    pd.read_csv(tmp_path / "fit/centers.csv").iloc[::-1, ::-1].to_csv(tmp_path / "start.csv")

    actual = dfcm.fit(IRIS, "-c", 3, "--init", tmp_path / "start.csv")["centers"]

    assert_allclose(actual, centers[::-1], atol=1e-4)
    assert "3 starting centers, but 2" in dfcm.error(
        "fit", IRIS, "-c", 2, "--init", tmp_path / "start.csv"
    )


def test_predict_matches_columns_by_name_and_reuses_scaling(dfcm, write, tmp_path):
    dfcm.fit(IRIS, "-c", 3, "--na-values", "-200", "-o", tmp_path / "fit")
    new = write(
        "PETAL_WIDTH;tag;petal_length; Sepal_Width;sepal_length\n0,2;a;1,4;3,5;5,1\n-200;b;;;\n"
    )

    dfcm("predict", tmp_path / "fit/model.json", new, "-o", tmp_path / "new")

    fitted, actual = (pd.read_csv(tmp_path / f"{name}/memberships.csv") for name in ("fit", "new"))
    assert_allclose(actual.iloc[0, 2:].tolist(), fitted.iloc[0, 2:].tolist(), rtol=1e-12)
    assert actual.tag.tolist() == ["a", "b"] and actual.iloc[1, 2:].isna().all()
    again = ("predict", tmp_path / "fit", new, "-o", tmp_path / "other")
    assert "line 3, column 'sepal_length'" in dfcm.error(*again, "--missing", "error")
    assert "no column 'sepal_length'" in dfcm.error(*again[:2], write("a,b\n1,2\n"), *again[3:])
    assert not (tmp_path / "other").exists()


def test_default_features_exclude_ids_years_and_empty_columns(dfcm, tmp_path):
    rng = np.random.default_rng(0)
    table = to_frame(rng.normal(size=(99, 2))).assign(
        No=range(1, 100),
        customerId=rng.permutation(99),
        code=[f"{k:05}" for k in rng.permutation(999)[:99]],
        year=2013,
        blank=None,
        month=[f"{k % 12 + 1:02}" for k in range(99)],
        Id=rng.random(99),
        acid=rng.integers(5, size=99),
    )
    table.to_csv(tmp_path / "t.csv")

    summary, inspected = (
        dfcm.fit(tmp_path / "t.csv", "-c", 2),
        dfcm.json("inspect", tmp_path / "t.csv"),
    )

    assert summary["columns"] == inspected["columns"] == ["x0", "x1", "month", "Id", "acid"]
    assert (
        summary["left_out"]
        == inspected["left_out"]
        == {
            "column_1": "a row number",
            "No": "a row number",
            "customerId": "an id",
            "code": "an id",
            "year": "a year",
            "blank": "empty",
        }
    )
    assert dfcm.fit(tmp_path / "t.csv", "-c", 2, "--missing", "drop")["n_rows_used"] == 99
    assert dfcm.fit(tmp_path / "t.csv", "-c", 2, "--columns", " NO,year")["columns"] == [
        "No",
        "year",
    ]


def test_missing_value_sentinel_causes_a_warning(dfcm, tmp_path):
    X = np.abs(generate_blobs(300, 2, 2)[0])
    X[::20, 1] = -200
    to_frame(X).to_csv(path := tmp_path / "t.csv", index=False, sep=";")

    printed = dfcm("inspect", path)

    assert "delimiter: ';'" in printed.out and "300 rows" in printed.out
    assert "-200 looks like a marker for a missing value in 'x1'" in printed.err
    assert "--na-values=-200" in dfcm.fit(path, "-c", 2)["warnings"][0]
    assert not dfcm.fit(path, "-c", 2, "--na-values", "-200")["warnings"]


@pytest.mark.parametrize("format", ["csv", "tsv"])
def test_passthrough_text_is_verbatim_with_formulas_escaped(dfcm, write, tmp_path, format):
    notes = ["=1+1", "@SUM(A1)", "+cmd|x", "-2+3", "-5", "NA", 'a,"b"\tc\nd', " padded "]
    ids = ["007", "9007199254740993", "0010", "1e5", "12.50", "3", "44", "0"]
    table = pd.DataFrame({"id": ids, "=x": [0.5, 9.5] * 4, "Cluster": notes})
    path = write(table.to_csv(index=False, quoting=csv.QUOTE_ALL))

    dfcm.fit(path, "-c", 2, "--exclude", "id", "--format", format, "-o", tmp_path / "out")

    separator = "," if format == "csv" else "\t"
    saved = pd.read_csv(
        tmp_path / f"out/memberships.{format}", sep=separator, dtype=str, na_filter=False
    )
    assert saved.id.tolist() == ids
    assert saved.input_Cluster.tolist() == ["'" + note for note in notes[:4]] + notes[4:]
    centers = tmp_path / f"out/centers.{format}"
    assert centers.read_text().startswith(f"cluster{separator}'=x\n")
    assert dfcm.fit(path, "-c", 2, "--exclude", "id", "--init", centers)["converged"]


def test_passthrough_parquet_columns_keep_their_type(dfcm, tmp_path):
    kept = {
        "id": pa.array([2**63 - 1, None, 5]),
        "at": pa.array([1, 2, 3], pa.timestamp("ns", "UTC")),
        "kind": pa.array(["=a", "b", "b"]).dictionary_encode(),
        "nested": pa.array([{"a": 1}, None, {"a": 2}]),
        "raw": pa.array([b"\xff", b"", None]),
    }
    pq.write_table(pa.table(kept | {"x": [1.0, 2, 9]}), path := tmp_path / "t.parquet")

    dfcm.fit(path, "-c", 2, "-o", tmp_path / "a")
    dfcm.fit(path, "-c", 2, "-o", tmp_path / "b", "--format", "csv")

    assert pq.read_table(tmp_path / "a/memberships").select(list(kept)).equals(pa.table(kept))
    first = list(csv.reader((tmp_path / "b/memberships.csv").read_text().splitlines()))[1]
    assert first[1:6] == [
        str(2**63 - 1),
        "1970-01-01 00:00:00.000000001Z",
        "'=a",
        '{"a": 1}',
        r"\xff",
    ]


def test_control_characters_do_not_reach_the_terminal(dfcm, write):
    path = write("[bold]a\x1b[31m,b\n1,2\n3,5\n9,1\n")

    for arguments in (("fit", path, "-c", 2), ("inspect", path)):
        assert r"[bold]a\x1b[31m" in dfcm(*arguments).out


def test_replacing_results_requires_overwrite(dfcm, write, tmp_path):
    out, bad = tmp_path / "out", write("x\n1\n2\nthree\n")
    dfcm.fit(IRIS, "-c", 3, "-o", out, "--format", "parquet")
    write("mine", "out/notes.txt")
    before = read_directory(out)

    assert "--overwrite" in dfcm.error("fit", IRIS, "-c", 2, "-o", out)
    assert "three" in dfcm.error("fit", bad, "-c", 2, "-o", out, "--overwrite")
    assert "replace the input" in dfcm.error(
        "fit", out / "memberships", "-c", 2, "-o", out, "--overwrite"
    )
    assert "holds a fit" in dfcm.error("predict", out, IRIS, "-o", out, "--overwrite")
    assert read_directory(out) == before

    dfcm.fit(IRIS, "-c", 2, "-o", out, "--overwrite")
    assert set(read_directory(out)) == {
        "model.json",
        "centers.csv",
        "memberships.csv",
        "digest.json",
        "notes.txt",
    }


@pytest.mark.parametrize("name", ["centers.csv", "model.json", "status.json", "checkpoint.json"])
def test_user_file_is_never_replaced(dfcm, write, name):
    user_file = write('{"mine": 1}', f"out/{name}")

    assert name in dfcm.error("fit", IRIS, "-c", 2, "-o", user_file.parent, "--overwrite")
    assert read_directory(user_file.parent) == {name: b'{"mine": 1}'}


@pytest.mark.parametrize("subdirectory", [".", "results"])
def test_output_inside_the_input_is_not_read_back(dfcm, write, tmp_path, subdirectory):
    write(IRIS.read_bytes(), "iris.csv")

    for _ in range(2):
        assert (
            dfcm.fit(tmp_path, "-c", 3, "-o", tmp_path / subdirectory, "--overwrite")["n_rows"]
            == 150
        )


@pytest.mark.slow
def test_full_disk_leaves_earlier_results_intact(dfcm, tmp_path):
    to_frame(generate_blobs(50_000, 2, 3)[0]).to_parquet(path := tmp_path / "t.parquet")
    dfcm.fit(path, "-c", 2, "-o", out := tmp_path / "out")
    before = read_directory(out)
    command = ["fit", str(path), "-c", "3", "-o", str(out)]

    result = subprocess.run(
        [*DFCM, *command, "--overwrite"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (900_000, 900_000)),
        capture_output=True,
        text=True,
    )

    assert result.returncode == 1 and "free space" in result.stderr
    assert before.items() <= read_directory(out).items()
    assert json.loads(dfcm("status", out, "--json", status=1).out)["state"] == "failed"
    assert dfcm.json(*command, "--resume")["n_clusters"] == 3
    assert set(read_directory(out)) == set(before)


def test_options_override_the_config_file(dfcm, write):
    config = write("clusters: 2\nm: 1.5\nexclude: [sepal_width]\ntol: 1e-3\n", "c.yaml")

    summary = dfcm.fit(IRIS, "--config", config, "-c", 4)

    assert (summary["n_clusters"], summary["m"], len(summary["columns"])) == (4, 1.5, 3)
    error = dfcm.error("fit", IRIS, "--config", write("max_itr: 3\n", "c.yaml"))
    assert "'max_itr'. Did you mean 'max_iter'?" in error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "-c"),
        ("-c 3 --max-itr 3", "--max-iter"),
        ("-c 3 --scale standart", "Did you mean 'standard'"),
        ("-c 3 --init kmeans++", "Did you mean 'k-means++'"),
        ("-c 3 --columns petal_lenght", "Did you mean 'petal_length'"),
        ("-c 3 --log species", "not a numeric feature"),
        ("-c 3 --init truth", "--truth"),
        ("-c 2 --init truth --truth species", "3 classes"),
        ("-c 5..2", "ascend"),
        ("-c 3 -m 1", "greater than 1"),
        ("-c 3 --memory-limit lots", "--memory-limit"),
        ("-c 3 --resume", "-o"),
        ("-c 3 --scheduler missing.json", "scheduler file"),
        ("missing.csv -c 3", "missing.csv: there is no such"),
    ],
)
def test_usage_error_explains_the_fix(dfcm, options, message):
    assert message in dfcm.error("fit", IRIS, *options.split())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda model: model.update(format_version=99), "Upgrade dfcm"),
        (lambda model: model["space"]["shift"].pop(), "damaged"),
        (lambda model: model.pop("model"), "damaged"),
    ],
)
def test_damaged_or_newer_model_is_refused(dfcm, tmp_path, damage, message):
    dfcm.fit(IRIS, "-c", 3, "-o", tmp_path)
    damage(model := json.loads((tmp_path / "model.json").read_text()))
    (tmp_path / "model.json").write_text(json.dumps(model))

    assert message in dfcm.error("predict", tmp_path, IRIS, "-o", tmp_path / "new")


@pytest.mark.slow
def test_progress_bar_is_shown_on_a_terminal():
    terminal, child_end = os.openpty()
    command = [*DFCM, "fit", str(IRIS), "-c", "3", "--json"]
    env = os.environ | {"TERM": "xterm"}

    output = subprocess.check_output(command, stderr=child_end, env=env)

    assert json.loads(output)["n_rows"] == 150
    assert b"Assigning rows" in os.read(terminal, 2**16)


def test_help_lists_each_option_once_and_common_ones_first(dfcm):
    text = dfcm("fit", "--help").out

    flags = re.findall(r"^  (?:-\w, )?--([\w-]+)", text, re.MULTILINE)
    expected = {name.replace("_", "-") for name in Settings.model_fields}
    assert sorted(flags) == sorted(expected | {"json", "quiet", "config", "help"})
    assert flags[:2] == ["clusters", "output"] and "Images:" in text
