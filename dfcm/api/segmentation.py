"""`segment`: clustering the pixels of an image."""

import functools
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from dfcm.api.estimator import FuzzyCMeans
from dfcm.api.inputs import list_paths
from dfcm.api.parameters import FitSetup
from dfcm.datasets.arrays.input import Data
from dfcm.datasets.images.arrays import ArrayImage
from dfcm.datasets.images.bands import Bands
from dfcm.datasets.images.input import ImageInput
from dfcm.datasets.images.scene import Scene
from dfcm.datasets.images.xarrays import XarrayImage, is_xarray, stack_data_arrays
from dfcm.datasets.paths import open_input
from dfcm.errors import DfcmWarning, InputError
from dfcm.execution import Engine
from dfcm.prediction.fitted_model import FittedModel
from dfcm.prediction.pixels import WindowAssembler
from dfcm.prediction.predictor import AssignedBatches, Sink


@dataclass(frozen=True)
class Segmentation:
    """The result of `segment`. The arrays are NumPy, Dask or xarray, according to the image.

    Attributes
    ----------
    labels : array of the image's shape, without the channel axis
        The cluster index plus 1, or 0 for a pixel that is masked or has no value.
    memberships : float32 array of shape (*labels.shape, n_clusters)
        NaN where the label is 0.
    model : FuzzyCMeans
        The fitted estimator.
    """

    labels: Data
    memberships: Data
    model: FuzzyCMeans


def _assemble_block(assembler: WindowAssembler, batches: AssignedBatches, index: int) -> Data:
    window = assembler(batches, index)
    return np.moveaxis(window.memberships, 0, -1) if assembler.has_memberships else window.labels


def _predict_lazily(fitted: FittedModel, data: ImageInput) -> dict[str, Data]:
    """Return the labels and the memberships as Dask arrays with one block for each window."""
    width, shape, chunks = fitted.model.n_memberships, data.scenes[0].shape, data.window_shapes[0]
    dataset, predictor = data.load(Engine(), width).dataset, fitted.build_predictor()

    def build_array(name: str, *layout: Any) -> Data:
        assemblers = data.build_assemblers(fitted.model, has_memberships := name == "memberships")
        consumers = (functools.partial(_assemble_block, each) for each in assemblers)
        sinks = [Sink(consume, memberships=has_memberships) for consume in consumers]
        return predictor.run_lazily(dataset, name, sinks, *layout)

    labels = build_array("labels", shape, chunks, np.min_scalar_type(width))
    memberships = build_array("memberships", (*shape, width), (*chunks, width), np.dtype("float32"))
    return {"labels": labels, "memberships": memberships}


def _convert_to_array(value: Data) -> Data:
    """Convert nested lists to an array, keeping the masks that `np.asarray` would drop."""
    if not isinstance(value, list | tuple):
        return value if hasattr(value, "dask") else np.asanyarray(value)
    if not value or np.isscalar(value[0]):
        return np.asarray(value)
    arrays = list(map(_convert_to_array, value))
    if len({array.shape for array in arrays}) > 1:
        raise InputError("The arrays in a list must have one shape.")
    if any(hasattr(array, "dask") for array in arrays):
        return np.stack(arrays)
    return (np.ma.stack if any(map(np.ma.is_masked, arrays)) else np.stack)(arrays)


def _stack_bands(bands: Data, channel_axis: Any) -> tuple[Data, int | None]:
    """Return one image and its channel axis."""
    are_xarrays = len(bands) > 0 and all(map(is_xarray, bands))
    if channel_axis is not None or not (are_xarrays or len({*map(np.shape, bands)}) == 1):
        raise InputError("stack takes a list of arrays of one shape, each with one band.")
    return (stack_data_arrays(bands), None) if are_xarrays else (_convert_to_array(bands), 0)


def _check_image(image: Data, channel_axis: Any) -> Data:
    """Return `image` as an array of shape (n_channels, *spatial_shape)."""
    if getattr(image, "palette", None):
        raise InputError("This image holds the indexes of a palette. Convert it to RGB first.")
    # The additional frames of a camera's JPEG (MPO) are previews.
    if getattr(image, "is_animated", False) and image.format != "MPO":
        raise InputError(
            f"This image has {image.n_frames} frames, which could be slices, times or bands. "
            "Pass one frame, or all of them, as an array."
        )
    image = _convert_to_array(image)
    shape = image.shape
    if image.dtype.kind not in "biuf" or not image.size > 0:
        raise InputError(f"The image must hold numbers, and is {image.dtype} {shape}.")
    if channel_axis is not None and channel_axis not in range(-image.ndim, image.ndim):
        raise InputError(f"channel_axis is {channel_axis!r}, but the shape is {shape}.")
    if channel_axis is None and image.ndim == 3 and shape[-1] in (3, 4):
        message = f"The shape {shape} is treated as a volume. For colors, pass channel_axis=-1."
        warnings.warn(message, DfcmWarning, stacklevel=4)
    layers = image[None] if channel_axis is None else np.moveaxis(image, channel_axis, 0)
    if layers.ndim - 1 not in (2, 3):
        raise InputError(f"An image has two or three axes besides channel_axis, not shape {shape}.")
    return layers


