"""Fits and predictions on PNG, JPEG, TIFF and NIfTI files."""

import base64
import gzip
import io
import json
import re
import shutil
import struct
import sys
import zlib

import nibabel
import numpy as np
import pandas as pd
import pytest
import rasterio
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps
from rasterio.control import GroundControlPoint
from rasterio.transform import Affine

from dfcm import FuzzyCMeans, segment
from tests.helpers import generate_image, read_directory

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
GEOREFERENCE = {"crs": "EPSG:32633", "transform": Affine(30, 0, 5e5, 0, -30, 4e6)}
TILES = {"tiled": True, "blockxsize": 16, "blockysize": 16, "compress": "deflate"}
AFFINE = np.array([[0, -2, 0, 90], [1.5, 0, 0, -120], [0, 0, 3, -70], [0, 0, 0, 1.0]])


def write_tiff(path, image, update=lambda file: None, **options):
    bands = np.moveaxis(np.atleast_3d(image), -1, 0)
    count, height, width = bands.shape
    options = {"dtype": bands.dtype, "photometric": "minisblack", **GEOREFERENCE, **options}
    with rasterio.open(path, "w", "GTiff", width, height, count, **options) as file:
        file.write(bands)
        update(file)
    return path


def read_tiff(path):
    with rasterio.open(path) as file:
        return np.moveaxis(file.read(), 0, -1).squeeze()


