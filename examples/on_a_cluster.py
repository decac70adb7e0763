"""Fit a Parquet directory on a Dask cluster, and query the memberships as a lazy Dask array."""

import tempfile

import dask.array as da
import pandas as pd
from distributed import Client
from sklearn.datasets import make_blobs

from dfcm import FuzzyCMeans


def write_partitions(directory):
    centers = [[0, 0, 0], [8, 0, 4], [0, 9, 2], [7, 7, -6]]
    for part in range(8):
        X, _ = make_blobs(250_000, centers=centers, random_state=part)
        pd.DataFrame(X, columns=["x", "y", "z"]).to_parquet(f"{directory}/part.{part}.parquet")


if __name__ == "__main__":
    # For a real cluster, use Client("tcp://scheduler:8786") and a path that all workers can read.
    client = Client(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with client, tempfile.TemporaryDirectory() as directory:
        write_partitions(directory)
        model = FuzzyCMeans(n_clusters=4, scale="standard").fit(directory)
        print(model.cluster_centers_.round(1))

        n_ambiguous = da.count_nonzero(model.memberships_.max(axis=1) < 0.6).compute()
        print(f"{n_ambiguous:,} of {len(model.labels_):,} rows have no membership above 0.6")
