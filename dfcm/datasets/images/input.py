"""Images as an `Input`. Each unmasked pixel is a row, and each window is a chunk."""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dfcm.datasets.base import Input, LoadedInput, Output, OutputContext, find_chunk
from dfcm.datasets.images import windows
from dfcm.datasets.images.arrays import ArrayImage, build_array_dataset
from dfcm.datasets.images.bands import BandError, Bands, match_bands
from dfcm.datasets.images.chunks import Selection, WindowChunk
from dfcm.datasets.images.scene import Scene
from dfcm.datasets.images.windows import choose_window_shape, get_window_shape, list_windows
from dfcm.datasets.tables.filters import Filter, build_no_rows_error
from dfcm.datasets.tables.labels import LabelFormat
from dfcm.datasets.tables.layout import parse_numeric_sentinels
from dfcm.diagnostics.summaries import Provenance
from dfcm.errors import InputError, suggest_name
from dfcm.execution import Dataset, Engine, InvalidValueError
from dfcm.formats.images.image import COLORS, ImageFile, Window, build_band_names
from dfcm.formats.source import Column, Columns
from dfcm.formatting import build_default_names, normalize_name
from dfcm.models.fcm import Model
from dfcm.prediction.fitted_model import FittedModel
from dfcm.prediction.pixels import WindowAssembler, WindowResult, allocate_window
from dfcm.prediction.predictor import AssignedBatches, OrderedSink, Sink
from dfcm.prediction.schema import Schema
from dfcm.settings import ReadOptions, Settings
from dfcm.settings.conditions import format_conditions
from dfcm.summary import Outlier

_TABLE_OPTIONS = (
    *(ReadOptions.model_fields.keys() - {"na_values"}),
    *("categories", "core", "keep", "terms", "truth", "weights"),
)
_MAX_LISTED_BANDS = 12  # keeps an error about a hyperspectral image readable


class SceneWindow(NamedTuple):
    scene: int  # index into `ImageInput.scenes`
    window: Window


def is_color(bands: Sequence[str]) -> bool:
    return tuple(band.lower() for band in bands) == COLORS


def _reject_table_options(settings: Settings) -> None:
    for name in _TABLE_OPTIONS:
        if getattr(settings, name) != Settings.model_fields[name].default:
            raise InputError(f"--{name.replace('_', '-')} applies to tables, not to images.")
    if settings.format not in (None, "none"):
        raise InputError(
            f"--format {settings.format} applies to tables. The memberships of an image are an "
            "image, which --format none skips."
        )


def _apply_defaults(settings: Settings, bands: Sequence[str]) -> Settings:
    """Drop pixels with a missing band, and do not scale color channels, which share a unit."""
    defaults = {"missing": "drop"} | ({"scale": "none"} if is_color(bands) else {})
    explicit = {name for name in settings.model_fields_set if getattr(settings, name) is not None}
    return settings.model_copy(update={k: x for k, x in defaults.items() if k not in explicit})


def _find_band(bands: Bands, name: str, error_type: type[InputError]) -> int:
    if (index := bands.find_index(name)) is None:
        listed = ", ".join(map(repr, bands.names[:_MAX_LISTED_BANDS]))
        ellipsis = ", …" if len(bands.names) > _MAX_LISTED_BANDS else ""
        hint = suggest_name(name, bands.names) or f" It has {listed}{ellipsis}."
        raise error_type(f"{bands.source} has no band {name!r}.{hint}")
    return index


def _select_bands(bands: Bands, settings: Settings) -> tuple[list[int], list[str]]:
    """Return the indices of the features, and the names of all bands."""
    requested = {_find_band(bands, name, BandError): name for name in settings.columns}
    # A BandError would make the caller retry with alpha as a band, which no longer masks pixels.
    excluded = {_find_band(bands, name, InputError) for name in settings.exclude}
    if not (indices := [k for k in requested or range(len(bands.names)) if k not in excluded]):
        raise InputError(f"Every band of {bands.source} is excluded.")
    # An unnamed band that is requested by its color takes that name.
    colors = {} if bands.are_named else {k: normalize_name(name) for k, name in requested.items()}
    return indices, [colors.get(k, name) for k, name in enumerate(bands.names)]


