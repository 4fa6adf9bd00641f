import numpy as np
from numpy.testing import assert_allclose

from skrealizable._gaussian.conditional import DenseConditional


def test_conditional_moments_match_rowwise_schur_complement():
    rng = np.random.default_rng(0)
    covariance, X = np.cov(rng.standard_normal((6, 12))), rng.standard_normal((200, 6))
    is_missing = rng.random(X.shape) < 0.5
    conditional = DenseConditional(is_missing, np.linalg.inv(covariance))
    expected_rows, expected_sum, expected_log_determinants = X.copy(), np.zeros((6, 6)), []
    for row, missing in zip(expected_rows, is_missing, strict=True):
        cross_covariance = covariance[np.ix_(~missing, missing)]
        slopes = np.linalg.solve(covariance[np.ix_(~missing, ~missing)], cross_covariance)
        row[missing] = row[~missing] @ slopes
        schur_complement = covariance[np.ix_(missing, missing)] - cross_covariance.T @ slopes
        expected_sum[np.ix_(missing, missing)] += schur_complement
        expected_log_determinants.append(np.linalg.slogdet(schur_complement)[1])
    assert_allclose(conditional.impute(np.where(is_missing, np.nan, X)), expected_rows, atol=1e-10)
    assert_allclose(conditional.sum_covariances(np.ones(200)), expected_sum)
    assert_allclose(conditional.compute_log_determinants(), expected_log_determinants, atol=1e-10)


def test_conditional_samples_preserve_covariance():
    rng, covariance = np.random.default_rng(0), 0.6 + 0.4 * np.eye(3)
    X, unconditional = rng.multivariate_normal(np.zeros(3), covariance, (2, 50_000))
    conditional = DenseConditional(rng.random(X.shape) < 0.5, np.linalg.inv(covariance))
    assert_allclose(np.cov(conditional.sample(X, unconditional).T), covariance, atol=0.03)
