"""The engine for Dask's distributed scheduler."""
