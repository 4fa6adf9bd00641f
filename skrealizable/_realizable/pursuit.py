"""Projection pursuit for non-Gaussian directions: a fast substitute for Algorithm 1, lines 8 to 13.

It maximizes the index sum_t mean(h_t(v . z))^2 over unit vectors v, where h_t is the normalized
Hermite polynomial. By Fact B.11 each term is the square of the tensor T_t along v. The tensors'
partial traces give the starting points, and each significant direction is projected out.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from .._data.arrays import normalize_rows
from .._data.chunked import ChunkedArray, sum_tuples
from .._gaussian.whitening import Whitening
from .._typing import Array
from .hermite_index import compute_partial_traces
from .hermite_tensor import make_flattening_indices, sum_unique_entries
from .search import EARLY_STOPPING_RATIO, Direction, Search
from .univariate import UnivariateAssumptions

# The bias is bounded in norm (Lemma 4.7), so few directions can matter.
MAX_DIRECTIONS = 6
# With fewer rows per dimension, a search finds only noise. Single columns are still tested.
MIN_ROWS_PER_DIMENSION = 10
# Size limits on the subsample that the search holds in memory: up to 256 MB.
MAX_IN_MEMORY_ROWS, MAX_SEARCH_ELEMENTS = 2**21, 2**26
# Size limits on a chunk: 8 MB. On small chunks, the bin counts cost more than the rows.
MAX_CHUNK_ROWS, MAX_CHUNK_ELEMENTS = 2**16, 2**21
# Most runs converge within ten iterations. On streamed rows, each iteration costs two passes.
MAX_ITER_IN_MEMORY, MAX_ITER_STREAMED = 25, 2
# Pairs of a minimum sample size and the highest degree whose moment is then nearly Gaussian.
DEGREE_LIMITS = ((300_000, 10), (2000, 8), (200, 6), (0, 4))
# In these dimensions, a search that finds nothing tries the dense third tensor, at O(n d^3).
# In lower ones, the partial traces find as much.
DENSE_TENSOR_DIMENSIONS = range(21, 65)
# That start also finds higher maxima of the noise, so thresholds rise by this much per dimension.
DENSE_THRESHOLD_INFLATION = 0.003
# Tensor power iterations, and their damping: undamped iterations can cycle.
N_POWER_ITERATIONS, DAMPING = 20, 0.3

# Pairs of a degree and an array: a starting vector (d,), or a matrix (d, d) of an even degree.
type Traces = list[tuple[int, Array]]


def compute_theoretical_degree(epsilon: float, delta: float) -> float:
    """Return k of Algorithm 1, line 3, with C = 1."""
    return float(np.ceil(min(-np.log(max(1 - epsilon, 1e-300)) / delta, 1e6) ** 2))


def select_hermite_degrees(
    n: int,
    epsilon: float,
    delta: float | None,
    is_covariance_known: bool,
    degree: int | None = None,
) -> range:
    """Return the degrees to search: up to `degree`, or else the paper's k as far as `n` allows.

    Whitening by the sample covariance makes the moments of degree 2 vanish.
    """
    max_degree = next(limit for min_rows, limit in DEGREE_LIMITS if n >= min_rows)
    if delta is not None:
        max_degree = int(np.clip(compute_theoretical_degree(epsilon, delta), 3, max_degree))
    return range(2 if is_covariance_known else 3, (degree or max_degree) + 1)


def find_directions(
    rows: ChunkedArray, whitening: Whitening, degrees: range
) -> tuple[list[Direction], int]:
    """Return orthogonal directions with significant Hermite moments, and the number of rows tested.

    If none is significant, the list holds the most Gaussian column, because the search's best
    direction would overfit the noise.
    """
    d = whitening.rank
    if not d:
        return [Direction(np.zeros(0), np.zeros(len(degrees)), 0.0, np.inf)], rows.n_observed
    standardized, whitener = whitening.standardize_to_float32(rows)
    sample = standardized.subsample(min(MAX_IN_MEMORY_ROWS, MAX_SEARCH_ELEMENTS // d))
    chunk_rows = min(MAX_CHUNK_ROWS, MAX_CHUNK_ELEMENTS // d)
    chunks: list[tuple[Array, Array]] = []  # Filled below, once the search has built its index.
    search = Search(
        lambda kernel: sum_tuples(kernel(Z) for Z, _ in chunks),
        sample.n_observed,
        d,
        degrees,
        MAX_ITER_IN_MEMORY,
    )
    sum_columns = search.index.sum_column_polynomials
    chunks += sample.map_chunks(lambda X: (whitener @ X.T, sum_columns(X)), chunk_rows)
    columns = _test_columns(search, whitening, np.sum([sums for _, sums in chunks], axis=0))
    # Above degree 4, a d x d partial trace is dominated by its noise.
    directions = _run_pursuit(search, [t for t in degrees if t % 2 or t <= 4], columns)
    if directions[0].margin > 0 or standardized.n_observed < 2 * search.n:
        return directions, search.n
    # Repeat on all rows, for more power. Only asymmetry (odd degrees) can bias the mean.
    sum_chunks = partial(standardized.sum_chunks, min_rows=chunk_rows)
    search = Search(
        lambda kernel: sum_chunks(lambda X: kernel(whitener @ X.T)),
        standardized.n_observed,
        d,
        degrees,
        MAX_ITER_STREAMED,
    )
    sum_columns = search.index.sum_column_polynomials
    columns = _test_columns(search, whitening, sum_chunks(lambda X: (sum_columns(X),))[0])
    return _run_pursuit(search, [t for t in degrees if t % 2], columns, max_directions=1), search.n


def select_cover_axes(
    rows: ChunkedArray, whitening: Whitening, assumptions: UnivariateAssumptions
) -> Array:
    """Return orthonormal axes (n_axes, rank). The output of a search is not searched again."""
    d = rows.n_columns
    is_search_output = d <= MAX_DIRECTIONS and np.allclose(
        np.c_[whitening.mean, whitening.covariance], np.eye(d, d + 1, 1), atol=1e-4
    )
    if is_search_output or whitening.rank == 1:
        return whitening.compute_column_directions()[: whitening.rank]
    n = rows.n_observed
    epsilon = assumptions.compute_initial_epsilon(n)
    degrees = select_hermite_degrees(n, epsilon, assumptions.delta, assumptions.is_sd_known)
    directions, _ = find_directions(rows, whitening, degrees)
    return np.array([direction.vector for direction in directions])


def _test_columns(search: Search, whitening: Whitening, sums: Array) -> list[Direction]:
    """Test each nonconstant column, from the polynomials' `sums` (n_features, n_degrees)."""
    vectors = whitening.compute_column_directions()
    return search.test_fixed_directions(
        vectors, sums[whitening.is_varying] / search.n, len(vectors)
    )


