"""The number of rows in a sample."""

# The default size keeps the sample near the CPU cache (16 MB); the maximum bounds its memory.
_MAX_ROWS, _DEFAULT_CELLS, MAX_SAMPLE_CELLS = 2**16, 2**21, 2**23
# The search evaluates its sample many times, so an evaluation must be this much cheaper than a
# pass, down to a number of rows that costs little anyway.
_MIN_SPEEDUP, _MIN_SEARCH_ROWS = 8, 2**14
_ROWS_PER_CLUSTER = 50  # needed to locate each center


def compute_sample_size(
    row_size: int, n_clusters: int, n_rows: int | None = None, factor: int = 1
) -> int:
    """Return the sample size for rows of `row_size` values.

    If the dataset's `n_rows` is given, the size is reduced to `factor` times what the search needs.
    """
    size = min(_MAX_ROWS, _DEFAULT_CELLS // row_size)
    if n_rows and n_rows > size:
        size = min(size, factor * max(n_rows // _MIN_SPEEDUP, _MIN_SEARCH_ROWS))
    size = max(size, _ROWS_PER_CLUSTER * n_clusters)
    return max(min(size, MAX_SAMPLE_CELLS // row_size), 4 * n_clusters)
