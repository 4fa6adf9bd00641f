"""Predictive mean matching (Little 1988), from a summary of the donors that stores no row.

A recipient (a missing entry) is matched to a donor (an observed value) that is near it in both
prediction and predictive sd. A point mass, such as a level or an exact zero, is copied. For any
other value, the donor's residual is added to the recipient's prediction (local residual draws:
Morris, White and Royston 2014).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from .._data.hashing import Hashes, generate_normals, generate_uniforms, split_stream
from .._typing import Array, Index, Mask

# Size limits: the donors that are stored, and the strata of the prediction that they come from.
MAX_DONORS, N_DONOR_STRATA = 600, 20
# A value is a point mass if it has this proportion of its column, or if the column has at most
# this many distinct values.
MIN_POINT_MASS, MAX_DISCRETE_VALUES = 0.05, 10
# The weight of the log predictive sd in the matching distance, relative to the prediction.
LOG_SD_WEIGHT = 0.5
# A recipient's predictive sd is capped at this quantile of the donors'.
MAX_SD_QUANTILE = 0.9


@dataclass(frozen=True)
class Donors:
    """The donor pool of a block of columns, in standardized units."""

    coordinates: Array  # (n_donors, block_size + 1): jittered prediction, and weighted log sd.
    jitter_sd: float
    point_masses: Array  # (n_point_masses, block_size)
    point_mass_indices: Index  # (n_donors,): each donor's row of `point_masses`, or -1.
    residuals: Array  # (n_donors,): in units of the donor's predictive sd.
    weights: Array  # (n_donors,)
    rows_per_donor: float  # The effective number of rows that a donor represents.

    @classmethod
    def from_predictions(
        cls,
        y: Array,
        predictions: Array,
        predictive_sd: Array,
        weights: Array,
        leverage: Array,
        is_observed: Mask,
        rng: np.random.Generator,
    ) -> Donors:
        """Build the pool from the rows in `is_observed`.

        `y` and its leave-one-out `predictions` are (block_size, n_samples); the rest, (n_samples,).
        """
        y = y[:, is_observed]
        predictions = predictions[:, is_observed]
        predictive_sd = predictive_sd[is_observed]
        weights = weights[is_observed]
        leverage = leverage[is_observed]
        block_size, n = y.shape
        values = y[0] if block_size == 1 else y.argmax(axis=0)
        _, first_rows, inverse, counts = np.unique(
            values, return_index=True, return_inverse=True, return_counts=True
        )
        is_point_mass = (counts >= MIN_POINT_MASS * n) & (counts > 1)
        is_point_mass |= len(counts) <= MAX_DISCRETE_VALUES or block_size > 1
        point_mass_indices = np.where(is_point_mass, is_point_mass.cumsum() - 1, -1)[inverse]
        residuals = y - predictions
        # Match on fitted values: leave-one-out predictions would attenuate the slopes.
        fitted = predictions + leverage * residuals
        # Jitter ties by their standard error, or a recipient would always match the same donors.
        scores = fitted[fitted.var(axis=1).argmax()]
        tie_proportion = 1 - len(np.unique(scores.round(9))) / n
        standard_error = float(np.mean(residuals**2) * leverage.mean()) ** 0.5
        jitter_sd = max(tie_proportion * standard_error, 1e-6)
        rows = np.arange(n)
        rows_per_donor = 1.0
        if n > MAX_DONORS:
            sort_keys = values if is_point_mass.all() else residuals[0]
            rows = _subsample_donors(scores, sort_keys, weights, rng)
            rows_per_donor = float(weights.sum() ** 2 / (weights @ weights)) / MAX_DONORS
            weights = np.ones(n)
        jittered = fitted[:, rows] + jitter_sd * rng.standard_normal((block_size, len(rows)))
        return cls(
            coordinates=_compute_coordinates(jittered, predictive_sd[rows]).astype(np.float32),
            jitter_sd=jitter_sd,
            point_masses=y[:, first_rows[is_point_mass]].T,
            point_mass_indices=point_mass_indices[rows].astype(np.int8),
            residuals=(residuals[0] / predictive_sd)[rows].astype(np.float32),
            weights=weights[rows].astype(np.float32),
            rows_per_donor=rows_per_donor,
        )

    @property
    def n_neighbors(self) -> int:
        """The number of candidate donors for each recipient."""
        return int(np.sqrt(len(self.coordinates)))

    def resample_weights(self, rng: np.random.Generator) -> Donors:
        """Return a copy with `weights` sampled by the Bayesian bootstrap (Rubin 1981)."""
        multipliers = rng.gamma(self.rows_per_donor, size=len(self.weights)).clip(1e-30)
        return replace(self, weights=(self.weights * multipliers).astype(np.float32))

    def sample(
        self,
        predictions: Array,
        sd: Array,
        hashes: Hashes,
        compute_odds: Callable[[Array], Array] | None,
    ) -> Array:
        """Sample values for `predictions`, (block_size, n_recipients), with predictive `sd`.

        For a self-masked column, `compute_odds` weights each candidate by its nonresponse odds.
        """
        predictions, sd = self._cap_sd(predictions, sd, generate_uniforms(hashes, 0))
        noise = generate_normals(split_stream(hashes, 0), len(predictions)).T
        queries = _compute_coordinates(predictions + self.jitter_sd * noise, sd)
        _, neighbors = KDTree(self.coordinates).query(queries, self.n_neighbors)
        candidates = neighbors.reshape(len(queries), -1)
        weights = self.weights[candidates].astype(float)
        if compute_odds is not None:
            weights *= compute_odds(self._compute_values(predictions, sd, candidates))
        cumulative = weights.cumsum(axis=1)
        targets = generate_uniforms(hashes, 1)[:, None] * cumulative[:, -1:]
        choices = np.count_nonzero(cumulative[:, :-1] < targets, axis=1)
        donors = np.take_along_axis(candidates, choices[:, None], axis=1)
        return self._compute_values(predictions, sd, donors)[..., 0]

    def _cap_sd(self, predictions: Array, sd: Array, uniforms: Array) -> tuple[Array, Array]:
        """Cap `sd`, and add the excess variance to `predictions` as a sampled donor's deviation."""
        donor_sd = np.exp(self.coordinates[:, -1] / LOG_SD_WEIGHT, dtype=float)
        capped_sd = np.minimum(sd, np.quantile(donor_sd, MAX_SD_QUANTILE))
        variance_ratio = (sd**2 - capped_sd**2) / max(1 - np.mean(donor_sd**2), 1e-9)
        donor_predictions = self.coordinates[:, :-1]
        centered = donor_predictions - np.average(donor_predictions, axis=0, weights=self.weights)
        cumulative = self.weights.cumsum(dtype=float)
        deviations = centered[cumulative[:-1].searchsorted(uniforms * cumulative[-1])]
        return predictions + np.sqrt(variance_ratio.clip(max=1)) * deviations.T, capped_sd

    def _compute_values(self, predictions: Array, sd: Array, donors: Index) -> Array:
        """Return the values that `donors`, (n_recipients, k), give: (block_size, *donors.shape)."""
        indices = self.point_mass_indices[donors]
        if len(predictions) > 1:
            return self.point_masses.T[:, indices]
        m = predictions[0]
        values = m[:, None] + sd[:, None] * self.residuals[donors]
        if len(self.point_masses):
            # Beyond the median of the outermost neighborhood, a point mass is extrapolated too.
            sorted_predictions = np.sort(self.coordinates[:, 0])
            rank = self.n_neighbors // 2
            excess = m - m.clip(sorted_predictions[rank], sorted_predictions[-1 - rank])
            values = np.where(indices >= 0, self.point_masses[indices, 0] + excess[:, None], values)
        return np.asarray(values[None])


def _subsample_donors(
    scores: Array, sort_keys: Array | Index, weights: Array, rng: np.random.Generator
) -> Index:
    """Return `MAX_DONORS` row indices, sampled systematically in proportion to `weights`.

    That preserves the mean and the variance of `sort_keys` within each stratum of `scores`.
    """
    strata = np.argsort(np.argsort(scores)) * N_DONOR_STRATA // len(scores)
    order = np.lexsort((sort_keys, strata))
    cdf = weights[order].cumsum() / weights.sum()
    ranks = np.arange(MAX_DONORS)
    offsets = rng.permutation(N_DONOR_STRATA)[ranks * N_DONOR_STRATA // MAX_DONORS]
    return order[cdf.searchsorted((ranks + (offsets + 0.5) / N_DONOR_STRATA) / MAX_DONORS)]


def _compute_coordinates(predictions: Array, predictive_sd: Array) -> Array:
    return np.column_stack([predictions.T, LOG_SD_WEIGHT * np.log(predictive_sd)])
