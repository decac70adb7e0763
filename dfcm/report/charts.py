"""The report's charts. Each `plot_` function draws on the matplotlib axes that it is given."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, QuadMesh
from matplotlib.colors import to_rgba
from matplotlib.ticker import MaxNLocator, PercentFormatter

from dfcm.colors import NOISE_COLOR, PALETTE
from dfcm.errors import InputError, escape_control_characters
from dfcm.formatting import INDEX_NAMES, SWEEP_NAMES, format_number
from dfcm.report.findings import ReportContent

# Each time the palette repeats, clusters get the next marker.
_MARKERS, _MARKER_SYMBOLS = "o^sDv*<>", "●▲■◆▼★◀▶"
_MAX_LABEL_LENGTH = 32  # longer labels leave too little width for the plot
_MAX_ANNOTATED_COLUMNS = 12  # narrower heat map cells cannot hold a number
_DARK_CELL_FRACTION = 0.6  # of the color scale; beyond it, annotations are white


class ClusterStyle(NamedTuple):
    color: str
    marker: str  # for matplotlib
    symbol: str  # the Unicode equivalent of `marker`, for HTML


def get_cluster_style(cluster: int, n_clusters: int) -> ClusterStyle:
    """Return the style of `cluster`. The index `n_clusters` is the noise cluster."""
    if cluster == n_clusters:
        return ClusterStyle(NOISE_COLOR, "X", "✖")
    index = cluster // len(PALETTE) % len(_MARKERS)
    return ClusterStyle(PALETTE[cluster % len(PALETTE)], _MARKERS[index], _MARKER_SYMBOLS[index])


def _truncate_label(name: str) -> str:
    """Remove the middle of a long name, because long names often share a prefix."""
    name, half = escape_control_characters(name), _MAX_LABEL_LENGTH // 2
    return name if len(name) <= _MAX_LABEL_LENGTH else f"{name[:half]}…{name[1 - half :]}"


def _set_axis_labels(ax: Axes, x_label: str, y_label: str) -> None:
    # By default, matplotlib would typeset a name with two dollar signs as a formula.
    ax.set_xlabel(x_label, parse_math=False)
    ax.set_ylabel(y_label, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)


def _draw_heat_map(
    ax: Axes, cells: np.ndarray, row_names: Iterable[str], clusters: list[Any], **style: Any
) -> QuadMesh:
    mesh = ax.pcolormesh(cells, edgecolors="white", linewidth=0.4, **style)
    ax.set_ylim(len(cells), 0)
    ax.set_yticks(np.arange(len(cells)) + 0.5, map(_truncate_label, row_names), parse_math=False)
    font_size = 9 if len(clusters) <= 30 else 7
    ax.set_xticks(np.arange(len(clusters)) + 0.5, map(str, clusters), fontsize=font_size)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.set_xlabel("cluster")
    return mesh


def _draw_cell_values(
    ax: Axes, values: np.ndarray, is_dark: np.ndarray, formatter: Callable[[float], str]
) -> None:
    if values.shape[1] <= _MAX_ANNOTATED_COLUMNS:
        for (row, column), value in np.ndenumerate(values):
            text, color = formatter(value), "white" if is_dark[row, column] else "black"
            ax.text(column + 0.5, row + 0.5, text, ha="center", va="center", size=8, color=color)


def plot_scatter(content: ReportContent, ax: Axes) -> None:
    projection, n_clusters = content.require_report_data()["plane"], content.fitted.model.n_clusters
    points, centers = np.array(projection["points"], float), np.array(projection["centers"], float)
    labels, memberships = np.array(projection["clusters"]), np.array(projection["memberships"])
    axis_labels = projection["axes"]
    if len(content.fitted.schema.features) <= 2:  # the axes are features, not components
        axis_labels = [*map(_truncate_label, axis_labels)]
    if points.shape[1] == 1:
        points, centers = np.c_[points, memberships], np.c_[centers, np.ones(n_clusters)]
        axis_labels = [axis_labels[0], "membership"]
    low, high = memberships.min(), memberships.max()
    opacity = 0.15 + 0.8 * ((memberships - low) / (high - low) if high > low else memberships)
    width_inches = ax.figure.bbox.width / ax.figure.dpi
    size = float(np.clip(6000 / len(points), 9, 30)) * min(width_inches / 8, 1)
    for cluster in np.unique(labels):
        is_member, style = labels == cluster, get_cluster_style(cluster, n_clusters)
        colors = np.tile(to_rgba(style.color), (is_member.sum(), 1))
        colors[:, 3] = opacity[is_member]
        x, y = points[is_member].T
        ax.scatter(x, y, s=size, c=colors, marker=style.marker, linewidths=0, rasterized=True)
    size = 9 if n_clusters <= 20 else 6.5
    for cluster in content.list_largest_clusters():
        color = get_cluster_style(cluster, n_clusters).color
        ring = {"boxstyle": "circle,pad=0.25", "fc": "white", "ec": color, "lw": 1.6}
        ax.annotate(str(cluster), centers[cluster], ha="center", va="center", size=size, bbox=ring)
    _set_axis_labels(ax, *axis_labels)


def plot_centers(content: ReportContent, ax: Axes) -> None:
    schema = content.fitted.schema
    clusters, features = content.list_largest_clusters(), content.list_plotted_features()
    contrasts = content.contrasts[np.ix_(clusters, features)].T
    limit = float(np.clip(np.abs(contrasts).max(), 0.5, 3))
    names = [schema.features[feature] for feature in features]
    mesh = _draw_heat_map(ax, contrasts, names, clusters, cmap="RdBu_r", vmin=-limit, vmax=limit)
    values = content.fitted.centers[np.ix_(clusters, features)].T
    _draw_cell_values(ax, values, np.abs(contrasts) > _DARK_CELL_FRACTION * limit, format_number)
    unit = "relative to the other clusters" if schema.is_sparse else "z-score"
    ax.figure.colorbar(mesh, ax=ax, fraction=0.04, pad=0.02, label=unit)


def plot_profile(content: ReportContent, ax: Axes, cluster: int) -> None:
    """Plot the rows of `cluster` as lines, in the style of Mfuzz."""
    data = content.require_report_data()
    if not (profiles := data.get("profiles")):
        raise InputError("Profile plots require 2 to 500 dense features. Refit an older model.")
    center, rows = profiles["centers"][cluster], np.array(profiles["rows"], float)
    memberships = np.take(data["plane"]["memberships"], profiles["at"])
    members = np.flatnonzero(np.take(data["plane"]["clusters"], profiles["at"]) == cluster)
    members = members[np.argsort(memberships[members])]  # high memberships are drawn on top
    lines = [np.c_[np.arange(len(center)), row] for row in rows[members]]
    style: dict[str, Any] = {"cmap": "YlGnBu", "clim": (0, 1), "linewidths": 0.7}
    ax.add_collection(LineCollection(lines, array=memberships[members], rasterized=True, **style))
    ax.plot(center, color=PALETTE[5], linewidth=1.8)
    low, high = np.nanquantile(np.append(rows, profiles["centers"]), [0.001, 0.999])
    ax.set_ylim(min(low, *center) - 0.1, max(high, *center) + 0.1)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.set_title(f"{cluster}: {content.fitted.summary.sizes[cluster]:,} rows", loc="left", size=10)
    _set_axis_labels(ax, "", "")


def plot_sharpness(content: ReportContent, ax: Axes) -> None:
    fractions = content.require_report_data()["sharpness"]
    ax.stairs(fractions, np.linspace(0, 1, len(fractions) + 1), fill=True, color=PALETTE[0])
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.set_xlim(0, 1)
    _set_axis_labels(ax, "largest membership", "fraction of rows")


def plot_history(content: ReportContent, ax: Axes) -> None:
    objectives = content.fitted.history
    marker = "o" if len(objectives) < 40 else ""
    ax.plot(range(1, len(objectives) + 1), objectives, marker=marker, color=PALETTE[0])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.ticklabel_format(axis="y", useOffset=False)
    _set_axis_labels(ax, "accepted pass over the data", "objective J")


def plot_sweep(content: ReportContent, ax: Axes, index: str = "calinski_harabasz") -> None:
    if not (candidates := content.fitted.summary.candidates):
        raise InputError("A sweep plot requires a fit over several cluster counts: -c auto.")
    if index not in SWEEP_NAMES:
        raise InputError(f"index must be one of {', '.join(SWEEP_NAMES)}; got {index!r}.")
    # A validity index is meaningless for a candidate whose centers merged.
    is_index = index in INDEX_NAMES
    scores = [None if is_index and row.get("merged") else row.get(index) for row in candidates]
    cluster_counts = np.array([row["n_clusters"] for row in candidates])
    ax.axvline(content.fitted.summary.n_clusters, color=PALETTE[1], linewidth=6, alpha=0.4)
    ax.plot(cluster_counts, np.array(scores, float), marker="o", color=PALETTE[0])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    _set_axis_labels(ax, "clusters", SWEEP_NAMES[index])


def plot_confusion(content: ReportContent, ax: Axes) -> None:
    if not (classes := content.list_largest_classes()):
        raise InputError("A confusion plot requires true classes. Fit with --truth.")
    counts, clusters = np.array([*classes.values()]), content.list_largest_clusters()
    has_noise = counts.shape[1] > content.fitted.model.n_clusters
    columns, names = ([*clusters, -1], [*clusters, "noise"]) if has_noise else (clusters, clusters)
    fractions = counts[:, columns] / counts.sum(axis=1, keepdims=True).clip(1)
    _draw_heat_map(ax, fractions, classes, names, cmap="Blues", vmin=0, vmax=1)
    _draw_cell_values(ax, counts[:, columns], fractions > _DARK_CELL_FRACTION, "{:,}".format)
