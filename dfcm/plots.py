"""Plot a fitted model with matplotlib. These are the charts of the HTML report.

`scatter`, `sharpness` and `profiles` need rows: a sample of `X`, or by default the sample that
the fit stored. A model loaded from a pickle or from model.json alone has no rows and requires `X`.

>>> from matplotlib.figure import Figure
>>> from dfcm import FuzzyCMeans
>>> model = FuzzyCMeans(3).fit("examples/iris.csv")
>>> scatter(model, "examples/iris.csv", ax=Figure().add_subplot()).get_xlabel()
'component 1 (92% of the variance)'
"""

import math
import os
from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dfcm.api import FuzzyCMeans, load
from dfcm.api.report import build_report_content
from dfcm.datasets.arrays.input import Data
from dfcm.report import charts
from dfcm.report.findings import ReportContent

ModelLike = FuzzyCMeans | str | os.PathLike[str]
"""A fitted estimator, or the output directory of ``dfcm fit``."""


def _load_content(model: ModelLike, X: Data = None) -> ReportContent:
    return build_report_content(load(model) if isinstance(model, str | os.PathLike) else model, X)


def _create_figure(**options: Any) -> Figure:
    from matplotlib import pyplot  # not imported for callers that bring their own figure

    return pyplot.figure(layout="constrained", **options)


def _draw(plot: Callable[..., None], content: ReportContent, ax: Axes | None, *args: str) -> Axes:
    ax = ax or _create_figure().add_subplot()
    plot(content, ax, *args)
    return ax


def scatter(model: ModelLike, X: Data = None, *, ax: Axes | None = None) -> Axes:
    """Plot a sample of rows, with color for the cluster and opacity for the membership.

    More than two features are projected onto the first two principal components.

    Parameters
    ----------
    model : FuzzyCMeans, str or path-like
        A fitted estimator, or the output directory of ``dfcm fit``.
    X : array-like, data frame or path, optional
        The rows to sample. By default the sample that the fit stored is used.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes with the plot.
    """
    return _draw(charts.plot_scatter, _load_content(model, X), ax)


def sharpness(model: ModelLike, X: Data = None, *, ax: Axes | None = None) -> Axes:
    """Plot a histogram of each row's largest membership.

    Parameters
    ----------
    model : FuzzyCMeans, str or path-like
        A fitted estimator, or the output directory of ``dfcm fit``.
    X : array-like, data frame or path, optional
        The rows to sample. By default the sample that the fit stored is used.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes with the plot.
    """
    return _draw(charts.plot_sharpness, _load_content(model, X), ax)


def profiles(model: ModelLike, X: Data = None, *, figure: Figure | None = None) -> Figure:
    """Plot one panel per cluster, with each row as a line colored by its membership.

    Requires 2 to 500 dense features. At most the 60 largest clusters are shown.

    Parameters
    ----------
    model : FuzzyCMeans, str or path-like
        A fitted estimator, or the output directory of ``dfcm fit``.
    X : array-like, data frame or path, optional
        The rows to sample. By default the sample that the fit stored is used.
    figure : matplotlib.figure.Figure, optional
        The figure to add the panels to. By default a new one is created.

    Returns
    -------
    figure : matplotlib.figure.Figure
        The figure with the panels and a color bar.
    """
    content = _load_content(model, X)
    clusters = content.list_largest_clusters()
    n_columns = math.ceil(math.sqrt(len(clusters)))
    n_rows = math.ceil(len(clusters) / n_columns)
    figure = figure or _create_figure(figsize=(2.6 * n_columns + 1, 2 * n_rows))
    for index, cluster in enumerate(clusters, 1):
        charts.plot_profile(content, figure.add_subplot(n_rows, n_columns, index), cluster)
    figure.colorbar(figure.axes[-1].collections[0], ax=figure.axes, label="membership")
    return figure


def centers(model: ModelLike, *, ax: Axes | None = None) -> Axes:
    """Plot a heat map of the centers, in standard deviations from the mean.

    At most the 60 largest clusters and the 40 features that best separate them are shown.

    Parameters
    ----------
    model : FuzzyCMeans, str or path-like
        A fitted estimator, or the output directory of ``dfcm fit``.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes with the plot.
    """
    return _draw(charts.plot_centers, _load_content(model), ax)


def history(model: ModelLike, *, ax: Axes | None = None) -> Axes:
    """Plot the objective J after each accepted pass over the data.

    Parameters
    ----------
    model : FuzzyCMeans, str or path-like
        A fitted estimator, or the output directory of ``dfcm fit``.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes with the plot.
    """
    return _draw(charts.plot_history, _load_content(model), ax)


def sweep(model: ModelLike, index: str = "calinski_harabasz", *, ax: Axes | None = None) -> Axes:
    """Plot a validity index against the number of clusters.

    Requires a fit with a range of `n_clusters`, or with ``"auto"``.

    Parameters
    ----------
    model : FuzzyCMeans, str or path-like
        A fitted estimator, or the output directory of ``dfcm fit``.
    index : str, default="calinski_harabasz"
        A key of ``summary_["indices"]``, ``"objective"`` or ``"min_center_distance"``.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes with the plot.
    """
    return _draw(charts.plot_sweep, _load_content(model), ax, index)


def confusion(model: ModelLike, *, ax: Axes | None = None) -> Axes:
    """Plot the row counts by true class and cluster.

    Requires a fit with the `truth` option.

    Parameters
    ----------
    model : FuzzyCMeans, str or path-like
        A fitted estimator, or the output directory of ``dfcm fit``.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes with the plot.
    """
    return _draw(charts.plot_confusion, _load_content(model), ax)
