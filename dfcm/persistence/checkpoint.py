"""checkpoint.json: the solver's state after a pass, with the settings and input it belongs to.

The pydantic classes are the file's schema. Their field names are the saved keys.
"""

import contextlib
import hashlib
import json
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from dfcm.errors import InputError
from dfcm.io.files import File
from dfcm.models.fcm import Evaluation
from dfcm.models.statistics import SufficientStatistics
from dfcm.persistence.directory import CHECKPOINT_FILE, OutputDirectory
from dfcm.persistence.documents import Document, wrap_schema_errors
from dfcm.persistence.migrations.documents import apply_checkpoint_defaults, migrate_checkpoint
from dfcm.persistence.schemas import MAX_UNPACKED_SIZE, parse_clusters, serialize_clusters
from dfcm.settings import INITS, Settings
from dfcm.solver.optimization.driver import Iteration
from dfcm.solver.search.model_selection import SelectionResult
from dfcm.solver.solver import SolverState
from dfcm.summary import Candidate

_ADVICE = " To start again, use --overwrite instead of --resume."


class _Schema(BaseModel):
    """A record of the file. The key of a field is its alias, if it has one, or else its name."""

    model_config = ConfigDict(extra="forbid", strict=True, serialize_by_alias=True)


class _SavedPass(_Schema):
    model: Document
    objective: float | None  # null represents a non-finite value
    merit: float | None
    moments: list[list[float | None]]
    masses: list[list[float | None]]
    extra: list[list[float | None]]

    @classmethod
    def from_evaluation(cls, evaluation: Evaluation) -> Self:
        statistics = evaluation.statistics
        return cls(
            model=serialize_clusters(evaluation.model),
            objective=statistics.objective,
            merit=statistics.loss,
            moments=statistics.weighted_sums.tolist(),
            masses=statistics.weight_sums.tolist(),
            extra=statistics.extra.tolist(),
        )

    def to_evaluation(self) -> Evaluation:
        statistics = SufficientStatistics.zeros(model := parse_clusters(self.model))
        statistics.vector[:2] = np.array([self.objective, self.merit], float)
        statistics.weighted_sums[:] = np.array(self.moments, float)
        statistics.extra.flat[:] = np.array(self.extra, float)
        statistics.add_weight_sums(np.array(self.masses, float))
        return Evaluation(model, statistics)


class _SavedIteration(_Schema):
    model: Document
    is_proposed: bool = False
    accepted: _SavedPass | None = None
    recent: list[_SavedPass] = []
    history: list[float]
    change: float | None
    n_rejections: int = 0
    n_no_improvement: int = Field(0, alias="n_stalls")
    converged: bool

    @classmethod
    def from_iteration(cls, run: Iteration) -> Self:
        # For a large model, saving the recent passes would take longer than a pass.
        if run.model.centers.size > MAX_UNPACKED_SIZE:
            model = run.accepted.model if run.accepted and run.converged else run.result
            run = Iteration(model, history=run.history, change=run.change)
        accepted = _SavedPass.from_evaluation(run.accepted) if run.accepted else None
        recent = list(map(_SavedPass.from_evaluation, run.recent))
        converted = {"model": serialize_clusters(run.model), "accepted": accepted, "recent": recent}
        return cls.model_validate(vars(run) | converted, by_name=True)

    def to_iteration(self) -> Iteration:
        fields: dict[str, Any] = dict(self, model=parse_clusters(self.model))
        fields["accepted"] = self.accepted.to_evaluation() if self.accepted else None
        fields["recent"] = [saved.to_evaluation() for saved in self.recent]
        return Iteration(**fields)


class _SavedSelection(_Schema):
    candidates: list[Candidate]
    n_modes: int = Field(0, alias="n_apart")
    suggestions: Sequence[int] = ()
    degeneracy: str | None = Field(None, alias="fault")
    mismatches_modes: bool = Field(False, alias="cuts_across")


class _SavedState(_Schema):
    n_iter: int
    refined_after: int
    iterations: list[_SavedIteration]
    sampled_around: Document | None
    choices: _SavedSelection


