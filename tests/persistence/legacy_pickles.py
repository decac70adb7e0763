"""The estimators behind the pickle fixtures, and the script that wrote them with a release.

Run it with the release on PYTHONPATH: ``python legacy_pickles.py FORMAT_VERSION DIRECTORY``.
Files are read from fsspec's memory filesystem, so that no pickle contains a local path.
"""

import gzip
import io
import json
import pickle
import sys
import zipfile
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import fsspec
import joblib
import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dfcm

INPUTS = Path(__file__).parent / "saved/2/inputs"
COLUMNS = ["width", "height"]
# For each fixture: the name of the input, and the estimator's parameters.
FORMAT_1_CASES = {
    "fcm": ("array", {}),
    "noise": ("array", {"variant": "noise"}),
    "gustafson-kessel": ("frame", {"variant": "gustafson-kessel"}),
    "possibilistic": ("array", {"variant": "possibilistic", "scale": "standard"}),
    "range-cosine": ("array", {"n_clusters": range(2, 4), "metric": "cosine"}),
    "pca": ("frame", {"pca": 1, "scale": "standard"}),
    "dask-array": ("dask-array", {"variant": "noise"}),
    "dask-frame": ("dask-frame", {}),
    "pipeline": ("array", {}),
    "pipeline-dask-array": ("dask-array", {}),
    "csv": ("t.csv", {"read_options": {"columns": COLUMNS}}),
    "parquet": ("t.parquet", {}),
    "npy": ("t.npy", {}),
    "unfitted": ("array", {"variant": "possibilistic"}),
}
FORMAT_2_CASES = {
    **{
        variant: ("array", {"variant": variant, "scale": "standard"})
        for variant in ("gath-geva", "gustafson-kessel", "kernel", "noise", "possibilistic")
    },
    "rank": ("frame", {"scale": "rank", "stability": True}),
    "sparse": ("sparse", {"metric": "cosine"}),
    "dask-sparse": ("dask-sparse", {}),
    "dask-categories": ("dask-categories", {"categories": ["plan"]}),
    "image": ("image", {}),
    "storage-options": ("t.parquet", {"storage_options": {"token": "secret"}, "variant": "pfcm"}),
    "filters": ("t.parquet", {"filters": [("width", ">", 1), ("height", "!=", 0.5)]}),
    "csv": ("plans.csv", {"categories": ["plan"], "filters": ["width > 1"]}),
    **{
        extension: (f"t.{extension}", {})
        for extension in ("npy", "npz", "arrow", "arff", "xlsx", "zip", "csv.gz")
    },
    "unfitted": ("array", {"variant": "possibilistic"}),
}


def write_input_file(name, table):
    """Write `table` to the memory filesystem in the format of `name`, and return its URL."""
    stream, text = io.BytesIO(), table.to_csv(index=False)
    arff_header = "@relation t\n@attribute width real\n@attribute height real\n@data\n"

    def write_zip():
        with zipfile.ZipFile(stream, "w") as archive:
            archive.writestr("t.csv", text)

    writers = {
        "csv": lambda: stream.write(text.encode()),
        "gz": lambda: stream.write(gzip.compress(text.encode())),
        "zip": write_zip,
        "arff": lambda: stream.write((arff_header + text.partition("\n")[2]).encode()),
        "parquet": lambda: table.to_parquet(stream),
        "arrow": lambda: table.to_feather(stream),
        "xlsx": lambda: table.to_excel(stream, index=False),
        "npy": lambda: np.save(stream, table.to_numpy()),
        "npz": lambda: scipy.sparse.save_npz(stream, scipy.sparse.csr_array(table.to_numpy())),
    }
    writers[name.rpartition(".")[2]]()
    fsspec.filesystem("memory").pipe(url := f"memory://legacy-pickles/{name}", stream.getvalue())
    return url


def build_input(name):
    table = pd.read_csv(INPUTS / "customers.csv")[[*COLUMNS, "plan"]][::3].reset_index(drop=True)
    if "." in name:
        return write_input_file(name, table if name == "plans.csv" else table[COLUMNS])
    X = table[COLUMNS].to_numpy()
    return {
        "array": lambda: X,
        "frame": lambda: table[COLUMNS],
        "sparse": lambda: scipy.sparse.csr_array(X),
        "image": lambda: X.reshape(5, 6, 2),
        "dask-array": lambda: da.from_array(X, (20, 1)),
        "dask-frame": lambda: dd.from_pandas(table[COLUMNS], 2),
        "dask-sparse": lambda: da.from_array(X, (20, 2)).map_blocks(scipy.sparse.csr_array),
        "dask-categories": lambda: dd.from_pandas(table, 2),
    }[name]()


def compute_memberships(model, name, X):
    if name == "image":
        return dfcm.segment(X, model, channel_axis=-1).memberships.reshape(-1, 3)
    return np.asarray(model.predict_proba(X))


def write_fixture(directory, name, input_name, parameters):
    """Write one pickle, and return the results that it must reproduce."""
    X, estimator = build_input(input_name), dfcm.FuzzyCMeans(**parameters)
    if name == "image":
        estimator = dfcm.segment(X, 3, channel_axis=-1, spatial=0.5).model
    steps = [StandardScaler()] if name == "pipeline" else []
    model = make_pipeline(*steps, estimator) if "pipeline" in name else estimator
    if name not in ("image", "unfitted"):
        model.fit(X)
    (directory / f"{name}.pickle").write_bytes(pickle.dumps(model))
    if "pipeline" in name or name in ("csv", "noise"):
        joblib.dump(model, directory / f"{name}.joblib")
    if name == "unfitted":
        model.fit(X)
    attributes = vars(estimator).keys() & {"labels_", "memberships_", "typicality_"}
    return {
        "memberships": compute_memberships(model, name, X)[:3].tolist(),
        "attributes": {key: np.asarray(vars(estimator)[key])[-3:].tolist() for key in attributes},
        "summary_keys": sorted(estimator.summary_),
        "objective": estimator.objective_,
    }


if __name__ == "__main__":
    cases, output = {"1": FORMAT_1_CASES, "2": FORMAT_2_CASES}[sys.argv[1]], Path(sys.argv[2])
    output.mkdir(exist_ok=True)
    results = {name: write_fixture(output, name, *case) for name, case in cases.items()}
    (output / "expected.json").write_text(json.dumps(results) + "\n")
