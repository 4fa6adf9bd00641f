"""Row-wise array operations that avoid large temporaries, most by working in cache-sized chunks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._typing import Array, Index, Mask

# Size limit, 512 kB of float64: a chunk and one temporary fit in a core's L2 cache.
CHUNK_ELEMENTS = 2**16
# Size limit: matrix products are slower on fewer rows than this, whatever the number of columns.
MIN_CHUNK_ROWS = 1024
# The number of contiguous elements at which NumPy's inner loop runs at full speed.
INNER_LOOP_ELEMENTS = 2**13
# Sums of squares of values up to this magnitude are finite in float32.
CLIP_VALUE = 1e14


def iter_chunk_slices(
    n_rows: int, n_columns: int, min_rows: int = MIN_CHUNK_ROWS
) -> Iterator[slice]:
    """Yield consecutive row slices of `CHUNK_ELEMENTS` elements, or `min_rows` rows if larger."""
    # scikit-learn's gen_batches takes 18 times as long, and searches call this in each iteration.
    chunk_rows = max(CHUNK_ELEMENTS // max(n_columns, 1), min_rows)
    return (slice(start, start + chunk_rows) for start in range(0, n_rows, chunk_rows))


def find_complete_rows(X: Array) -> Mask:
    """Return the mask of the rows without NaN. `X` must not contain infinity."""
    # NaN propagates through the product, and the small coefficients prevent overflow.
    return ~np.isnan(X @ np.full(X.shape[1], 0.5 / max(X.shape[1], 1), X.dtype))


def find_empty_rows(X: Array) -> Mask:
    """Return the mask of the rows that are all NaN."""
    is_empty = np.isnan(X[:, 0])
    is_empty[is_empty] = np.isnan(X[is_empty]).all(axis=1)
    return is_empty


def take_rows(X: Array, indices: Index) -> Array:
    """Return a float64 copy of ``X[indices]``."""
    # take is faster than indexing, but it first copies all of an array that is not C-contiguous.
    return np.asarray(X.take(indices, axis=0) if X.flags.c_contiguous else X[indices], np.float64)


def expand_rows(values: Array, row_mask: Mask) -> Array:
    """Return an array of ``len(row_mask)`` rows: `values` where `row_mask` is True, else 0."""
    expanded = np.zeros((len(row_mask), *values.shape[1:]))
    expanded[row_mask] = values
    return expanded


def apply_rowwise[Scalar: np.generic](
    operation: np.ufunc, X: NDArray[Scalar], vector: NDArray[Any]
) -> NDArray[Scalar]:
    """Compute ``operation(X, vector)`` in place, for a `vector` of shape (n_features,)."""
    blocks, remainder = _split_into_blocks(X)
    operation(blocks, vector[None].repeat(blocks.shape[1], axis=0), out=blocks)
    operation(remainder, vector, out=remainder)
    return X


def compute_column_extremes(X: Array) -> Array:
    """Return the column minima and maxima, ignoring NaN, with shape (2, n_features)."""
    blocks, remainder = _split_into_blocks(X)
    extremes = [
        extremum.reduce(np.vstack([extremum.reduce(blocks, initial=np.nan), remainder]))
        for extremum in (np.fmin, np.fmax)
    ]
    return np.array(extremes)


def _split_into_blocks[Scalar: np.generic](
    X: NDArray[Scalar],
) -> tuple[NDArray[Scalar], NDArray[Scalar]]:
    """Return a view of shape (n_blocks, block_rows, n_features), and one of the remaining rows."""
    # NumPy loops slowly over short rows, but treats a contiguous block as one long row.
    block_rows = INNER_LOOP_ELEMENTS // (X.shape[1] + 1) + 1
    n_blocks = len(X) // block_rows if X.flags.c_contiguous else 0
    stop = n_blocks * block_rows
    return X[:stop].reshape(n_blocks, block_rows, X.shape[1]), X[stop:]


def scale_to_float32(X: Array, center: Array | float, scale: Array | float) -> Array:
    """Return ``(X - center) / scale`` in float32, clipped to a magnitude of `CLIP_VALUE`."""
    Z: Array = np.empty(X.shape, np.float32)
    for chunk in iter_chunk_slices(*X.shape):
        scaled = X[chunk] - center
        scaled /= scale
        np.clip(scaled, -CLIP_VALUE, CLIP_VALUE, out=Z[chunk])
    return Z


def compute_row_norms(X: Array) -> Array:
    """Return the Euclidean norm of each row, without a temporary the size of `X`."""
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", X, X)))


def normalize_rows(vectors: Array) -> Array:
    """Scale each row to unit norm. A row of zeros is unchanged."""
    tiny = np.finfo(vectors.dtype).tiny
    scaled = vectors / abs(vectors).max(axis=1, keepdims=True, initial=tiny)
    return np.asarray(scaled / np.linalg.norm(scaled, axis=1, keepdims=True).clip(tiny))
