"""xarray objects as images, and segmentation results as DataArrays."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dfcm.datasets.images.scene import GRID_TOLERANCE
from dfcm.errors import InputError, suggest_name
from dfcm.formats.images.image import build_band_names

_ENCODINGS = {"_FillValue", "missing_value", "scale_factor", "add_offset"}


def _decode_cf(array: Any) -> Any:
    """Apply the nodata value and the scaling that rioxarray leaves in the attributes."""
    import xarray

    if not _ENCODINGS & array.attrs.keys():
        return array
    dataset = xarray.Dataset({"values": array.variable})
    return array.copy(data=xarray.decode_cf(dataset, decode_times=False)["values"].data)


def is_xarray(value: object) -> bool:
    xarray = sys.modules.get("xarray")  # no instance can exist unless xarray is imported
    return xarray is not None and isinstance(value, xarray.DataArray | xarray.Dataset)


def _find_color_nodata(array: Any, channel_count: int) -> float | None:
    """Return an RGB image's fill value. Decoding it per channel would mask pure colors."""
    attrs = array.attrs
    is_scaled = attrs.get("scale_factor", 1) != 1 or attrs.get("add_offset", 0) != 0
    is_color = array.dtype == np.uint8 and channel_count in (3, 4)
    return attrs.get("_FillValue") if is_color and not is_scaled else None


def _find_positions(index: Any, expected: Any) -> np.ndarray | None:
    """Return the position in `index` of each `expected` label, if they are a permutation."""
    if len(index) != len(expected) or not (index.is_unique and expected.is_unique):
        return None
    if index.dtype.kind in "iuf" and expected.dtype.kind in "iuf":
        labels, expected_labels = (np.asarray(x, np.float64) for x in (index, expected))
        positions = labels.argsort()[expected_labels.argsort().argsort()]
        tolerance = GRID_TOLERANCE * np.diff(np.sort(expected_labels)).min()
        return positions if np.abs(labels[positions] - expected_labels).max() <= tolerance else None
    positions = index.get_indexer(expected)
    return positions if (positions >= 0).all() else None


def _is_same_coordinate(first: Any, second: Any, name: Any) -> bool:
    """Compare a CRS, or a coordinate of a curvilinear grid. Other coordinates may differ."""
    one, other = first.coords[name].variable, second.coords[name].variable
    if "crs_wkt" in one.attrs and "crs_wkt" in other.attrs:
        return one.attrs["crs_wkt"] == other.attrs["crs_wkt"]
    if one.ndim < 2 or one.dtype.kind != "f" or one.sizes != other.sizes:
        return True
    return bool(np.allclose(one, other.transpose(*one.dims), 1e-6, equal_nan=True))


def _align_array(array: Any, reference: Any, dims: Sequence[Any], subject: str) -> Any:
    """Reorder the dimensions and labels of `array` to match `reference`, without resampling."""
    array = array.squeeze([dim for dim in array.dims if dim not in dims and array.sizes[dim] == 1])
    if set(array.dims) != set(dims):
        raise InputError(f"{subject} has the dimensions {array.dims}, and the image {list(dims)}.")
    different = [dim for dim in dims if array.sizes[dim] != reference.sizes[dim]]
    # A dimension of length 1 is a band or a time, whose label does not locate a pixel.
    for dim in (dim for dim in dims if dim in array.indexes and array.sizes[dim] > 1):
        if dim in reference.indexes and not array.indexes[dim].equals(reference.indexes[dim]):
            if (positions := _find_positions(array.indexes[dim], reference.indexes[dim])) is None:
                different.append(dim)
            else:
                array = array.isel({dim: positions})
    shared = (name for name in array.coords if name in reference.coords)
    different = different or [x for x in shared if not _is_same_coordinate(array, reference, x)]
    if different:
        raise InputError(
            f"{subject} is not on the grid of the image: its {different[0]!r} differs. "
            "Resample it to that grid."
        )
    return array.transpose(*dims)


def _build_array_names(arrays: Sequence[Any]) -> list[str]:
    """Use the arrays' names, else a scalar coordinate that differs, else their positions."""
    choices = [[str(array.name or "") for array in arrays]]
    for name in arrays[0].coords:
        if all(name in array.coords and array.coords[name].size == 1 for array in arrays):
            labels = (pd.Index(array.coords[name].values.ravel()) for array in arrays)
            choices.append([label.astype(str)[0] for label in labels])
    distinct = (names for names in choices if all(names) and len(set(names)) == len(arrays))
    return next(distinct, build_band_names(len(arrays)))


def stack_data_arrays(arrays: Sequence[Any]) -> Any:
    """Return a Dataset with one variable per array. All must be on the grid of the first."""
    import xarray

    if not all(isinstance(array, xarray.DataArray) for array in arrays):
        raise InputError("stack takes a list of DataArrays. Merge Datasets into one.")
    first = arrays[0]
    variables = {
        name: _align_array(array, first, first.dims, f"The band {name!r}").variable
        for name, array in zip(_build_array_names(arrays), arrays, strict=True)
    }
    # A scalar coordinate that differs, such as `band`, does not describe the result.
    coords = {
        name: coord.variable
        for name, coord in first.coords.items()
        if name not in variables
        and (coord.ndim or all(coord.variable.equals(x.coords.variables.get(name)) for x in arrays))
    }
    return xarray.Dataset(variables, coords)


