"""Student-t components over a uniform background, fitted by EM (Peel and McLachlan, 2000).

    f(z) = pi_0 U(z) + sum_k pi_k t_8(z; mu_k, Sigma_k)

`Z`, of shape (n, d), is whitened by the metric, so that a typical group has covariance I. With K
components, arrays of log densities and responsibilities are (K + 1, n), with the background last.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import gammaln, softmax

from .._robust.multifilter import MAX_FULL_COVARIANCE_COLUMNS
from .._typing import Array, Index, Mask

# Size limit: a full scale matrix costs d^2 per row and component. Above it, groups share one.
MAX_REFIT_COLUMNS = 64
# Low enough that t(5) groups are not split, high enough to lose little on Gaussian groups.
DEGREES_OF_FREEDOM = 8.0
# EM has converged once no weight has a larger relative change.
WEIGHT_TOLERANCE = 0.005
# The truncation radius, slope * sqrt(d) + offset, covers about 99% of a t(5) group for any d.
TRUNCATION_SLOPE, TRUNCATION_OFFSET = 1.6, 4.0
# The variance of the spherical shrinkage target is at least this fraction of the mean eigenvalue.
MIN_TARGET_VARIANCE_RATIO = 0.05
# Keeps the density of identical rows finite.
MIN_VARIANCE = 1e-4
# Rounding error of a variance, relative to the squared norm of the mean.
RELATIVE_ROUNDING_ERROR = 1e-13


@dataclass(frozen=True)
class Components:
    """The parameters of K Student-t components and of the uniform background."""

    weights: Array  # Mixing proportions, (K,).
    means: Array  # (K, d).
    scale_matrices: Array  # (K, d, d), or (K, 1, 1) if spherical.
    background_log_density: float  # Not weighted by `background_weight`.

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, selection: Index | Mask) -> Components:
        return replace(
            self,
            weights=self.weights[selection],
            means=self.means[selection],
            scale_matrices=self.scale_matrices[selection],
        )

    @property
    def background_weight(self) -> float:
        """The background's mixing proportion, kept positive so that EM can increase it."""
        return max(1 - float(self.weights.sum()), 1e-4)

    @cached_property
    def log_scales(self) -> Array:
        """The log of each component's geometric mean standard deviation, (K,)."""
        log_determinants = np.linalg.slogdet(self.scale_matrices)[1]
        return np.asarray(log_determinants / (2 * self.scale_matrices.shape[1]))


