"""`dfcm fit`: fit a table or images, and write the output directory."""

import functools
import hashlib
import uuid
from collections.abc import Sequence

from dfcm.cli.commands.monitoring import EngineOpener, start_job
from dfcm.cli.commands.writers import create_writer
from dfcm.datasets.base import open_null_output
from dfcm.datasets.discovery import MODEL_FILE
from dfcm.datasets.paths import open_input
from dfcm.diagnostics.disclosure import extract_private_summary
from dfcm.diagnostics.report_data import build_report_data
from dfcm.errors import InputError, get_cli_message
from dfcm.persistence.centers import get_centers_filename, open_centers, read_centers, write_centers
from dfcm.persistence.checkpoint import Checkpoint, resolve_resume_settings
from dfcm.persistence.directory import CHECKPOINT_FILE, OutputDirectory
from dfcm.persistence.documents import DamagedFileError
from dfcm.persistence.model_file import load_warm_start_model, serialize_model
from dfcm.persistence.ownership import DIGEST_FILE
from dfcm.persistence.status import Status
from dfcm.pipeline.engines import Observer
from dfcm.pipeline.fit import Initialization, fit
from dfcm.pipeline.refit import inherit_settings
from dfcm.prediction.fitted_model import FittedModel
from dfcm.preprocessing.validation import check_variant
from dfcm.settings import Settings


def _check_settings(settings: Settings) -> None:
    if settings.clusters is None:
        raise InputError("Give the number of clusters with -c: a number, a range, or auto.")
    if settings.init == "truth" and not settings.truth:
        raise InputError("--init truth needs the column of known classes: name it with --truth.")
    if (settings.resume or settings.detach) and not settings.output:
        raise InputError("--resume and --detach need an output directory: name it with -o.")
    check_variant(settings)


class FitJob:
    """One run of `dfcm fit`. The constructor validates all that needs no pass over the rows."""

    def __init__(self, inputs: Sequence[str], settings: Settings, name: str | None = None) -> None:
        warm_start = load_warm_start_model(settings)
        settings = inherit_settings(settings, warm_start) if warm_start else settings
        centers = None if warm_start else open_centers(settings)
        _check_settings(settings)
        url = settings.output
        directory = OutputDirectory.from_url(url, settings.storage_options) if url else None
        settings = resolve_resume_settings(settings, directory) if directory else settings
        self.directory, self.data = directory, open_input(inputs, settings, warm_start=warm_start)
        self.writer = create_writer(self.data, has_report=True)
        self.name, self.settings = name or uuid.uuid4().hex, self.data.settings
        self.init = Initialization(warm_start, functools.partial(read_centers, centers))
        self.file_groups = [source.files for source in (self.data, centers) if source]

    def _build_checkpoint(self, directory: OutputDirectory) -> Checkpoint:
        # The checkpoint of a refit is valid only for the same warm-start model.
        warm_start = self.init.warm_start
        digest = hashlib.sha256(warm_start.centers.tobytes()).hexdigest() if warm_start else None
        return Checkpoint(directory, self.name, self.file_groups, self.settings, digest)

    def check_directory(self) -> None:
        """Raise InputError unless this job may write to, or resume in, its output directory."""
        directory, settings = self.directory, self.settings
        assert directory is not None
        try:
            checkpoint = directory.read(CHECKPOINT_FILE, "checkpoint")
        except DamagedFileError as error:
            if not settings.overwrite:
                message = f"{get_cli_message(error)} Start again with --overwrite."
                raise DamagedFileError(message) from None
            directory.discard(CHECKPOINT_FILE)
            checkpoint = None
        name, may_replace = directory.name, settings.overwrite or checkpoint is not None
        is_own_checkpoint = checkpoint and checkpoint.get("job") == self.name
        if checkpoint and not (settings.resume or settings.overwrite or is_own_checkpoint):
            hint = "Continue it with --resume, or start again with --overwrite."
            raise InputError(f"{name} holds an unfinished fit. {hint}")
        if settings.resume and not may_replace and directory.has(MODEL_FILE):
            raise InputError(f"The fit in {name} has finished: there is nothing to resume.")
        inputs = [file for files in self.file_groups for file in files]
        outputs = {*self.writer.list_file_names(), get_centers_filename(self.writer.format)}
        directory.check_conflicts(inputs, {*outputs, DIGEST_FILE}, may_replace)
        self._build_checkpoint(directory).load()

    def run(self, open_engine: EngineOpener, observer: Observer) -> FittedModel:
        """Fit the model, and publish the results if there is an output directory."""
        settings, directory, writer = self.settings, self.directory, self.writer
        if directory is None:
            with open_engine(observer) as engine:
                data = self.data.load(engine, settings.candidates[-1], cache=True)
                return fit(data, settings, self.init, open_null_output, observer).fitted
        status = Status(directory, self.name, settings.detach)
        job = start_job(status, observer, self.check_directory, open_engine)
        with job as (monitor, engine, staging):
            checkpoint = self._build_checkpoint(directory)
            data = self.data.load(engine, settings.candidates[-1], cache=True)
            writer.check(data)
            open_output = functools.partial(writer.open, staging)
            outcome = fit(data, settings, self.init, open_output, monitor, checkpoint)
            fitted, _, results, sample, exemplars = outcome
            write_centers(fitted, staging, writer.format)
            report_data = {**build_report_data(fitted, sample, exemplars), **results}
            report_data |= extract_private_summary(fitted.summary)
            staging.write(DIGEST_FILE, "digest", report_data)
            directory.publish(staging, MODEL_FILE, serialize_model(fitted))
        return fitted
