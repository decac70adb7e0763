"""The HTML report and `dfcm.plots`."""

import pickle
import re

import numpy as np
import pytest
from matplotlib.figure import Figure

from dfcm import FuzzyCMeans, InputError, plots
from tests.helpers import IRIS, generate_blobs, read_iris, to_frame

MARKUP_NAMES = ["<script>document.title='run'</script>", "$5 to $\\bad{", "温度"]


@pytest.fixture
def write_report(dfcm, tmp_path):
    def write_report(table, *options):
        table.to_parquet(path := tmp_path / "t.parquet")
        dfcm.fit(path, "-o", tmp_path / "out", "--format", "none", *options)
        path.unlink()
        dfcm("report", tmp_path / "out")
        return tmp_path / "out/report.html"

    return write_report


@pytest.fixture
def markup_report(write_report):
    X, y = generate_blobs(400, 3, 3)
    table = (
        to_frame(X).set_axis(MARKUP_NAMES, axis=1).assign(kind=np.array(["<b>", "$a$", "猫"])[y])
    )
    return write_report(table, "-c", "2..5", "--truth", "kind")


@pytest.mark.slow
def test_markup_in_names_and_cells_is_escaped(markup_report):
    page = markup_report.read_text()

    assert "<script" not in page and "&lt;script&gt;" in page
    for text in ("$5 to $\\bad{", "温度", "$a$", "猫", "&lt;b&gt;"):
        assert f">{text}<" in page
    assert not re.search(r'(src|href)="(?!#|data:)', page)


@pytest.mark.slow
def test_shared_report_has_no_row_values(write_report, dfcm):
    table = to_frame(generate_blobs(300, 2, 2)[0].round(1)).assign(
        name=[f"person-{k}" for k in range(300)]
    )
    table.loc[7, "x0"], table.loc[[8, 9], "x1"] = 98765.0, [43.21, 43.21]
    path = write_report(table, "-c", 3, "--format", "parquet", "-m", 1.2)
    full_page = path.read_text()

    dfcm("report", path.parent, "--no-rows")

    for secret in ("98765", "43.21", "person-", "<image"):
        assert secret in full_page and secret not in path.read_text()


@pytest.mark.slow
def test_low_variance_values_get_more_significant_digits(write_report):
    page = write_report(to_frame(generate_blobs(300, 2, 2)[0] * 1e-4 + 40.75), "-c", 2).read_text()

    assert len(set(re.findall(r">(40\.7\d{3,})<", page))) > 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n_rows", "n_features", "n_clusters", "options"),
    [
        (300_000, 1, 2, ()),
        (3000, 400, 50, ()),
        (500, 2, 1, ()),
        (500, 2, 3, ("--variant", "noise", "--pca", 1)),
        (500, 5, 3, ("--metric", "cosine", "--variant", "possibilistic")),
    ],
)
def test_report_size_is_bounded_for_any_data_shape(
    write_report, n_rows, n_features, n_clusters, options
):
    X = generate_blobs(n_rows, n_features, n_clusters)[0]
    if n_features > 1 and not options:
        X[::7, 0] = np.nan

    path = write_report(to_frame(X), "-c", n_clusters, "--n-init", 2, *options)

    assert path.stat().st_size < 3e6
    n_bars = path.read_text().count('class="bar"')
    assert n_clusters <= n_bars <= n_clusters + ("noise" in options)


@pytest.mark.slow
def test_report_lists_most_distant_row_of_large_table(write_report):
    X = generate_blobs(400_000, 2, 3)[0]
    X[234_567] = [60, -60]

    page = write_report(to_frame(X), "-c", 3, "--outliers", "keep").read_text()

    section = page.split("Far from their center")[1]
    assert re.search(r'class="row">(\d+)<', section)[1] == "234567"


@pytest.mark.slow
def test_plots_draw_on_given_axes(dfcm, tmp_path):
    dfcm.fit(IRIS, "-c", "3..4", "--truth", "species", "-o", tmp_path)

    for name in ("scatter", "sharpness", "centers", "history", "sweep", "confusion"):
        ax = Figure().add_subplot()
        assert getattr(plots, name)(tmp_path, ax=ax) is ax and ax.has_data()
    *panels, _ = plots.profiles(tmp_path, figure=Figure()).axes
    assert sum(len(panel.collections[0].get_segments()) for panel in panels) == 150


def test_scatter_plots_given_rows_or_stored_sample():
    X = read_iris()[:, 2:]
    model = FuzzyCMeans(3).fit(X)

    for ax in (plots.scatter(model, X), plots.scatter(model)):
        for cluster, collection in enumerate(ax.collections):
            np.testing.assert_allclose(collection.get_offsets(), X[model.labels_ == cluster])
    with pytest.raises(InputError, match="needs rows"):
        plots.scatter(pickle.loads(pickle.dumps(model)))
