"""The largest mean shift that a moment-matching mechanism can hide (compare Lemma 3.3).

A linear program finds a piecewise-constant observation probability h in [1 - epsilon, 1] with

    E[h(z) He_t(z + shift)] = 0  for t = 1, ..., degree and z ~ N(0, 1).
"""

from functools import lru_cache

import numpy as np
from scipy.optimize import linprog

from .._typing import Array
from .quadrature import (
    NODES_PER_BIN,
    compute_gaussian_density,
    compute_quadrature_nodes,
    evaluate_normalized_hermite,
)

# h is constant on bins of 0.02 sd, and on one bin for each negligible tail beyond 6 sd.
BIN_EDGES = np.r_[-14, np.linspace(-6, 6, 601), 14]
# The quadrature splits each tail bin into this many intervals.
TAIL_SUBINTERVALS = 16
# The shift is resolved to 2^-16 of its range, and rounded down.
N_BISECTIONS = 16


def solve_moment_matching(epsilon: float, degree: int, shift: float) -> Array | None:
    """Return h (n_bins,) that gives N(`shift`, 1) the moments of N(0, 1); None if infeasible."""
    n_bins = len(BIN_EDGES) - 1
    tail_edges = np.linspace(BIN_EDGES[-2], BIN_EDGES[-1], TAIL_SUBINTERVALS + 1)[1:]
    z, weights = compute_quadrature_nodes(np.r_[-tail_edges[::-1], BIN_EDGES[1:-1], tail_edges])
    polynomials = evaluate_normalized_hermite(z + shift, degree)[1:]
    first_nodes = NODES_PER_BIN * np.r_[0, TAIL_SUBINTERVALS + np.arange(n_bins - 1)]
    moments = np.add.reduceat(polynomials * weights * compute_gaussian_density(z), first_nodes, 1)
    # The variables are (1 - h) / epsilon, which makes the solver's tolerance relative.
    totals = moments.sum(axis=1) / epsilon
    result = linprog(np.zeros(n_bins), A_eq=moments, b_eq=totals, bounds=(0, 1))
    if result.x is None or not result.success:
        return None
    return 1 - epsilon * np.clip(result.x, 0, 1)


@lru_cache(maxsize=64)
def compute_max_hidden_shift(epsilon: float, degree: int) -> tuple[float, Array]:
    """Return the largest feasible shift, by bisection, and its h of shape (n_bins,)."""
    # The bias of the observed mean is less than log(1 / (1 - epsilon)) / 2.
    low = 0.0
    high = float(-np.log1p(-epsilon) / 2)
    best_probabilities = np.ones(len(BIN_EDGES) - 1)
    for _ in range(N_BISECTIONS if epsilon else 0):
        midpoint = (low + high) / 2
        probabilities = solve_moment_matching(epsilon, degree, midpoint)
        if probabilities is None:
            high = midpoint
        else:
            low = midpoint
            best_probabilities = probabilities
    return low, best_probabilities
