"""Shared reports and model files contain nothing derived from fewer than five rows."""

import html
import json
import pickle
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from PIL import Image

from dfcm import FuzzyCMeans, load
from tests.helpers import ROOT, generate_image

SAVED = ROOT / "tests/persistence/saved"
pytestmark = pytest.mark.filterwarnings("ignore::dfcm.DfcmWarning")


def extract_text(page):
    """Return the text of an HTML page, including that of its SVG charts."""
    page = re.sub(r"<style.*?</style>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def find_numbers(text):
    matches = re.findall(r"\d[\d,]*\.?\d*(?:e[+-]\d+)?", text)
    return np.array([float(match.replace(",", "")) for match in matches])


def assert_absent(page, secrets):
    """A number counts as present if the page has it to three significant digits."""
    numbers = find_numbers(extract_text(page))
    for secret in secrets:
        if isinstance(secret, str):
            assert secret not in page
        else:
            assert not np.isclose(numbers, abs(secret), rtol=1e-3).any(), secret


def make_table(row_count=300, seed=0):
    """Return a table with three groups in x and y. Row i is in group i % 3."""
    rng, group = np.random.default_rng(seed), np.arange(row_count) % 3
    values = np.array([[2, 12], [12, 22], [22, 2]])[group] + rng.normal(0, 0.7, (row_count, 2))
    table = pd.DataFrame(values.round(3), columns=["x", "y"])
    return table.assign(
        patient=[f"P{k}x" for k in range(row_count)],
        plan=np.array(["basic", "plus", "team"], object)[group],
    )


def make_column(cells, fill_value=None, row_count=300):
    return [cells.get(row, fill_value) for row in range(row_count)]


@pytest.fixture
def fit_table(dfcm, tmp_path):
    def fit_table(table, *options, name="table.csv"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(path, index=False) if path.suffix == ".csv" else table.to_parquet(path)
        return dfcm.fit(path, "-o", tmp_path / "out", *options)

    return fit_table


@pytest.fixture
def render_report(dfcm, tmp_path):
    def render_report(*options):
        dfcm("report", tmp_path / "out", *options)
        return (tmp_path / "out/report.html").read_text()

    return render_report


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_no_rare_value_appears_in_shared_report(fit_table, render_report, tmp_path, seed):
    rng, table = np.random.default_rng(seed), make_table(seed=seed)
    secrets = {"feature": [], "other": []}

    def insert_secret(name, base, role, is_text):
        """Overwrite 1 to 4 cells of `base` with one secret value."""
        secret = f"secret-{name}" if is_text else float(rng.integers(10**6, 10**7))
        rows = rng.choice(100, rng.integers(1, 5), replace=False) * 3 + rng.integers(3)
        table[name] = pd.Series(base, table.index, object if is_text else float)
        table.loc[rows, name] = secret
        secrets[role].append(secret)

    insert_secret("note", None, "other", True)
    insert_secret("tier", table.plan, "other", True)
    insert_secret("kind", table.plan, "other", True)
    insert_secret("bonus", np.nan, "other", False)
    insert_secret(
        "income", np.where(table.plan == "basic", rng.random(300), np.nan), "other", False
    )
    insert_secret("region", table.plan, "feature", True)
    insert_secret("x", table.x, "feature", False)
    insert_secret(
        "dose", np.where(rng.random(300) < 0.02, rng.random(300), np.nan), "feature", False
    )
    insert_secret("refund", 0.0, "feature", False)
    options = ["--columns", "x,y,region,dose,refund", "--categories", "region", "--truth", "kind"]
    options += ["-c", ("3", "5", "3..5")[seed % 3], "--where", "patient != P33x", "--keep", "all"]
    options += [
        [],
        ["--outliers", "keep", "--scale", "none"],
        ["--variant", "noise"],
        ["--log", "x", "--na-values", "P34x"],
    ][seed % 4]

    summary = fit_table(table, *options, name=("t.csv", "t.parquet")[seed % 2])

    page = render_report("--no-rows")
    assert "secret-kind" in summary["confusion"] and "region=secret-region" in summary["columns"]
    assert_absent(page, [*secrets["feature"], *secrets["other"], *table.patient])
    assert "<image" not in page and "basic" in page
    model_file = (tmp_path / "out/model.json").read_text()
    assert_absent(model_file, [x for x in secrets["other"] if isinstance(x, str)] + ["P33x"])


def test_sparsely_filled_columns_are_withheld_and_percentages_count_missing_cells(
    fit_table, render_report
):
    table = make_table().assign(
        note=make_column({0: "Jane Roe, owes 4200"}),
        bonus=make_column({1: 98765.0, 2: 12.0, 5: 14.0}),
        flag=make_column(dict.fromkeys(range(0, 120, 3), "vip")),
    )
    summary = fit_table(
        table, "-c", 3, "--columns", "x,y,bonus", "--exclude", "plan", "--keep", "note,flag"
    )

    page = render_report("--no-rows")

    assert_absent(page, ["Jane Roe", 98765])
    assert "40% vip, against 13% overall" in extract_text(page)
    assert summary["member_counts"] == [100, 100, 100]


def test_category_feature_percentages_count_missing_cells(fit_table, render_report):
    cells = dict.fromkeys(range(0, 120, 3), "gold") | dict.fromkeys(range(1, 60, 3), "silver")
    table = make_table().assign(card=make_column(cells))
    fit_table(table, "-c", 3, "--columns", "x,y,card", "--categories", "card")

    assert "40% gold, against 13% overall" in extract_text(render_report("--no-rows"))


def test_withheld_mean_cannot_be_derived_from_overall_mean(fit_table, render_report):
    income = np.where(np.arange(300) % 3 < 2, np.arange(300) / 7, np.nan)
    income[2] = 98765.0
    summary = fit_table(make_table().assign(income=income), "-c", 3, "--columns", "x,y")

    assert summary["kept_columns"]["income"]["mean"] == pytest.approx(np.nanmean(income))
    assert_absent(render_report("--no-rows"), [98765, np.nanmean(income)])


def test_mean_of_few_nonzeros_is_withheld(fit_table, render_report):
    refund = np.where(np.arange(300) % 3 == 0, 5000.0 + np.arange(300), 0)
    refund[1] = 4321.0
    summary = fit_table(make_table().assign(refund=refund), "-c", 3, "--columns", "x,y,refund")

    assert pytest.approx(43.21) in np.array(summary["member_means"])[:, 2].tolist()
    assert "43.21" not in (page := render_report("--no-rows")) and "5148" in page


@pytest.mark.slow
def test_condition_and_outlier_are_withheld_and_do_not_distort_means(
    dfcm, fit_table, render_report, tmp_path
):
    table = make_table()
    table.loc[7, "x"] = 98765.0
    summary = fit_table(table, "-c", 3, "--where", "patient != P33x")

    page = render_report("--no-rows")

    assert_absent(page, ["P33x", 98765])
    assert "1 warning is withheld" in page
    expected = table.drop([7, 33]).groupby("plan").x.mean()
    assert np.sort(summary["member_means"], 0)[:, 0] == pytest.approx(expected.sort_values())
    assert all(f">{mean:.4g}<" in page for mean in expected)
    assert "P33x" in (full_page := render_report()) and "98765" in full_page
    assert not re.search("P33x|98765 ", (tmp_path / "out/model.json").read_text())
    assert dfcm.json("status", tmp_path / "out")["summary"] == summary


def test_partition_value_in_path_is_withheld(dfcm, render_report, tmp_path):
    for patient in ("P33x", "P34x"):
        (directory := tmp_path / f"visits/patient={patient}").mkdir(parents=True)
        make_table()[["x", "y"]].to_parquet(directory / "part.parquet")
    dfcm.fit(tmp_path / "visits", "-c", 3, "--where", "patient == P33x", "-o", tmp_path / "out")

    assert "P33x" not in render_report("--no-rows") + (tmp_path / "out/model.json").read_text()


def test_rare_passthrough_value_is_not_saved(dfcm, fit_table, tmp_path):
    fit_table(make_table().assign(contact=make_column({4: "roe@example.com"})), "-c", 3)

    text = (tmp_path / "out/model.json").read_text()

    assert "roe@example.com" not in text
    assert json.loads(text)["summary"]["kept_columns"]["plan"]["values"] == [
        "basic",
        "plus",
        "team",
    ]


@pytest.mark.slow
def test_rare_top_term_is_withheld(tmp_path):
    rng, counts = np.random.default_rng(0), np.zeros((90, 13))
    for row in range(90):
        counts[row, rng.choice(4, 3, replace=False) + 4 * (row % 3)] = rng.integers(1, 4, 3)
    counts[[0, 3], 12] = 2
    terms = [*(f"term{k}" for k in range(12)), "hapax"]
    model = FuzzyCMeans(3).fit(scipy.sparse.csr_array(counts), terms=terms)

    model.report(tmp_path / "report.html", rows=False)

    assert any("hapax" in row for row in model.summary_["top_terms"])
    assert "hapax" not in (page := (tmp_path / "report.html").read_text()) and "term11" in page


@pytest.mark.slow
def test_image_report_has_no_thumbnail_or_pixel_value(dfcm, render_report, tmp_path):
    image = generate_image((40, 50))[0][..., 0].astype(np.uint16)
    image[3, 4] = 54321
    Image.fromarray(image).save(tmp_path / "scan.png")
    dfcm.fit(tmp_path / "scan.png", "-c", 3, "-o", tmp_path / "out")

    assert "54321" in render_report()
    assert_absent(render_report("--no-rows"), [54321, "data:image"])


def test_report_of_too_few_rows_has_no_feature(tmp_path):
    FuzzyCMeans(2).fit([[1234.0], [1234.0], [5678.0]]).report(tmp_path / "r.html", rows=False)

    assert_absent((tmp_path / "r.html").read_text(), [1234, 5678])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("2/directories/csv", "basic"),
        ("2/directories/sparse", "term07"),
        ("2/directories/image", "red"),
        ("1/folders/csv", "2 clusters"),
    ],
)
def test_directory_of_earlier_release_is_redacted(render_report, tmp_path, name, expected):
    directory = shutil.copytree(SAVED / name, tmp_path / "out")
    secrets = ["one@example.com", "offshore", "C033", "98765"]

    page, model = render_report("--no-rows"), load(directory)
    model.save(tmp_path / "model.json")

    assert_absent(page, [*secrets, 98765, "bespoke", "hapax", "data:image"])
    assert expected in extract_text(page) and "Fit again" in page
    for content in ((tmp_path / "model.json").read_bytes(), pickle.dumps(model)):
        assert not [secret for secret in secrets[:3] if secret.encode() in content]
