"""`fit_transform`, `fit_predict`, `set_output` and repeated fits."""

import dask.array as da
import dask.dataframe as dd
import pyarrow as pa
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal

from dfcm import DfcmWarning, FuzzyCMeans
from tests.helpers import IRIS, read_iris, to_frame

TERMS = ["a", "b", "c", "d"]


@pytest.mark.slow
def test_fit_removes_attributes_of_previous_fit():
    model = FuzzyCMeans(3, variant="pfcm").fit(to_frame(read_iris()))

    model.set_params(variant="fcm").fit(read_iris())

    assert vars(model).keys() == vars(FuzzyCMeans(3).fit(read_iris())).keys()
    assert not hasattr(model, "typicality_")


@pytest.mark.parametrize("method", ["fit", "fit_transform"])
def test_warning_does_not_point_into_the_estimator(method):
    with pytest.warns(DfcmWarning, match="max_iter") as caught:
        getattr(FuzzyCMeans(3, solver="classic", max_iter=1), method)(read_iris())

    assert not any(each.filename.endswith("estimator.py") for each in caught)


@pytest.mark.parametrize("container", ["default", "pandas"])
def test_fit_transform_reads_stream_once(container):
    table = pa.Table.from_pandas(to_frame(read_iris()))
    stream = pa.RecordBatchReader.from_batches(table.schema, iter(table.to_batches(40)))

    distances = (model := FuzzyCMeans(3).set_output(transform=container)).fit_transform(stream)

    assert distances.shape == (150, 3)
    assert_array_equal(distances, model.transform(table))


@pytest.mark.parametrize("method", ["fit_predict", "fit_transform"])
@pytest.mark.slow
def test_fit_methods_take_terms_and_weights(method):
    X, weights = scipy.sparse.csr_array(read_iris()), read_iris()[:, 0]
    expected = FuzzyCMeans(3).fit(X, sample_weight=weights, terms=TERMS)

    result = getattr(model := FuzzyCMeans(3), method)(X, sample_weight=weights, terms=TERMS)

    assert model.summary_ == expected.summary_ and model.summary_["columns"] == TERMS
    assert_array_equal(result, getattr(expected, method.removeprefix("fit_"))(X))


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("kind", ["array", "frame", "file"])
def test_set_output_gives_data_frame_for_lazy_input(library, kind):
    container = pytest.importorskip(library).DataFrame
    lazy_inputs = {
        "array": da.from_array(read_iris(), 50),
        "frame": dd.from_pandas(to_frame(read_iris()), 3),
    }
    X = lazy_inputs.get(kind, IRIS)
    model = FuzzyCMeans(3).fit(X)
    expected = model.transform(X).compute()

    with sklearn.config_context(transform_output=library):
        results = [model.transform(X)]
    results += [model.set_output(transform=library).transform(X), model.fit_transform(X)]

    for result in results:
        assert isinstance(result, container)
        assert list(result.columns) == list(model.get_feature_names_out())
        assert_allclose(result.to_numpy(), expected)
