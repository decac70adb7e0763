"""Printing of results on the terminal, as tables or as JSON."""

import json
import shlex
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import click

from dfcm.credentials import redact_credentials
from dfcm.errors import escape_control_characters
from dfcm.formatting import INDEX_NAMES, format_count, format_number, format_overview, format_trait
from dfcm.summary import FitSummary, Summary

# Tables are truncated to a few screens. --json prints everything.
_MAX_FEATURES, _MAX_CLUSTERS, _MAX_COLUMNS, _MAX_CANDIDATES, _MAX_DESCRIBED = 30, 50, 200, 12, 12
_CLUSTERS_PER_TABLE = 6  # fits the width of a terminal
_TEXT_WIDTH, _PIPE_WIDTH = 100, 160  # the latter keeps redirected tables from wrapping
_CANDIDATE_COLUMNS = {
    "objective": "J",
    "min_center_distance": "min. dist.",
    "calinski_harabasz": "Calinski-H.",
    "fuzzy_silhouette": "silhouette",
    "modified_partition_coefficient": "sharpness",
    "xie_beni": "Xie-Beni",
    "fukuyama_sugeno": "Fukuyama-S.",
}
_Justify = Literal["left", "right"]


def _print(text: str) -> None:
    click.echo(escape_control_characters(text))


def _print_table(header: Sequence[str], rows: Iterable[Sequence[str]], justify: _Justify) -> None:
    from rich import box, console, table, text  # imported here to keep --help fast

    grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        grid.add_column(text.Text(name), justify=justify if index else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(text.Text(escape_control_characters(cell)) for cell in row))
    screen = console.Console(highlight=False)
    screen.width = screen.width if screen.is_terminal else _PIPE_WIDTH
    click.echo()
    screen.print(grid)


def _print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"Warning: {escape_control_characters(warning)}", err=True)


def _print_candidates(summary: FitSummary) -> None:
    candidates = {int(scores["n_clusters"] or 0): scores for scores in summary.candidates or []}
    chosen, suggested = summary.n_clusters, summary.suggested_clusters or []
    # For a long range, keep the suggested values, then those nearest to the chosen one.
    order = sorted(candidates, key=lambda c: (c not in suggested, abs(c - chosen)))
    rows = []
    for c in sorted(order[:_MAX_CANDIDATES]):
        scores = [format_number(candidates[c].get(key)) for key in _CANDIDATE_COLUMNS]
        note = "centers merge" if candidates[c].get("merged") else ""
        rows.append([f"{c}{' *' * (c == chosen)}", *scores, note])
    _print_table(["c", *_CANDIDATE_COLUMNS.values(), ""], rows, "right")
    if len(candidates) > _MAX_CANDIDATES:
        _print(f"… of {len(candidates)} candidates; --json prints all.")


def _print_top_terms(summary: Summary, terms: list[list[str]]) -> None:
    stability = summary.stability if isinstance(summary, FitSummary) else None
    rows = [
        [str(j), f"{size:,}", *([f"{stability[j]:.2f}"] if stability else []), ", ".join(terms[j])]
        for j, size in enumerate(summary.sizes[:_MAX_CLUSTERS])
    ]
    _print_table(["cluster", "rows", *["stability"] * bool(stability), "top terms"], rows, "left")
    if len(terms) > _MAX_CLUSTERS:
        _print(f"… of {len(terms):,} clusters; --json prints all.")


def _print_centers(summary: Summary) -> None:
    features, sizes = summary.columns, summary.sizes
    for first in range(0, min(len(sizes), _MAX_CLUSTERS), _CLUSTERS_PER_TABLE):
        clusters = range(first, min(first + _CLUSTERS_PER_TABLE, len(sizes), _MAX_CLUSTERS))
        rows = [["label", *(str(j + 1) for j in clusters)]] if summary.bands else []
        rows.append(["pixels" if summary.bands else "rows", *(f"{sizes[j]:,}" for j in clusters)])
        if isinstance(summary, FitSummary) and (stability := summary.stability):
            rows.append(["stability", *(f"{stability[j]:.2f}" for j in clusters)])
        if isinstance(summary, FitSummary) and (shifts := summary.moved):
            rows.append(["moved", *(format_number(shifts[j]) for j in clusters)])
        if summary.drift:
            for key, name in (("new", "share"), ("fit", "share in the fit")):
                rows.append([name, *(f"{summary.drift.sizes[key][j]:.1%}" for j in clusters)])
        if summary.core_sizes:
            rows.append(["core rows", *(f"{summary.core_sizes[j]:,}" for j in clusters)])
        for k, name in enumerate(features[:_MAX_FEATURES]):
            rows.append([name, *(format_number(summary.centers[j][k]) for j in clusters)])
        _print_table(["cluster", *map(str, clusters)], rows, "right")
    if len(features) > _MAX_FEATURES or len(sizes) > _MAX_CLUSTERS:
        _print(f"… of {len(features):,} features and {len(sizes):,} clusters; --json prints all.")