def _list_metadata_variables(image: Any) -> set[str]:
    """List the variables that CF attributes declare to be bounds or a coordinate system."""
    variables = image.variables.values() if hasattr(image, "data_vars") else ()
    keys = "bounds", "climatology", "grid_mapping"
    return {str({**x.encoding, **x.attrs}.get(key)) for x in variables for key in keys}


def _build_channel_names(name: str, array: Any, axis: Any) -> list[str]:
    if axis not in array.dims:
        return [name]
    has_labels = axis in array.coords
    labels = array[axis].to_index().astype(str) if has_labels else range(1, array.sizes[axis] + 1)
    return [f"{name}_{label}" if name else str(label) for label in labels]


class XarrayImage:
    """The numeric variables of a Dataset or DataArray, stacked as bands on one grid."""

    def __init__(self, image: Any, channel_axis: int | str | None) -> None:
        import xarray

        metadata = _list_metadata_variables(image)
        arrays = dict(image.data_vars) if hasattr(image, "data_vars") else {"": image}
        arrays = {str(name): x for name, x in arrays.items() if name not in metadata}
        numeric = [x for x in arrays.values() if x.dtype.kind in "biuf"]
        if not numeric:
            raise InputError("The image must hold numbers, and has no numeric variable.")
        self.first = first = max(numeric, key=lambda array: (array.size, array.ndim))
        axis = self._resolve_channel_axis(channel_axis)
        self.dims = [dim for dim in first.dims if dim != axis]
        if len(self.dims) > 3:  # such as the single time and depth of a NetCDF map
            self.dims = [dim for dim in self.dims if first.sizes[dim] > 1]

        self.dropped_variables: dict[str, str] = {}
        self.nodata: list[float | None] = []
        layers, names = [], []
        for name, array in arrays.items():
            others = [dim for dim in array.dims if dim != axis and dim not in self.dims]
            array = array.squeeze([dim for dim in others if array.sizes[dim] == 1])
            if set(array.dims) - {axis} != set(self.dims):
                self.dropped_variables[name] = f"has the dimensions {array.dims}"
            elif array.dtype.kind not in "biuf":
                self.dropped_variables[name] = "not numeric"
            else:
                channels = _build_channel_names(name, array, axis)
                nodata = _find_color_nodata(array, len(channels)) if len(numeric) == 1 else None
                variable = (_decode_cf(array) if nodata is None else array).variable
                if axis not in array.dims:
                    variable = variable.set_dims([axis, *array.dims])
                layers.append(variable.transpose(axis, *self.dims))
                names += channels
                self.nodata += [nodata] * len(channels)
        self.layers = layers[0] if len(layers) == 1 else xarray.Variable.concat(layers, axis)
        is_numbered = names == [str(k + 1) for k in range(len(names))]
        are_distinct = all(names) and len(set(names)) == len(names)
        self.bands = names if are_distinct and not is_numbered else []
        # A scalar variable holds metadata, such as a coordinate system.
        dropped = [f"{k!r} ({why})" for k, why in self.dropped_variables.items() if arrays[k].ndim]
        message = f"Variables that are not bands on the grid {self.dims}: {', '.join(dropped)}."
        self.warnings = [message] * bool(dropped)

    def _resolve_channel_axis(self, channel_axis: int | str | None) -> Any:
        """Return the channel dimension's name, or an unused name if there are no channels."""
        dims = list(self.first.dims)
        if isinstance(channel_axis, int | np.integer) and -len(dims) <= channel_axis < len(dims):
            return dims[channel_axis]
        if channel_axis in dims:
            return channel_axis
        # Selecting one channel leaves its dimension as a scalar coordinate.
        coords = self.first.coords
        if channel_axis is None or (channel_axis in coords and not coords[channel_axis].ndim):
            return "dfcm_channel"
        hint = suggest_name(str(channel_axis), map(str, dims))
        raise InputError(f"channel_axis is {channel_axis!r}, but the dimensions are {dims}.{hint}")

    def align_mask(self, mask: Any) -> Any:
        """Return a DataArray mask's values, aligned with the image. Other masks are unchanged."""
        if not hasattr(mask, "dims"):
            return mask
        return _align_array(_decode_cf(mask), self.first, self.dims, "The mask").data

    def with_coordinates(self, labels: Any, memberships: Any) -> tuple[Any, Any]:
        import xarray

        first = self.first
        coords = {k: x for k, x in first.coords.items() if set(x.dims) <= set(self.dims)}
        mapping = {**first.encoding, **first.attrs}.get("grid_mapping")
        attrs = {"grid_mapping": mapping} if mapping in coords else {}
        clusters = coords | {"cluster": np.arange(memberships.shape[-1])}
        dims = [*self.dims, "cluster"]
        return (
            xarray.DataArray(labels, coords, self.dims, "labels", attrs),
            xarray.DataArray(memberships, clusters, dims, "memberships", attrs),
        )