def _run_pursuit(
    search: Search,
    degrees: list[int],
    columns: list[Direction],
    max_directions: int = MAX_DIRECTIONS,
) -> list[Direction]:
    """Find directions by deflation, from the traces of `degrees` and the significant `columns`.

    Missingness often depends on one column, whose test needs no adjustment for a search.
    """
    # A trace needs about d^(degree / 2) rows. With few more than that, it is only a fallback.
    degrees = [t for t in degrees if t == 3 or search.n >= search.d ** (t / 2)]
    fallback_degrees = [t for t in degrees if t != 3 and search.n < search.d ** (t / 2 + 0.5)]
    traces = _compute_traces(search, [t for t in degrees if t not in fallback_degrees])
    columns = sorted(columns, key=lambda column: -column.margin)
    candidates = [column for column in columns if column.margin > 0][: 2 * MAX_DIRECTIONS]
    directions: list[Direction] = []
    projector = np.eye(search.d)
    while len(directions) < min(search.d, max_directions):
        if directions and candidates:
            V = normalize_rows(np.array([column.vector for column in candidates]) @ projector)
            candidates = search.test_fixed_directions(V, search.compute_moments(V), len(columns))
        best_column = max(candidates, key=lambda column: column.margin, default=None)
        best = _find_next_direction(search, traces, best_column, projector)
        if best is None and not directions and max_directions > 1 and traces:
            best = _run_fallback_search(search, fallback_degrees)
        if best is None:
            break
        directions.append(best)
        projector = projector - np.outer(best.vector, best.vector)
        candidates = [
            column
            for column in candidates
            if column.margin > 0 and abs(column.vector @ best.vector) < 0.999
        ]
    return directions or columns[-1:]