def _compute_fingerprint(tables: Sequence[Sequence[File]], hashes_web_times: bool = True) -> str:
    """Hash the paths, sizes and modification times of the input files."""

    def hash_files(files: Sequence[File]) -> str:
        keys = [(f.location.path, f.member and f.member[0], f.size, f.version.stamp) for f in files]
        times = [f.version.web_time for f in files if f.version.web_time and hashes_web_times]
        return hashlib.sha256(ascii([*keys, *times]).encode()).hexdigest()

    return hashlib.sha256(repr(list(map(hash_files, tables))).encode()).hexdigest()


def resolve_resume_settings(settings: Settings, directory: OutputDirectory) -> Settings:
    """With `resume`, apply the defaults of the release that wrote the checkpoint."""
    # A damaged checkpoint is reported later, by `Checkpoint.load`.
    with contextlib.suppress(InputError), wrap_schema_errors(CHECKPOINT_FILE):
        if settings.resume and (document := directory.read(CHECKPOINT_FILE, "checkpoint")):
            return apply_checkpoint_defaults(settings, document)
    return settings


class Checkpoint:
    """The checkpoint file of one fit.

    Parameters
    ----------
    directory : OutputDirectory
    job : str
        The job's ID. A job loads its own checkpoint even without ``settings.resume``.
    tables : sequence of sequences of File
        The input files, and the files of any initial centers.
    settings : Settings
    warm_start_hash : str, optional
        In a refit, a hash of the initial model.
    """

    def __init__(
        self,
        directory: OutputDirectory,
        job: str,
        tables: Sequence[Sequence[File]],
        settings: Settings,
        warm_start_hash: str | None = None,
    ):
        self.directory, self.job, self.tables, self.resume = directory, job, tables, settings.resume
        init = settings.init if settings.init in INITS else "a file"
        self.settings = settings.to_saved_dict() | {
            "init": f"the model {warm_start_hash[:12]}" if warm_start_hash else init,
            "drop_lines": settings.drop_lines,
            "where": json.loads(json.dumps(settings.where)),
        }
        self._fingerprint = _compute_fingerprint(tables)

    def save(self, state: SolverState) -> None:
        saved = _SavedState(
            n_iter=state.n_iter,
            refined_after=state.refined_after,
            iterations=list(map(_SavedIteration.from_iteration, state.iterations)),
            sampled_around=serialize_clusters(model) if (model := state.resampling_model) else None,
            choices=_SavedSelection.model_validate(state.selection._asdict(), by_name=True),
        )
        content = {"job": self.job, "fingerprint": self._fingerprint, "settings": self.settings}
        self.directory.write(CHECKPOINT_FILE, "checkpoint", content | {"state": saved.model_dump()})

    def load(self) -> SolverState | None:
        """Return the state to resume from, or None. Raise if the settings or the input differ."""
        document = self.directory.read(CHECKPOINT_FILE, "checkpoint")
        if document is None or not (self.resume or document.get("job") == self.job):
            return None
        with wrap_schema_errors((self.directory / CHECKPOINT_FILE).name, _ADVICE):
            document = migrate_checkpoint(document)
            fingerprint = _compute_fingerprint(self.tables, document["hashes_web_times"])
            is_same_input = document["fingerprint"] == fingerprint
            saved = _SavedState.model_validate(document["state"])
            sample_model = parse_clusters(saved.sampled_around) if saved.sampled_around else None
            iterations = [iteration.to_iteration() for iteration in saved.iterations]
        for key, old in document["settings"].items():
            if (new := self.settings.get(key)) != old:
                raise InputError(f"Cannot resume: {key} was {old!r} and is now {new!r}.{_ADVICE}")
        if not is_same_input:
            raise InputError(f"Cannot resume: the input has changed since the checkpoint.{_ADVICE}")
        selection = SelectionResult(**dict(saved.choices))
        return SolverState(iterations, selection, saved.n_iter, saved.refined_after, sample_model)