def _print_traits_and_indices(summary: FitSummary) -> None:
    rows = [
        ["" if rank else str(j), *format_trait(trait)]
        for j, traits in enumerate((summary.traits or [])[:_MAX_DESCRIBED])
        for rank, trait in enumerate(traits)
    ]
    if rows:
        _print_table(["cluster", "column", "members"], rows, "left")
    if rows := [[INDEX_NAMES[key], format_number(x)] for key, x in summary.indices.items()]:
        _print_table(["index", "value"], rows, "right")


class Display(NamedTuple):
    """Prints the result of each command.

    Parameters
    ----------
    as_json : bool
        Print JSON instead of text.
    quiet : bool
        Print no text, only warnings.
    """

    as_json: bool
    quiet: bool

    def _handle_json_or_quiet(self, content: dict[str, Any]) -> bool:
        """Print the output for --json or --quiet. Return False if neither is set."""
        if self.as_json:
            click.echo(json.dumps(content, allow_nan=False))
        if self.as_json or self.quiet:
            _print_warnings(content.get("warnings", ()))
        return self.as_json or self.quiet

    def show_summary(self, summary: Summary, directory: str | None) -> None:
        if self._handle_json_or_quiet(summary.as_dict()):
            return
        for sentence in map(escape_control_characters, format_overview(summary)):
            click.echo(textwrap.fill(sentence, _TEXT_WIDTH, subsequent_indent="  "))
        if not isinstance(summary, FitSummary):
            _print("The new rows in each cluster, and the model's centers:")
        elif summary.candidates:
            _print_candidates(summary)
        if summary.top_terms is None:
            _print_centers(summary)
        else:
            _print_top_terms(summary, summary.top_terms)
        if isinstance(summary, FitSummary):
            _print_traits_and_indices(summary)
        if directory:
            click.echo()
            _print(f"Saved in {redact_credentials(directory)}")
        _print_warnings(summary.warnings)

    def show_inspection(self, content: dict[str, Any]) -> None:
        if self._handle_json_or_quiet(content):
            return
        files, n_rows, roles = content["files"], content["n_rows"], content["roles"]
        _print(files[0] + f" and {len(files) - 1:,} more files" * (len(files) > 1))
        _print(", ".join(f"{k.replace('_', ' ')}: {v!r}" for k, v in content["reading"].items()))
        prefix, unit = ("", "pixels in use") if "n_pixels" in content else ("the first ", "rows")
        note = f"The values are from {prefix}{content['n_rows_seen']:,} {unit}."
        count = "" if n_rows is None else f"{n_rows:,} {unit}, "
        is_partial = 0 < content["n_rows_seen"] != n_rows
        _print(f"{count}{format_count(content['n_features'], 'feature')}. {note * is_partial}")
        rows = [[r["name"], r["role"], r["values"], " | ".join(r["examples"])] for r in roles]
        _print_table(["column", "role", "values", "first cells"], rows[:_MAX_COLUMNS], "left")
        if len(roles) > _MAX_COLUMNS:
            _print(f"… of {len(roles):,} columns; --json prints all.")
        _print_warnings(content["warnings"])

    def show_status(self, status: dict[str, Any]) -> None:
        if self._handle_json_or_quiet(status):
            return
        state = status["state"]
        _print(f"{state.capitalize()}, after {format_count(status['n_iter'], 'pass')}.")
        if state == "running" and "phase" in status:
            _print("Phase: {phase}, {chunks_done} of {chunks} chunks.".format_map(status))
        if (objective := status.get("objective")) is not None:
            change = format_number(status["measure"])
            _print(f"J = {format_number(objective)}, last change {change}.")
        if state == "running" and status.get("waiting"):
            _print(status["waiting"])
        if "error" in status:
            _print(status["error"])
        if state == "interrupted" or (state == "failed" and status["has_checkpoint"]):
            _print("Run the same command with --resume to continue.")
        if state == "finished":
            self.show_summary(FitSummary(**status["summary"]), None)

    def show_submission(self, directory: str) -> None:
        if not self._handle_json_or_quiet({"state": "submitted", "output": directory}):
            _print(f"Submitted. Check its progress with: dfcm status {shlex.quote(directory)}")

    def show_report_path(self, path: str) -> None:
        if not self._handle_json_or_quiet({"report": path}):
            _print(f"Wrote {path}")
