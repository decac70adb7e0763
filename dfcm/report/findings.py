"""The data from which the report's charts and tables are built."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dfcm.diagnostics.disclosure import redact_report, restore_summary
from dfcm.diagnostics.report_data import compute_center_contrasts
from dfcm.errors import InputError
from dfcm.persistence.directory import OutputDirectory
from dfcm.persistence.ownership import DIGEST_FILE
from dfcm.prediction.fitted_model import FittedModel, find_top_features

# Larger heat maps are not legible at the width of the page.
MAX_PLOTTED_FEATURES, MAX_PLOTTED_CLUSTERS, MAX_PLOTTED_CLASSES = 40, 60, 40


def load_report_data(path: str, storage_options: Mapping[str, Any] | None) -> dict[str, Any] | None:
    return OutputDirectory.from_url(path, storage_options).read(DIGEST_FILE, "digest")


@dataclass(frozen=True)
class ReportContent:
    """A fitted model with the row-level data of its report."""

    fitted: FittedModel
    report_data: dict[str, Any] | None  # the content of digest.json; None for a model alone
    undescribed_clusters: frozenset[int] = frozenset()  # their descriptions are withheld
    is_shared: bool = False

    @classmethod
    def restore(cls, fitted: FittedModel, report_data: dict[str, Any] | None) -> "ReportContent":
        """Combine a saved model with its digest.json, which has what model.json withholds."""
        summary = restore_summary(fitted.summary, report_data)
        return cls(replace(fitted, summary=summary), report_data)

    def redact(self) -> "ReportContent":
        """Return only what the disclosure rule allows in a shared report."""
        return ReportContent(*redact_report(self.fitted, self.report_data), is_shared=True)

    def require_report_data(self) -> dict[str, Any]:
        if self.report_data is None:
            source = f"an output directory of `dfcm fit` that contains {DIGEST_FILE}"
            raise InputError(f"This needs rows. Use {source}, or pass X in Python.")
        return self.report_data

    @cached_property
    def contrasts(self) -> np.ndarray:
        return compute_center_contrasts(self.fitted)

    @cached_property
    def stds(self) -> dict[str, float]:
        """Per-feature standard deviation; sets the number of significant digits shown."""
        schema = self.fitted.schema
        return {} if schema.is_sparse else dict(zip(schema.features, self.fitted.stds, strict=True))

    def compute_means_and_contrasts(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each cluster's member means, or else its center, and their z-scores."""
        fitted, summary = self.fitted, self.fitted.summary
        if not summary.member_means:
            return fitted.centers, self.contrasts
        means = np.array(summary.member_means, float)
        # Member means of indicators count missing cells as 0, but `fitted.means` skips them.
        frequencies = np.average(np.nan_to_num(means), 0, np.add(summary.sizes, 1e-9))
        is_indicator = [name in fitted.schema.indicators for name in fitted.schema.features]
        offsets = np.nan_to_num(means - np.where(is_indicator, frequencies, fitted.means))
        return means, offsets / np.where(fitted.stds > 0, fitted.stds, np.inf)

    def list_largest_clusters(self, count: int = MAX_PLOTTED_CLUSTERS) -> list[int]:
        """List the `count` largest clusters in ascending order of index."""
        order = np.argsort(np.negative(self.fitted.summary.sizes), kind="stable")
        return sorted(order[:count].tolist())

    def list_largest_classes(self) -> dict[str, list[int | None]]:
        """Return the confusion matrix rows of the largest true classes, largest first."""
        rows = (self.fitted.summary.confusion or {}).items()
        return dict(sorted(rows, key=lambda row: -sum(filter(None, row[1])))[:MAX_PLOTTED_CLASSES])

    def list_plotted_features(self) -> list[int]:
        """List the features in which the centers differ most; for sparse data, the top terms."""
        if not (fitted := self.fitted).schema.is_sparse:
            order = np.argsort(-self.contrasts.std(axis=0), kind="stable")
            return sorted(order[:MAX_PLOTTED_FEATURES].tolist())
        clusters = self.list_largest_clusters(MAX_PLOTTED_FEATURES)
        n_terms = MAX_PLOTTED_FEATURES // len(clusters)
        terms = find_top_features(np.nan_to_num(fitted.centers), fitted.summary.sizes, n_terms)
        return [*dict.fromkeys(term for cluster in clusters for term in terms[cluster])] or [0]
