"""`dfcm inspect` for images: their bands and georeference, from a few windows."""

import math
from typing import Any

import numpy as np

from dfcm.cli.commands.inspect import describe_column, describe_range, find_sentinel_warnings
from dfcm.datasets.discovery import DiscoveredFiles
from dfcm.datasets.paths import open_images
from dfcm.execution import Engine
from dfcm.formats.images.image import ImageFile
from dfcm.settings import Settings

_N_WINDOWS = 4  # keeps the command fast for a scene of any size


def inspect_images(found: DiscoveredFiles, settings: Settings) -> dict[str, Any]:
    data = open_images(found, settings)
    features, chunks = data.schema.features, data.load(Engine(), 1).dataset.chunks
    # The windows are evenly spaced, since the first ones of a scene are often empty.
    sampled = chunks[len(chunks) // (2 * _N_WINDOWS) :: math.ceil(len(chunks) / _N_WINDOWS)]
    batches = [batch.values for chunk in sampled for batch in chunk]
    values = np.vstack([np.empty((0, len(features))), *batches])
    image, dropped = data.scenes[0].first, dict(data.provenance.dropped_columns)
    assert isinstance(image, ImageFile)
    reading = {"format": image.format, "shape": list(image.shape), "type": image.dtype.name}
    reading |= {"system": str(image.grid.crs)} if image.grid and image.grid.crs else {}
    reading |= {"nodata": str(image.nodata[0])} if set(image.nodata) - {None} else {}
    reading |= dict(zip(("scale", "offset"), image.scaling or (), strict=False))
    ranges = dict(zip(features, map(describe_range, values.T), strict=True))
    return {
        "files": [image.name for scene in data.scenes for image in scene.images],
        "reading": reading,
        "n_pixels": data.n_pixels,
        "n_rows": len(values) if len(sampled) == len(chunks) else None,
        "n_rows_seen": len(values),
        "n_features": len(features),
        "columns": features,
        "left_out": dropped,
        "roles": [describe_column(band, dropped, ranges, {}) for band in data.provenance.columns],
        "warnings": [*data.provenance.warnings, *find_sentinel_warnings(features, values)],
    }
