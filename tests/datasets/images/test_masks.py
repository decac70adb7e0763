"""Which pixels and bands are used, compared with rasterio, nibabel and Pillow."""

import dask.array as da
import nibabel
import numpy as np
import pytest
import rasterio
import xarray as xr
from numpy.lib.recfunctions import unstructured_to_structured
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.ndimage import uniform_filter

from dfcm import InputError, load, segment
from tests.datasets.images.test_files import AFFINE, write_nifti, write_png, write_tiff
from tests.helpers import generate_image

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
SHAPE = (30, 40)
IS_VALID = np.tri(*SHAPE, 20, bool)
PRIMARIES = np.array([[0, 0, 0], [0, 0, 255], [0, 255, 0], [255, 0, 0]], np.uint8)
RGB = {"photometric": "rgb"}


def compute_labels(image, *arguments, **options):
    return np.asarray(segment(image, 3, *arguments, **options).labels)


def read_dataset_mask(path):
    with rasterio.open(path) as dataset:
        return dataset.dataset_mask() > 0


def write_default_tiff(path, image, **options):
    """With GDAL's default color interpretation, which tags a fourth 8-bit band as alpha."""
    bands = np.moveaxis(image, -1, 0)
    shape = bands.shape[::-1]
    with rasterio.open(path, "w", "GTiff", *shape, dtype=bands.dtype, **options) as dataset:
        dataset.write(bands)
        assert dataset.colorinterp[-1].name == "alpha"
    return path


@pytest.mark.parametrize("infrared", ["noisy", "piecewise constant", "saturated"])
def test_infrared_tagged_as_alpha_is_a_feature(dfcm, tmp_path, infrared):
    image, truth = generate_image(SHAPE, 4, noise=4 * (infrared != "piecewise constant"))
    image[truth == 3, 3] = 0
    image[:20, :, 3] |= np.uint8(255 * (infrared == "saturated"))
    path = write_default_tiff(tmp_path / "a.tif", image)

    summary = dfcm.fit(path, "-c", 3)

    expected = dfcm.fit(write_tiff(tmp_path / "b.tif", image), "-c", 3)
    assert (summary["columns"], summary["centers"]) == (expected["columns"], expected["centers"])
    assert summary["n_rows_used"] == truth.size and "tagged as alpha" in summary["warnings"][0]


def test_alpha_is_data_in_all_tiles_if_it_is_in_one(dfcm, tmp_path):
    image = generate_image(SHAPE, 4)[0]
    land = write_default_tiff(tmp_path / "land.tif", image)
    water = write_default_tiff(tmp_path / "water.tif", image * np.uint8([1, 1, 1, 0]))

    summary = dfcm.fit(water, land, "-c", 3, "-o", tmp_path / "fit")
    prediction = dfcm.json("predict", tmp_path / "fit", water, "-o", tmp_path / "new")

    assert (len(summary["columns"]), summary["n_rows_used"]) == (4, 2400)
    assert prediction["n_rows_used"] == 1200


def test_rgb_model_predicts_on_rgb_with_infrared(tmp_path):
    image, truth = generate_image(SHAPE, 4)
    model = segment(write_png(tmp_path / "a.png", image[..., :3]), 3).model

    result = segment(write_default_tiff(tmp_path / "a.tif", image), model)

    assert_array_equal(result.labels, truth)


def test_model_without_the_alpha_band_still_predicts(tmp_path):
    image, truth = generate_image(SHAPE, 2)
    path = write_tiff(tmp_path / "a.tif", image, alpha="yes")

    assert_array_equal(segment(path, segment(image[..., 0], 3).model).labels, truth)


@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_columns_selects_an_alpha_mask_as_a_feature(dfcm, tmp_path, suffix):
    image = np.dstack([generate_image(SHAPE)[0], IS_VALID * np.uint8(255)])
    path = (write_default_tiff if suffix == "tif" else write_png)(tmp_path / f"a.{suffix}", image)

    for columns in (["red", "alpha"], ["band_1", "band_4"]):
        flags = "--columns", ",".join(columns), "-o", tmp_path / columns[0]
        summary = dfcm.fit(path, "-c", 3, *flags)

        assert (summary["columns"], summary["n_rows_used"]) == (columns, IS_VALID.size)
        assert_array_equal(segment(path, load(tmp_path / columns[0])).labels > 0, True)
    assert "has no band 'nir'" in dfcm.error("fit", path, "-c", 3, "--columns", "nir")


def set_nodata_values(dataset):
    dataset.update_tags(NODATA_VALUES="0 0 0")


def write_mask_band(dataset):
    dataset.write_mask(np.tri(*SHAPE, 30, bool))


