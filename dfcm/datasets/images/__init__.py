"""Images as a dataset with one row per pixel: scenes, windows, bands and neighborhood means."""
