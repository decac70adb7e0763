"""Select the number of clusters automatically, and plot a validity index of each candidate."""

from pathlib import Path

import pandas as pd
from sklearn.datasets import make_blobs

from dfcm import FuzzyCMeans, plots

X, _ = make_blobs(200_000, n_features=4, centers=5, random_state=7)
model = FuzzyCMeans(n_clusters="auto").fit(X)

candidates = pd.DataFrame(model.summary_["candidates"]).set_index("n_clusters")
print(candidates[["modified_partition_coefficient", "fuzzy_silhouette", "merged"]].head(9).round(3))
print(f"{model.n_clusters_} clusters have {model.summary_['n_clusters_reason']}.")

Path("results").mkdir(exist_ok=True)
plots.sweep(model, "modified_partition_coefficient").figure.savefig("results/choose_c.png")
