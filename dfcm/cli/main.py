"""The commands, and the handler that turns errors into messages and exit statuses.

Each command imports its implementation lazily, so that `--help` and usage errors are fast.
"""

import gc
import io
import os
import sys

import click

from dfcm import __version__
from dfcm.cli.display import Display
from dfcm.cli.help import SectionedCommand
from dfcm.cli.interrupts import install_signal_handlers
from dfcm.cli.options import add_options
from dfcm.credentials import redact_credentials
from dfcm.errors import DfcmError, InputError, escape_control_characters, get_cli_message
from dfcm.settings import Settings, groups

_INPUT_OPTIONS = ("where", groups.ImageOptions, groups.ReadOptions, groups.UrlOptions)
_JOB_OPTIONS = (*_INPUT_OPTIONS, groups.Resources, groups.JobOptions)
_inputs = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
_directory = click.argument("directory", metavar="DIR")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="dfcm")
def dfcm() -> None:
    """Fuzzy c-means clustering for tables and images of any size.

    INPUT is a file, a directory, a glob or a URL: a table in Parquet, delimited text, a workbook,
    Arrow or .npy; a sparse matrix; or images in PNG, JPEG, TIFF or NIfTI.
    """


dfcm.command_class = SectionedCommand


@dfcm.command()
@_inputs
@add_options(groups.FitConfig, groups.SaveOptions, groups.ColumnOptions, "terms", *_JOB_OPTIONS)
def fit(settings: Settings, display: Display, inputs: tuple[str, ...]) -> None:
    """Cluster the rows of a table, or the pixels of an image.

    \b
    dfcm fit data.csv -c 4 -o results/run
    dfcm fit events/ -c auto --where "year >= 2024" -o results/run
    dfcm fit scene.tif -c 6 --spatial auto -o results/scene
    dfcm fit new.csv --init results/run -o results/refit
    """
    from dfcm.cli.commands.fit import FitJob
    from dfcm.cli.progress import Progress
    from dfcm.pipeline.engines import open_engine

    if settings.detach:
        from dfcm.cli.commands.detach import submit

        with Progress(display.quiet) as progress:
            submit(inputs, settings, progress)
        display.show_submission(redact_credentials(settings.output or ""))
        return
    try:
        with Progress(display.quiet) as progress:
            if not settings.output:
                progress.on_message("Nothing will be saved. Set an output directory with -o.")
            job = FitJob(inputs, settings)
            fitted = job.run(lambda observer: open_engine(settings, observer), progress)
    except KeyboardInterrupt:
        advice = " Run the same command with --resume to continue." if settings.output else ""
        raise DfcmError(f"Interrupted.{advice}") from None
    display.show_summary(fitted.summary, settings.output)


@dfcm.command()
@click.argument("model")
@_inputs
@add_options(
    groups.SaveOptions, "keep", "truth", "weights", "missing", *_INPUT_OPTIONS, groups.Resources
)
def predict(settings: Settings, display: Display, model: str, inputs: tuple[str, ...]) -> None:
    """Write the memberships of new rows. MODEL is a model.json or its directory."""
    from dfcm.cli.commands.predict import predict_files
    from dfcm.cli.progress import Progress
    from dfcm.persistence.model_file import load_model

    fitted = load_model(model, settings.storage_options)
    with Progress(display.quiet) as progress:
        summary = predict_files(fitted, inputs, settings, progress)
    display.show_summary(summary, settings.output)


@dfcm.command()
@_inputs
@add_options("columns", "exclude", "categories", "codes", "weights", "truth", *_INPUT_OPTIONS)
def inspect(settings: Settings, display: Display, inputs: tuple[str, ...]) -> None:
    """Show how INPUT is read, and which columns would be features."""
    from dfcm.cli.commands import inspect as inspection

    display.show_inspection(inspection.inspect(inputs, settings))


@dfcm.command()
@_directory
@click.option("--no-rows", is_flag=True, help="Omit anything based on fewer than five rows.")
@add_options(groups.UrlOptions)
def report(settings: Settings, display: Display, directory: str, no_rows: bool) -> None:
    """Write DIR/report.html for the fit in DIR."""
    from dfcm.report.page import write_report

    display.show_report_path(write_report(directory, settings.storage_options, not no_rows))


@dfcm.command()
@_directory
@add_options(groups.UrlOptions)
def status(settings: Settings, display: Display, directory: str) -> None:
    """Show the status of the fit in DIR. Exits with 1 if it failed or was interrupted."""
    from dfcm.persistence.directory import OutputDirectory
    from dfcm.persistence.status import get_status

    job_status = get_status(OutputDirectory.from_url(directory, settings.storage_options))
    display.show_status(job_status)
    if job_status["state"] in ("failed", "interrupted"):
        raise click.exceptions.Exit(1)


@dfcm.command()
@_directory
@add_options(groups.UrlOptions)
def stop(settings: Settings, display: Display, directory: str) -> None:
    """Stop the fit in DIR, even if it is detached, and keep its checkpoint."""
    from dfcm.persistence.directory import OutputDirectory
    from dfcm.persistence.status import stop_job

    display.show_status(stop_job(OutputDirectory.from_url(directory, settings.storage_options)))


def _describe_error(error: BaseException) -> tuple[str, int]:
    """Return the message and the exit status for `error`."""
    if isinstance(error, DfcmError):
        return get_cli_message(error), 2 if isinstance(error, InputError) else 1
    if isinstance(error, click.Abort):
        return "Interrupted.", 1
    if isinstance(error, MemoryError):
        return "Out of memory. Set a lower --memory-limit, or fewer --threads.", 1
    if isinstance(error, OSError):
        return f"{error}. Check the disk's free space and the permissions.", 1
    return f"{type(error).__name__}: {error}\nSet DFCM_TRACEBACK=1 for a traceback.", 1


def run(arguments: list[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    try:
        return int(dfcm.main(arguments, "dfcm", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show(stream := io.StringIO())
        usage = stream.getvalue()
        for argument in sys.argv[1:] if arguments is None else arguments:
            usage = usage.replace(argument, redact_credentials(argument))
        click.echo(usage, nl=False, err=True)
        return error.exit_code
    except Exception as error:
        if os.environ.get("DFCM_TRACEBACK"):
            raise
        message, status = _describe_error(error)
        lines = map(escape_control_characters, message.splitlines())
        click.echo("Error: " + "\n".join(lines), err=True)
        return status


def main() -> None:
    install_signal_handlers()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Make full collections rare: each one traverses the many objects that imports create.
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    status = run()
    gc.freeze()  # skips the collection at exit
    sys.exit(status)
