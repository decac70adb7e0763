"""`segment` on NumPy, Dask and xarray images."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from dfcm import DfcmWarning, FuzzyCMeans, InputError, load, segment
from tests import oracle
from tests.helpers import generate_image


def draw_mask(shape, seed=1):
    return np.random.default_rng(seed).random(shape) > 0.3


@pytest.mark.parametrize("shape", [(300, 280), (30, 41, 20)])
@pytest.mark.slow
def test_segment_equals_fit_on_flattened_pixels(shape, small_windows):
    (image, _), mask = generate_image(shape, noise=25), draw_mask(shape)
    flat = FuzzyCMeans(3).fit(image[mask])

    result = segment(image, 3, channel_axis=-1, mask=mask)

    assert_allclose(result.model.cluster_centers_, flat.cluster_centers_, atol=1e-6)
    assert_array_equal(result.labels[mask], flat.labels_ + 1)
    assert_allclose(result.memberships[mask], flat.memberships_, atol=1e-6)
    assert not result.labels[~mask].any() and np.isnan(result.memberships[~mask]).all()


@pytest.mark.parametrize(
    ("shape", "chunks", "dtype", "scale"),
    [
        ((37, 50), None, np.uint8, "none"),
        ((37, 50), (9, 13, 1), np.float64, "standard"),
        ((37, 50), ((1, 30, 6), (49, 1), 2), np.int16, "minmax"),
        ((12, 9, 14), None, np.float32, "standard"),
        ((12, 9, 14), (5, 4, 6, 2), np.uint16, "none"),
    ],
)
@pytest.mark.slow
def test_spatial_fcm_matches_oracle_for_any_chunks(shape, chunks, dtype, scale, small_windows):
    image, mask = generate_image(shape, 2, noise=20)[0].astype(dtype), draw_mask(shape)
    data = da.from_array(image, chunks) if chunks else image

    result = segment(data, 3, -1, mask, spatial=1.5, m=1.8, tol=1e-9, scale=scale)

    X = image[mask].astype(float)
    unit = {"none": 1, "standard": X.std(axis=0), "minmax": np.ptp(X, axis=0)}[scale]
    V, Y = (
        result.model.cluster_centers_ / unit,
        oracle.compute_neighbor_means(image, mask)[mask] / unit,
    )
    updated, U, J = oracle.run_spatial_step(X / unit, Y, V, 1.8, 1.5)
    assert_allclose(updated, V, 1e-6)
    assert_allclose(np.asarray(result.memberships)[mask], U, atol=1e-5)
    assert_array_equal(np.asarray(result.labels)[mask], U.argmax(axis=1) + 1)
    assert result.model.objective_ == pytest.approx(J, 1e-6)
    assert isinstance(result.labels, da.Array if chunks else np.ndarray)


@pytest.mark.slow
def test_a_sampled_spatial_fit_is_a_fixed_point_on_all_pixels():
    image = generate_image((400, 400), 1, noise=30)[0]
    padded = np.pad(image[..., 0].astype(float), 1, constant_values=np.nan)
    windows = np.ma.masked_invalid(np.lib.stride_tricks.sliding_window_view(padded, (3, 3)))
    Y = np.ma.average(windows.reshape(-1, 9), 1, [1, 2, 1, 2, 0, 2, 1, 2, 1]).data[:, None]

    model = segment(image[..., 0], 3, spatial=2).model

    V = model.cluster_centers_
    assert_allclose(
        oracle.run_spatial_step(image.reshape(-1, 1), Y, V, model.m_, 2)[0], V, atol=1e-3
    )
    assert model.n_iter_ <= 5


@pytest.mark.slow
def test_auto_spatial_weight_increases_with_noise():
    alphas, gains = [], []
    for noise in (3, 20, 45):
        image, truth = generate_image((120, 130), 1, noise)
        plain, smooth = (segment(image[..., 0], 3, spatial=a) for a in (0, "auto"))
        alphas.append(smooth.model.summary_["spatial"])
        gains.append((smooth.labels == truth).mean() - (plain.labels == truth).mean())

    assert alphas[0] < 0.2 < alphas[1] < alphas[2]
    assert gains[0] == 0 and gains[1] > 0.04 and gains[2] > 0.2


@pytest.mark.slow
def test_outlier_pixel_does_not_affect_fit_through_neighbor_means():
    image = generate_image((60, 60), 1)[0][..., 0].astype(float)
    clean = segment(image, 3, spatial=1).model.cluster_centers_
    image[30, 30] = 1e12
    image[0, :7] = np.nan

    with pytest.warns(DfcmWarning, match=r"outlier .* pixel \(30, 30\)"):
        assert_allclose(segment(image, 3, spatial=1).model.cluster_centers_, clean, atol=0.2)


@pytest.mark.parametrize("spatial", [0, 1])
@pytest.mark.slow
def test_nan_masked_arrays_and_nodata_equal_a_mask(spatial):
    (image, _), mask = generate_image((40, 40), noise=15), draw_mask((40, 40))
    expected, is_masked = segment(image, 3, -1, mask, spatial), np.dstack([~mask] * 3)
    in_one_band = np.where(is_masked & [False, True, False], np.nan, image)

    results = [
        segment(np.where(is_masked, np.inf, image), 3, -1, spatial=spatial),
        segment(np.ma.array(image, mask=is_masked), 3, -1, spatial=spatial),
        segment(np.where(is_masked, 0, image), 3, -1, spatial=spatial, nodata=0),
    ]
    with pytest.warns(DfcmWarning, match="band_2"):
        results.append(segment(in_one_band, 3, -1, spatial=spatial))

    for result in results:
        assert_array_equal(result.labels, expected.labels)
        assert_allclose(result.memberships, expected.memberships, atol=1e-4)
    assert segment(in_one_band, 3, -1, missing="partial").labels.all()


@pytest.mark.parametrize("is_lazy", [False, True])
def test_xarray_coordinates_are_preserved(is_lazy):
    image, truth = generate_image((30, 40))
    coords = {"y": np.arange(30) * 2.0, "x": np.arange(40) + 7, "band": ["r", "g", "b"], "crs": 4}
    array = xr.DataArray(image, coords, ("y", "x", "band"), attrs={"_FillValue": 0})
    array = array.transpose("y", "band", "x").copy()
    array[0, :, 0] = 0
    array = array.chunk(x=15) if is_lazy else array
    mask = (array.x > 9).broadcast_like(array.y).transpose("x", "y") | (array.y == 0)
    expected = truth * mask.to_numpy().T
    expected[0, 0] = 0

    for data, axis in ((array, "band"), (array, 1), (array.to_dataset("band"), None)):
        if isinstance(data, xr.Dataset):
            data = data.assign({k: x.assign_attrs(array.attrs) for k, x in data.items()})
        result = segment(data, 3, axis, mask)

        assert_array_equal(result.labels, expected)
        assert result.memberships.dims == ("y", "x", "cluster")
        assert result.labels.y.equals(array.y) and result.labels.crs == 4
        assert result.model.summary_["columns"] == ["r", "g", "b"]
        assert (result.labels.chunks is not None) == is_lazy
    with pytest.raises(InputError, match="not on the grid"):
        segment(array, 3, "band", mask.assign_coords(x=mask.x + 1))


@pytest.mark.slow
def test_a_saved_model_segments_a_new_image(tmp_path):
    image = generate_image((50, 50), noise=30)[0]
    first = segment(image, 3, -1, spatial="auto")
    first.model.save(tmp_path / "model.json")

    again = segment(image[::-1], load(tmp_path / "model.json"), -1)

    assert_array_equal(again.labels[::-1], first.labels)
    assert_allclose(again.memberships[::-1], first.memberships, atol=1e-6)
    with pytest.raises(InputError, match="2 bands, but the model was fitted on 3"):
        segment(image[..., :2], first.model, -1)


@pytest.mark.parametrize("options", [{"variant": "noise"}, {"metric": "cosine"}, {"pca": 2}])
@pytest.mark.slow
def test_spatial_combines_with_other_options(options):
    image, truth = generate_image((60, 60), noise=30)
    plain, smooth = (segment(image, 3, -1, spatial=a, **options).labels for a in (0, 2))

    def count_matches(labels):
        return sum(np.bincount(truth[labels == k], minlength=1).max() for k in (1, 2, 3))

    assert count_matches(smooth) > count_matches(plain)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": np.ones((8, 9))}, "has the shape 8 x 9, but the image has 9 x 8"),
        ({"mask": np.zeros((9, 8))}, "every pixel of the image is masked"),
        ({"channel_axis": 0}, "two or three axes"),
        ({"channel_axis": "band"}, "channel_axis is 'band'"),
        ({"spatial": -1}, "spatial is -1"),
        ({"spatial": 1, "variant": "gath-geva"}, "cannot use spatial"),
    ],
)
def test_invalid_arguments_are_reported(options, message):
    with pytest.raises(InputError, match=message):
        segment(np.arange(72).reshape(9, 8), 2, **options)


def test_rgb_array_without_channel_axis_warns():
    with pytest.warns(DfcmWarning, match="channel_axis=-1"):
        segment(generate_image((20, 20))[0], 3)


def test_a_list_of_bands_is_stacked():
    image, truth = generate_image((20, 30))
    bands = list(np.moveaxis(image, -1, 0))

    for data in (bands, list(map(xr.DataArray, bands))):
        assert_array_equal(segment(data, 3, stack=True).labels, truth)


@pytest.mark.slow
def test_undeclared_fill_value_is_reported_in_spatial_fit():
    image = generate_image((40, 40))[0].astype(np.float32)
    image[:, :10] = -3.4028235e38

    with pytest.warns(DfcmWarning, match="looks like a marker"):
        assert np.isfinite(segment(image, 3, -1, spatial=1).model.cluster_centers_).all()