def _match_schema_bands(schema: Schema, bands: Bands) -> tuple[list[int], list[str]]:
    """Return the index in `bands` of each feature of `schema`, and any warnings."""
    if schema.categories:
        raise InputError(f"The model has categorical features, which {bands.source} cannot supply.")
    names = schema.bands or schema.features
    indices = {name: k for k, name in enumerate(names)}
    # The default feature names of an array are positional, like those of unnamed bands.
    is_positional = names == build_default_names(len(names))
    expected = Bands("", build_band_names(len(names)) if is_positional else names)
    return match_bands(expected, bands, [indices[name] for name in schema.features])


def _needs_band_matching(warm_start: Schema, bands: Bands, settings: Settings) -> bool:
    """Return whether a refit inherits its features and has no band with one of their names."""
    shared = {*map(normalize_name, warm_start.features)} & {*map(normalize_name, bands.names)}
    is_inherited = list(settings.columns) in ([], warm_start.columns)
    return is_inherited and not (shared or settings.exclude)


class ImageInput(Input):
    """Scenes whose features are those of `fitted`, or else the bands that `settings` selects."""

    def __init__(
        self,
        scenes: Sequence[Scene],
        bands: Bands,
        settings: Settings,
        fitted: FittedModel | None = None,
        warm_start: FittedModel | None = None,
        warnings: Sequence[str] = (),
        dropped_variables: Mapping[str, str] = {},
    ) -> None:
        _reject_table_options(settings)
        if warm_start and not _needs_band_matching(warm_start.schema, bands, settings):
            warm_start = None
        if model := fitted or warm_start:
            indices, messages = _match_schema_bands(model.schema, bands)
            names, warnings = list(bands.names), [*warnings, *messages]
        else:
            indices, names = _select_bands(bands, settings)
        self.scenes, first = scenes, scenes[0].first
        self.is_in_memory = isinstance(first, ArrayImage) and not first.is_lazy
        self.settings = settings if fitted else _apply_defaults(settings, names)
        images = [image for scene in scenes for image in (*scene.images, scenes[0].mask)]
        self.files = [*dict.fromkeys(x.file for x in images if isinstance(x, ImageFile))]
        self.selection = _build_selection(indices, names, first.name, settings, fitted)

        n_clusters = fitted.model.n_clusters if fitted else settings.candidates[-1]
        limit = windows.get_max_pixels(len(names), n_clusters)
        self.window_shapes = [choose_window_shape(x.shape, x.first.block, limit) for x in scenes]
        self.windows = [
            SceneWindow(index, window)
            for index, scene in enumerate(scenes)
            for window in list_windows(scene.shape, self.window_shapes[index])
        ]

        self.n_pixels = sum(math.prod(scene.shape) for scene in scenes)
        features = fitted.schema.features if fitted else [names[k] for k in indices]
        color_depth = 16 if first.color_depth == 16 else None
        self.schema = Schema(features, bands=names, color_depth=color_depth)
        dropped = {names[k]: "not chosen" for k in sorted({*range(len(names))} - {*indices})}
        dropped |= dropped_variables
        n_files = sum(len(scene.images) for scene in scenes)
        metadata: dict[str, Any] = {"bands": names, "n_pixels": self.n_pixels}
        metadata |= {"color_depth": color_depth} if color_depth else {}
        metadata |= {"input": first.name, "n_files": n_files} if self.files else {}
        metadata |= {"where": format_conditions(settings.where)} if self.selection.filter else {}
        self.provenance = Provenance(dropped, warnings, metadata, names, not is_color(names))

    def load(self, engine: Engine, n_clusters: int, cache: bool = False) -> "LoadedImages":
        selection, name = self.selection, self.scenes[0].first.name
        if self.files:
            self.check_workers(engine)
            chunks = [WindowChunk(self.scenes[k], window, selection) for k, window in self.windows]
            dtype = np.result_type(*{scene.dtype for scene in self.scenes})
            dataset = Dataset(engine, chunks, None, len(selection.bands), dtype)
        else:
            windows = [window for _, window in self.windows]
            dataset = build_array_dataset(engine, self.scenes[0], windows, selection)
        if not cache:
            return LoadedImages(self, dataset, self.schema, self.provenance, by_window=dataset)
        dataset = dataset.cache(self.n_pixels * selection.get_row_bytes(dataset.dtype))
        if not dataset.n_rows and selection.filter:
            raise build_no_rows_error(self.settings, name)
        if not dataset.n_rows:
            cause = f"every pixel of {name} is masked, transparent or without data"
            raise InputError(f"There is nothing to cluster: {cause}.")
        return LoadedImages(self, dataset.rebalance(), self.schema, self.provenance, dataset)

    def build_assemblers(self, model: Model, has_memberships: bool) -> list[WindowAssembler]:
        """Return an assembler for each of the `windows`."""
        shapes = (get_window_shape(window) for _, window in self.windows)
        return [WindowAssembler(shape, model.n_memberships, has_memberships) for shape in shapes]

    def open_array_output(self, data: "LoadedImages", model: Model) -> OutputContext:
        if not self.is_in_memory:
            return super().open_array_output(data, model)
        labels, memberships, _ = allocate_window(self.scenes[0].shape, model.n_memberships, True)
        views = [WindowResult(labels[at], memberships[:, *at]) for _, at in self.windows]
        assemblers = self.build_assemblers(model, has_memberships=True)

        def assemble_in_place(batches: AssignedBatches, index: int) -> None:
            replace(assemblers[index], out=views[index])(batches, index)

        def copy_window(result: WindowResult, index: int) -> None:
            views[index].labels[:], views[index].memberships[:] = result.labels, result.memberships

        sink: Sink | OrderedSink = Sink(assemble_in_place, memberships=True)
        if not (data.dataset.engine.is_local and views[0].labels.flags.c_contiguous):
            sink = OrderedSink([Sink(each, memberships=True) for each in assemblers], copy_window)
        results = {"labels": labels, "memberships": np.moveaxis(memberships, 0, -1)}
        return contextlib.nullcontext(Output(data.by_window, sink, results))


