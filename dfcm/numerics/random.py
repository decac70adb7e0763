"""Counter-based random numbers, which depend only on a seed and a row number."""

import numpy as np

from dfcm.numerics.jit import entry_point, inlined

_BLOCK_SIZE = 1024  # keys that are hashed at once; they fit in the L1 cache


@inlined
def _hash_to_uniform(state: np.uint64, counter: int) -> float:
    """Return output number `counter` of SplitMix64 (Steele, Lea and Flood 2014), in (0, 1)."""
    z = np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15) + state
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(12)) + 0.5) * 2.0**-52


@entry_point()
def _select_keys(
    state: np.uint64,
    first_row: int,
    importance: np.ndarray,
    threshold: float,
    block: np.ndarray,
    indices: np.ndarray,
    keys: np.ndarray,
) -> int:
    """Hash each block in a vectorizable loop, filter it without branches, and return the count."""
    count = np.uintp(0)
    for start in range(0, len(indices), _BLOCK_SIZE):
        size, divisors = np.uintp(min(_BLOCK_SIZE, len(indices) - start)), importance[start:]
        for i in range(size):
            block[i] = _hash_to_uniform(state, first_row + start + np.intp(i))
        for i in range(size if len(importance) else np.uintp(0)):
            block[i] /= divisors[i]
        for i in range(size):
            indices[count], keys[count] = start + np.intp(i), block[i]
            count += np.uintp(block[i] < threshold)
    return int(count)


def draw_priority_keys(
    seed: int, start: int, count: int, importance: np.ndarray | None, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and keys of the rows whose key, uniform / importance, is below threshold.

    The `count` rows are numbered from `start`, and the indices are relative to it.
    """
    importance = np.empty(0) if importance is None else np.require(importance, float, ["C", "W"])
    block, indices, keys = np.empty(_BLOCK_SIZE), np.empty(count, np.intp), np.empty(count)
    state = np.uint64((seed + 1) * 0xD1342543DE82EF95 % 2**64)
    n_keys = _select_keys(state, int(start), importance, float(threshold), block, indices, keys)
    return indices[:n_keys], keys[:n_keys].copy()


def draw_uniforms(seed: int, start: int, count: int) -> np.ndarray:
    """Return `count` numbers in (0, 1) of the sequence of `seed`, from position `start`."""
    return draw_priority_keys(seed, start, count, None, 1.0)[1]