@pytest.mark.parametrize(
    ("dtype", "update", "options"),
    [
        ("uint8", None, {"nodata": 0, **RGB}),
        ("uint8", None, {"nodata": 0}),
        ("uint16", None, {"nodata": 0, **RGB}),
        ("uint8", set_nodata_values, RGB),
        ("int16", set_nodata_values, {}),
        ("uint8", write_mask_band, {"nodata": 0, **RGB}),
    ],
)
def test_primary_colors_follow_dataset_mask(tmp_path, dtype, update, options):
    image = PRIMARIES[generate_image(SHAPE)[1] * IS_VALID].astype(dtype)
    path = write_tiff(tmp_path / "a.tif", image, update or (lambda _: None), **options)

    result = segment(path, 3 + (update is write_mask_band))

    assert_array_equal(result.labels > 0, is_valid := read_dataset_mask(path))
    expected_centers = np.unique(image[is_valid], axis=0)
    assert_array_equal(np.unique(result.model.cluster_centers_.round(), axis=0), expected_centers)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NodataShadowWarning")
@pytest.mark.parametrize(("feather", "nodata"), [(1, None), (5, None), (1, 0)])
def test_alpha_mask_follows_dataset_mask(tmp_path, feather, nodata):
    image = generate_image(SHAPE)[0]
    image[-1] = 0
    alpha = uniform_filter(IS_VALID * 255.0, feather).round().astype(np.uint8)
    path = write_default_tiff(tmp_path / "a.tif", np.dstack([image, alpha]), nodata=nodata)

    result = segment(path, 3)

    assert result.model.summary_["columns"] == ["red", "green", "blue"]
    assert_array_equal(result.labels > 0, read_dataset_mask(path))


@pytest.mark.parametrize(("dtype", "nodata"), [("int16", -9999), ("float32", -3.402823e38)])
@pytest.mark.filterwarnings("ignore::dfcm.DfcmWarning")
def test_nodata_in_one_measurement_band_is_a_missing_value(tmp_path, dtype, nodata):
    image = generate_image(SHAPE)[0].astype(dtype)
    image[~IS_VALID, 1] = nodata if dtype == "int16" else np.finfo(dtype).min
    path = write_tiff(tmp_path / "a.tif", image, nodata=nodata)

    with rasterio.open(path) as dataset:
        assert_array_equal(dataset.read_masks().all(axis=0), IS_VALID)
    assert_array_equal(compute_labels(path) > 0, IS_VALID)
    assert compute_labels(path, missing="partial").all()


def test_mask_file_with_a_band_for_each_band(tmp_path):
    path = write_tiff(tmp_path / "a.tif", generate_image(SHAPE, 2)[0])
    masks = np.dstack([IS_VALID, np.tri(*SHAPE, 25, bool)]) * np.uint8(255)
    flags = {"INTERNAL_MASK_FLAGS_1": 0, "INTERNAL_MASK_FLAGS_2": 0}
    write_tiff(tmp_path / "a.tif.msk", masks, lambda dataset: dataset.update_tags(**flags))

    assert_array_equal(compute_labels(path, missing="partial") > 0, masks.any(axis=-1))


def test_nodata_argument_and_fill_value_keep_primary_colors():
    expected = generate_image(SHAPE)[1] * IS_VALID
    image = PRIMARIES[expected]
    array = xr.DataArray(image, dims=("y", "x", "band"), attrs={"_FillValue": 0, "add_offset": 0})

    assert_array_equal(compute_labels(image, -1, nodata=0) > 0, IS_VALID)
    assert_array_equal(compute_labels(array, "band") > 0, IS_VALID)
    assert_array_equal(compute_labels(array.chunk(x=15), "band") > 0, IS_VALID)


@pytest.mark.parametrize("colors", [[(255, 255, 255), (0, 0, 0)], [(0, 0, 255), (255, 0, 0)]])
def test_palette_mask_uses_stored_values(tmp_path, colors):
    path, stored = (
        write_tiff(tmp_path / "a.tif", generate_image(SHAPE)[0]),
        IS_VALID.astype(np.uint8),
    )
    (picture := Image.fromarray(stored)).putpalette(np.ravel(colors).tolist())

    def write_colors(dataset):
        dataset.write_colormap(1, dict(enumerate(colors)))

    for mask in (
        write_png(tmp_path / "mask.png", picture),
        write_tiff(tmp_path / "mask.tif", stored, write_colors, photometric="palette"),
    ):
        assert_array_equal(compute_labels(path, mask=mask) > 0, IS_VALID)


def test_na_values_match_scaled_nifti_values(dfcm, tmp_path):
    stored = generate_image((10, 12, 8), 1)[0][..., 0].astype(np.int16)
    stored[:3], stored[3] = 300, 0
    (volume := nibabel.Nifti1Image(stored, AFFINE)).header.set_slope_inter(0.1, -30)
    nibabel.save(volume, path := tmp_path / "a.nii")

    dfcm.fit(path, "-c", 3, "--na-values", 0, "-o", tmp_path / "out")

    labels = nibabel.load(tmp_path / "out/clusters.nii.gz").get_fdata()
    assert_array_equal(labels > 0, np.abs(nibabel.load(path).get_fdata()) > 1e-4)
    assert not labels[:3].any() and labels[3:].all()


