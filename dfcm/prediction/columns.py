"""The result columns that are added to a table: each row's cluster and memberships."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from dfcm.backends.base import Assignment
from dfcm.formatting import normalize_name
from dfcm.models.fcm import Model
from dfcm.prediction.predictor import extract_output, get_labels

INPUT_PREFIX = "input_"  # for an input column that has the name of a result column


class ResultColumns(NamedTuple):
    model: Model
    core: float | None = None  # minimum membership of a core row

    @property
    def schema(self) -> pa.Schema:
        clusters = [*range(self.model.n_clusters), *["noise"] * len(self.model.noise_distances)]
        floats = ["membership", "distance", *self.model.extra_outputs]
        floats += [f"membership_{cluster}" for cluster in clusters]
        fields = [("cluster", pa.int32()), *((name, pa.float64()) for name in floats)]
        return pa.schema([*fields, ("core", pa.bool_())] if self.core else fields)

    def build_arrays(self, assignment: Assignment) -> list[pa.Array]:
        """Return an array for each field of `schema`, with nulls for unassigned rows."""
        model, labels, top = self.model, assignment.labels, assignment.top_memberships
        columns = [get_labels(assignment, model), top, np.sqrt(assignment.squared_distances)]
        columns += [extract_output(name, model, assignment) for name in model.extra_outputs]
        columns += list(assignment.memberships)
        columns += [(top >= self.core) & (labels < model.n_clusters)] if self.core else []
        mask = is_unassigned if (is_unassigned := np.isnan(labels)).any() else None
        return [pa.array(column, mask=mask) for column in columns]

    def rename_conflicts(self, names: Sequence[str], *extra_reserved: str) -> list[str]:
        """Return the input's column `names`, with a prefix on those that are reserved."""
        reserved = {*self.schema.names, *extra_reserved}
        used, renamed = reserved | {normalize_name(name) for name in names}, []
        for name in names:
            if normalize_name(name) in reserved:
                while normalize_name(name) in used:
                    name = INPUT_PREFIX + name
                used.add(normalize_name(name))
            renamed.append(name)
        return renamed
