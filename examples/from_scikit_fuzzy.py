"""Migrate from scikit-fuzzy: change one import, and optionally switch to the estimator."""

from sklearn.datasets import load_digits, load_iris

from dfcm import FuzzyCMeans, cmeans, cmeans_predict  # was: from skfuzzy import cmeans, ...

data = load_iris().data.T  # scikit-fuzzy expects shape (n_features, n_samples)
centers, u, u0, d, jm, p, fpc = cmeans(data, 3, 2, error=0.005, maxiter=1000, seed=0)
print(f"{p} iterations, partition coefficient {fpc:.4f}")

u, *_ = cmeans_predict(data[:, :5], centers, 2, error=0.005, maxiter=1000)
print("The first five rows are in clusters", u.argmax(axis=0))

# The estimator expects shape (n_samples, n_features). It runs ten initializations, and lowers the
# fuzzifier m if centers would merge.
model = FuzzyCMeans(n_clusters=10).fit(load_digits().data)
print(f"Digits: m = {model.m_}, {model.summary_['m_reason']}")