def write_png(path, image, **options):
    path.parent.mkdir(exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path


def write_nifti(path, volume, affine=AFFINE):
    nibabel.save(nibabel.Nifti1Image(volume, affine), path)
    return path


def read_labels(directory, name="clusters.png"):
    return np.asarray(Image.open(directory / name))


@pytest.mark.parametrize("layout", [TILES, {"blockysize": 3}])
@pytest.mark.parametrize("spatial", [0, 2])
@pytest.mark.slow
def test_geotiff_output_preserves_crs_and_transform(dfcm, tmp_path, small_windows, layout, spatial):
    image = generate_image((70, 53), 4, noise=20)[0].astype(np.uint16)
    image[:20, :33] = 999

    def set_metadata(file):
        file.scales, file.offsets = [0.5, 1, 2, 1], [0, -10, 0, 3]
        file.descriptions = "blue", "green", "red", "nir"

    path = write_tiff(tmp_path / "a.tif", image, set_metadata, nodata=999, **layout)
    out = tmp_path / "out"
    summary = dfcm.fit(path, "-c", 3, "-o", out, "--spatial", spatial, "--tol", 1e-9)

    values, mask = image * [0.5, 1, 2, 1] + [0, -10, 0, 3], image[..., 0] != 999
    expected = segment(values, 3, -1, mask, spatial, scale="auto", tol=1e-9)
    assert_allclose(summary["centers"], expected.model.cluster_centers_, 1e-6)
    assert (summary["n_pixels"], summary["n_rows_used"]) == (mask.size, mask.sum())
    assert_array_equal(read_tiff(out / "clusters.tif"), expected.labels)
    assert_allclose(read_tiff(out / "memberships.tif"), expected.memberships, atol=1e-5)
    for name in ("memberships.tif", "clusters.tif"):
        with rasterio.open(out / name) as file:
            assert (file.crs, file.transform) == tuple(GEOREFERENCE.values())
            assert file.profile["tiled"] and file.compression
            assert_array_equal(file.read_masks(1) > 0, mask)
    with rasterio.open(out / "clusters.tif") as file:
        assert len({file.colormap(1)[label] for label in range(4)}) == 4
    centers = pd.read_csv(out / "centers.csv")
    assert list(centers) == ["cluster", "label", "blue", "green", "red", "nir"]
    assert list(centers.label) == [1, 2, 3]


def test_tiff_alpha_mask_and_palette_are_applied(dfcm, tmp_path):
    (image, truth), is_valid = generate_image((30, 40)), np.arange(40) > np.arange(30)[:, None]
    alpha, colors = np.uint8(255) * is_valid, {0: (9, 9, 9), 1: (20, 9, 200), 2: (90, 200, 9)}
    colors[3] = (250, 90, 90)
    paths = [
        write_tiff(tmp_path / "a.tif", np.dstack([image, alpha]), photometric="rgb", alpha="yes"),
        write_tiff(tmp_path / "b.tif", image, lambda f: f.write_mask(is_valid), photometric="rgb"),
        write_tiff(
            tmp_path / "c.tif",
            (truth * is_valid).astype(np.uint8),
            lambda file: file.write_colormap(1, colors),
            photometric="palette",
            nodata=0,
        ),
    ]
    for path in paths:
        summary = dfcm.fit(path, "-c", 3, "-o", tmp_path / path.stem)

        assert (summary["columns"], summary["scale"]) == (["red", "green", "blue"], "none")
        assert_array_equal(read_tiff(tmp_path / path.stem / "clusters.tif"), truth * is_valid)
    assert_allclose(summary["centers"], [colors[k] for k in (1, 2, 3)])


def test_ground_control_points_are_preserved(dfcm, tmp_path):
    points = [GroundControlPoint(r, c, 10 + c, 50 - r) for r, c in ((0, 0), (0, 9), (9, 0))]
    path = write_tiff(tmp_path / "a.tif", generate_image((9, 9))[0], transform=None, gcps=points)

    dfcm.fit(path, "-c", 2, "-o", tmp_path / "out")

    with rasterio.open(tmp_path / "out/clusters.tif") as file:
        assert [(p.x, p.y) for p in file.gcps[0]] == [(10, 50), (19, 50), (10, 41)]
        assert file.gcps[1] == GEOREFERENCE["crs"]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(dfcm, tmp_path, orientation, small_windows):
    (exif := Image.Exif())[0x0112] = orientation
    suffix = ("png", "JPG")[orientation % 2]
    path = write_png(tmp_path / f"a.{suffix}", generate_image((40, 56))[0], exif=exif)

    dfcm.fit(path, "-c", 3, "-o", out := tmp_path / "out")

    expected = segment(np.asarray(ImageOps.exif_transpose(Image.open(path))), 3, -1)
    assert_array_equal(read_labels(out), expected.labels)
    assert_allclose(read_tiff(out / "memberships.tif"), expected.memberships, atol=1e-6)
    assert Image.open(out / "clusters.png").mode == "P"


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "I;16", "CMYK", "1"])
def test_pillow_modes_are_decoded_to_colors(dfcm, tmp_path, mode):
    image, truth = generate_image((30, 40), noise=0)
    gray, options, is_transparent = image[..., 0], {}, np.zeros(truth.shape, bool)
    picture, levels = Image.fromarray(image), np.unique(image.reshape(-1, 3), axis=0)
    if mode in ("L", "LA", "I;16"):
        unit = np.uint16(257) if mode == "I;16" else np.uint8(1)
        picture, levels = Image.fromarray(gray * unit), levels[:, :1] * unit
    elif mode == "1":
        truth, levels = (truth > 1) + 1, np.array([[0], [255]])
        picture = Image.fromarray(truth > 1)
    elif mode == "P":
        is_transparent[:5] = True
        picture = Image.fromarray(np.where(is_transparent, 0, 4 - truth).astype(np.uint8))
        picture.putpalette([1, 2, 3, *levels[::-1].ravel()])
        options = {"transparency": 0}
    if mode.endswith("A"):
        is_transparent[:, :7] = True
        picture.putalpha(Image.fromarray(np.uint8(200) * ~is_transparent))
    name = "a.jpg" if mode == "CMYK" else "a.png"
    path = write_png(tmp_path / name, picture.convert(mode), quality=100, subsampling=0, **options)

    summary = dfcm.fit(path, "-c", len(levels), "-o", tmp_path / "out", "--format", "none")

    assert_allclose(summary["centers"], levels, atol=1)
    assert_array_equal(read_labels(tmp_path / "out"), truth * ~is_transparent)
    assert not (tmp_path / "out/memberships.tif").exists()


