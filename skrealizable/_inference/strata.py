"""Predictions of an incomplete column from the complete ones, and strata of similar rows.

The bounds are valid for any predictions and strata, and sharp if those are correct.
"""

from dataclasses import dataclass

import numpy as np

from .._data.design import SurveyDesign
from .._nuisance.complete_predictors import predict_from_complete_columns
from .._realizable.univariate import compute_binomial_tail
from .._typing import Array, Index

# Rows are binned by their nonresponse odds, and then by their prediction. Each stratum has its own
# quantile, and with this many rows, estimating it narrows the bounds by under 0.01 sd.
N_ODDS_BINS, N_PREDICTION_BINS, ROWS_PER_STRATUM = 8, 4, 200


@dataclass(frozen=True)
class BoundStrata:
    """Each row's prediction and stratum, and the effective counts in each bin of the odds."""

    predictions: Array  # (n_samples,)
    labels: Index  # (n_samples,)
    n_missing: Array  # (n_odds_bins,), divided by the design effect.
    n_observed: Array  # Likewise.

    def is_rejected(self, epsilon: float, alpha: float) -> bool:
        """Test at level `alpha` whether the missing proportion, in a bin or all, tops `epsilon`."""
        n_missing = self.n_missing
        n_observed = self.n_observed
        if len(n_missing) > 1:
            n_missing = np.r_[n_missing, n_missing.sum()]
            n_observed = np.r_[n_observed, n_observed.sum()]
        p_values = compute_binomial_tail(n_missing, n_observed, epsilon)
        return bool(p_values.min() < alpha / len(p_values))


def stratify_rows(y: Array, complete_columns: Array, design: SurveyDesign) -> BoundStrata:
    """Predict `y`, which has NaN, from `complete_columns` (n_samples, n_complete), and bin rows."""
    is_missing = np.isnan(y)
    predictions = np.zeros(len(y))
    odds_bins = np.zeros(len(y), np.intp)
    labels = np.zeros(len(y), np.intp)
    if complete_columns.shape[1] and not is_missing.all():
        fitted, predictions, log_odds = predict_from_complete_columns(y, complete_columns)
        odds_bins = _bin_by_quantiles(log_odds, N_ODDS_BINS)
        labels = N_PREDICTION_BINS * odds_bins
        for odds_bin in range(odds_bins.max() + 1):
            rows = np.flatnonzero(odds_bins == odds_bin)
            labels[rows] += _bin_by_quantiles(fitted[rows], N_PREDICTION_BINS)
    # The test of epsilon ignores the sampling weights, but nonresponse may be clustered.
    n_rows = np.bincount(odds_bins)
    n_missing = np.bincount(odds_bins, is_missing)
    residuals = is_missing - (n_missing / n_rows)[odds_bins]
    design_effect = design.drop_weights().compute_design_effect(residuals)
    n_observed = n_rows - n_missing
    return BoundStrata(predictions, labels, n_missing / design_effect, n_observed / design_effect)


def _bin_by_quantiles(scores: Array, max_bins: int) -> Index:
    """Return each score's bin. Scores that are equal up to rounding error share a bin."""
    n_bins = min(max_bins, len(scores) // ROWS_PER_STRATUM)
    if n_bins < 2 or not np.ptp(scores):
        return np.zeros(len(scores), np.intp)
    scores = np.rint((scores - scores.min()) / np.ptp(scores) * 1e9)
    ordered = np.sort(scores)
    quantiles = ordered[np.arange(1, n_bins) * len(scores) // n_bins]
    candidates = np.r_[ordered.searchsorted(quantiles), ordered.searchsorted(quantiles, "right")]
    starts = [0]
    for start in np.sort(candidates):
        if min(start - starts[-1], len(scores) - start) >= ROWS_PER_STRATUM / 4:
            starts.append(start)
    return np.asarray(np.searchsorted(ordered[starts[1:]], scores, side="right"))
