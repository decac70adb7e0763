"""Images: accuracy under noise, speed against other libraries, and a larger-than-memory raster."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import dask.array as da
import nibabel
import numpy as np
import rasterio
from PIL import Image
from sklearn.datasets import load_sample_image

from benchmarks.baselines import FIT_FUNCTIONS
from benchmarks.harness import (
    Options,
    Table,
    create_temp_directory,
    format_ratio,
    format_seconds,
    format_speedup,
    measure_best,
    measure_seconds,
)
from benchmarks.kmeans import get_kmeans_classes
from dfcm import segment
from tests.helpers import measure_command

RASTER_SIZE, TILE_SIZE = 20_000, 512


def _load_brain(directory: Path) -> list[np.ndarray]:
    names = ("brain_t1.nii.gz", "brain_tissue.nii.gz")
    return [np.asarray(nibabel.load(directory / name).dataobj) for name in names]


def make_photograph(height: int = 3000, width: int = 4000) -> np.ndarray:
    """Return scikit-learn's china.jpg, resized, with simulated sensor noise."""
    resized = Image.fromarray(load_sample_image("china.jpg")).resize((width, height))
    noise = np.random.default_rng(0).integers(-4, 5, (height, width, 3), np.int16)
    return (resized + noise).clip(0, 255).astype(np.uint8)


def measure_noise_accuracy(options: Options) -> Table:
    """Fraction of brain voxels with the correct tissue label, minimum over five noise seeds"""
    yield ["noise std", "plain FCM", "`--spatial auto`", "spatial weight"]
    if not options.brain_directory:
        return
    volume, tissue = _load_brain(options.brain_directory)
    for noise_std in (0, 10, 20, 30):
        accuracies = []
        for seed in range(5):
            noisy = volume + np.random.default_rng(seed).normal(0, noise_std, volume.shape)
            results = [segment(noisy, 3, mask=tissue, spatial=weight) for weight in (0, "auto")]
            accuracies.append([(result.labels == tissue)[tissue > 0].mean() for result in results])
        plain, spatial = np.min(accuracies, axis=0)
        weight = results[1].model.summary_["spatial"]
        yield [str(noise_std), f"{plain:.3f}", f"{spatial:.3f}", str(weight)]


def _compare_segmentation(
    image: np.ndarray, c: int, channel_axis: int | None, mask: np.ndarray | None
) -> list[str]:
    def flatten_pixels() -> np.ndarray:
        pixels = image if mask is None else image[mask]
        return pixels.reshape(-1, 3 if channel_axis else 1).astype(np.float32)

    def fit_kmeans(kmeans_class: type) -> np.ndarray:
        return kmeans_class(c, n_init=1, random_state=0).fit(flatten_pixels()).labels_

    dfcm_calls = [partial(segment, image, c, channel_axis, mask, weight) for weight in (0, "auto")]
    kmeans_calls = [partial(fit_kmeans, cls) for cls in get_kmeans_classes().values()]
    repeats = 3 if channel_axis else 15
    plain, spatial = measure_best(repeats, *dfcm_calls)
    kmeans = min(measure_best(repeats, *kmeans_calls))
    skfuzzy = measure_seconds(lambda: FIT_FUNCTIONS["scikit-fuzzy"](flatten_pixels(), c))
    times = map(format_seconds, (plain, spatial, skfuzzy, kmeans))
    ratios = map(format_ratio, (plain / kmeans, spatial / plain))
    return [str(c), *times, format_speedup(skfuzzy / plain), *ratios]


def measure_segmentation(options: Options) -> Table:
    """Time from an image array to its labels. The other libraries get the pixels as float32 rows"""
    header = ["image", "c", "dfcm", "with `spatial`", "scikit-fuzzy", "faster KMeans"]
    yield [*header, "speedup over scikit-fuzzy", "dfcm / KMeans", "spatial / plain"]
    yield ["12-megapixel photograph", *_compare_segmentation(make_photograph(), 6, -1, None)]
    if options.brain_directory:
        volume, tissue = _load_brain(options.brain_directory)
        yield ["brain, masked", *_compare_segmentation(volume, 3, None, tissue > 0)]
        yield ["brain, full volume", *_compare_segmentation(volume, 4, None, None)]


def write_raster(path: Path, size: int = RASTER_SIZE) -> Path:
    """Write four 16-bit bands of a repeated photograph plus noise, with nodata in one corner."""
    height, width = 4 * TILE_SIZE, 6 * TILE_SIZE
    rng, photo = np.random.default_rng(0), make_photograph(height, width).astype(np.uint16) * 30
    bands = np.moveaxis(np.dstack([photo, photo[::-1, :, 1]]), -1, 0) + 200
    profile = {"dtype": "uint16", "tiled": True, "blockxsize": TILE_SIZE, "blockysize": TILE_SIZE}
    profile |= {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 3e5, 0, -10, 5e6)}
    profile |= {"compress": "deflate", "predictor": 2, "zlevel": 1, "bigtiff": "yes", "nodata": 0}
    with rasterio.open(path, "w", "GTiff", size, size, 4, num_threads=2, **profile) as file:
        for _, window in file.block_windows(1):
            rows, columns = window.toslices()
            tile = bands[:, rows.start % height :, columns.start % width :]
            tile = tile[:, : window.height, : window.width]
            is_valid = np.add.outer(np.r_[rows], np.r_[columns]) > size // 4
            noise = rng.integers(30, size=tile.shape, dtype="u2")
            file.write((tile + noise) * is_valid, window=window)
    return path


