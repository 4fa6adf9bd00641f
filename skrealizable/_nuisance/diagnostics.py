"""Bayes factors for a column's missingness mechanism, from the other columns (shadow variables).

Let delta be the other columns' mean normal scores where the column is missing, minus those where it
is observed. If missingness depends on one column, delta is proportional to that column's
correlations with the others. This holds for the column itself too, whose correlations the observed
rows give. So each mechanism predicts a direction for delta, and has a marginal likelihood.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from .._data.design import SurveyDesign
from .._typing import Array, Index, Mask
from .joint_gaussian import JointFeatureTable
from .scaling import MAX_NORMAL_SCORE, FeatureTable, center_observed

# A size limit: a column's shadow variables are those most related to it or to its missingness.
MAX_SHADOW_COLUMNS = 30
# Real dependence is nonlinear, so a predicted delta may be in error by this proportion of its norm.
DIFFERENCE_RELATIVE_ERROR = 0.05
# A large c may be in error by this proportion, since missingness may depend on other columns too.
SHIFT_RELATIVE_ERROR = 0.2
# A mechanism needs this log Bayes factor against MCAR, which noise gives under 1% of the time.
MIN_LOG_BAYES_FACTOR = 2.0
# That level holds for up to this many columns. A wider table gets a multiplicity correction.
MAX_UNCORRECTED_COLUMNS = 10
# In a wide table, a column gets the full diagnostic if its prediction's delta exceeds this z-score.
SCREENING_Z_SCORE = 3.0


@dataclass(frozen=True)
class MechanismEvidence:
    """The log Bayes factors of one column's candidate mechanisms against MCAR.

    If self-masking makes its missing values exceed the observed ones by c standard deviations on
    average, the log-likelihood is ``slope * c - curvature * c^2 / 2``.
    """

    shadow_columns: Index  # (n_shadows,)
    shadow_log_bayes_factors: Array  # (n_shadows,): for dependence on each one alone.
    joint_log_bayes_factor: float  # For dependence on several shadow variables.
    slope: float
    curvature: float
    relative_standard_error: float  # Of the correlations that give `slope` and `curvature`.

    @property
    def mar_log_bayes_factor(self) -> float:
        """The largest log Bayes factor of a MAR mechanism, or 0 if that is not significant."""
        best = max(float(self.shadow_log_bayes_factors.max(initial=0)), self.joint_log_bayes_factor)
        return best if best > MIN_LOG_BAYES_FACTOR else 0.0

    @cached_property
    def clipped_log_bayes_factor(self) -> float:
        """The log Bayes factor of self-masking against the best alternative, clipped to [0, 1]."""
        alternative = max(self.mar_log_bayes_factor, MIN_LOG_BAYES_FACTOR)
        log_bayes_factor = self.evaluate_self_masking()[0] - alternative
        return float(np.clip(log_bayes_factor, 0, 1) * (log_bayes_factor > 1e-6))

    def evaluate_self_masking(self, mean: float = 0.0, sd: float = 1.0) -> Array:
        """Return self-masking's log Bayes factor and c's posterior mean, if c ~ N(mean, sd^2)."""
        shift_error = mean * np.hypot(SHIFT_RELATIVE_ERROR, self.relative_standard_error)
        variance = sd**2 + shift_error**2
        gradient = self.slope - self.curvature * mean
        gain = _compute_log_marginal(gradient, self.curvature, variance)
        log_likelihood = mean * (self.slope - self.curvature * mean / 2)
        posterior_mean = mean + sd**2 * gradient / (1 + variance * self.curvature)
        return np.array([log_likelihood + gain, posterior_mean])

    def classify_mechanism(self, names: list[str]) -> str:
        """Return "itself" (MNAR), "nothing" (MCAR), or for MAR "several" or one of `names`."""
        if self.clipped_log_bayes_factor >= 0.5:
            return "itself"
        labels = ["nothing", *(names[k] for k in self.shadow_columns), "several"]
        logs = [MIN_LOG_BAYES_FACTOR, *self.shadow_log_bayes_factors, self.joint_log_bayes_factor]
        return labels[int(np.argmax(logs))]


def screen_by_prediction(table: JointFeatureTable, targets: Index) -> dict[int, MechanismEvidence]:
    """Return evidence on `targets` in a wide table, with each one's prediction as its only shadow.

    No single column predicts their missingness. A target is omitted if its prediction does.
    """
    is_missing = table.is_missing[targets]
    predictions = table.conditional_mean[targets] - table.marginal_mean[targets]
    predictions /= (table.gaussian.sd / table.scaler.scale)[targets, None].clip(1e-300)
    n_missing = is_missing.sum(axis=1).clip(1)
    n_observed = (len(table.X) - n_missing).clip(1)
    contrasts = np.where(is_missing, 1 / n_missing[:, None], -1 / n_observed[:, None])
    variances = 1 / n_missing + 1 / n_observed
    slopes = np.sum(predictions * contrasts, axis=1) / variances
    curvatures = predictions.var(axis=1) / variances
    candidates = {
        j: MechanismEvidence(targets[:0], np.zeros(0), 0.0, slope, curvature, 0.0)
        for j, slope, curvature in zip(targets.tolist(), slopes, curvatures, strict=True)
        if slope**2 <= SCREENING_Z_SCORE**2 * curvature
    }
    return {j: item for j, item in candidates.items() if not item.clipped_log_bayes_factor}


def compute_mechanism_evidence(
    table: FeatureTable, sources: Index, targets: Index, design: SurveyDesign
) -> dict[int, MechanismEvidence]:
    """Return the evidence on each of `targets` that is missing where another column is observed.

    `sources` has each column's index in the user's table. Columns beyond its length are not used.
    """
    if not len(targets):
        return {}
    all_columns = np.arange(len(sources))
    is_observed = ~table.is_missing[all_columns]
    scores = center_observed(table.compute_normal_scores(all_columns), is_observed)
    sd = np.sqrt(np.sum(scores**2, axis=1) / is_observed.sum(axis=1).clip(1))
    scores /= sd.clip(1e-9)[:, None]
    scores = scores.clip(-MAX_NORMAL_SCORE, MAX_NORMAL_SCORE).T
    is_observed = is_observed.T
    all_moments = _PairwiseMoments.from_scores(scores, is_observed, design)
    evidence = {}
    for j in targets.tolist():
        moments, columns, index = all_moments, all_columns, j
        shadows = moments.select_shadows(j)
        # After a dropout every later visit is missing too, so only the rows still at risk are
        # informative. A column is an earlier visit if j is rarely observed without it.
        n_missing = len(scores) - moments.counts[shadows, shadows]
        n_only_j = moments.counts[j, j] - moments.counts[j, shadows]
        earlier = shadows[(n_only_j < n_missing / 20) & (n_missing > 0.5)]
        rows = np.flatnonzero(is_observed[:, earlier].all(axis=1)) if len(earlier) else earlier
        if len(rows):
            columns, index = np.r_[j, shadows], 0
            subset = np.ix_(rows, columns)
            moments = _PairwiseMoments.from_scores(
                scores[subset], is_observed[subset], design[rows]
            )
            shadows = moments.select_shadows(index)
        if len(shadows):
            item = moments.compute_evidence(index, shadows, sources[columns[shadows]], len(sources))
            evidence[j] = replace(item, shadow_columns=columns[shadows])
    return evidence


@dataclass(frozen=True)
class _PairwiseMoments:
    """Weighted pairwise-complete moments of the normal scores, each (n_columns, n_columns)."""

    scores: Array  # (n_samples, n_columns)
    is_observed: Mask  # (n_samples, n_columns)
    design: SurveyDesign
    counts: Array  # Entry [k, j] is the weight of the rows in which both columns are observed.
    sums: Array  # Entry [k, j] is the sum of column k's scores over those rows.
    square_sums: Array  # The same for column k's standardized squared scores.
    covariance: Array

    @classmethod
    def from_scores(
        cls, scores: Array, is_observed: Mask, design: SurveyDesign
    ) -> _PairwiseMoments:
        sqrt_weights = np.sqrt(design.weights / design.weights.mean())[:, None]
        squares = center_observed(scores.T**2, is_observed.T).T
        squares /= np.sqrt(np.sum(squares**2, axis=0) / is_observed.sum(axis=0).clip(1)).clip(1e-6)
        Z = scores * sqrt_weights
        R = np.multiply(is_observed, sqrt_weights, dtype=float)
        counts = R.T @ R
        sums = Z.T @ R
        means = sums / counts.clip(1e-12)
        covariance = Z.T @ Z / counts.clip(1e-12) - means * means.T
        square_sums = (squares * sqrt_weights).T @ R
        return cls(scores, is_observed, design, counts, sums, square_sums, covariance)

    def select_shadows(self, j: int) -> Index:
        """Return the most relevant columns that are observed both with and without column `j`."""
        counts_without_j = self.counts.diagonal() - self.counts[:, j]
        is_varying = self.covariance.diagonal() > 1e-9
        has_both_groups = np.minimum(counts_without_j, self.counts[:, j]) > 1.5
        candidates = np.flatnonzero(has_both_groups & is_varying & is_varying[j])
        # Only significant differences count: selecting the largest of many would inflate noise.
        differences = np.maximum(*map(abs, self._compute_differences(j, candidates)))
        variances = self._compute_variances(j, candidates)
        is_significant = differences**2 > 2 * np.log(20 * len(is_varying)) * variances
        relevance = np.maximum(differences * is_significant, abs(self.covariance[candidates, j]))
        return np.sort(candidates[np.argsort(-relevance)[:MAX_SHADOW_COLUMNS]])

    def compute_evidence(
        self, j: int, shadows: Index, sources: Index, n_columns: int
    ) -> MechanismEvidence:
        """Return the evidence on column `j` of `n_columns`, from `shadows` with these `sources`."""
        design_effect = 1.0
        if not self.design.is_simple_random:
            response_rate = np.average(self.is_observed[:, j], weights=self.design.weights)
            contrasts = (self.is_observed[:, j] - response_rate)[:, None] * self.scores[:, shadows]
            design_effect = self.design.compute_design_effect(contrasts)
        variances = design_effect * self._compute_variances(j, shadows)
        delta, square_delta = self._compute_differences(j, shadows)
        covariance = self.covariance[np.ix_(shadows, shadows)]
        rho = self.covariance[shadows, j]
        n_pairs = self.counts[shadows, j].min() / design_effect
        evidence = _compare_mechanisms(shadows, sources, delta, variances, covariance, rho, n_pairs)
        # Missingness in both tails of a shadow variable changes its mean square, but not its mean.
        total_variances = variances + (DIFFERENCE_RELATIVE_ERROR * square_delta) ** 2
        two_tailed = _compute_log_marginal(square_delta / total_variances, 1 / total_variances, 1.0)
        # A multiplicity correction, for selecting the best of many columns.
        correction = np.log(max(n_columns / MAX_UNCORRECTED_COLUMNS, 1))
        log_factors = np.maximum(evidence.shadow_log_bayes_factors, two_tailed - 1) - correction
        return replace(evidence, shadow_log_bayes_factors=log_factors)

    def _compute_variances(self, j: int, k: Index) -> Array:
        """Return the variance of delta for columns `k`, under simple random sampling."""
        return np.asarray(1 / (self.counts[k, k] - self.counts[k, j]) + 1 / self.counts[k, j])

    def _compute_differences(self, j: int, k: Index) -> list[Array]:
        """Return delta for the scores of columns `k`, and for their squares, given target `j`."""
        counts_without_j = self.counts[k, k] - self.counts[k, j]
        return [
            (sums[k, k] - sums[k, j]) / counts_without_j - sums[k, j] / self.counts[k, j]
            for sums in (self.sums, self.square_sums)
        ]


def _compare_mechanisms(
    shadows: Index,
    sources: Index,
    delta: Array,
    variances: Array,
    covariance: Array,
    rho: Array,
    n_pairs: float,
) -> MechanismEvidence:
    """Return the evidence in `delta`, of shape (n_shadows,), whose entries have `variances`.

    `covariance` is that of the `shadows`. `rho` is theirs with the target, from `n_pairs` rows.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    # Pairwise correlations need not form a positive definite matrix.
    covariance = eigenvectors * eigenvalues.clip(max(-eigenvalues[0], 1e-3)) @ eigenvectors.T
    squared_norm, r_squared = (float(v @ np.linalg.solve(covariance, v)) for v in (delta, rho))
    # Shrink the correlations by as much as noise could give, at the 5% level.
    shrinkage = max(1 - float(chdtri(len(rho), 0.05)) / max(n_pairs * r_squared, 1e-12), 0)
    rho = rho * shrinkage**0.5
    r_squared *= shrinkage
    common_variance = variances.min() + DIFFERENCE_RELATIVE_ERROR**2 * squared_norm
    delta_covariance = common_variance * covariance + np.diag(variances - variances.min())
    directions = np.c_[covariance, rho]
    weighted_directions = np.linalg.solve(delta_covariance, directions)
    slopes = delta @ weighted_directions
    curvatures = np.einsum("ij,ij->j", directions, weighted_directions)
    # A random shadow variable may also have the effect size that self-masking implies. With one
    # shadow variable the two mechanisms then tie, as they must: they are not identifiable.
    prior_variances = np.array([[1], [r_squared]])
    unit_prior, matched_prior = _compute_log_marginal(slopes[:-1], curvatures[:-1], prior_variances)
    log_factors = np.maximum(unit_prior, matched_prior - np.log(len(covariance)))
    information = covariance @ weighted_directions[:, :-1]
    for categorical in np.flatnonzero(np.bincount(sources) > 1):
        levels = np.flatnonzero(sources == categorical)
        pooled = _compute_joint_log_marginal(slopes[levels], information[np.ix_(levels, levels)])
        log_factors[levels] = np.maximum(log_factors[levels], pooled)
    return MechanismEvidence(
        shadow_columns=shadows,
        shadow_log_bayes_factors=log_factors,
        joint_log_bayes_factor=_compute_joint_log_marginal(slopes[:-1], information),
        slope=slopes[-1],
        curvature=curvatures[-1],
        relative_standard_error=max(n_pairs * r_squared, 1) ** -0.5,
    )


def _compute_log_marginal(
    slope: Array | float, curvature: Array | float, variance: Array | float
) -> Array:
    """Return log E exp(slope c - curvature c^2 / 2), for c ~ N(0, variance)."""
    precision_ratio = 1 + variance * curvature
    return np.asarray((variance * slope**2 / precision_ratio - np.log(precision_ratio)) / 2)


def _compute_joint_log_marginal(slopes: Array, curvature: Array) -> float:
    """Return log E exp(slopes' c - c' curvature c / 2), for c ~ N(0, I / k) in k dimensions."""
    k = len(slopes)
    precision_ratio = np.eye(k) + curvature / k
    quadratic_form = slopes @ np.linalg.solve(precision_ratio, slopes) / k
    return float(quadratic_form - np.linalg.slogdet(precision_ratio)[1]) / 2
