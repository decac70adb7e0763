"""The progress bar and the messages on standard error."""

import contextlib
import sys
from typing import Self

import click
from numba.core import event
from rich import console, progress

from dfcm.cli.interrupts import raise_if_interrupted
from dfcm.errors import escape_control_characters
from dfcm.pipeline.engines import Observer
from dfcm.solver.solver import SolverState

_PHASES = {
    "read": "Reading",
    "count": "Counting rows",
    "survey": "Computing statistics",
    "pca": "Computing PCA",
    "search": "Searching the sample",
    "place": "Assigning rows",
}


class _CompileNotice(event.Listener):
    def __init__(self, progress: "Progress") -> None:
        self.progress, self.is_shown = progress, False

    def on_start(self, _: event.Event) -> None:
        if not self.is_shown:
            self.is_shown = True
            self.progress.on_message("Compiling for this processor. Later runs reuse the result.")

    def on_end(self, _: event.Event) -> None:
        """Required by `event.Listener`."""


class Progress(Observer):
    """An observer that prints messages, and shows a progress bar on a terminal.

    Parameters
    ----------
    quiet : bool
        Print only warnings.
    """

    def __init__(self, quiet: bool) -> None:
        self.quiet, self.pass_label = quiet, "Pass 1"
        self.bar: progress.Progress | None = None
        self.exit_stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        self.exit_stack.enter_context(event.install_listener("numba:compile", _CompileNotice(self)))
        if not self.quiet and sys.stderr.isatty():
            self.bar = progress.Progress(
                progress.TextColumn("{task.description}"),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeElapsedColumn(),
                console=console.Console(stderr=True),
                transient=True,
            )
            self.task = self.exit_stack.enter_context(self.bar).add_task("Starting")
        return self

    def __exit__(self, *_: object) -> None:
        self.exit_stack.close()

    def on_message(self, message: str) -> None:
        if not self.quiet:
            self._print(message)

    def on_wait(self, message: str | None) -> None:
        if message:
            self._print(f"Warning: {message}")

    def _print(self, message: str) -> None:
        message = escape_control_characters(message)
        if self.bar:
            self.bar.console.print(message, markup=False, highlight=False)
        else:
            click.echo(message, err=True)

    def on_progress(self, phase: str, done: int, total: int) -> None:
        raise_if_interrupted()
        if self.bar:
            name = self.pass_label if phase == "iterate" else _PHASES.get(phase, "Preparing")
            # Stay below 100%, at which rich stops the elapsed-time column.
            self.bar.update(self.task, description=name, completed=done * 0.999, total=total)

    def on_pass(self, state: SolverState) -> None:
        change = state.iterations[0].change
        suffix = "" if change is None else f", last change {change:.1e}"
        self.pass_label = f"Pass {state.n_iter + 1}{suffix}"