def _run_fallback_search(search: Search, degrees: list[int]) -> Direction | None:
    """Start from the noisy traces of `degrees`, and then from the dense third tensor."""
    identity = np.eye(search.d)
    best = _find_next_direction(search, _compute_traces(search, degrees), None, identity)
    if best is not None or search.d not in DENSE_TENSOR_DIMENSIONS:
        return best
    search = replace(search, threshold_factor=1 + DENSE_THRESHOLD_INFLATION * search.d)
    return _find_next_direction(search, [(3, _maximize_skewness(search))], None, identity)


def _compute_traces(search: Search, degrees: list[int]) -> Traces:
    """Return the mean partial trace of each degree, or none if the sample is too small."""
    if search.d == 1 or search.n < MIN_ROWS_PER_DIMENSION * search.d or not degrees:
        return []
    sums = search.sum_chunks(partial(compute_partial_traces, degrees=degrees))
    return [(t, trace / search.n) for t, trace in zip(degrees, sums, strict=True)]


def _maximize_skewness(search: Search) -> Array:
    """Return the most skewed direction (d,) that power iterations on the third tensor reach.

    They start from all its left singular vectors (Algorithm 1, line 11), because near the noise
    level the first need not be the best. The iterations make no pass over the rows.
    """
    d = search.d
    M = search.sum_chunks(lambda Z: (sum_unique_entries(Z, 3),))[0][make_flattening_indices(d, 3)]
    V = np.linalg.eigh(M @ M.T)[1].T
    V = np.vstack([V, normalize_rows(V + normalize_rows(np.trace(M.reshape(d, d, d))[None]))])
    for _ in range(N_POWER_ITERATIONS):
        gradients = np.einsum("kij,kj->ki", (V @ M).reshape(-1, d, d), V)
        skewness = np.einsum("ki,ki->k", gradients, V)
        V = normalize_rows(normalize_rows(gradients) + DAMPING * np.sign(skewness)[:, None] * V)
    return np.asarray(V[abs(skewness).argmax()])


def _find_next_direction(
    search: Search, traces: Traces, column: Direction | None, projector: Array
) -> Direction | None:
    """Return the best significant direction in the range of `projector`, or None."""
    max_degree = search.degrees[-1]
    if column is not None and column.margin <= 0:
        column = None
    if not traces:
        return column
    starts = [] if column is None else [(max_degree, column.vector)]
    for degree, trace in traces:
        if trace.ndim == 1:
            starts.append((degree, trace))
        else:
            eigenvalues, axes = np.linalg.eigh(projector @ trace @ projector)
            starts += [(degree, axes[:, k]) for k in (0, -1) if abs(eigenvalues[k]) > 1e-9]
    degrees, vectors = map(np.array, zip(*starts, strict=True))
    best = search.maximize_index(vectors, degrees, projector, early_stopping=True)
    if best.margin <= 0:
        return column
    refined = search.maximize_index(best.vector[None], np.array([max_degree]), projector)
    has_stopped_early = best.statistic > EARLY_STOPPING_RATIO * best.threshold
    if refined.margin > best.margin or has_stopped_early:
        best = refined
    # Prefer a column to a linear combination that only adds noise to it: its ties stay exact.
    if column is not None and refined.statistic - column.statistic < refined.threshold:
        return column
    return best
