"""Arrays and data frames, in memory or as Dask collections."""
