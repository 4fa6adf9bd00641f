"""Linear and logistic ridge regression, with empirical Bayes penalties.

With basis B of shape (n_features, n_samples), weights W and penalties L, the coefficients are

    G B W y,  where  G = (B W B' + L)^-1.

Each group of features has one penalty. In turn, each penalty maximizes the marginal likelihood
under a Gaussian prior on its group's coefficients, given the preceding groups (MacKay 1992).
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit, log_expit

from .._data.arrays import iter_chunk_slices
from .._typing import Array, Mask

# The candidate penalties. For scale, a standardized feature's diagonal entry of B W B' is n.
PENALTY_GRID = 2.0 ** np.arange(-3, 18)
# A group is excluded unless it raises the log marginal likelihood by this much.
MIN_LOG_LIKELIHOOD_GAIN = 1.0
# Newton's method stops at a smaller log-likelihood gain than this, or after this many iterations.
NEWTON_TOLERANCE, MAX_NEWTON_ITERATIONS = 0.05, 12


def choose_penalties(
    gram: Array,
    cross_products: Array,
    sum_of_squares: float,
    group_sizes: Sequence[int],
    max_first_penalty: float = np.inf,
) -> Array:
    """Return the penalties, of shape (n_features,). An excluded feature's penalty is infinite.

    Feature 0 is the unpenalized intercept, and groups of `group_sizes` follow it. `gram` is B W B',
    `cross_products` is B W y, of shape (n_features, n_responses), and `sum_of_squares` is the sum
    of y' W y. `max_first_penalty` applies to the first group only.
    """
    n_responses = cross_products.shape[1]
    degrees_of_freedom = max(gram[0, 0] - 1, 1) * n_responses
    penalties = np.zeros(len(gram))
    group = slice(0, 1)
    max_penalty = max_first_penalty if group_sizes[0] else np.inf
    for size in filter(None, group_sizes):
        # Sweep out the preceding group, so that this one is fitted to its residuals.
        if np.isfinite(penalties[group]).all():
            pivot = gram[group, group] + np.diag(penalties[group])
            solution = np.linalg.solve(pivot, np.hstack([gram[group], cross_products[group]]))
            sum_of_squares -= np.sum(cross_products[group] * solution[:, len(gram) :])
            cross_products = cross_products - gram[:, group] @ solution[:, len(gram) :]
            gram = gram - gram[:, group] @ solution[:, : len(gram)]
        group = slice(group.stop, group.stop + size)
        eigenvalues, eigenvectors = np.linalg.eigh(gram[group, group])
        penalized = eigenvalues.clip(0) + PENALTY_GRID[:, None]
        explained = (1 / penalized) @ np.sum((eigenvectors.T @ cross_products[group]) ** 2, axis=1)
        unexplained = (1 - explained / max(sum_of_squares, 1e-9)).clip(1e-12)
        log_determinants = np.log(penalized / PENALTY_GRID[:, None]).sum(axis=1)
        gains = -degrees_of_freedom / 2 * np.log(unexplained) - n_responses / 2 * log_determinants
        penalty = PENALTY_GRID[gains.argmax()] if gains.max() > MIN_LOG_LIKELIHOOD_GAIN else np.inf
        penalties[group] = min(penalty, max_penalty)
        max_penalty = np.inf
    return penalties


def compute_weighted_gram(B: Array, weights: Array) -> Array:
    """Return B W B', for `B` of shape (n_features, n_samples) and W = diag(`weights`)."""
    rows = np.flatnonzero(weights)
    gram = np.zeros((len(B), len(B)))
    for chunk in iter_chunk_slices(len(rows), len(B)):
        scaled = B[:, rows[chunk]] * np.sqrt(weights[rows[chunk]])
        gram += scaled @ scaled.T
    return gram


def invert_penalized_gram(gram: Array, penalties: Array) -> Array:
    """Return G, with zero rows and columns for the features whose `penalties` are infinite."""
    is_active = np.isfinite(penalties)
    submatrix = np.ix_(is_active, is_active)
    inverse = np.zeros(gram.shape)
    inverse[submatrix] = np.linalg.inv(gram[submatrix] + np.diag(penalties[is_active]))
    return inverse


def fit_logistic(
    B: Array, is_event: Mask, weights: Array, gram: Array, group_sizes: Sequence[int]
) -> Array:
    """Return the coefficients, (n_features,), of the log odds of `is_event`. `gram` is B W B'.

    The penalties are those of the linear probability model, converted to the log-odds scale.
    """
    n_events = float(weights @ is_event)
    rate = n_events / weights.sum()
    penalties = choose_penalties(gram, (B @ (weights * is_event))[:, None], n_events, group_sizes)
    coefficients = np.zeros(len(B))
    coefficients[0] = np.log(n_events / (weights @ ~is_event))
    is_active = np.isfinite(penalties)
    if not is_active[1:].any():
        return coefficients
    B = B[is_active]
    beta = coefficients[is_active]
    prior_precision = np.diag(penalties[is_active] * rate * (1 - rate))
    information = gram[np.ix_(is_active, is_active)] * max(rate * (1 - rate), 0.05)
    logits = beta @ B
    probabilities = expit(logits)

    def compute_log_posterior(beta: Array, logits: Array) -> float:
        log_likelihood = weights @ log_expit(np.where(is_event, logits, -logits))
        return float(log_likelihood - beta @ prior_precision @ beta / 2)

    log_posterior = compute_log_posterior(beta, logits)
    for _ in range(MAX_NEWTON_ITERATIONS):
        gradient = B @ (weights * (is_event - probabilities)) - prior_precision @ beta
        step = np.linalg.solve(information + prior_precision, gradient)
        if gradient @ step < 2 * NEWTON_TOLERANCE:
            beta += step
            break
        # Step halving: with rare events, a full Newton step can overshoot and diverge.
        logit_step = step @ B
        while (proposed := compute_log_posterior(beta + step, logits + logit_step)) < log_posterior:
            step /= 2
            logit_step /= 2
        log_posterior = proposed
        beta += step
        logits += logit_step
        probabilities = expit(logits)
        # The lower bound on the variances damps the steps where the odds are extreme.
        variances = (probabilities * (1 - probabilities)).clip(rate / 20)
        information = compute_weighted_gram(B, weights * variances)
    coefficients[is_active] = beta
    return coefficients