def _open_array(
    image: Data,
    channel_axis: Any,
    mask: Data,
    xarray: XarrayImage | None,
    setup: FitSetup,
    fitted: FittedModel | None,
) -> ImageInput:
    if xarray:
        image, channel_axis, mask = xarray.layers.data, 0, xarray.align_mask(mask)
    if list_paths(mask):
        raise InputError("For an array, give the mask as an array too.")
    layers = _check_image(image, channel_axis)
    mask = None if mask is None else ArrayImage(_convert_to_array(mask)[None], "that was given")
    names, nodata = (xarray.bands, xarray.nodata) if xarray else ((), ())
    scene = Scene([ArrayImage(layers, "the image", names, nodata)], mask)
    bands = Bands(scene.first.name, scene.first.bands)
    messages = xarray.warnings if xarray and not fitted else []
    dropped = xarray.dropped_variables if xarray else {}
    return ImageInput([scene], bands, setup.settings, fitted, setup.warm_start, messages, dropped)


def _open_files(
    paths: list[str], channel_axis: Any, mask: Data, setup: FitSetup, fitted: FittedModel | None
) -> ImageInput:
    if channel_axis is not None or not (mask is None or list_paths(mask)):
        raise InputError("A file has its own channels, and its mask is a file too.")
    settings = setup.settings.model_copy(update={"mask": mask and list_paths(mask)[0]})
    data = open_input(paths, settings, fitted, setup.warm_start)
    if not isinstance(data, ImageInput) or len(data.scenes) > 1:
        raise InputError("segment takes one image, or with stack=True the files of its bands.")
    return data


def segment(
    image: Data,
    n_clusters: int | range | str | FuzzyCMeans | None = None,
    channel_axis: int | str | None = None,
    mask: Data = None,
    spatial: float | str = 0,
    *,
    nodata: float | None = None,
    stack: bool | None = None,
    **options: Any,
) -> Segmentation:
    """Cluster the pixels of an image, or the voxels of a volume.

    Parameters
    ----------
    image : NumPy or Dask array, xarray DataArray or Dataset, or path
        Two or three spatial axes, and optionally a channel axis. The variables of a Dataset are
        its channels. By default, a pixel with NaN in any channel is unassigned.
    n_clusters : int, range, str or FuzzyCMeans, default=None
        The number of clusters, as in `FuzzyCMeans`. A fitted estimator is applied without
        refitting, with its own `spatial`. May be omitted if ``init`` is a model to refit.
    channel_axis : int or str, default=None
        The axis of the channels, or None for a single channel. For xarray, it may be a dimension.
    mask : array or path, default=None
        Only the pixels where the mask is nonzero are clustered.
    spatial : float or "auto", default=0
        The weight of the mean of a pixel's neighbors, which smooths the labels. ``"auto"`` derives
        it from the image's noise level.
    nodata : float, default=None
        A value that marks a pixel without data.
    stack : bool, default=None
        Whether several files, or the arrays in a list, are the bands of one image.
    **options
        Other parameters of `FuzzyCMeans`.

    Returns
    -------
    result : Segmentation
        The `labels`, the `memberships` and the fitted `model`. The arrays are lazy for Dask arrays
        and paths.

    Examples
    --------
    >>> segment(np.array([[0, 1, 9], [1, 8, 9]]), 2, mask=[[1, 1, 1], [0, 1, 1]]).labels
    array([[1, 1, 2],
           [0, 2, 2]], dtype=uint8)
    """
    overrides: dict[str, Any] = {"stack": stack, "na_values": nodata, "spatial": spatial or None}
    overrides = {name: value for name, value in overrides.items() if value is not None}
    if isinstance(model := n_clusters, FuzzyCMeans):
        if spatial or options:
            raise InputError("A fitted model has its own settings. Omit spatial and other options.")
        fitted, setup = model._get_fitted(), FitSetup(model._build_read_settings(**overrides), None)
    else:
        options.setdefault("missing", "drop")
        if model is not None:  # a refit inherits the default of 3, unless it is a string
            options["n_clusters"] = str(model) if "init" in options and model == 3 else model
        model, fitted = FuzzyCMeans(**options), None
        setup = model._build_setup(True, **overrides)
        if n_clusters is None and not setup.warm_start:
            raise InputError("Give n_clusters, or a model to refit as init.")

    if paths := list_paths(image):
        data, xarray = _open_files(paths, channel_axis, mask, setup, fitted), None
    else:
        if stack:
            image, channel_axis = _stack_bands(image, channel_axis)
        elif isinstance(image, list | tuple):
            image = _convert_to_array(image)
        xarray = XarrayImage(image, channel_axis) if is_xarray(image) else None
        data = _open_array(image, channel_axis, mask, xarray, setup, fitted)

    if fitted is None:
        results = model._run_fit(data, setup._replace(settings=data.settings), stacklevel=3).results
    elif data.is_in_memory:
        summary, results = model._run_prediction(data, data.open_array_output)
        for message in summary.warnings:
            warnings.warn(message, DfcmWarning, stacklevel=2)
    if not data.is_in_memory:
        results = _predict_lazily(model._fitted, data)
    arrays = results["labels"], results["memberships"]
    labels, memberships = xarray.with_coordinates(*arrays) if xarray else arrays
    return Segmentation(labels, memberships, model)
