"""The report's tables, as lists of dictionaries for the template."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dfcm.colors import get_label_colors
from dfcm.formatting import format_number, format_percent, format_trait
from dfcm.report.findings import ReportContent

_MAX_LISTED_CLUSTERS = 200  # bounds the size of the page
_POSITIVE_RGB, _NEGATIVE_RGB = (214, 96, 77), (67, 147, 195)  # light enough for black text
_MAX_SHADED_CONTRAST = 2  # the z-score at which a cell's color saturates


def build_cluster_table(content: ReportContent) -> Iterator[dict[str, Any]]:
    """Yield the size and traits of each cluster, then the size of the noise cluster if any."""
    summary = content.fitted.summary
    sizes = [*summary.sizes, summary.n_noise or 0]
    noise = [summary.n_clusters] if summary.n_noise else []
    for cluster in content.list_largest_clusters(_MAX_LISTED_CLUSTERS) + noise:
        traits = summary.traits[cluster] if summary.traits and cluster not in noise else []
        texts = [(*format_trait(t, content.stds.get(t.column)), t.is_feature) for t in traits]
        yield {
            "cluster": cluster,
            "size": sizes[cluster],
            "bar_length": sizes[cluster] / max(*sizes, 1),
            "traits": texts,
        }


def build_label_legend(content: ReportContent) -> dict[int, str]:
    """Map each cluster to its CSS color in the label images."""
    model = content.fitted.model
    colors = get_label_colors(model.n_clusters, bool(model.noise_distances))[1:]
    clusters = [*content.list_largest_clusters(), *range(model.n_clusters, model.n_memberships)]
    return {cluster: f"#{colors[cluster].tobytes().hex()}" for cluster in clusters}


def compute_cell_color(contrast: float) -> str:
    """Return a CSS color: blue for a negative `contrast`, white for 0, red for a positive one."""
    rgb = _POSITIVE_RGB if contrast > 0 else _NEGATIVE_RGB
    intensity = min(abs(contrast) / _MAX_SHADED_CONTRAST, 1)
    return "#" + "".join(f"{round(255 + (channel - 255) * intensity):02x}" for channel in rgb)


def build_mean_table(content: ReportContent) -> Iterator[dict[str, Any]]:
    """Yield one row per feature, with each cluster's mean."""
    schema, clusters = content.fitted.schema, content.list_largest_clusters()
    means, contrasts = content.compute_means_and_contrasts()
    for feature in content.list_plotted_features() if schema.features else ():
        name, cells = schema.features[feature], []
        for cluster in clusters:
            mean, std = means[cluster, feature], content.stds.get(name)
            is_fraction = name in schema.indicators and np.isfinite(mean)
            text = format_percent(mean) if is_fraction else format_number(mean, std)
            color = compute_cell_color(contrasts[cluster, feature])
            cells.append({"cluster": cluster, "text": text, "color": color})
        yield {"name": " = ".join(schema.indicators.get(name, (name,))), "cells": cells}


def build_confusion_table(content: ReportContent) -> Iterator[dict[str, Any]]:
    """Yield one row per true class, with its count in each cluster. A withheld count is "-"."""
    summary = content.fitted.summary
    noise = [] if summary.n_noise is None else [summary.n_clusters]
    for name, counts in content.list_largest_classes().items():
        total, cells = max(sum(filter(None, counts)), 1), []
        for cluster in content.list_largest_clusters() + noise:
            text = "-" if counts[cluster] is None else f"{counts[cluster]:,}"
            color = compute_cell_color(-_MAX_SHADED_CONTRAST * ((counts[cluster] or 0) / total))
            cells.append({"cluster": cluster, "text": text, "color": color})
        yield {"name": name, "cells": cells}


def build_exemplar_table(content: ReportContent, key: str) -> Iterator[dict[str, Any]]:
    """Yield the rows that digest.json lists under `key`, with (column, text) pairs of cells."""
    data = content.report_data or {}
    for row in data.get(key, ()):
        cells = [
            (name, cell if isinstance(cell, str) else format_number(cell, content.stds.get(name)))
            for name, cell in zip(data["listed_features"], row["values"], strict=True)
        ]
        ids = list(zip(data.get("ids", ()), row.get("ids", ()), strict=True))
        yield {"second": None, "terms": (), **row, "cells": cells, "ids": ids}