def _build_selection(
    indices: list[int], bands: list[str], name: str, settings: Settings, fitted: FittedModel | None
) -> Selection:
    """Return the bands and pixels to read from the image `name`."""
    na_values = (*settings.na_values, *(fitted.settings.na_values if fitted else ()))
    is_spatial = bool(fitted.preprocessor.spatial if fitted else settings.spatial)
    columns = Columns([Column(band, "number", pa.float64()) for band in bands])
    label_format = LabelFormat(settings.na_values)
    where = Filter.from_conditions(settings.where, columns, name, lambda _: label_format)
    sentinels, compared = parse_numeric_sentinels(na_values), list(map(bands.index, where.names))
    return Selection(indices, sentinels, is_spatial, where if compared else None, compared)


@dataclass(frozen=True)
class LoadedImages(LoadedInput):
    """The pixels of one or more scenes."""

    source: ImageInput
    by_window: Dataset  # the same rows, with one chunk for each window

    def _read_origins(self, index: int) -> list[np.ndarray]:
        """Return each row's flat index in its window, by batch. Empty if no pixel is masked."""
        window = replace(self.by_window, chunks=[self.by_window.chunks[index]], counts=None)
        return window.reduce("find", lambda batch: [] if batch.origins is None else [batch.origins])

    def _describe_pixels(self, rows: Sequence[int]) -> Iterator[str]:
        scenes = self.source.scenes
        read_origins = functools.lru_cache(1)(self._read_origins)  # `rows` is in ascending order
        for row in rows:
            index, offset = find_chunk(self.by_window, row)
            (scene, window), origins = self.source.windows[index], read_origins(index)
            flat_index = np.concatenate(origins)[offset] if origins else offset
            offsets = np.unravel_index(flat_index, get_window_shape(window))
            position = zip(window, offsets, strict=True)
            pixel = f"pixel ({', '.join(str(axis.start + k) for axis, k in position)})"
            yield f"{pixel} of {scenes[scene].first.name}" if len(scenes) > 1 else pixel

    def locate_outliers(self, outliers: list[Outlier]) -> list[Outlier]:
        pixels = self._describe_pixels([outlier.row for outlier in outliers])
        return [outlier.model_copy(update={"pixel": next(pixels)}) for outlier in outliers]

    def locate_error(self, error: InvalidValueError) -> InputError:
        pixel = next(self._describe_pixels([error.row])) if self.by_window.counts else "a pixel"
        band = self.schema.features[error.feature or 0]
        return InputError(f"In {pixel}, {band}: {error.problem}")
