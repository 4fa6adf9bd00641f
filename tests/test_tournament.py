import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from planted import compute_norm, make_selected_rows, make_threshold_mechanism
from sklearn.covariance import EmpiricalCovariance
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import StandardScaler

from skrealizable import ListDecodableMean, ListDecodingWarmStart, TournamentSelector
from skrealizable._realizable.tournament import compare_candidates
from skrealizable.exceptions import ModelCheckWarning


@pytest.mark.parametrize("d", [1, 6])
def test_selects_true_mean_over_observed_mean_and_median(d):
    X, _ = make_selected_rows(100_000, d, make_threshold_mechanism(1, 0.8))
    candidates = [np.nanmean(X, axis=0), np.nanmedian(X, axis=0), np.zeros(d), np.full(d, 1e6)]
    assert_array_equal(TournamentSelector(candidates, 0.8, random_state=0).fit(X).location_, 0)


@pytest.mark.parametrize("seed", range(10))
def test_exact_pairwise_test_gives_approximation_factor_three(seed):
    candidates = np.random.default_rng(seed).standard_normal((40, 3)) + 0.5
    selected = candidates[compare_candidates(candidates, lambda direction, projections: (0.0, 0.0))]
    assert compute_norm(selected) <= 3 * np.linalg.norm(candidates, axis=1).min()


def test_default_candidates_are_the_warm_start_list():
    X = np.random.default_rng(0).standard_normal((5000, 3))
    X[:2000] += 40
    expected = ListDecodingWarmStart(0.7, random_state=0).fit(X).candidates_
    assert len(expected) == 2
    with pytest.warns(ModelCheckWarning, match="Outliers"):
        fitted = TournamentSelector(epsilon=0.7, random_state=0).fit(X)
    assert_array_equal(fitted.candidates_, expected)


@pytest.mark.filterwarnings("ignore::skrealizable.exceptions.ModelCheckWarning")
@pytest.mark.parametrize("d", [1, 10])
def test_gaussian_candidate_beats_larger_point_mass(d):
    for seed in range(8):
        X = np.random.default_rng(seed).standard_normal((3000, d))
        X[:1700] = -999
        fitted = TournamentSelector(epsilon=0.8, random_state=seed).fit(X)
        assert_array_equal(fitted.support_, np.arange(3000) >= 1700)


@pytest.mark.filterwarnings("ignore::skrealizable.exceptions.ModelCheckWarning")
@pytest.mark.parametrize("direction", [[1.0], [0.0, 1.0], [0.6, 0.8]])
@pytest.mark.parametrize("dropped", [False, True])
@pytest.mark.parametrize("n_sentinels", [0, 20])
def test_tails_that_epsilon_allows_are_not_outliers(direction, dropped, n_sentinels):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30_000, len(direction)))
    is_missing = rng.random(len(X)) < 0.995 * (abs(X @ direction - 0.5) > 0.2)
    X = np.r_[np.full((n_sentinels, len(direction)), -999), X[~is_missing]]
    expected = np.arange(len(X)) >= n_sentinels
    if not dropped:
        X = np.r_[X, np.full((is_missing.sum(), len(direction)), np.nan)]
    fitted = TournamentSelector(epsilon=0.995, random_state=0).fit(X)
    assert_array_equal(fitted.support_[: len(expected)], expected)


def test_random_state_seeds_candidate_estimator():
    X, _ = make_selected_rows(30_000, 3, make_threshold_mechanism(0, 0.5))
    stage = TournamentSelector(ListDecodableMean(), random_state=0)
    assert_array_equal(stage.fit(X).location_, stage.fit(X).location_)


def test_candidates_from_estimator():
    X = np.random.default_rng(0).standard_normal((3000, 2))
    X[:1000] += 40
    warm_start = ListDecodingWarmStart(random_state=0)
    fitted = TournamentSelector(warm_start, random_state=0).fit(X)
    assert len(fitted.candidates_) == 2
    assert compute_norm(fitted.location_) < 0.2
    assert not hasattr(warm_start, "candidates_")
    frozen = FrozenEstimator(EmpiricalCovariance().fit(X[:1000]))
    assert_allclose(TournamentSelector(frozen).fit(X).location_, 40, atol=0.2)
    with pytest.raises(TypeError, match="no candidates_ and no location_"):
        TournamentSelector(StandardScaler()).fit(X)
    with pytest.raises(ValueError, match="3 columns, but X has 2"):
        TournamentSelector(np.zeros((2, 3))).fit(X)


CORRUPTIONS = {
    "sentinel in every column": lambda rows: np.full_like(rows, -999),
    "sentinel in one column": lambda rows: np.c_[np.full(len(rows), 9999), rows[:, 1:]],
    "wrong unit": lambda rows: rows * 2.54,
    "outlier cluster": lambda rows: rows + 12 / rows.shape[1] ** 0.5,
    "overflow": lambda rows: rows * 1e300,
}


@pytest.mark.parametrize("corrupt_rows", CORRUPTIONS.values(), ids=CORRUPTIONS)
@pytest.mark.parametrize("d", [1, 40])
def test_transform_replaces_outliers_with_nan(corrupt_rows, d):
    X = make_selected_rows(10_000, d, make_threshold_mechanism(0, 0.5))[0] + 17
    outlier_indices = np.flatnonzero(~np.isnan(X[:, 0]))[:300]
    X[outlier_indices] = corrupt_rows(X[outlier_indices])
    fitted = TournamentSelector(epsilon=0.55, random_state=0)
    with pytest.warns(ModelCheckWarning, match="Outliers were excluded"):
        actual = fitted.fit_transform(X)
    expected = X - fitted.location_
    n_corrupted_columns = 1 if corrupt_rows is CORRUPTIONS["sentinel in one column"] else d
    expected[outlier_indices, :n_corrupted_columns] = np.nan
    assert_array_equal(actual, expected)
    assert_array_equal(fitted.transform(X), expected)
    assert_array_equal(fitted.support_, ~np.isnan(expected[:, 0]))


DISTRIBUTIONS = {
    "t3": lambda rng, size: rng.standard_t(3, size),
    "lognormal": lambda rng, size: rng.lognormal(0, 1, size),
    "count": lambda rng, size: rng.poisson(0.8, size),
    "rare binary": lambda rng, size: rng.random(size) < 0.01,
    "zero-inflated": lambda rng, size: (rng.random(size) < 0.3) * rng.lognormal(3, 1, size),
}


@pytest.mark.parametrize("sample_values", DISTRIBUTIONS.values(), ids=DISTRIBUTIONS)
@pytest.mark.parametrize("d", [1, 4])
def test_heavy_tails_are_not_outliers(sample_values, d):
    X = sample_values(np.random.default_rng(0), (5000, d))
    assert TournamentSelector(random_state=0).fit(X).support_.all()


def test_outliers_are_excluded_only_from_gaussian_columns():
    rng = np.random.default_rng(0)
    X = np.c_[rng.standard_t(3, 5000), rng.standard_normal(5000), rng.poisson(0.3, 5000)]
    X[:50] = -999
    with pytest.warns(ModelCheckWarning, match="50 in column 'x1'"):
        assert_array_equal(TournamentSelector().fit(X).n_set_aside_, [0, 50, 0])


@pytest.mark.parametrize("separation", [12, 40, 1000])
def test_subpopulation_larger_than_epsilon_is_retained(separation):
    X = np.random.default_rng(0).standard_normal((3000, 2))
    X[:900] += separation
    assert TournamentSelector(random_state=0).fit(X).support_.all()
    assert TournamentSelector(epsilon=0.2, random_state=0).fit(X).support_.all()
