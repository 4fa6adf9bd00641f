"""Constraints on imputed values: observed ranges, discrete levels and exact linear relations."""

from dataclasses import dataclass

import numpy as np

from .._data.arrays import compute_column_extremes
from .._gaussian.em import Gaussian
from .._gaussian.factor_model import FactorGaussian
from .._typing import Array, Index, Mask

# A tolerance: a linear combination of standardized columns with a smaller sd is an exact relation.
EXACT_SD = 5e-4
# A size limit: a column with more distinct values is neither an ordinal scale nor a count.
MAX_LEVELS = 1000
# A column can enter a relation if its observed values outnumber the columns by more than this.
MIN_EXCESS_VALUES = 10
# An iteration limit for the alternating projections onto the relations and the ranges.
MAX_PROJECTIONS = 100


def _find_levels(column: Array, is_discrete: bool) -> Array:
    """Return the distinct values of a category, an ordinal scale or a count; otherwise none."""
    values = column[~np.isnan(column)]
    if not is_discrete and len(np.unique(values[: 4 * MAX_LEVELS])) > MAX_LEVELS:
        return np.zeros(0)
    levels = np.unique(values)
    is_coarse = 2 * len(levels) <= len(values) or not (levels % 1).any()
    return levels if is_discrete or (is_coarse and len(levels) <= MAX_LEVELS) else np.zeros(0)


def _round_to_levels(values: Array, levels: Array, uniforms: Array | float = 0.5) -> Array:
    """Round `values` to adjacent `levels`. With U(0, 1) `uniforms`, the rounding is unbiased."""
    indices = np.interp(values, levels, np.arange(len(levels))).round(9) + uniforms
    return np.asarray(levels[indices.astype(np.intp).clip(max=len(levels) - 1)])


@dataclass(frozen=True)
class LinearRelations:
    """The exact linear relations ``normals @ ((x[columns] - mean) / sd) = 0``."""

    columns: Index  # (n_related,): the columns that enter some relation.
    normals: Array  # (n_relations, n_related)
    mean: Array  # (n_related,)
    sd: Array  # (n_related,)

    @classmethod
    def from_gaussian(cls, gaussian: Gaussian, is_candidate: Mask) -> LinearRelations:
        """Find the null space of the candidate columns' correlation. A factor model has none."""
        columns = np.flatnonzero(is_candidate & (not isinstance(gaussian, FactorGaussian)))
        eigenvalues, eigenvectors = np.linalg.eigh(gaussian.correlation[np.ix_(columns, columns)])
        normals = eigenvectors[:, eigenvalues < EXACT_SD**2].T
        is_related = np.linalg.norm(normals, axis=0) > 10 * EXACT_SD
        columns = columns[is_related]
        return cls(columns, normals[:, is_related], gaussian.mean[columns], gaussian.sd[columns])

    def project(self, X: Array, is_imputed: Mask, ranges: Array) -> None:
        """Project X onto the relations in place, changing only the entries in `is_imputed`.

        Alternating projections (von Neumann 1950) keep them within `ranges` where that is feasible.
        """
        rows = np.flatnonzero(is_imputed[:, self.columns].any(axis=1))
        if not len(rows):
            return
        entries = np.ix_(rows, self.columns)
        is_free = is_imputed[entries]
        patterns, row_patterns = np.unique(is_free, axis=0, return_inverse=True)
        U, s, Vt = np.linalg.svd(self.normals * patterns[:, None], full_matrices=False)
        inverse_s = 1 / np.where(s > 10 * EXACT_SD, s, np.inf)
        pseudoinverses = (U * inverse_s[:, None]) @ Vt
        Z = (X[entries] - self.mean) / self.sd
        low, high = (ranges[self.columns].T - self.mean) / self.sd
        active = np.arange(len(rows))
        for _ in range(MAX_PROJECTIONS):
            z = np.where(is_free, Z.clip(low, high), Z)[active]
            z -= np.einsum("ir,irj->ij", z @ self.normals.T, pseudoinverses[row_patterns[active]])
            has_changed = abs(z - Z[active]).max(axis=1, initial=0) > EXACT_SD / 100
            Z[active] = z
            active = active[has_changed]
            if not len(active):
                break
        # Rounding error in a relation must not take a value out of its range.
        values = self.mean + self.sd * Z
        clipped = values.clip(*ranges[self.columns].T)
        values = np.where(abs(clipped - values) < 10 * EXACT_SD * self.sd, clipped, values)
        X[entries] = np.where(is_free, values, X[entries])


@dataclass(frozen=True)
class ValueConstraints:
    """The feasible imputations of each column."""

    ranges: Array  # (n_features, 2): the observed minimum and maximum.
    is_discrete: Mask  # (n_features,): whether single imputations are rounded to `levels` too.
    levels: dict[int, Array]  # By column: its sorted distinct values; empty if it is continuous.
    relations: LinearRelations

    @classmethod
    def from_array(
        cls,
        X: Array,
        observed_counts: Array,
        gaussian: Gaussian,
        is_one_hot: Mask,
        is_discrete: Mask,
        sample_posterior: bool,
    ) -> ValueConstraints:
        """Infer the constraints. Scales and counts get levels only if `sample_posterior`."""
        columns = np.flatnonzero((is_discrete | sample_posterior) & ~is_one_hot).tolist()
        levels = {j: _find_levels(X[:, j], is_discrete[j]) for j in columns}
        is_candidate = ~is_one_hot & (observed_counts > X.shape[1] + MIN_EXCESS_VALUES)
        relations = LinearRelations.from_gaussian(gaussian, is_candidate)
        return cls(compute_column_extremes(X).T, is_discrete, levels, relations)

    def constrain_means(self, X: Array, is_free: Mask, is_integer: Mask) -> None:
        """Round the entries in `is_free` column by column, restoring the relations after each.

        Both X and `is_free`, (n_samples, n_features), are overwritten.
        """
        self.relations.project(X, is_free, self.ranges)
        for j in np.flatnonzero((self.is_discrete | is_integer) & is_free.any(axis=0)).tolist():
            x = X[is_free[:, j], j]
            rounded = _round_to_levels(x, self.levels[j]) if self.is_discrete[j] else x.round()
            X[is_free[:, j], j] = rounded
            is_free[:, j] = False
            if j in self.relations.columns:
                self.relations.project(X, is_free, self.ranges)

    def constrain_samples(self, values: Array, j: int, uniforms: Array) -> Array:
        """Clip sampled `values` of column `j` to its range, or round them to its levels if any."""
        if len(self.levels.get(j, ())):
            return _round_to_levels(values, self.levels[j], uniforms)
        low, high = self.ranges[j]
        # Standardization perturbs a value at either limit by a rounding error.
        margin = 1e-12 * (high - low)
        return np.where(values < low + margin, low, np.where(values > high - margin, high, values))
