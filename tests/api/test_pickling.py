"""A pickle contains the model document, and no rows, earlier models or internal names."""

import copy
import doctest
import io
import pickle

import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from dfcm import FuzzyCMeans, InputError, segment
from tests.helpers import generate_blobs, generate_image, to_frame

X = generate_blobs(3000, 3, 3)[0]


def dump_with_joblib(model):
    joblib.dump(model, stream := io.BytesIO())
    return stream.getvalue()


def count_stored_values(content, values):
    return sum(value.tobytes() in content for value in np.ravel(values))


@pytest.mark.parametrize(
    "dump", [pickle.dumps, dump_with_joblib, lambda model: pickle.dumps(copy.deepcopy(model))]
)
@pytest.mark.parametrize("kind", ["array", "frame", "file"])
@pytest.mark.slow
def test_pickle_omits_lazy_results(dump, kind, tmp_path):
    to_frame(X).to_parquet(path := tmp_path / "t.parquet")
    inputs = {
        "array": da.from_array(X, 1000),
        "frame": dd.from_pandas(to_frame(X), 3),
        "file": path,
    }
    data = inputs[kind]
    pipeline = make_pipeline(FuzzyCMeans(3, variant="pfcm")).fit(data)

    content = dump(pipeline)

    assert len(content) < 10_000 and count_stored_values(content, X[:100]) == 0
    restored = joblib.load(io.BytesIO(content))
    assert not {"labels_", "memberships_", "typicality_"} & vars(restored[0]).keys()
    assert_array_equal(
        np.asarray(restored.predict_proba(data)), np.asarray(pipeline[0].memberships_)
    )


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copy_keeps_lazy_results_and_init(duplicate):
    model = FuzzyCMeans(3, init=X[:3]).fit(da.from_array(X, 1000))

    assert_array_equal(duplicate(model).labels_.compute(), model.labels_.compute())
    assert_array_equal(duplicate(model).init, X[:3])


def test_pickle_of_refit_omits_earlier_models():
    models = [FuzzyCMeans(3, scale="standard").fit(X[:500])]
    for start in range(500, 3000, 500):
        models.append(FuzzyCMeans(init=models[-1]).fit(X[start : start + 500]))

    content = pickle.dumps(models[-1])

    assert len(content) < len(pickle.dumps(models[0])) + 2000
    for earlier in models[:-1]:
        assert count_stored_values(content, earlier.cluster_centers_) == 0
    refit = clone(pickle.loads(content)).fit(X[2500:])
    assert refit.summary_["scale"] == "standard" and models[-1].init is models[-2]
    assert_allclose(refit.cluster_centers_, models[-1].cluster_centers_, atol=1e-3)


@pytest.mark.parametrize("is_fitted", [False, True])
def test_pickle_keeps_unused_init_model_without_its_rows(is_fitted):
    first = FuzzyCMeans(3).fit(X[:500])
    second = FuzzyCMeans(init=first).fit(X[500:1000])
    model = FuzzyCMeans(3).fit(X[:50]) if is_fitted else FuzzyCMeans()

    content = pickle.dumps(model.set_params(init=second))

    assert count_stored_values(content, [*first.cluster_centers_, *second.memberships_[:9]]) == 0
    assert_array_equal(pickle.loads(content).fit(X).cluster_centers_, model.fit(X).cluster_centers_)


@pytest.mark.parametrize("init", [X[:3], X[:3].tolist(), da.from_array(X)[:3]])
def test_pickle_replaces_initial_rows_with_fitted_centers(init):
    model = FuzzyCMeans(3, init=init).fit(X)

    content = pickle.dumps(model)

    assert count_stored_values(content, X[:100]) == 0
    assert_array_equal(pickle.loads(content).init, model.cluster_centers_)


@pytest.mark.slow
def test_pickle_of_segmentation_model_omits_pixels():
    image = da.from_array(generate_image((120, 120))[0].astype(float))
    first = segment(image, 3, channel_axis=-1)
    second = segment(image, channel_axis=-1, init=first.model)

    content = pickle.dumps(second.model)

    assert len(content) < 10_000
    labels = segment(image, pickle.loads(content), channel_axis=-1).labels
    assert_array_equal(labels.compute(), second.labels.compute())


class LabeledFuzzyCMeans(FuzzyCMeans):
    def __init__(self, n_clusters=3, label=None):
        super().__init__(n_clusters)
        self.label = label


def list_pickled_names(content):
    """Return the qualified names that unpickling `content` imports, except NumPy's."""
    names = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    RecordingUnpickler(io.BytesIO(content)).load()
    return {name for name in names if not name.startswith("numpy.")}


def test_pickle_names_only_the_public_class_and_numpy():
    table = to_frame(X[:300]).assign(plan=["a", "b", "c"] * 100)
    first = FuzzyCMeans(3, categories=["plan"], storage_options={"token": "secret"}).fit(table)
    refit = FuzzyCMeans(init=first).fit(table)

    for model in (FuzzyCMeans(), first, refit, segment(X[:36, 0].reshape(6, 6), 2).model):
        assert list_pickled_names(pickle.dumps(model)) == {"dfcm.FuzzyCMeans"}
    restored = pickle.loads(pickle.dumps(first))
    assert restored.storage_options == {"token": "secret"} and "secret" not in repr(restored)


def test_pickle_keeps_subclass_output_configuration_and_in_memory_results():
    model = LabeledFuzzyCMeans(label="mine").set_output(transform="pandas").fit(X)

    restored = pickle.loads(pickle.dumps(model))

    assert type(restored) is LabeledFuzzyCMeans and vars(restored).keys() <= vars(model).keys()
    assert restored.get_params() == model.get_params() and restored.summary_ == model.summary_
    assert restored.transform(X).equals(model.transform(X))
    assert_array_equal(restored.labels_, model.labels_)
    assert_array_equal(restored.memberships_, model.memberships_)


def test_pickle_of_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("dfcm.persistence.documents.FORMAT_VERSION", 99)
        content = pickle.dumps(FuzzyCMeans(3).fit(X))

    with pytest.raises(InputError, match="format version 99"):
        pickle.loads(content)


def test_class_docstring_examples():
    """Doctest collection skips `FuzzyCMeans`, because its `__module__` is the public package."""
    names = {"FuzzyCMeans": FuzzyCMeans, "np": np}
    test = doctest.DocTestParser().get_doctest(FuzzyCMeans.__doc__, names, "FuzzyCMeans", None, 0)

    assert doctest.DocTestRunner().run(test).failed == 0
