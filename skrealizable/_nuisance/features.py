"""The features of an outcome regression or a propensity model, in groups that share a penalty.

1. Linear: the standardized predictors, and the Gaussian's offset for those that are missing.
2. Quadratic: the normal scores of the most relevant predictors, their squares and their products.
3. Splines: a linear spline basis in each of those predictors. Under a ridge penalty it is a
   random-walk prior, and fits thresholds and category codes that no smooth function does.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from .._data.arrays import normalize_rows
from .._typing import Array, Index, Mask
from .joint_gaussian import GaussianPredictor, JointFeatureTable
from .scaling import N_SPLINES, FeatureTable, center_observed

# A size limit: at most this many predictors get a nonlinear basis expansion.
MAX_EXPANDED_FEATURES = 8
# Against `max_predictors`, a column's quadratic terms and its splines count as this many each.
QUADRATIC_COST, SPLINE_COST = 6, 12
# A test's level: noise passes the relevance threshold for about one response in this many.
RESPONSES_PER_FALSE_POSITIVE = 20


@dataclass(frozen=True)
class FeatureBasis:
    """The columns that give each group of features. Feature 0 is the intercept."""

    linear_columns: Index
    gaussian_predictor: GaussianPredictor | None
    interaction_columns: Index
    squared_columns: Index  # The `interaction_columns` that have more than two distinct values.
    spline_columns: Index

    @classmethod
    def from_predictors(
        cls,
        table: FeatureTable,
        predictors: Index,
        gaussian_predictor: GaussianPredictor | None,
        max_predictors: int,
    ) -> FeatureBasis:
        """Build a basis that is linear in all `predictors` and expands the leading ones."""
        expanded = predictors[: min(MAX_EXPANDED_FEATURES, max_predictors // QUADRATIC_COST)]
        nonbinary = expanded[[len(table.scaler.knots[j]) > 2 for j in expanded]]
        spline_columns = nonbinary[: max_predictors // SPLINE_COST]
        return cls(predictors, gaussian_predictor, expanded, nonbinary, spline_columns)

    def truncate_groups(self, n_groups: int) -> FeatureBasis:
        """Return the basis with only its first `n_groups` groups of features."""
        empty = self.linear_columns[:0]
        basis = self if n_groups > 2 else replace(self, spline_columns=empty)
        if n_groups > 1:
            return basis
        return replace(basis, interaction_columns=empty, squared_columns=empty)

    @property
    def group_sizes(self) -> tuple[int, int, int]:
        """The numbers of linear, quadratic and spline features."""
        n_offsets = len(self.gaussian_predictor.responses) if self.gaussian_predictor else 0
        n_linear = len(self.linear_columns) + n_offsets
        n_products = len(self.interaction_columns) * (len(self.interaction_columns) - 1) // 2
        n_quadratic = n_products + 2 * len(self.squared_columns)
        return n_linear, n_quadratic, N_SPLINES * len(self.spline_columns)

    def iter_features(self, table: JointFeatureTable, offset: Array | None) -> Iterator[Array]:
        """Yield the features in arrays of shape (k, n_samples), given the Gaussian's `offset`."""
        yield np.ones((1, len(table.X)))
        yield table.standardized[self.linear_columns]
        if offset is not None:
            yield offset
        scores = table.compute_normal_scores(self.interaction_columns)
        for k in range(1, len(scores)):
            yield scores[:k] * scores[k]
        if len(self.squared_columns):
            scores = table.compute_normal_scores(self.squared_columns)
            yield scores
            yield (scores * scores - 1) / 2 * ~table.is_missing[self.squared_columns]
        yield from map(table.compute_spline_basis, self.spline_columns.tolist())


def compute_relevance(table: FeatureTable, responses: Array, is_missing: Mask) -> Array:
    """Return z-scores of each column's association with each response and with its missingness.

    Each is the larger of two correlations: of the column's normal score, and of its square.
    `responses` and `is_missing` are (n_responses, n_samples), and the result is
    (2, n_responses, n_columns).
    """
    is_observed = ~table.is_missing
    scores = table.compute_normal_scores(np.arange(len(is_observed)))
    features = [normalize_rows(center_observed(x, is_observed)).T for x in (scores, scores**2)]
    indicators = is_missing - is_missing.mean(axis=1, keepdims=True)
    targets = np.vstack([center_observed(responses, ~is_missing), indicators])
    targets = normalize_rows(targets) * len(table.X) ** 0.5
    linear, quadratic = (np.abs(z, out=z) for z in map(targets.dot, features))
    return np.asarray(np.maximum(linear, quadratic, out=linear)).reshape(2, len(is_missing), -1)


def compute_relevance_threshold(n_columns: int) -> float:
    """Return the critical value for the largest of `n_columns` z-scores.

    It is the universal threshold (Donoho and Johnstone 1994) for `RESPONSES_PER_FALSE_POSITIVE`
    times as many.
    """
    return float(np.sqrt(2 * np.log(RESPONSES_PER_FALSE_POSITIVE * n_columns)))
