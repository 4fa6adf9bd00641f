"""Composite Gauss-Legendre quadrature, for Gaussian integrals of piecewise smooth functions."""

import numpy as np
from numpy.polynomial.legendre import leggauss

from .._typing import Array

# Exact to degree 11 in each bin.
NODES_PER_BIN = 6


def compute_quadrature_nodes(edges: Array) -> tuple[Array, Array]:
    """Return the nodes and weights, each (n_bins * NODES_PER_BIN,), ordered by bin."""
    nodes, weights = leggauss(NODES_PER_BIN)
    half_widths = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half_widths * (1 + nodes)).ravel(), (half_widths * weights).ravel()


def compute_gaussian_density(x: Array) -> Array:
    """Return the density of N(0, 1) at `x`."""
    return np.asarray(np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi))


def evaluate_normalized_hermite(x: Array, degree: int) -> Array:
    """Return He_k(x) / sqrt(k!) for k from 0 to `degree`, of shape (degree + 1, *x.shape)."""
    terms = [np.ones_like(x), x]
    for k in range(1, degree):
        terms.append((x * terms[k] - np.sqrt(k) * terms[k - 1]) / np.sqrt(k + 1))
    return np.array(terms[: degree + 1])
