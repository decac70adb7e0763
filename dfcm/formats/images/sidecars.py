"""The names of the sidecar files that GDAL reads together with a raster."""

import posixpath


def list_sidecar_names(name: str) -> list[str]:
    """List the files that set the georeferencing, nodata value or mask of the raster `name`.

    >>> list_sidecar_names("a.tif")[:4]
    ['a.tif.aux.xml', 'a.tif.msk', 'a.tfw', 'a.tifw']
    """
    stem, suffix = posixpath.splitext(name)
    world_files = f"{stem}{suffix[:2]}{suffix[-1:]}w", f"{name}w", f"{stem}.wld"
    return [f"{name}.aux.xml", f"{name}.msk", *world_files, f"{stem}.rpb", f"{stem}_rpc.txt"]


def list_derived_names(name: str) -> list[str]:
    """List the sidecars of `name`, plus the overviews and attribute tables that viewers add."""
    stem = posixpath.splitext(name)[0]
    suffixes = "ovr", "ovr.aux.xml", "msk.ovr", "aux", "vat.dbf", "vat.cpg"
    derived = [f"{name}.{suffix}" for suffix in suffixes]
    return [*list_sidecar_names(name), *derived, f"{stem}.aux", f"{stem}.rrd"]
