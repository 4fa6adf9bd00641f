"""The contaminated mixtures of Dmitriev et al. (2024), Appendix I."""

import numpy as np

from .._data.arrays import normalize_rows
from .._data.validation import check_choice, check_count, check_number, check_positive, make_rng
from .._typing import Array, Index, Seed

# Proportions of all rows, by default and for attack="min_weight". The remainder are outliers.
GROUP_WEIGHTS = (0.3, 0.2, 0.15, 0.1, 0.07, 0.04, 0.02)
MIN_WEIGHT_ATTACK_WEIGHTS = (0.2, 0.2, 0.045)
# Distance of an outlier cluster from the group that it attacks, in sd.
OUTLIER_DISTANCE = 10.0
# Variance of each outlier cluster along the line, for attack="line".
LINE_VARIANCE = 5.0
# Size limit: the smallest group then has 2 rows.
MIN_SAMPLES = 100


def make_adversarial_mixture(
    n_samples: int = 10_000,
    n_features: int = 100,
    *,
    attack: str = "clusters",
    df: float | None = None,
    separation: float = 40.0,
    random_state: Seed = None,
) -> tuple[Array, Index, Array]:
    """Generate groups with identity covariance, and outliers that outnumber the smallest group.

    Seven groups contain 30, 20, 15, 10, 7, 4 and 2% of the rows, and 12% are outliers. With
    ``attack="min_weight"``, three groups contain 20, 20 and 4.5%.

    Parameters
    ----------
    n_samples : int >= 100, default=10_000
        Number of rows.
    n_features : int, default=100
        Number of columns.
    attack : {"clusters", "line", "noise", "min_weight"}, default="clusters"
        The distribution of the outliers. "clusters" is three clusters around a point 10 sd from
        the smallest group, and "line" is three elongated clusters on a line through that group.
        "noise" is a Gaussian with the inliers' mean and covariance. With "min_weight", each of the
        last two groups has a cluster of twice its size 10 sd away, and uniform noise around both.
    df : float > 2, default=None
        Degrees of freedom of Student-t groups; the paper uses 5. `None` gives Gaussian groups.
    separation : float > 0, default=40.0
        The distance between any two group means, in sd. With fewer columns than groups, the means
        lie on a line at this spacing.
    random_state : int, RandomState, Generator or None, default=None
        Controls the random sampling.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The sample, in random order.
    labels : ndarray of shape (n_samples,)
        The group of each row; -1 for an outlier.
    means : ndarray of shape (n_groups, n_features)
        The group means, in order of decreasing weight.

    Examples
    --------
    >>> import numpy as np
    >>> from skrealizable.datasets import make_adversarial_mixture
    >>> X, labels, means = make_adversarial_mixture(attack="line", random_state=0)
    >>> np.bincount(labels + 1)
    array([1200, 3000, 2000, 1500, 1000,  700,  400,  200])
    """
    n = check_count(n_samples, "n_samples")
    d = check_count(n_features, "n_features")
    check_choice(attack, "attack", ["clusters", "line", "noise", "min_weight"])
    if n < MIN_SAMPLES:
        raise ValueError(f"n_samples must be at least {MIN_SAMPLES}; got {n}.")
    if df is not None and check_number(df, "df") <= 2:
        raise ValueError(f"df must be greater than 2 for the covariance to be finite; got {df}.")
    rng = make_rng(random_state)

    def sample_noise(size: int) -> Array:
        Z = rng.standard_normal((size, d))
        return Z if df is None else Z * np.sqrt((df - 2) / rng.chisquare(df, (size, 1)))

    def sample_directions(size: int) -> Array:
        return normalize_rows(rng.standard_normal((size, d)))

    weights = MIN_WEIGHT_ATTACK_WEIGHTS if attack == "min_weight" else GROUP_WEIGHTS
    sizes = np.rint(np.multiply(weights, n))
    labels = np.repeat(np.arange(len(sizes)), sizes.astype(int))
    means = check_positive(separation, "separation") * _make_unit_spaced_points(len(sizes), d, rng)
    inliers = means[labels] + sample_noise(len(labels))
    n_outliers = n - len(labels)
    cluster_labels = np.arange(n_outliers) % 3
    direction = sample_directions(1)
    if attack == "clusters":
        offsets = OUTLIER_DISTANCE * (direction + sample_directions(3))
        outliers = means[-1] + offsets[cluster_labels] + sample_noise(n_outliers)
    elif attack == "line":
        Z = sample_noise(n_outliers)
        distances = OUTLIER_DISTANCE * (1 + cluster_labels[:, None])
        elongation = (LINE_VARIANCE**0.5 - 1) * Z @ direction.T
        outliers = means[-1] + Z + (distances + elongation) * direction
    elif attack == "noise":
        covariance = np.atleast_2d(np.cov(inliers.T))
        outliers = rng.multivariate_normal(inliers.mean(0), covariance, n_outliers)
    else:
        blocks = []
        n_near_smallest = round(n_outliers * sizes[2] / sizes[1:].sum())
        for k, n_near in ((1, n_outliers - n_near_smallest), (2, n_near_smallest)):
            center = means[k] + OUTLIER_DISTANCE * sample_directions(1)
            cluster = center + sample_noise(2 * int(sizes[k]))
            pair = np.vstack([inliers[labels == k], cluster])
            blocks += [cluster, rng.uniform(pair.min(0), pair.max(0), (n_near - len(cluster), d))]
        outliers = np.vstack(blocks)
    order = rng.permutation(n)
    return np.vstack([inliers, outliers])[order], np.r_[labels, [-1] * n_outliers][order], means


def _make_unit_spaced_points(k: int, d: int, rng: np.random.Generator) -> Array:
    """Return (k, d) points with unit spacing: a random simplex if `k` <= `d`, otherwise a line."""
    if k <= d:
        return np.asarray(np.linalg.qr(rng.standard_normal((d, k)))[0].T / np.sqrt(2))
    return np.arange(k)[:, None] * normalize_rows(rng.standard_normal((1, d)))
