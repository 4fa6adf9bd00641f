"""Counter-based random numbers keyed by a row's values, so they do not depend on its index."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from .._typing import Array
from .arrays import iter_chunk_slices

Hashes = NDArray[np.uint64]


def hash_row_values(X: Array, seed: int) -> Hashes:
    """Return a hash of each row's values and `seed`, with shape (n_samples,)."""
    seed_hash = _mix_bits(np.array([seed], np.uint64))
    column_salts = _mix_bits(np.arange(X.shape[1], dtype=np.uint64) + seed_hash)
    keys = np.empty(len(X), np.uint64)
    for chunk in iter_chunk_slices(*X.shape):
        # Canonicalize the bit patterns of -0.0 and of NaN.
        values = X[chunk].astype(np.float64) + 0.0
        values[np.isnan(values)] = np.nan
        keys[chunk] = _mix_bits(values.view(np.uint64) ^ column_salts).sum(axis=1)
    return keys


def hash_rows(X: Array, seed: int) -> Hashes:
    """Return a hash of each row's values, `seed` and the number of equal rows before it.

    Without that count, equal rows would get equal random numbers, and so be masked together.
    """
    keys = hash_row_values(X, seed)
    sorted_keys = np.sort(keys)
    is_first = np.r_[True, sorted_keys[1:] != sorted_keys[:-1]]
    if not is_first.all():
        ranks = np.arange(len(X))
        duplicate_counts = ranks - np.maximum.accumulate(ranks * is_first)
        keys[np.argsort(keys, kind="stable")] += duplicate_counts.astype(np.uint64)
    return _mix_bits(keys)


def split_stream(keys: Hashes, index: int) -> Hashes:
    """Derive keys whose random streams are independent of those for any other `index`."""
    return _mix_bits(keys ^ _mix_bits(np.array([index % 2**64], np.uint64)))


def generate_uniforms(keys: Hashes, stream: int) -> Array:
    """Return a uniform variate in [0, 1) for each key, independent across values of `stream`."""
    return (_mix_bits(keys + np.uint64(stream)) >> np.uint64(11)) * 2.0**-53


def generate_normals(keys: Hashes, count: int) -> Array:
    """Return standard normal variates, with shape (len(keys), count)."""
    streams = np.arange(count, dtype=np.uint64)
    return np.asarray(ndtri(generate_uniforms(keys[:, None] + streams, 0).clip(1e-16)))


def _mix_bits(x: Hashes) -> Hashes:
    """Apply the output function of SplitMix64 (Steele, Lea and Flood 2014)."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x ^= x >> np.uint64(shift)
        x *= np.uint64(multiplier)
    x ^= x >> np.uint64(31)
    return x