@dataclass(frozen=True)
class QuadraticFeatures:
    """Rows and their second-order terms, which reduce all distances to matrix products."""

    Z: Array
    products: Array  # Flattened z z', (n, d^2); or |z|^2, (n, 1), for spherical components.

    @classmethod
    def from_array(cls, Z: Array) -> QuadraticFeatures:
        """Compute the products; components are spherical above `MAX_FULL_COVARIANCE_COLUMNS`."""
        if Z.shape[1] > MAX_FULL_COVARIANCE_COLUMNS:
            return cls(Z, np.einsum("ij,ij->i", Z, Z)[:, None])
        return cls(Z, np.einsum("ij,ik->ijk", Z, Z).reshape(len(Z), Z.shape[1] ** 2))

    def compute_squared_distances(self, components: Components) -> Array:
        """Return the squared Mahalanobis distances, (K, n)."""
        precisions = np.linalg.inv(components.scale_matrices)
        means = components.means
        n_products = self.products.shape[1]
        if n_products == 1:
            precision_means = precisions[:, 0] * means
        else:
            precision_means = np.einsum("kij,kj->ki", precisions, means)
        squared_distances: Array = precisions.reshape(len(means), n_products) @ self.products.T
        squared_distances -= 2 * precision_means @ self.Z.T
        squared_distances += np.einsum("ki,ki->k", precision_means, means)[:, None]
        return np.maximum(squared_distances, 0, out=squared_distances)

    def fit_components(
        self, responsibilities: Array, row_weights: Array, background_log_density: float
    ) -> Components:
        """Run the M-step: `responsibilities` give the weights, and `row_weights` the moments.

        Both are (K, n). In EM, `row_weights` are the responsibilities times the Student-t weights.
        """
        n, d = self.Z.shape
        sizes = responsibilities.sum(axis=1)
        weight_sums = row_weights.sum(axis=1)[:, None].clip(1e-300)
        means = row_weights @ self.Z / weight_sums
        second_moments = row_weights @ self.products / weight_sums
        squared_norms = np.einsum("ki,ki->k", means, means)[:, None, None]
        min_variances = MIN_VARIANCE + RELATIVE_ROUNDING_ERROR * squared_norms
        if self.products.shape[1] == 1:
            variances = np.maximum((second_moments[:, :, None] - squared_norms) / d, min_variances)
            return Components(sizes / n, means, variances, background_log_density)
        covariances = second_moments.reshape(-1, d, d) - np.einsum("ki,kj->kij", means, means)
        # A spherical prior worth d + 2 rows keeps few or tied rows from giving a singular matrix.
        eigenvalues = np.linalg.eigvalsh(covariances).clip(0)
        medians = (eigenvalues[:, (d - 1) // 2] + eigenvalues[:, d // 2]) / 2  # They are sorted.
        target_variances = np.maximum(medians, MIN_TARGET_VARIANCE_RATIO * eigenvalues.mean(axis=1))
        shrinkage = ((d + 2) / (sizes + d + 2))[:, None, None]
        ridge = shrinkage * target_variances[:, None, None] + min_variances
        scale_matrices = (1 - shrinkage) * covariances + ridge * np.eye(d)
        return Components(sizes / n, means, scale_matrices, background_log_density)

    def initialize_components(
        self, clusters: list[Index], background_log_density: float
    ) -> Components:
        """Fit one component to each array of row indices in `clusters`."""
        responsibilities = np.zeros((len(clusters), len(self.Z)))
        for k, indices in enumerate(clusters):
            responsibilities[k, indices] = 1
        return self.fit_components(responsibilities, responsibilities, background_log_density)


def compute_squared_distances(Z: Array, components: Components) -> Array:
    """Return the squared Mahalanobis distances to full or spherical components, (K, n)."""
    if components.scale_matrices.shape[1] < Z.shape[1]:
        return QuadraticFeatures.from_array(Z).compute_squared_distances(components)
    inverse_cholesky = np.linalg.inv(np.linalg.cholesky(components.scale_matrices))
    whitened = inverse_cholesky @ (Z.T - components.means[:, :, None])
    return np.asarray(np.einsum("kin,kin->kn", whitened, whitened))


def compute_logsumexp(log_densities: Array) -> Array:
    """Return the log of the densities' sum over axis 0. SciPy's takes six times as long."""
    maxima = log_densities.max(axis=0)
    return np.asarray(maxima + np.log(np.exp((log_densities - maxima).clip(-60)).sum(axis=0)))


def compute_t_log_density(squared_distances: Array, d: int | Array, half_log_det: Array) -> Array:
    """Return the d-variate Student-t log density; `half_log_det` is log det(Sigma) / 2."""
    nu = DEGREES_OF_FREEDOM
    constant = gammaln((nu + d) / 2) - gammaln(nu / 2) - d / 2 * np.log(nu * np.pi) - half_log_det
    return np.asarray(constant - (nu + d) / 2 * np.log(1 + squared_distances / nu))


def compute_component_penalty(n: float, d: int) -> float:
    """Return the log-likelihood that an additional component must gain on `n` rows.

    It is the BIC penalty for a mean plus the AIC penalty for a scale matrix. A spherical component
    has only the AIC penalty, because BIC would reject small groups in high dimensions.
    """
    return float(d if d > MAX_FULL_COVARIANCE_COLUMNS else (d + 1) * (np.log(n) + d) / 2)


def compute_t_weights(squared_distances: Array, d: int) -> Array:
    """Return the E-step's Student-t weights, (nu + d) / (nu + squared distance)."""
    return (DEGREES_OF_FREEDOM + d) / (DEGREES_OF_FREEDOM + squared_distances)


def compute_max_squared_distance(d: int | Array) -> Array:
    """Return the squared Mahalanobis distance at which a component's density is truncated.

    Without truncation, outliers of low background density would inflate the nearest component.
    """
    return np.asarray((TRUNCATION_SLOPE * np.sqrt(d) + TRUNCATION_OFFSET) ** 2)


def compute_weighted_log_densities(
    components: Components, squared_distances: Array, truncate: bool = True
) -> Array:
    """Return log(weight * density), (K + 1, n). If `truncate`, distant rows get -inf."""
    d = components.means.shape[1]
    log_densities = np.empty((len(components) + 1, squared_distances.shape[1]))
    log_normalizers = d * components.log_scales - np.log(components.weights)
    log_densities[:-1] = compute_t_log_density(squared_distances, d, log_normalizers[:, None])
    log_densities[:-1][truncate & (squared_distances > compute_max_squared_distance(d))] = -np.inf
    log_densities[-1] = components.background_log_density + np.log(components.background_weight)
    return log_densities


def run_em(
    features: QuadraticFeatures, components: Components, max_iter: int, min_size: int
) -> tuple[Components, Array]:
    """Run EM, dropping components of fewer than `min_size` rows.

    Return the components and the weighted log densities, (K + 1, n).
    """
    d = features.Z.shape[1]
    squared_distances = features.compute_squared_distances(components)
    for _ in range(max_iter):
        log_densities = compute_weighted_log_densities(components, squared_distances)
        responsibilities = softmax(log_densities, axis=0)[:-1]
        is_retained = responsibilities.sum(axis=1) >= min_size - 0.5
        responsibilities = responsibilities[is_retained]
        previous_weights = components.weights[is_retained]
        row_weights = responsibilities * compute_t_weights(squared_distances[is_retained], d)
        components = features.fit_components(
            responsibilities, row_weights, components.background_log_density
        )
        # Use the distance to the leave-one-out mean. In high dimensions, a small component would
        # otherwise retain any rows that it was initialized with.
        leverage = (row_weights / row_weights.sum(axis=1, keepdims=True)).clip(max=0.5)
        squared_distances = features.compute_squared_distances(components) / (1 - leverage) ** 2
        weight_changes = abs(components.weights - previous_weights)
        if is_retained.all() and (weight_changes <= WEIGHT_TOLERANCE * previous_weights).all():
            break
    return components, compute_weighted_log_densities(components, squared_distances)
