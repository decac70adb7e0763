"""`dfcm predict`: write the memberships of new rows."""

import functools
import uuid
from collections.abc import Sequence

from dfcm.cli.commands.monitoring import start_job
from dfcm.cli.commands.writers import create_writer
from dfcm.datasets.discovery import MODEL_FILE, PREDICTION_FILE
from dfcm.datasets.paths import open_input
from dfcm.errors import InputError
from dfcm.persistence.directory import CHECKPOINT_FILE, OutputDirectory
from dfcm.persistence.status import Status
from dfcm.pipeline.engines import Observer, open_engine
from dfcm.pipeline.predict import predict
from dfcm.prediction.fitted_model import FittedModel
from dfcm.settings import Settings
from dfcm.summary import Summary


def predict_files(
    fitted: FittedModel, inputs: Sequence[str], settings: Settings, observer: Observer
) -> Summary:
    if not settings.output:
        raise InputError("Name the output directory for the memberships with -o.")
    directory = OutputDirectory.from_url(settings.output, settings.storage_options)
    data = open_input(inputs, settings, fitted)
    writer = create_writer(data, has_report=False)
    status = Status(directory, uuid.uuid4().hex, is_detached=False)

    def check_directory() -> None:
        if directory.has(MODEL_FILE) or directory.has(CHECKPOINT_FILE):
            raise InputError(f"{directory.name} holds a fit. Name another directory with -o.")
        directory.check_conflicts(data.files, set(writer.list_file_names()), settings.overwrite)

    job = start_job(status, observer, check_directory, functools.partial(open_engine, settings))
    with job as (_, engine, staging):
        loaded = data.load(engine, n_clusters=1, cache=writer.should_cache_input())
        missing = settings.missing if "missing" in settings.model_fields_set else None
        open_output = functools.partial(writer.open, staging)
        summary = predict(fitted, loaded, open_output, missing, settings.core).summary
        directory.publish(staging, PREDICTION_FILE, {"summary": summary.as_dict()})
    return summary