def test_zero_is_matched_after_nibabel_chose_the_scaling(tmp_path):
    values = generate_image((10, 12, 8), 1)[0][..., 0] - 90.3
    values[:3] = 0
    nibabel.save(nibabel.Nifti1Image(values, AFFINE, dtype=np.int16), path := tmp_path / "a.nii")

    assert nibabel.load(path).get_fdata().all()
    assert_array_equal(compute_labels(path, nodata=0) > 0, values != 0)
    assert_array_equal(compute_labels(path, mask=path) > 0, values != 0)


@pytest.mark.parametrize("sentinel", [300, 0])
def test_na_values_match_stored_and_scaled_tiff_values(tmp_path, sentinel):
    def set_scaling(dataset):
        dataset.scales, dataset.offsets = [0.1], [-30]

    stored = np.where(IS_VALID, generate_image(SHAPE, 1)[0][..., 0], np.int16(300))
    path = write_tiff(tmp_path / "a.tif", stored, set_scaling)

    assert_array_equal(compute_labels(path, nodata=sentinel) > 0, IS_VALID)


def test_rgba_nifti_is_masked_by_alpha(tmp_path):
    image, truth = generate_image((10, 12, 8))
    is_valid = np.indices(truth.shape)[0] > 2
    channels = np.concatenate([image, is_valid[..., None] * np.uint8(255)], axis=-1)
    voxels = unstructured_to_structured(channels, names=list("RGBA"))

    assert_array_equal(compute_labels(write_nifti(tmp_path / "a.nii", voxels)), truth * is_valid)
    with pytest.raises(InputError, match="has 2 RGB volumes"):
        segment(write_nifti(tmp_path / "b.nii", np.stack([voxels] * 2, axis=-1)), 3)


@pytest.mark.slow
def test_masked_arrays_in_a_list_keep_their_masks():
    image, truth = generate_image(SHAPE)
    bands = [np.ma.array(band, mask=~IS_VALID) for band in np.moveaxis(image, -1, 0)]
    lazy_bands = [da.from_array(band, 16, asarray=False) for band in bands]

    assert_array_equal(compute_labels(bands, stack=True), truth * IS_VALID)
    assert_array_equal(compute_labels(bands, 0), truth * IS_VALID)
    assert_array_equal(compute_labels(lazy_bands, stack=True, spatial=0.1), truth * IS_VALID)


@pytest.mark.parametrize("layout", ["RGB", "RGB with nodata", "RGBA", "LA"])
def test_png_keeps_16_bits(tmp_path, layout):
    color_count, has_alpha = (1 if layout == "LA" else 3), layout.endswith("A")
    image = np.atleast_3d(generate_image(SHAPE, color_count)[0]) + np.uint16(1024)  # one high byte
    if has_alpha:
        stored = np.dstack([image, IS_VALID * np.uint16(100)])
    else:
        stored = image = image * IS_VALID[..., None]
    path, bands = tmp_path / "a.png", np.moveaxis(stored, -1, 0)
    options = {"dtype": "uint16", "nodata": 0 if "nodata" in layout else None}
    with rasterio.open(path, "w", "PNG", *bands.shape[::-1], **options) as dataset:
        dataset.write(bands)

    result = segment(path, 3)

    expected = segment(image, 3, -1, read_dataset_mask(path))
    assert_allclose(result.model.cluster_centers_, expected.model.cluster_centers_, 1e-6)
    assert_array_equal(result.labels, expected.labels)


def test_color_png_is_scaled_to_the_depth_of_the_model(dfcm, tmp_path):
    image, truth = generate_image(SHAPE)
    Image.fromarray(image).save(narrow := tmp_path / "narrow.png")
    bands = np.moveaxis(image, -1, 0) * np.uint16(257)
    wide = tmp_path / "wide.png"
    with rasterio.open(wide, "w", "PNG", *bands.shape[::-1], dtype="uint16") as dataset:
        dataset.write(bands)

    for fitted_on, applied_to in ((narrow, wide), (wide, narrow)):
        assert_array_equal(segment(applied_to, segment(fitted_on, 3).model).labels, truth)
    assert dfcm.fit(narrow, wide, "-c", 3)["sizes"] == list(2 * np.bincount(truth.ravel())[1:])


def test_animated_png_is_rejected(dfcm, tmp_path):
    first, second = (Image.fromarray(generate_image(SHAPE, seed=seed)[0]) for seed in (0, 1))
    path = write_png(tmp_path / "a.png", first, save_all=True, append_images=[second])

    assert "a.png is animated, with 2 frames" in dfcm.error("fit", path, "-c", 3)
    with Image.open(path) as picture, pytest.raises(InputError, match="has 2 frames"):
        segment(picture, 3, -1)
