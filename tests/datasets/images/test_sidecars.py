"""Sidecar files of inputs and results, and failures to write results."""

import errno
import functools
import gzip
import http.server
import os
import resource
import zipfile

import fsspec
import numpy as np
import pytest
import rasterio
from numpy.testing import assert_array_equal
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS

from tests.datasets.images.test_files import (
    GEOREFERENCE,
    read_tiff,
    write_nifti,
    write_png,
    write_tiff,
)
from tests.helpers import generate_image
from tests.servers import HttpServer, serve_in_thread

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
IS_VALID = np.tri(20, 30, 15, bool)


@pytest.fixture(params=["aux.xml", "tfw"])
def scene(request, tmp_path):
    """A TIFF whose georeferencing and mask are only in sidecar files."""
    (directory := tmp_path / "in").mkdir()
    image, path = generate_image((20, 30), 1)[0][..., 0] * IS_VALID, directory / "scene.tif"
    if request.param == "aux.xml":
        return write_tiff(path, image, nodata=0, profile="baseline")
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False, GDAL_PAM_ENABLED=False):
        write_tiff(path, image, lambda x: x.write_mask(IS_VALID), profile="baseline", tfw="yes")
    return path


@pytest.fixture(params=["zip", "gzip", "fsspec", pytest.param("http", marks=pytest.mark.slow)])
def scene_url(request, scene, tmp_path):
    files = sorted(scene.parent.iterdir())
    if request.param == "zip":
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            for file in files:
                archive.write(file, f"data/{file.name.replace('.tfw', '.TFW')}")
        yield tmp_path / "a.zip"
    elif request.param == "gzip":
        scene.with_suffix(".tif.gz").write_bytes(gzip.compress(scene.read_bytes()))
        yield scene.with_suffix(".tif.gz")
    elif request.param == "fsspec":
        memory = fsspec.filesystem("memory")
        memory.pipe({f"/scenes/{file.name}": file.read_bytes() for file in files})
        yield "memory://scenes/scene.tif"
        memory.rm("/scenes", recursive=True)
    else:
        handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=scene.parent)
        with serve_in_thread(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)) as url:
            yield f"{url}/scene.tif?token=abc"


def test_sidecars_are_read_as_from_a_directory(dfcm, scene, scene_url, tmp_path):
    summary = dfcm.fit(scene_url, "-c", 3, "-o", tmp_path / "out")

    with rasterio.open(scene) as expected, rasterio.open(tmp_path / "out/clusters.tif") as labels:
        assert (labels.crs, labels.transform) == (expected.crs, GEOREFERENCE["transform"])
        assert_array_equal(labels.dataset_mask(), expected.dataset_mask())
    assert summary["n_rows"] == IS_VALID.sum() and not summary["warnings"]


@pytest.mark.slow
def test_server_that_ignores_the_file_name_has_no_sidecars(dfcm, tmp_path):
    with HttpServer().run() as web:
        web.content = write_tiff(tmp_path / "a.tif", generate_image((20, 30))[0]).read_bytes()

        assert dfcm.fit(f"{web.url}/a.tif", "-c", 3)["n_rows"] == 600


def test_overwrite_renames_stale_sidecars(dfcm, tmp_path):
    path, output = write_tiff(tmp_path / "a.tif", generate_image((40, 40))[0]), tmp_path / "out"
    dfcm.fit(path, "-c", 2, "-o", output)
    labels_path = output / "clusters.tif"
    write_tiff(output / "clusters.tif.ovr", read_tiff(labels_path)[::2, ::2])
    with rasterio.open(labels_path) as labels:
        assert labels.overviews(1) == [2] and labels.stats()[0].max == 2
    (output / "clusters.txt").write_text("notes")

    dfcm.fit(path, "-c", 3, "-o", output, "--overwrite")

    with rasterio.open(labels_path) as labels:
        assert labels.files == [str(labels_path)]
        assert labels.read(1, out_shape=(20, 20)).max() == 3
    assert len(list(output.glob("*.stale-*"))) == 2 and (output / "clusters.txt").exists()


def test_control_points_without_crs_are_written(dfcm, tmp_path):
    points = [GroundControlPoint(r, c, 10 + c, 50 - r) for r, c in ((0, 0), (0, 9), (9, 0))]
    image = generate_image((9, 9))[0]
    path = write_tiff(tmp_path / "a.tif", image, transform=None, crs=CRS(), gcps=points)

    dfcm.fit(path, "-c", 2, "-o", tmp_path / "out")

    for name in ("clusters.tif", "memberships.tif"):
        with rasterio.open(tmp_path / "out" / name) as dataset:
            written, crs = dataset.gcps
        assert [(p.x, p.y) for p in written] == [(10, 50), (19, 50), (10, 41)] and crs is None


@pytest.mark.parametrize(
    ("writer", "name", "flags", "failed_name"),
    [
        (write_tiff, "a.tif", [], "memberships.tif"),
        (write_tiff, "a.tif", ["--format", "none"], "clusters.tif"),
        (write_png, "a.png", ["--format", "none"], "clusters.png"),
        (write_nifti, "a.nii", ["--format", "none"], "clusters.nii.gz"),
    ],
)
def test_write_failure_names_the_file_and_the_cause(
    dfcm, tmp_path, writer, name, flags, failed_name
):
    noise = np.random.default_rng(0).integers(256, size=(200, 200), dtype="u1")
    path = writer(tmp_path / name, noise)
    dfcm.fit(path, "-c", 3, "-o", tmp_path / "fit", *flags)
    command = "predict", tmp_path / "fit", path, "-o", tmp_path / "out", *flags
    dfcm(*command)  # compiles the kernels, whose cache files would exceed the limit
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    resource.setrlimit(resource.RLIMIT_FSIZE, (5000 if flags else 50_000, limits[1]))
    try:
        error = dfcm.error(*command, "--overwrite", status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert f"{os.strerror(errno.EFBIG)}: '{tmp_path / 'out' / failed_name}'" in error
