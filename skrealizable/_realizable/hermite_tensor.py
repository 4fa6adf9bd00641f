"""The dense Hermite tensor of Definition B.10.

Its sum over partitions factors into one polynomial for each coordinate. If coordinate j occurs
a_j times among the t indices, the entry is

    H_t(x)[i_1, ..., i_t] = prod_j He_(a_j)(x_j) / sqrt(t!).

The tensor is symmetric, so only the unique entries, with i_1 <= ... <= i_t, are summed. They are
stored in lexicographic order.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from .._data.validation import check_degree
from .._typing import Array, Index

# A size limit on one tensor: 8 MB.
MAX_TENSOR_ENTRIES = 10**6
# A size limit on the intermediate products of one chunk of rows.
MAX_CHUNK_PRODUCTS = 2**20


def hermite_tensor(X: ArrayLike, degree: int) -> Array:
    """Return the Hermite tensor of Definition B.10 for one point, or its mean over rows.

    :class:`HermiteSubspace` uses these tensors if its `method` is "tensor".

    Parameters
    ----------
    X : array-like of shape (n_features,) or (n_samples, n_features)
        One point, or rows without missing values. The function does not standardize them.
    degree : int from 1 to 16
        The order of the tensor. ``n_features ** degree`` must be at most 1,000,000.

    Returns
    -------
    ndarray of shape (n_features,) * degree
        The symmetric tensor.

    Examples
    --------
    >>> from skrealizable import hermite_tensor
    >>> hermite_tensor([1, 3], degree=2) * 2**0.5
    array([[0., 3.],
           [3., 8.]])
    """
    rows = check_array(np.atleast_2d(X), dtype=float, input_name="X")
    n, d = rows.shape
    degree = check_degree(degree, 1)
    check_tensor_size(d, degree)
    entries = sum_unique_entries(rows.T, degree) / n
    return np.asarray(entries[make_flattening_indices(d, degree)].reshape((d,) * degree))


def check_tensor_size(d: int, degree: int) -> None:
    """Raise ValueError if ``d ** degree`` exceeds `MAX_TENSOR_ENTRIES`."""
    if d**degree > MAX_TENSOR_ENTRIES:
        raise ValueError(
            f"With degree={degree}, the Hermite tensor would have {d}^{degree} entries; the limit "
            f"is {MAX_TENSOR_ENTRIES:,}. Use fewer columns or a lower degree."
        )


def sum_unique_entries(Z: Array, degree: int) -> Array:
    """Sum the unique entries of H_degree over the observations in Z, of shape (d, n_samples)."""
    d, n = Z.shape
    chunk_size = max(MAX_CHUNK_PRODUCTS // _count_entries(d, degree - 1), 1)
    sums = np.zeros(_count_entries(d, degree))
    for start in range(0, n, chunk_size):
        sums += _sum_chunk_entries(Z[:, start : start + chunk_size], degree)
    return sums / math.sqrt(math.factorial(degree))


def make_flattening_indices(d: int, degree: int) -> Index:
    """Return the indices that expand the unique entries to the flattening (d, d^(degree - 1))."""
    shape = (d,) * degree
    sorted_indices = np.sort(np.indices(shape, np.int32).reshape(degree, -1), axis=0)
    flat_indices = np.ravel_multi_index(tuple(sorted_indices), shape)
    return np.unique(flat_indices, return_inverse=True)[1].reshape(d, -1)


def _sum_chunk_entries(Z: Array, degree: int) -> Array:
    """Build each degree's entries from lower degrees; a matrix product sums the last over rows."""
    d, n = Z.shape
    hermite = [np.ones_like(Z), Z]
    for a in range(1, degree):
        hermite.append(Z * hermite[a] - a * hermite[a - 1])
    products = [np.ones((1, n), Z.dtype)]
    for t in range(1, degree):
        blocks = [hermite[a][j] * products[t - a][suffix] for j, a, suffix in _iter_blocks(d, t)]
        products.append(np.concatenate(blocks))
    sums = {a: hermite[a] @ products[degree - a].T for a in range(1, degree + 1)}
    return np.concatenate([sums[a][j, suffix] for j, a, suffix in _iter_blocks(d, degree)])


def _iter_blocks(d: int, t: int) -> Iterator[tuple[int, int, slice]]:
    """Group the entries of degree `t` by their first coordinate j and its multiplicity a.

    Yield j, a, and the slice of the entries of degree t - a that use only coordinates after j.
    """
    for j in range(d):
        for a in range(t, 0, -1):
            yield j, a, slice(_count_entries(d, t - a) - _count_entries(d - j - 1, t - a), None)


def _count_entries(d: int, t: int) -> int:
    """Return the number of unique entries of a symmetric tensor of order `t` in `d` dimensions."""
    return math.comb(d + t - 1, t) if t else 1
