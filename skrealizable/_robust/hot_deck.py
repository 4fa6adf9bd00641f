"""Nearest-neighbor hot-deck imputation, which preserves clusters before any cluster is known.

Each incomplete row copies its missing values from the nearest donor in its observed columns.
"""

from dataclasses import dataclass

import numpy as np

from .._data.arrays import find_complete_rows, iter_chunk_slices
from .._typing import Array
from .robust_scale import compute_robust_scale

# Default size of the donor pool: a cluster with 1% of the rows gets ten donors.
N_DONORS = 1024
# Proportion of donors drawn at random, so that a cluster that never observes a column has donors.
RANDOM_DONOR_PROPORTION = 1 / 8
# Tie-breaking noise, in robust sd. Equal rows would share one donor and form a spurious cluster.
JITTER_SD = 0.05
# Standardized values are clipped here, so that their squares stay within the range of float32.
MAX_STANDARD_SCORE = 1e3


@dataclass(frozen=True)
class HotDeck:
    """A donor pool for nearest-neighbor imputation."""

    donors: Array  # Complete rows, (n_donors, n_features).

    @classmethod
    def from_array(cls, X: Array, rng: np.random.Generator, n_donors: int = N_DONORS) -> HotDeck:
        """Select donors, mainly the most complete rows of `X`. No column may be all NaN."""
        is_missing = np.isnan(X)
        uniforms = rng.random(len(X))
        is_random_donor = uniforms * len(X) < RANDOM_DONOR_PROPORTION * n_donors
        sort_keys = np.where(is_random_donor, 0, is_missing.sum(axis=1)) + uniforms
        donors = X[np.argsort(sort_keys)[:n_donors]]
        for j in np.flatnonzero(np.isnan(donors).any(axis=0)):
            needs_value = np.isnan(donors[:, j])
            donors[needs_value, j] = rng.choice(X[~is_missing[:, j], j], needs_value.sum())
        return cls(donors)

    def impute(self, X: Array, rng: np.random.Generator | None = None) -> Array:
        """Return an imputed copy of `X`, or `X` itself if it is complete. `rng` breaks ties."""
        incomplete_indices = np.flatnonzero(~find_complete_rows(X))
        if not len(incomplete_indices):
            return X
        center, scale = compute_robust_scale(self.donors)
        scale = np.where(scale > 0, scale, 1)

        def standardize_rows(rows: Array) -> Array:
            Z = ((rows - center) / scale).clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)
            if rng is not None:
                Z = Z + JITTER_SD * rng.standard_normal(Z.shape)
            return np.asarray(Z, np.float32)

        # |z - donor|^2 = |donor|^2 - 2 z . donor + |z|^2, and the last term changes no argmin.
        Z_donors = standardize_rows(self.donors)
        donor_terms = np.hstack([Z_donors**2, -2 * Z_donors]).T
        imputed = X.copy()
        for chunk in iter_chunk_slices(len(incomplete_indices), len(Z_donors)):
            indices = incomplete_indices[chunk]
            rows = X[indices]
            is_missing = np.isnan(rows)
            row_terms = np.hstack([~is_missing, np.nan_to_num(standardize_rows(rows))])
            nearest_donors = self.donors[(row_terms @ donor_terms).argmin(axis=1)]
            imputed[indices] = np.where(is_missing, nearest_donors, rows)
        return imputed


def impute_hot_deck(X: Array, rng: np.random.Generator, n_donors: int = N_DONORS) -> Array:
    """Impute `X` with donors from its own rows. Return `X` itself if it is complete."""
    return X if find_complete_rows(X).all() else HotDeck.from_array(X, rng, n_donors).impute(X, rng)
