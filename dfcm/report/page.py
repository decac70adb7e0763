"""Render report.html, a self-contained page that loads nothing from the network."""

import io
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

from dfcm.errors import escape_control_characters
from dfcm.formatting import INDEX_NAMES, SWEEP_NAMES, format_number, format_overview
from dfcm.io.atomic import open_atomic
from dfcm.io.location import Location
from dfcm.persistence.directory import OutputDirectory
from dfcm.persistence.model_file import load_model
from dfcm.persistence.ownership import REPORT_FILE
from dfcm.report import charts, findings, tables
from dfcm.report.findings import ReportContent, load_report_data
from dfcm.summary import MIN_COUNT

_PLOTTED_SWEEP_INDICES = (
    "min_center_distance",
    "fuzzy_silhouette",
    "modified_partition_coefficient",
    "xie_beni",
)
_CHART_SIZE = (4, 2.6)  # in inches; narrow enough that a phone shows the text at full size


def _render_svg(
    content: ReportContent, plot: Callable[..., None], size: tuple[float, float] = _CHART_SIZE
) -> Markup:
    # Text is not converted to paths, so the browser supplies fonts that matplotlib lacks.
    style = {"svg.fonttype": "none", "svg.hashsalt": "dfcm", "font.size": 9.5, "text.usetex": False}
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure, buffer = Figure(size, layout="constrained"), io.StringIO()
        plot(content, figure.add_subplot())
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(buffer, format="svg", dpi=150, metadata=no_metadata)
    return Markup(buffer.getvalue()[buffer.getvalue().index("<svg") :])


def _render_charts(content: ReportContent, sweep_names: dict[str, str]) -> dict[str, Any]:
    """Return the charts that apply to this fit, as inline SVG."""
    data, render = content.report_data or {}, partial(_render_svg, content)
    svgs: dict[str, Any] = dict.fromkeys(("scatter", "profiles", "history"))
    svgs["sharpness"] = data and render(charts.plot_sharpness)
    if "plane" in data:
        sizes = {"wide": (9, 5.6), "narrow": (3.8, 3.8)}  # page.css displays one of them
        svgs["scatter"] = {name: render(charts.plot_scatter, size) for name, size in sizes.items()}
    if content.fitted.preprocessor.by_row and "profiles" in data:
        svgs["profiles"] = {
            cluster: render(partial(charts.plot_profile, cluster=cluster), (2.4, 1.7))
            for cluster in content.list_largest_clusters()
        }
    if len(content.fitted.history) > 1:
        svgs["history"] = render(charts.plot_history)
    indices = [index for index in _PLOTTED_SWEEP_INDICES if index in sweep_names]
    svgs["sweep"] = {index: render(partial(charts.plot_sweep, index=index)) for index in indices}
    return svgs


def _format_settings(content: ReportContent) -> dict[str, Any]:
    """Return the settings that have a value, as the report shows them."""
    settings = content.fitted.settings
    values = settings.to_saved_dict() | {"scale": content.fitted.summary.scale}
    values["clusters"] = settings.clusters_text
    values["fuzziness"] = values["fuzziness"] or "auto"
    values["spatial"] = values["spatial"] or None
    return {name: value for name, value in values.items() if value not in (None, [])}


def render_page(content: ReportContent) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dfcm.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: escape_control_characters(value) if type(value) is str else value,
    )
    summary = content.fitted.summary
    environment.filters |= {
        "number": format_number,
        "count": "{:,}".format,
        "percent": lambda fraction: "<0.1%" if 0 < fraction < 0.001 else f"{fraction:.1%}",
        "style": partial(charts.get_cluster_style, n_clusters=summary.n_clusters),
    }
    sweep_keys = {key for candidate in summary.candidates or () for key in candidate}
    sweep_names = {key: name for key, name in SWEEP_NAMES.items() if key in sweep_keys}
    return environment.get_template("page.html").render(
        content=content,
        summary=summary,
        overview=format_overview(summary, list_dropped_columns=False),
        min_count=MIN_COUNT,
        limits=findings,
        tables=tables,
        charts=_render_charts(content, sweep_names),
        index_names=INDEX_NAMES,
        sweep_names=sweep_names,
        settings=_format_settings(content),
    )


def write_page(content: ReportContent, location: Location, has_rows: bool) -> None:
    """Write the report. It is redacted for sharing unless `has_rows` and row data exists."""
    page = render_page(content if has_rows and content.report_data else content.redact())
    with location.wrap_errors("write"), open_atomic(location) as stream:
        stream.write(page.encode())


def write_report(path: str, storage_options: Mapping[str, Any], has_rows: bool = True) -> str:
    """Write report.html into the output directory `path`, and return the file's name."""
    fitted = load_model(path, storage_options)
    content = ReportContent.restore(fitted, load_report_data(path, storage_options))
    directory = OutputDirectory.from_url(path, storage_options)
    directory.create()
    directory.check_report_is_free()
    content.require_report_data()  # without digest.json, `path` is not an output directory
    write_page(content, directory / REPORT_FILE, has_rows)
    return (directory / REPORT_FILE).name
