"""The scikit-learn estimator `FuzzyCMeans`, and `load`."""

import functools
import os
import warnings
from typing import Any, Self

import numpy as np
from dask.base import is_dask_collection
from sklearn import base, get_config

from dfcm.api.assign import add_result_columns, convert_like, read_table
from dfcm.api.inputs import open_and_check_drift, open_fit_input, open_prediction_input
from dfcm.api.parameters import FitSetup, Parameters, build_parameters
from dfcm.api.pickling import PickleMixin
from dfcm.api.report import build_report_content
from dfcm.datasets.arrays.input import Data
from dfcm.datasets.base import Input, OutputOpener, open_null_output
from dfcm.diagnostics.report_data import select_plot_sample
from dfcm.errors import DfcmWarning
from dfcm.execution import Engine
from dfcm.io.location import Location
from dfcm.persistence.documents import write_document
from dfcm.persistence.model_file import load_model, serialize_model
from dfcm.pipeline.engines import Observer, run_on_current_engine
from dfcm.pipeline.fit import FitOutcome, Initialization, fit
from dfcm.pipeline.predict import Prediction, predict, predict_array
from dfcm.prediction.fitted_model import FittedModel
from dfcm.settings import Settings

StrPath = str | os.PathLike[str]


class FuzzyCMeans(
    PickleMixin,
    base.ClassNamePrefixFeaturesOutMixin,
    base.TransformerMixin,
    base.ClusterMixin,
    Parameters,
):
    """Fuzzy c-means clustering of in-memory data, Dask collections and files.

    Each row gets a membership in every cluster. The fit minimizes the objective
    ``J = sum(weight * membership**m * distance**2)`` over all rows and clusters. It runs on the
    current Dask client if there is one, and otherwise on local threads.

    Parameters
    ----------
    n_clusters : int, range or str, default=3
        The number of clusters, or candidates from which the fit selects it: ``range(2, 13)``,
        ``"2..12"``, or ``"auto"`` for 2 to 50.
    m : float, "auto" or "mestimate", default="auto"
        The fuzzifier, greater than 1. Larger values give softer memberships. ``"auto"`` uses 2, or
        a lower value if 2 would merge or split clusters. ``"mestimate"`` uses Mfuzz's estimate.
    init : str, path-like, array-like or FuzzyCMeans, default="k-means++"
        How the centers are initialized:

        - ``"k-means++"``, ``"random"`` or ``"random-memberships"``: a random initialization.
        - ``"truth"``: the means of the classes in `y`.
        - An array of shape (n_clusters, n_features), or a file that holds one: centers in input
          units. The clusters keep the order of these centers.
        - A fitted estimator, a model file or an output directory: a refit. The clusters keep
          their labels, and parameters that have their default value are taken from that model.
    n_init : int, default=10
        The number of random initializations.
    solver : {"fast", "classic"}, default="fast"
        ``"fast"`` compares initializations on a sample and accelerates the passes over all rows.
        ``"classic"`` runs the textbook alternating updates on all rows.
    stop : str, default="centers"
        The change between iterations that is compared with `tol`: ``"centers"``,
        ``"centers-squared"``, ``"objective"``, ``"memberships-max"``, ``"memberships-sum"`` or
        ``"memberships-norm"``.
    tol : float, default=1e-5
        The convergence threshold for `stop`.
    max_iter : int, default=1000
        The maximum number of passes over all rows.
    scale : {"none", "auto", "standard", "minmax", "robust", "rank", "rows"}, default="none"
        How the features are scaled before distances are computed.
    log : list of str, "all" or "auto", default=()
        The features that are transformed by ``sign(x) * log(1 + abs(x))`` before scaling.
        ``"auto"`` selects the skewed features.
    categories : list of str or "auto", default=()
        The columns of a data frame or a file that are one-hot encoded.
    missing : {"partial", "drop", "error"}, default="partial"
        How a row with NaN is handled: use its observed features, leave it unassigned, or raise.
    outliers : {"aside", "keep"}, default="aside"
        ``"aside"`` excludes gross outliers from the fit. They are still assigned to a cluster.
    variant : str, default="fcm"
        The algorithm: ``"fcm"``, ``"gath-geva"``, ``"gustafson-kessel"``, ``"kernel"``,
        ``"noise"``, ``"pfcm"`` or ``"possibilistic"``.
    noise_distance : float, default=None
        For ``variant="noise"``: the distance from every row to the noise cluster. By default it is
        estimated from the data.
    kernel_width : float, default=None
        For ``variant="kernel"``: the width of the Gaussian kernel. By default it is estimated from
        the data.
    shrinkage : float, default=1.0
        For Gath-Geva and Gustafson-Kessel: the regularization of the covariances. 0 disables it.
    attraction : {"nearest", "all"}, default="nearest"
        For ``variant="possibilistic"``: whether a row updates only its nearest center, or all.
    stability : bool, default=False
        Whether to refit on resampled rows, and report ``summary_["stability"]``.
    metric : {"euclidean", "cosine"}, default="euclidean"
        The distance between a row and a center.
    pca : float or int, default=None
        Cluster principal components: the fraction of the variance to keep, or their number.
    random_state : int, RandomState or None, default=0
        Seeds the initialization and the sampling.
    read_options : dict, default=None
        For paths: the command line's ``columns``, ``exclude``, ``codes``, ``truth``,
        ``na_values``, ``delimiter``, ``decimal``, ``header``, ``skip_rows``, ``drop_lines``,
        ``sheet``, ``encoding`` and ``terms``.
    filters : list, default=None
        For paths: the rows to read, as in ``dask.dataframe.read_parquet``, such as
        ``[("year", ">=", 2020)]``. They also apply to the files of a prediction.
    memory_limit : int or str, default=None
        For Dask collections and paths on local threads: a limit such as ``"1GB"``.
    storage_options : dict, default=None
        Passed to fsspec for URLs, as in pandas and Dask. `save` never writes them.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centers, in input units.
    labels_ : array of shape (n_samples,)
        The cluster of each row, or -1 for noise and for an unassigned row. This attribute and the
        next two are Dask arrays for Dask collections and paths, and a pickle then omits them.
    memberships_ : array of shape (n_samples, n_clusters)
        The memberships of each row. With ``variant="noise"``, an extra last column is the noise.
    typicality_ : array of shape (n_samples,)
        With ``variant="pfcm"``: the typicality of each row in its own cluster.
    objective_ : float
        J at the final centers.
    objective_history_ : ndarray of shape (n_accepted_passes,)
        J after each accepted pass.
    indices_ : dict
        Cluster validity indices, by name.
    n_iter_ : int
        The number of passes over all rows.
    n_clusters_ : int
        The number of clusters that was used.
    m_ : float
        The fuzzifier that was used.
    summary_ : dict
        The summary of the fit, with the keys that ``dfcm fit --json`` prints.
    n_features_in_ : int
        The number of input columns that the model uses.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of those columns, if they have names.

    See Also
    --------
    load : Load a saved model.
    segment : Cluster the pixels of an image.

    Examples
    --------
    >>> X = np.array([[0.0, 0], [0, 1], [9, 0], [9, 1]])
    >>> model = FuzzyCMeans(n_clusters=2).fit(X)
    >>> model.labels_
    array([0, 0, 1, 1], dtype=int32)
    >>> model.predict_proba([[3, 0.5]]).round(2)
    array([[0.8, 0.2]])
    """

    def fit(
        self, X: Data, y: Data = None, sample_weight: Data = None, *, terms: Data = None
    ) -> Self:
        """Compute the clustering.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame, Dask collection or paths
            The training data, of shape (n_samples, n_features).
        y : array-like of shape (n_samples,), default=None
            The known classes. Used only by ``init="truth"``.
        sample_weight : array-like of shape (n_samples,) or str, default=None
            The weight of each row. For paths, the name of a column.
        terms : array-like of shape (n_features,), default=None
            The feature names of an array, such as a vectorizer's ``get_feature_names_out()``.
            They appear in ``summary_["top_terms"]``.

        Returns
        -------
        self : FuzzyCMeans
            The fitted estimator.
        """
        self._fit_table(X, y, sample_weight, terms)
        return self

    def fit_predict(
        self, X: Data, y: Data = None, sample_weight: Data = None, *, terms: Data = None
    ) -> Data:
        """Compute the clustering, and return the cluster of each row.

        Parameters
        ----------
        X, y, sample_weight, terms
            As in `fit`.

        Returns
        -------
        labels : array of shape (n_samples,)
            The attribute `labels_`.
        """
        return self.fit(X, y, sample_weight, terms=terms).labels_

    def fit_transform(
        self, X: Data, y: Data = None, sample_weight: Data = None, *, terms: Data = None
    ) -> Data:
        """Compute the clustering, and return the distance from each row to each center.

        Parameters
        ----------
        X, y, sample_weight, terms
            As in `fit`.

        Returns
        -------
        distances : array of shape (n_samples, n_clusters)
            As in `transform`.
        """
        return self._compute_distances(self._fit_table(X, y, sample_weight, terms))

    def predict(self, X: Data) -> Data:
        """Return the cluster in which each row has its largest membership.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame, Dask collection or paths
            New data, of shape (n_samples, n_features). Named columns are matched by name.

        Returns
        -------
        labels : array of shape (n_samples,)
            -1 for noise and for an unassigned row. A Dask array for Dask collections and paths.

        Warns
        -----
        DfcmWarning
            If `X` is in memory and a feature's distribution differs from the training data's.
        """
        data = open_and_check_drift(self, X)
        return predict_array(self._fitted, data, "labels")

    def predict_proba(self, X: Data) -> Data:
        """Return the membership of each row in each cluster.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame, Dask collection or paths
            New data, as in `predict`, with the same warning about drift.

        Returns
        -------
        memberships : array of shape (n_samples, n_clusters)
            NaN for an unassigned row. With ``variant="noise"``, an extra last column is the noise.
            A Dask array for Dask collections and paths.
        """
        data = open_and_check_drift(self, X)
        return predict_array(self._fitted, data, "memberships")

    def transform(self, X: Data) -> Data:
        """Return the distance from each row to each center, in scaled units.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame, Dask collection or paths
            New data, as in `predict`.

        Returns
        -------
        distances : array of shape (n_samples, n_clusters)
            A Dask array for Dask collections and paths, unless `set_output` asks for a data frame.
        """
        return self._compute_distances(open_prediction_input(self, X))

    def score(self, X: Data, y: Data = None, sample_weight: Data = None) -> float:
        """Return the negative objective, -J, of `X`.

        J decreases as `m` or `n_clusters` increases, so the score cannot select these two.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame, Dask collection or paths
            New data, as in `predict`.
        y : ignored
            Accepted for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_samples,) or str, default=None
            As in `fit`.

        Returns
        -------
        score : float
            Higher is better.
        """
        data = open_prediction_input(self, X, sample_weight)
        return -self._run_prediction(data).summary.objective

    def drift(self, X: Data) -> dict[str, Any]:
        """Compare the distribution of `X` with that of the training data.

        Parameters
        ----------
        X : array-like, sparse matrix, data frame, Dask collection or paths
            New data, as in `predict`. It is read during the call.

        Returns
        -------
        drift : dict
            The entry ``"drift"`` of ``dfcm predict --json``: the drifted ``features``, their
            ``details``, the fraction of rows far from every center (``far_share``), and the
            relative cluster ``sizes``.
        """
        return self._run_prediction(open_prediction_input(self, X)).summary.as_dict()["drift"]

    def assign(self, frame: Data) -> Data:
        """Return a data frame with each row's cluster and memberships as additional columns.

        Parameters
        ----------
        frame : data frame
            Of pandas, Dask, polars, DuckDB or Arrow, or any object that exports an Arrow stream.

        Returns
        -------
        result : data frame
            `frame` with the columns ``cluster``, ``membership``, ``distance``, ``membership_0``,
            ``membership_1`` and so on, which are null for an unassigned row. It has the type of
            `frame`, and is lazy for Dask. Any other stream gives an Arrow table.
        """
        fitted = self._get_fitted()
        if hasattr(frame, "map_partitions"):
            open_prediction_input(self, frame)  # raises now, not at compute, for a missing column
            meta = add_result_columns(frame._meta, fitted)
            return frame.map_partitions(add_result_columns, fitted, meta=meta)
        table = read_table(frame)
        data = open_and_check_drift(self, table) if len(table) else None
        return convert_like(add_result_columns(table, fitted, data), frame)

    def report(self, path: StrPath, X: Data = None, *, rows: bool = True) -> None:
        """Write the report of ``dfcm report`` as one HTML file.

        Parameters
        ----------
        path : str or path-like
            The file or URL to write.
        X : array-like, sparse matrix, data frame, Dask collection or paths, default=None
            The data to plot, whose typical and borderline rows are also listed. By default, the
            report plots a sample of the training data.
        rows : bool, default=True
            If False, the report omits everything that is based on fewer than five rows.
        """
        from dfcm.report.page import write_page  # matplotlib is slow to import

        content = build_report_content(self, X, exemplars=True)
        write_page(content, Location.from_url(os.fspath(path), self.storage_options), rows)

    def save(self, path: StrPath, storage_options: dict[str, Any] | None = None) -> None:
        """Write the model as a JSON file that `load` and ``dfcm predict`` can read.

        Parameters
        ----------
        path : str or path-like
            The file or URL to write.
        storage_options : dict, default=None
            Passed to fsspec for a URL. By default, the estimator's `storage_options`.
        """
        location = Location.from_url(os.fspath(path), storage_options or self.storage_options)
        write_document(location, "model", serialize_model(self._get_fitted()))

    def _fit_table(self, X: Data, y: Data, sample_weight: Data, terms: Data) -> Input:
        """Fit, and return the input for reuse: `X` may be a stream that can be read only once."""
        data, setup = open_fit_input(self, X, y, sample_weight, terms)
        fitted, loaded, results, *_ = self._run_fit(data, setup, stacklevel=4)
        if loaded.provenance.has_names and not data.files:  # even if the columns are sparse
            self.feature_names_in_ = np.array(fitted.schema.columns, object)
        data = loaded.to_input()
        for name in ("labels", "memberships", *fitted.model.extra_outputs):
            values = results[name] if name in results else predict_array(fitted, data, name)
            setattr(self, f"{name}_", values)
        return data

    def _run_fit(self, data: Input, setup: FitSetup, stacklevel: int) -> FitOutcome:
        """Fit, set the attributes that are not per row, and emit the summary's warnings."""
        settings, warm_start = setup
        init = Initialization(warm_start, functools.partial(self._read_init_centers, settings))

        def load_and_fit(engine: Engine) -> FitOutcome:
            loaded = data.load(engine, settings.candidates[-1], cache=True)
            return fit(loaded, settings, init, data.open_array_output, Observer())

        outcome = run_on_current_engine(settings, load_and_fit)
        self._set_fitted(outcome.fitted)
        self._for_the_report = select_plot_sample(outcome.sample)
        for message in outcome.fitted.summary.warnings:
            warnings.warn(message, DfcmWarning, stacklevel=stacklevel)
        return outcome

    def _run_prediction(
        self, data: Input, open_output: OutputOpener = open_null_output
    ) -> Prediction:
        return run_on_current_engine(
            Settings(), lambda engine: predict(self._fitted, data.load(engine, 1), open_output)
        )

    def _compute_distances(self, data: Input) -> Data:
        distances = predict_array(self._fitted, data, "distances")
        output_config = getattr(self, "_sklearn_output_config", {})
        container = output_config.get("transform", get_config()["transform_output"])
        needs_compute = container != "default" and is_dask_collection(distances)
        return distances.compute() if needs_compute else distances

    def _set_fitted(self, fitted: FittedModel) -> None:
        """Set the public attributes from `fitted`, except those with a result for each row."""
        # A previous fit may have set attributes that this one does not, such as typicality_.
        for name in (*self._list_row_attributes(), "feature_names_in_", "_has_new_init"):
            self.__dict__.pop(name, None)
        self._fitted, summary = fitted, fitted.summary
        self.summary_ = summary.as_python_dict()
        self.cluster_centers_ = fitted.centers
        self.objective_, self.objective_history_ = summary.objective, np.array(fitted.history)
        self.indices_, self.n_iter_ = summary.indices, summary.n_iter
        self.n_clusters_ = self._n_features_out = fitted.model.n_clusters
        self.m_, self.n_features_in_ = fitted.model.m, len(fitted.schema.columns)
        if fitted.schema.has_names:
            self.feature_names_in_ = np.array(fitted.schema.columns, object)


def load(path: StrPath, storage_options: dict[str, Any] | None = None) -> FuzzyCMeans:
    """Load a model that `FuzzyCMeans.save` or ``dfcm fit`` wrote.

    Parameters
    ----------
    path : str or path-like
        A model file, or the output directory of ``dfcm fit``. It may be a URL.
    storage_options : dict, default=None
        Passed to fsspec for a URL, and set on the estimator.

    Returns
    -------
    estimator : FuzzyCMeans
        Fitted, but without `labels_` and `memberships_`, since a model file holds no rows.

    Raises
    ------
    InputError
        If there is no model at `path`, or the file is damaged.
    """
    fitted = load_model(os.fspath(path), storage_options)
    estimator = FuzzyCMeans(**build_parameters(fitted), storage_options=storage_options)
    estimator._set_fitted(fitted)
    estimator._for_the_report = os.fspath(path)
    return estimator