@pytest.mark.parametrize(("name", "n_bands"), [("a.nii.gz", 1), ("a.nii", 1), ("a.nii", 2)])
@pytest.mark.slow
def test_nifti_output_preserves_affine(dfcm, tmp_path, small_windows, name, n_bands):
    volume, out = generate_image((14, 17, 11), n_bands, noise=15)[0], tmp_path / "out"
    mask = np.ones(volume.shape[:3], np.uint8)
    mask[:4, :, 3:] = 0
    saved = nibabel.Nifti1Image(volume.squeeze().astype(">i2"), AFFINE, dtype=np.int16)
    saved.header.set_slope_inter(0.25, -3)
    saved.header["descrip"] = b"a patient's name"
    nibabel.save(saved, tmp_path / name)
    flags = "--mask", write_nifti(tmp_path / "mask.nii.gz", mask), "--spatial", 1, "--tol", 1e-9

    summary = dfcm.fit(tmp_path / name, "-c", 3, "-o", out, *flags)

    expected = segment(volume * 0.25 - 3, 3, -1, mask, 1, scale="auto", tol=1e-9)
    labels, memberships = (nibabel.load(out / f"{k}.nii.gz") for k in ("clusters", "memberships"))
    assert_allclose(summary["centers"], expected.model.cluster_centers_, 1e-6)
    assert_array_equal(labels.dataobj, expected.labels)
    assert_allclose(memberships.dataobj, np.nan_to_num(expected.memberships), atol=1e-5)
    for output in (labels, memberships):
        assert_allclose(output.affine, AFFINE)
        assert output.header.get_zooms()[:3] == (1.5, 2, 3) and not output.header["descrip"]
    assert (out / "clusters.lut").read_text().splitlines()[0] == "1 0.000 0.447 0.698 cluster 0"


def test_several_images_share_one_model(dfcm, tmp_path):
    generated = [generate_image((20 + 9 * k, 30), seed=k) for k in range(3)]
    for name, (image, _) in zip(("x/a.png", "y/a.png", "y/b.png"), generated, strict=True):
        (tmp_path / "in").mkdir(exist_ok=True)
        write_png(tmp_path / "in" / name, image)
    out = tmp_path / "in/out"

    for flags in ((), ("--overwrite",)):  # the second fit finds results in its input
        summary = dfcm.fit(tmp_path / "in", "-c", 3, "-o", out, *flags)

        flat = FuzzyCMeans(3).fit(np.vstack([image.reshape(-1, 3) for image, _ in generated]))
        assert_allclose(summary["centers"], flat.cluster_centers_, atol=1e-6)
        for name, (_, truth) in zip(("x_a", "y_a", "y_b"), generated, strict=True):
            assert_array_equal(read_labels(out, f"{name}_clusters.png"), truth)
    dfcm.fit(tmp_path / "in/y/b.png", "-c", 3, "-o", out, "--overwrite")
    expected = ["centers.csv", "clusters.png", "digest.json", "memberships.tif", "model.json"]
    assert sorted(read_directory(out)) == expected


@pytest.mark.slow
def test_stack_equals_multiband_image_and_predicts(dfcm, tmp_path):
    (image, _), (new, truth) = generate_image((30, 30)), generate_image((25, 40), seed=3)
    bands = [write_tiff(tmp_path / f"B{k}.tif", image[..., k]) for k in range(3)]
    new_bands = [write_tiff(tmp_path / f"new{k}.tif", new[..., k]) for k in range(3)]
    reference = dfcm.fit(write_tiff(tmp_path / "whole.tif", image), "-c", 3, "--spatial", 0.3)

    summary = dfcm.fit(*bands, "--stack", "-c", 3, "-o", fit := tmp_path / "fit", "--spatial", 0.3)
    result = dfcm.json("predict", fit, *new_bands, "-o", tmp_path / "new")

    assert (summary["columns"], summary["centers"]) == (["B0", "B1", "B2"], reference["centers"])
    assert_array_equal(read_tiff(tmp_path / "new/clusters.tif"), truth)
    assert result["sizes"] == np.bincount(truth.ravel())[1:].tolist()
    dfcm("predict", fit, *bands[::-1], "-o", tmp_path / "prediction")  # bands are matched by name
    for name in ("clusters.tif", "memberships.tif"):
        assert_allclose(read_tiff(tmp_path / "prediction" / name), read_tiff(fit / name), atol=1e-6)
    error = dfcm.error("predict", fit, *bands[:2], "-o", tmp_path / "few")
    assert "has 2 bands, but the model was fitted on 3 bands" in error


def test_band_selection_in_fit_predict_and_inspect(dfcm, tmp_path):
    image = generate_image((30, 30), 4)[0]
    image[:3] = 0
    path = write_tiff(tmp_path / "a.tif", image, nodata=0)

    result = dfcm.json("inspect", path, "--exclude", "band_2")
    summary = dfcm.fit(path, "-c", 3, "--exclude", "band_2", "-o", tmp_path / "fit")

    assert result["columns"] == summary["columns"] == ["band_1", "band_3", "band_4"]
    assert (result["n_rows"], result["reading"]["system"]) == (810, "EPSG:32633")
    assert result["roles"][0]["values"] == f"{image[3:, :, 0].min()} to {image[..., 0].max()}"
    assert "810 pixels in use, 3 features" in dfcm("inspect", path, "--exclude", "band_2").out
    prediction = dfcm.json("predict", tmp_path / "fit", path, "-o", tmp_path / "new")
    assert prediction["sizes"] == summary["sizes"]


