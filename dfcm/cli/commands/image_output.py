"""Writing the label and membership images to the output directory."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dfcm.cli.commands.table_output import ResultWriter
from dfcm.colors import get_label_colors
from dfcm.datasets.base import Output
from dfcm.datasets.images.files import build_short_names
from dfcm.datasets.images.input import ImageInput, LoadedImages, is_color
from dfcm.diagnostics.thumbnails import Thumbnail
from dfcm.formats.images.image import ImageFile, OutputSpec, Writer
from dfcm.io.location import Location
from dfcm.models.fcm import Model
from dfcm.persistence.directory import OutputDirectory
from dfcm.prediction.pixels import WindowResult
from dfcm.prediction.predictor import OrderedSink, Sink

_MAX_THUMBNAILS = 6  # each is embedded in the report, so this bounds its size


@contextlib.contextmanager
def _open_local_directory(target: Location, scratch: str | None) -> Iterator[str]:
    """Yield `target`, or a temporary directory to upload to it: image libraries write locally."""
    if target.is_local:
        yield target.path
        return
    with tempfile.TemporaryDirectory(prefix="dfcm-", dir=scratch) as directory:
        yield directory
        with target.wrap_errors("write"):
            for name in os.listdir(directory):
                target.filesystem.put_file(os.path.join(directory, name), (target / name).path)


class ImageWriter(ResultWriter):
    """Writes the results of each scene in the format of its input file."""

    def __init__(self, source: ImageInput, has_report: bool) -> None:
        self.source, self.has_memberships = source, not source.settings.format
        self.n_thumbnails = _MAX_THUMBNAILS if has_report else 0
        # The results of a stack take the georeference of its first file that has one.
        templates = (next((x for x in s.images if x.grid), s.first) for s in source.scenes)
        self.images = [image for image in templates if isinstance(image, ImageFile)]
        self.names = build_short_names(self.images)
        self.prefixes = [f"{name}_" if len(self.names) > 1 else "" for name in self.names]

    def list_file_names(self) -> list[str]:
        names = []
        for image, prefix in zip(self.images, self.prefixes, strict=True):
            image.check_writer_dependencies(self.has_memberships)
            memberships = [image.memberships_file] if self.has_memberships else []
            names += [prefix + name for name in (*image.labels_files, *memberships)]
        return names

    @contextlib.contextmanager
    def open(self, staging: OutputDirectory, data: LoadedImages, model: Model) -> Iterator[Output]:
        source, shapes = self.source, self.source.window_shapes
        colors = get_label_colors(model.n_clusters, has_noise := bool(model.noise_distances))
        legend = [*(f"cluster {j}" for j in range(model.n_clusters)), *["noise"] * has_noise]
        thumbnails = [Thumbnail(scene.shape) for scene in source.scenes[: self.n_thumbnails]]
        sinks, assemblers = [], source.build_assemblers(model, self.has_memberships)
        for assembler, (scene, window) in zip(assemblers, source.windows, strict=True):
            has_thumbnail = scene < len(thumbnails)
            slices = thumbnails[scene].find_window_pixels(window) if has_thumbnail else None
            consume = replace(assembler, thumbnail_slices=slices)
            sinks.append(Sink(consume, memberships=self.has_memberships))
        report_data: dict[str, Any] = {"pictures": [], "n_images": len(self.images)}
        writers: dict[int, Writer] = {}  # by scene. Windows arrive in order, so it holds only one

        def write_window(result: WindowResult, index: int) -> None:
            scene, window = source.windows[index]
            if scene not in writers:
                open_files.close()
                writers.clear()
                prefix = os.path.join(directory, self.prefixes[scene])
                target = OutputSpec(prefix, colors, legend, shapes[scene], self.has_memberships)
                writers[scene] = open_files.enter_context(self.images[scene].open_writer(target))
            writers[scene](window, result.labels, result.memberships)
            if result.thumbnail is not None:
                thumbnails[scene].add(window, result.thumbnail)

        local_directory = _open_local_directory(staging.location, source.settings.scratch)
        with local_directory as directory, contextlib.ExitStack() as open_files:
            yield Output(data.by_window, OrderedSink(sinks, write_window), report_data)
        for name, thumbnail in zip(self.names, thumbnails, strict=False):
            if thumbnail.layers is not None:
                images = thumbnail.render_images(colors, is_color(data.schema.features))
                report_data["pictures"].append({"name": name, **images})
