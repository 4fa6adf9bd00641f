"""The spectral step of Algorithm 1 (lines 8 to 13), on dense Hermite tensors.

For each degree t from 1 to k,

    T_t = the mean of H_t(x) over the observed rows x,
    M_t = T_t flattened to d x d^(t - 1),
    V_t = the span of M_t's left singular vectors whose singular values exceed eta_t,

and the result is the span V of V_1 to V_k.

The paper's eta is far below the noise of any real sample, so eta_t is estimated. The rows are split
into batches. A sum of the batches' tensors with balanced signs has the noise of T_t and none of its
signal, and eta_t lies above the largest singular values of such sums.
"""

from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.linalg import hadamard

from .._data.chunked import ChunkedArray, Sums
from .._gaussian.whitening import Whitening
from .._typing import Array, Index
from .hermite_tensor import (
    MAX_TENSOR_ENTRIES,
    check_tensor_size,
    make_flattening_indices,
    sum_unique_entries,
)
from .search import Direction

# The rows of a Hadamard matrix of this order give 31 uncorrelated replicates of the noise.
N_BATCHES = 32
# eta_t is this many sd above the replicates' mean. For d = 1 that is a level of about 0.5%.
NOISE_Z_SCORE = 4.0
# A singular value, or the residual norm of a unit vector, below this is rounding error.
RANK_TOLERANCE = 1e-8
# In sd. Rows whose mean is further from the origin have not been centered as line 7 requires.
MAX_WARM_START_DISTANCE = 1.0
# A size limit: rows are read in chunks of this many.
TENSOR_CHUNK_ROWS = 2**15


def clip_tensor_degree(d: int, degree: int) -> int:
    """Reduce `degree`, but not below 3, until its tensor is within the size limit."""
    while degree > 3 and d**degree > MAX_TENSOR_ENTRIES:
        degree -= 1
    return degree


def center_on_warm_start(whitening: Whitening) -> Whitening:
    """Center on the origin if it is a valid warm start, and otherwise on the observed mean."""
    offset = whitening.mean @ whitening.whitening_matrix
    if np.linalg.norm(offset) > MAX_WARM_START_DISTANCE:
        return whitening
    return replace(whitening, mean=whitening.mean - offset @ whitening.coloring_matrix)


def find_spectral_directions(rows: ChunkedArray, whitening: Whitening, k: int) -> list[Direction]:
    """Return an orthonormal basis of V; if V is {0}, the least significant singular vector."""
    n = rows.n_observed
    d = whitening.rank
    if not d:
        return [Direction(np.zeros(0), np.zeros(k), 0.0, np.inf)]
    check_tensor_size(d, k)
    degrees = range(1, k + 1)

    def sum_batches(X: Array) -> Sums:
        batches = [np.ascontiguousarray(X[b::N_BATCHES].T) for b in range(N_BATCHES)]
        sizes = np.array([Z.shape[1] for Z in batches])
        return sizes, *(np.array([sum_unique_entries(Z, t) for Z in batches]) for t in degrees)

    whitened = whitening.transform(rows)
    batch_sizes, *sums_by_degree = whitened.sum_chunks(sum_batches, min_rows=TENSOR_CHUNK_ROWS)
    tensors = []
    candidates = []
    for t, batch_sums in zip(degrees, sums_by_degree, strict=True):
        indices = make_flattening_indices(d, t)
        entries = batch_sums.sum(axis=0) / n
        M = entries[indices]
        eta = _estimate_noise_level((batch_sums - np.outer(batch_sizes, entries)) / n, indices)
        vectors, sigmas, _ = np.linalg.svd(M, full_matrices=False)
        tensors.append(M.reshape((d,) * t))
        candidates += [(v, sigma, eta) for v, sigma in zip(vectors.T, sigmas, strict=True)]

    def make_direction(v: Array, sigma: float, eta: float) -> Direction:
        moments = [reduce(np.dot, [v] * T.ndim, T) for T in tensors]  # Fact B.11.
        return Direction(v, np.array(moments), n * sigma**2, n * eta**2)

    candidates.sort(key=lambda candidate: -candidate[1] / candidate[2])  # By sigma / eta.
    basis: list[Direction] = []
    for v, sigma, eta in candidates:
        residual = v - sum((v @ direction.vector) * direction.vector for direction in basis)
        norm = np.linalg.norm(residual)
        if sigma > eta and norm > RANK_TOLERANCE:
            basis.append(make_direction(residual / norm, sigma, eta))
    return basis or [make_direction(*candidates[-1])]


def _estimate_noise_level(deviations: Array, flattening_indices: Index) -> float:
    """Return eta_t from the batches' sampling errors, `deviations` (N_BATCHES, n_entries)."""
    norms = []
    for signs in hadamard(N_BATCHES)[1:]:
        noise = (signs @ deviations)[flattening_indices]
        norms.append(np.linalg.eigvalsh(noise @ noise.T)[-1] ** 0.5)
    return float(max(np.mean(norms) + NOISE_Z_SCORE * np.std(norms), RANK_TOLERANCE))