def test_mismatched_grids_are_rejected(dfcm, tmp_path):
    image = generate_image((20, 30))[0]
    path, band = write_tiff(tmp_path / "a.tif", image), image[..., 0]
    shifted = GEOREFERENCE["transform"] @ Affine.translation(1, 0)
    others = {
        "has the shape 30 x 20, but": write_tiff(tmp_path / "b.tif", band.T),
        "another coordinate system": write_tiff(tmp_path / "c.tif", band, crs="EPSG:32634"),
        "another origin": write_tiff(tmp_path / "d.tif", band, transform=shifted),
    }
    for message, other in others.items():
        assert message in dfcm.error("fit", path, "-c", 2, "--mask", other)
        assert message in dfcm.error("fit", path, other, "-c", 2, "--stack")
    assert "give --stack" in dfcm.error("fit", path, other, "-c", 2)
    flipped = write_nifti(tmp_path / "b.nii", image, AFFINE * [-1, 1, 1, 1])
    volume = write_nifti(tmp_path / "a.nii", image)
    assert "orientation" in dfcm.error("fit", volume, "-c", 2, "--mask", flipped)
    assert dfcm.fit(path, "-c", 2, "--mask", write_png(tmp_path / "m.png", band > 100))


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.nii", "a.nii.gz"])
@pytest.mark.parametrize("fraction", [0, 0.002, 0.7])
def test_truncated_image_error_names_the_file(dfcm, tmp_path, name, fraction):
    writer = {"a.t": write_tiff, "a.n": write_nifti}.get(name[:3], write_png)
    path = writer(tmp_path / name, generate_image((80, 80), noise=20)[0])
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])

    error = dfcm.error("fit", path, "-c", 3, "-o", tmp_path / "out")

    assert f"{name} cannot be read; it may be truncated" in error
    assert not (tmp_path / "out").exists()


def test_oversized_image_is_rejected_from_its_header(dfcm, tmp_path):
    content = bytearray(write_png(tmp_path / "a.png", generate_image((8, 8))[0]).read_bytes())
    content[16:24] = struct.pack(">II", 60_000, 60_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    (header := nibabel.Nifti1Header()).set_data_shape((2000, 2000, 2000))
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(999)))

    for name, hint in (("a.png", "tiled TIFF"), ("a.nii.gz", "Decompress")):
        error = dfcm.error("fit", tmp_path / name, "-c", 3)
        assert "past the limit of 4 GiB" in error and hint in error


def test_inapplicable_options_and_inputs_are_rejected(dfcm, tmp_path, write, monkeypatch):
    picture, table = Image.fromarray(generate_image((20, 20))[0]), write("a,b\n1,2\n3,4\n5,7\n")
    path = write_png(tmp_path / "a.png", picture)
    pages = write_png(tmp_path / "b.tif", picture, save_all=True, append_images=[picture])

    assert "--format csv applies to tables" in dfcm.error("fit", path, "-c", 2, "--format", "csv")
    assert "--keep applies to tables" in dfcm.error("fit", path, "-c", 2, "--keep", "all")
    assert "--spatial applies to images" in dfcm.error("fit", table, "-c", 2, "--spatial", 1)
    assert "is not an image" in dfcm.error("fit", path, table, "-c", 2)
    assert "has 2 pages" in dfcm.error("fit", pages, "-c", 2)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert "the extra `images`" in dfcm.error("fit", path, "-c", 2, "-o", tmp_path / "out")


@pytest.mark.slow
def test_report_shows_image_labels_and_uncertainty(dfcm, tmp_path, small_windows):
    image, truth = generate_image((40, 1000))
    path = write_tiff(tmp_path / "<b>.tif", image, photometric="rgb", **TILES)
    out = tmp_path / "out"
    mask = write_tiff(tmp_path / "mask.tif", (truth != 2).astype(np.uint8))
    dfcm.fit(path, "-c", 2, "-o", out, "--mask", mask)

    dfcm("report", out)

    page = (out / "report.html").read_text()
    encoded = re.findall(r'<img src="data:image/png;base64,(.*?)"', page)
    images = (Image.open(io.BytesIO(base64.b64decode(text))) for text in encoded)
    pixels, labels, uncertainty = map(np.asarray, images)
    is_valid = truth[::3, ::3] != 2
    assert_array_equal(pixels[..., 3] > 0, is_valid)
    assert_array_equal(pixels[is_valid][:, :3], image[::3, ::3][is_valid])
    assert_array_equal(labels[..., 2] == 0xB2, truth[::3, ::3] == 1)
    assert uncertainty[is_valid][:, :3].max() < 40 and "<b>.tif" not in page
    dfcm("report", out, "--no-rows")
    assert "<img" not in (out / "report.html").read_text()