def _iter_windows(file: rasterio.DatasetReader) -> Iterator[tuple[tuple[int, int], ...]]:
    height, width = TILE_SIZE, 4 * TILE_SIZE
    for top in range(0, file.height, height):
        for left in range(0, file.width, width):
            yield (top, min(top + height, file.height)), (left, min(left + width, file.width))


def _measure_rasterio_io(raster: Path, output: Path) -> float:
    """Return the time to read `raster` and to write copies of the results, on two threads."""
    with rasterio.Env(GDAL_CACHEMAX=2**25, GDAL_NUM_THREADS=2), rasterio.open(raster) as file:
        windows = list(_iter_windows(file))
        seconds = sum(measure_seconds(partial(file.read, window=window)) for window in windows)
        for path in output.glob("*.tif"):
            with rasterio.open(path) as result:
                predictor = result.tags(ns="IMAGE_STRUCTURE").get("PREDICTOR", 1)
                profile = result.profile | {"predictor": predictor, "zlevel": 1, "bigtiff": "yes"}
                copy = rasterio.open(output / "copy", "w", **profile)
                for window in windows:
                    values = result.read(window=window)
                    seconds += measure_seconds(partial(copy.write, values, window=window))
                seconds += measure_seconds(copy.close)
    return seconds


def measure_geotiff(options: Options) -> Table:
    """A 16-bit GeoTIFF of 20,000 x 20,000 x 4, c = 6, with `--memory-limit 1GB`"""
    yield ["options", "passes", "time", "peak resident memory", "rasterio I/O only", "time ratio"]
    with create_temp_directory(options, 25) as directory:
        raster, output = write_raster(directory / "scene.tif"), directory / "out"
        common = ["-c", 6, "--memory-limit", "1GB", "--scratch", directory, "-o", output]
        for flags in ("", "--format none", "--format none --spatial auto"):
            summary, seconds, peak = measure_command("fit", raster, *common, *flags.split())
            io_seconds = _measure_rasterio_io(raster, output)
            shutil.rmtree(output)
            yield [
                f"`{flags}`" if flags else "defaults",
                str(summary["n_iter"]),
                format_seconds(seconds),
                f"{peak} MB",
                format_seconds(io_seconds),
                format_ratio(seconds / io_seconds),
            ]


def _measure_input_types(photo: np.ndarray, directory: Path) -> Iterator[tuple[str, float]]:
    lazy, mask = da.from_array(photo, (1024, 1024, 3), name=False), photo[..., 1] > 60
    for name, call in {
        "array": partial(segment, photo, 5, -1),
        "array, with a mask and `spatial`": partial(segment, photo, 5, -1, mask, "auto"),
        "Dask array, labels computed": lambda: segment(lazy, 5, -1).labels.compute(),
    }.items():
        yield name, measure_best(2, call)[0]
    Image.fromarray(photo).save(directory / "a.jpg")
    Image.fromarray(photo).save(directory / "a.tif")
    volume = photo[..., 1].reshape(100, -1, 100)
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), directory / "a.nii.gz")
    (directory / "many").mkdir()
    for index, part in enumerate(photo.reshape(-1, 300, 400, 3)):
        Image.fromarray(part).save(directory / f"many/{index}.png", compress_level=1)
    output = directory / "out"
    for name, path in {
        "JPEG": "a.jpg",
        "TIFF in strips": "a.tif",
        "`.nii.gz`, one band": "a.nii.gz",
        "PNG files of 0.12 megapixels": "many",
    }.items():
        yield (
            name,
            measure_command("fit", directory / path, "-c", 5, "-o", output, "--overwrite")[1],
        )
    arguments = directory / "a.tif", "-o", directory / "new", "--format", "none"
    yield "`predict` on the TIFF, labels only", measure_command("predict", output, *arguments)[1]


def measure_scaling(options: Options) -> Table:
    """Time by image size, c = 5: `segment` on arrays, and the command including its output"""
    sizes = [(300, 400), (3000, 4000), (9000, 13_000)]
    yield ["input", *(f"{height * width / 1e6:.3g} megapixels" for height, width in sizes)]
    rows: dict[str, list[str]] = {}
    for size in sizes:
        with create_temp_directory(options, 6) as directory:
            for name, seconds in _measure_input_types(make_photograph(*size), directory):
                rows.setdefault(name, []).append(format_seconds(seconds))
    yield from ([name, *times] for name, times in rows.items())
