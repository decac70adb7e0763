"""Matching bands by name, in files and in xarray objects."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio.enums import ColorInterp

from dfcm import DfcmWarning, InputError, segment
from dfcm.datasets.images.bands import BandError, Bands, match_bands
from tests.datasets.images.test_files import read_tiff, write_tiff
from tests.helpers import generate_image

IMAGE, TRUTH = generate_image((20, 30))


def match_names(expected, actual):
    expected, actual = expected.split(), actual.split()
    return match_bands(Bands("", expected), Bands("a.tif", actual), range(len(expected)))


@pytest.mark.parametrize(
    ("expected", "actual", "order"),
    [
        ("red nir", "swir NIR Red", [2, 1]),
        ("T33_0501_B04_10m T33_0501_B11_20m", "T34_0611_B11_20m T34_0611_B04_10m", [1, 0]),
        ("B8 B8A B4", "sceneB04 sceneB08 sceneB8A", [1, 2, 0]),
        ("2020_04_band_4 2020_04_band_8", "2021_08_band_8 2021_08_band_4", [1, 0]),
        ("band_2 band_1", "x_band_2 x_band_1", [0, 1]),
        ("red green blue", "x_blue x_green x_red", [2, 1, 0]),
        ("dem ndvi_2020", "dem ndvi_2021", [0, 1]),
        ("may_B4 may_B8 june_B4 june_B8", "july_B4 july_B8 august_B4 august_B8", [0, 1, 2, 3]),
        ("pr_1999-01-31 tas_1999-01-31", "pr_2000-03-31 tas_2000-03-31", [0, 1]),
        ("band_1 band_2", "B08 B04", [0, 1]),
        ("band_1 band_2", "band_1 nir", [0, 1]),
    ],
)
def test_band_names_match(expected, actual, order):
    assert match_names(expected, actual) == (order, [])


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        ("x_B04 x_B08", "y_B04 y_B11"),
        ("x_B04 x_B08", "y_B03 y_B11"),
        ("x_B04", "y_B08"),
        ("red nir", "red swir"),
        ("ndvi_2020 ndvi_2021", "ndvi_2021 ndvi_2022"),
        ("may_B4 may_B8 june_B4 june_B8", "july_B8 july_B4 august_B8 august_B4"),
        ("band_1 band_2", "band_2 band_3"),
        ("band_1 band_2", "band_1 band_2 band_3"),
    ],
)
def test_contradicting_band_names_are_rejected(expected, actual):
    with pytest.raises(BandError, match="but the model was fitted on"):
        match_names(expected, actual)


def test_unrelated_band_names_match_by_position_with_a_warning():
    order, (warning,) = match_names("B04 B08", "red nir")

    assert order == [0, 1] and "matched by position" in warning


@pytest.mark.parametrize("attribute", ["descriptions", "colorinterp"])
@pytest.mark.slow
def test_images_with_bands_in_different_orders_share_one_model(dfcm, tmp_path, attribute):
    colors = [ColorInterp.red, ColorInterp.green, ColorInterp.blue]
    names = ["B04", "B08", "B11"] if attribute == "descriptions" else colors

    def write_bands(name, order):
        def set_band_names(dataset):
            setattr(dataset, attribute, [names[k] for k in order])

        return write_tiff(tmp_path / name, IMAGE[..., order], set_band_names)

    paths = write_bands("a.tif", [0, 1, 2]), write_bands("b.tif", [2, 0, 1])
    dfcm.fit(*paths, "-c", 3, "-o", tmp_path / "out", "--spatial", 0.1)

    for name in "ab":
        assert_array_equal(read_tiff(tmp_path / f"out/{name}_clusters.tif"), TRUTH)


def test_stack_of_another_scene_is_reordered_in_predict_and_refit(dfcm, tmp_path):
    def write_stack(scene):
        paths = [tmp_path / f"{scene}_{band}.tif" for band in ("B04", "B08")]
        return [write_tiff(path, IMAGE[..., k]) for k, path in enumerate(paths)]

    summary = dfcm.fit(*write_stack("T33_0501"), "--stack", "-c", 3, "-o", fit := tmp_path / "fit")
    swapped = write_stack("T33_0611")[::-1]

    dfcm("predict", fit, *swapped, "-o", tmp_path / "new")
    refit = dfcm.fit(*swapped, "--init", fit)

    assert_array_equal(read_tiff(tmp_path / "new/clusters.tif"), TRUTH)
    assert refit["columns"] == ["T33_0611_B04", "T33_0611_B08"]
    assert_allclose(refit["centers"], summary["centers"], 1e-3)


@pytest.fixture
def cube():
    coords = {"y": np.arange(20) * 0.1, "x": np.arange(30) * 0.1, "band": ["B2", "B3", "B4"]}
    return xr.DataArray(IMAGE, coords, ("y", "x", "band"))


def test_dataset_variables_are_used_or_listed(cube, tmp_path):
    variables = {"sr": cube[..., :2], "dem": cube[..., 2].drop_vars("band").T, "crs": 0}
    dataset = xr.Dataset(variables | {"zonal": ("y", np.ones(20))})

    with pytest.warns(DfcmWarning, match=r"not bands on the grid .*: 'zonal' \(.*\)\.$"):
        result = segment(dataset, 3, "band")
    with pytest.warns(DfcmWarning, match="'dem'"):
        segment(dataset[["sr", "dem"]], 3)

    assert result.model.summary_["columns"] == ["sr_B2", "sr_B3", "dem"]
    assert set(result.model.summary_["left_out"]) == {"zonal", "crs"}
    assert_allclose(result.model.cluster_centers_, segment(IMAGE, 3, -1).model.cluster_centers_)


def test_stack_of_shifted_grids_is_rejected(cube):
    first, second = cube[..., 0], cube[..., 1]
    crs = [xr.DataArray(0, attrs={"crs_wkt": text}) for text in ("UTM 33N", "UTM 34N")]

    for bands in (
        [first, second.assign_coords(x=second.x + 0.1)],
        [first, second.assign_coords(x=second.x + 0.05)],
        [first, second[:-1]],
        [first.assign_coords(crs=crs[0]), second.assign_coords(crs=crs[1])],
    ):
        with pytest.raises(InputError, match="'B3' is not on the grid"):
            segment(bands, 3, stack=True)


def test_stack_aligns_flipped_transposed_and_rounded_grids(cube):
    rounded = cube[..., 2].assign_coords(x=cube.x.astype(np.float32))

    result = segment([cube[..., 0], cube[::-1, :, 1].T, rounded], 3, stack=True)

    assert_array_equal(result.labels, TRUTH)
    assert result.labels.x.equals(cube.x)


def test_scalar_band_coordinate_names_the_band(cube):
    bands = [cube.sel(band=name) for name in ("B2", "B3", "B4")]

    model = segment(bands, 3, stack=True).model

    assert model.summary_["columns"] == ["B2", "B3", "B4"]
    assert_array_equal(segment(bands[::-1], model, stack=True).labels, TRUTH)
    assert_array_equal(segment(bands[0], 3, "band").labels, TRUTH)
    assert_array_equal(segment(bands[0].to_dataset(name="sr"), 3).labels, TRUTH)


def test_dimensions_of_length_one_are_dropped_beyond_three(cube):
    dataset = cube.to_dataset("band").expand_dims(time=[0], depth=[0])

    assert_array_equal(segment(dataset, 3).labels, TRUTH)