@pytest.mark.slow
def test_interrupted_image_fit_resumes(dfcm, tmp_path, monkeypatch):
    path = write_tiff(tmp_path / "a.tif", generate_image((300, 300), noise=40)[0])
    mask = write_tiff(tmp_path / "mask.tif", np.tri(300, k=200, dtype=np.uint8))
    command = path, "-c", 3, "--spatial", "auto", "--mask", mask, "--tol", 1e-9, "-o"
    reference = dfcm.fit(*command, tmp_path / "whole")

    def interrupt(self, state):
        if state.n_iter == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("dfcm.cli.progress.Progress.on_pass", interrupt)
        dfcm("fit", *command, out := tmp_path / "out", status=1)
    shutil.copytree(out, tmp_path / "copy")
    printed = dfcm("fit", *command, out, "--resume", "--json")

    assert "Resuming after pass 2" in printed.err
    assert_allclose(json.loads(printed.out)["centers"], reference["centers"], 1e-8)
    assert_array_equal(read_tiff(out / "clusters.tif"), read_tiff(tmp_path / "whole/clusters.tif"))
    write_tiff(mask, np.tri(300, k=100, dtype=np.uint8))
    assert "input has changed" in dfcm.error("fit", *command, tmp_path / "copy", "--resume")


def test_segment_reads_files_lazily(tmp_path, small_windows):
    image, truth = generate_image((50, 45))
    mask = write_png(tmp_path / "mask.png", np.tri(50, 45, 20, bool))

    result = segment(write_tiff(tmp_path / "a.tif", image, **TILES), 3, mask=mask)

    assert result.labels.npartitions > 4
    assert_array_equal(result.labels.compute(), truth * np.tri(50, 45, 20))


@pytest.mark.slow
def test_no_drift_warning_on_training_images(dfcm, tmp_path):
    ramp = np.add.outer(np.arange(40), np.arange(40)).astype(np.uint8)
    for k in range(150):
        write_png(tmp_path / f"in/{k}.png", ramp + k % 3)
    write_png(tmp_path / "in/mask.png", ramp > 5)
    flags = tmp_path / "in", "--mask", tmp_path / "in/../in/mask.png", "--format", "none", "-o"

    assert dfcm.fit(*flags, tmp_path / "fit", "-c", 2)["n_files"] == 150
    assert not dfcm.json("predict", tmp_path / "fit", *flags, tmp_path / "new")["warnings"]


def test_reordered_bands_are_matched_or_rejected(dfcm, tmp_path):
    image = generate_image((20, 20))[0]

    def write_bands(*names):
        def describe(file):
            file.descriptions = names

        selected = image[..., [int(name[1]) for name in names]]
        return write_tiff(tmp_path / f"{names[0]}.tif", selected, describe)

    fit = dfcm.fit(write_bands("B0", "B1"), "-c", 3, "-o", model := tmp_path / "fit")

    result = dfcm.json("predict", model, write_bands("b1", "b0"), "-o", tmp_path / "a")
    error = dfcm.error("predict", model, write_bands("B1", "B2"), "-o", tmp_path / "b")
    assert result["objective"] == pytest.approx(fit["objective"]) and "another position" in error
    assert segment(image[..., :2], 3, -1, init=model).model.summary_["sizes"] == fit["sizes"]


def test_metadata_files_next_to_rasters_are_skipped(dfcm, write, tmp_path):
    write("GROUP = L1_METADATA_FILE", "in/MTL.txt"), write("BM", "in/other.bmp")
    write_tiff(tmp_path / "in/scene.tif", generate_image((20, 20))[0])

    summary = dfcm.fit(tmp_path / "in", "-c", 3)

    assert summary["n_pixels"] == 400 and re.search("other.bmp.*MTL.txt", summary["warnings"][0])
