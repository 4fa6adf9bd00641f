"""The fitted mixture as a density over rows `X`, of shape (n, d), that may have missing values.

The marginal of a row's observed values is Student-t, with the matching block of the scale matrix.
A row with m missing values needs an m x m inverse. If d and m are both large, a factor model
approximates the scale matrix, and the inverse has only the size of the number of factors.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .._data.arrays import find_complete_rows, iter_chunk_slices
from .._gaussian.conditional import ConditionalDistribution, DenseConditional
from .._gaussian.em import Gaussian
from .._gaussian.factor_model import MAX_FACTORS, FactorGaussian
from .._typing import Array, Index, Mask
from .components import (
    MAX_REFIT_COLUMNS,
    Components,
    compute_logsumexp,
    compute_max_squared_distance,
    compute_squared_distances,
    compute_t_log_density,
    compute_weighted_log_densities,
)
from .metric import MAX_WHITENED_VALUE, METRIC_RIDGE, Metric
from .sparse import reimpute_sparse_columns


@dataclass(frozen=True)
class MixtureDensity:
    """A mixture of K components, with the background at index K, in the units of `X`."""

    metric: Metric  # Maps `X` to the coordinates of `components`.
    components: Components

    def compute_log_density(self, X: Array) -> Array:
        """Return the log density of each row's observed values, (n,)."""
        return np.concatenate([compute_logsumexp(chunk) for chunk in self._iter_log_densities(X)])

    def map_group_log_densities[T: np.generic](
        self,
        X: Array,
        component_groups: Index,
        function: Callable[[Array], NDArray[T]],
        truncate: bool = True,
    ) -> NDArray[T]:
        """Apply `function` by chunks to the groups' weighted log densities, (n_groups + 1, n).

        `component_groups` is each component's group index, or -1 if it is unlisted. Unlisted
        components and the background come last. If `truncate`, distant rows have log density -inf.
        """
        labels = [*range(component_groups.max() + 1), -1]
        groups = [np.flatnonzero(np.r_[component_groups, -1] == label) for label in labels]
        results = [
            function(np.array([np.logaddexp.reduce(chunk[indices]) for indices in groups]))
            for chunk in self._iter_log_densities(X, truncate)
        ]
        return np.hstack(results)

    def _iter_log_densities(self, X: Array, truncate: bool = True) -> Iterator[Array]:
        for chunk in iter_chunk_slices(len(X), X.shape[1] + len(self.components)):
            yield self._compute_log_densities(X[chunk], truncate)

    def resample_missing(self, X: Array, X_imputed: Array, rng: np.random.Generator) -> Array:
        """Sample each row's component, then its missing values; background rows are unchanged."""
        log_densities = self._compute_log_densities(X)
        labels = (log_densities + rng.gumbel(size=log_densities.shape)).argmax(axis=0)
        X_imputed = X_imputed.copy()
        for k in range(len(self.components)):
            # A column that is missing in all of a component's rows must not exclude other rows.
            is_unobserved = np.isnan(X[labels == k]).all(axis=0)
            if is_unobserved.any() and not is_unobserved.all():
                background_indices = np.flatnonzero(labels == len(self.components))
                X_masked = np.where(is_unobserved, np.nan, X[background_indices])
                is_reassigned = self._compute_log_densities(X_masked).argmax(axis=0) == k
                labels[background_indices[is_reassigned]] = k
            X_imputed[labels == k] = self.impute_group(X[labels == k], np.array([k]), rng)
        return X_imputed

    def impute_group(
        self, X: Array, component_indices: Index, rng: np.random.Generator | None = None
    ) -> Array:
        """Impute all the rows of one group, by sampling or, without `rng`, by conditional means."""
        is_missing = np.isnan(X)
        if not is_missing.any():
            return X
        labels = np.full(len(X), component_indices[0])
        if len(component_indices) > 1:
            log_densities = self._compute_log_densities(X, truncate=False)
            labels = component_indices[log_densities[component_indices].argmax(axis=0)]
        X_scaled = self._scale_columns(X)
        for k in component_indices:
            X_scaled[labels == k] = self._impute_component(X_scaled[labels == k], k, rng)
        reimpute_sparse_columns(X_scaled, is_missing, self._pooled_gaussian.sd, rng)
        X_imputed = self.metric.center + X_scaled / self.metric.whitening.diagonal()
        return np.where(is_missing, X_imputed, X)

    def _impute_component(self, X_scaled: Array, k: int, rng: np.random.Generator | None) -> Array:
        """Impute from the Gaussian with the mean and scale matrix of component `k`."""
        X_imputed = X_scaled.copy()
        for indices, gaussians in self._iter_incomplete_batches(X_scaled):
            gaussian = gaussians[min(k, len(gaussians) - 1)]
            sd = self._sd_multipliers[k] * gaussian.sd
            Z = (X_scaled[indices] - self._scaled_means[k]) / sd
            conditional = gaussian.condition(np.isnan(Z))
            if rng is None:
                Z = conditional.impute(Z)
            else:
                Z = conditional.sample(Z, rng.standard_normal(Z.shape) @ gaussian.correlation_sqrt)
            X_imputed[indices] = self._scaled_means[k] + sd * Z
        return X_imputed

    def _compute_log_densities(self, X: Array, truncate: bool = True) -> Array:
        """Return the components' weighted log densities in the units of `X`, (K + 1, n)."""
        log_densities = np.empty((len(self.components) + 1, len(X)))
        is_complete = find_complete_rows(X)
        if is_complete.any():
            Z = self.metric.transform(X[is_complete])
            squared_distances = compute_squared_distances(Z, self.components)
            log_densities[:, is_complete] = (
                compute_weighted_log_densities(self.components, squared_distances, truncate)
                + self.metric.log_jacobian
            )
        for indices, gaussians in self._iter_incomplete_batches(X):
            log_densities[:, indices] = self._compute_marginals(X[indices], gaussians, truncate)
        return log_densities

    def _compute_marginals(self, X: Array, gaussians: list[Gaussian], truncate: bool) -> Array:
        """Return the weighted log densities of incomplete rows' observed values, (K + 1, n)."""
        components = self.components
        is_missing = np.isnan(X)
        X_scaled = self._scale_columns(X)
        n_observed = (~is_missing).sum(axis=1, dtype=np.float64)
        log_densities = np.empty((len(components) + 1, len(X)))
        log_box_volumes = ~is_missing @ np.log(self.metric.box_widths)
        log_densities[-1] = np.log(components.background_weight) - log_box_volumes
        log_jacobians = ~is_missing @ np.log(self.metric.whitening.diagonal())
        max_squared_distances = compute_max_squared_distance(n_observed)
        for k, multiplier in enumerate(self._sd_multipliers):
            if k < len(gaussians):  # A shared Gaussian is conditioned only once.
                conditional, half_log_dets = _condition_on_observed(gaussians[k], is_missing)
                sd = gaussians[k].sd
            Z = conditional.impute((X_scaled - self._scaled_means[k]) / (multiplier * sd))
            squared_distances = np.einsum("ij,ij->i", conditional.compute_scores(Z), Z)
            log_densities[k] = compute_t_log_density(
                squared_distances, n_observed, half_log_dets + n_observed * np.log(multiplier)
            )
            log_densities[k] += log_jacobians + np.log(components.weights[k])
            log_densities[k, truncate & (squared_distances > max_squared_distances)] = -np.inf
        if truncate:
            log_densities[:-1, n_observed == 0] = -np.inf
            log_densities[-1, n_observed == 0] = 0.0
        return log_densities

    def _iter_incomplete_batches(self, X: Array) -> Iterator[tuple[Index, list[Gaussian]]]:
        """Yield batches of incomplete rows' indices, with the Gaussians to use for them."""
        n_missing = np.isnan(X).sum(axis=1)
        needs_factors = (n_missing > MAX_FACTORS) & (X.shape[1] > MAX_REFIT_COLUMNS)
        exact_indices = np.flatnonzero((n_missing > 0) & ~needs_factors)
        for chunk in iter_chunk_slices(len(exact_indices), X.shape[1]):
            yield exact_indices[chunk], self._component_gaussians
        factor_indices = np.flatnonzero(needs_factors)
        for chunk in iter_chunk_slices(len(factor_indices), X.shape[1]):
            yield factor_indices[chunk], [self._factor_gaussian]

    def _scale_columns(self, X: Array) -> Array:
        """Apply only the diagonal of the whitening matrix, so that NaN stays in its column."""
        X_scaled = (X - self.metric.center) * self.metric.whitening.diagonal()
        return np.asarray(X_scaled.clip(-MAX_WHITENED_VALUE, MAX_WHITENED_VALUE))

    @cached_property
    def _unwhitening(self) -> Array:
        """The (d, d) matrix that maps whitened coordinates to scaled columns."""
        whitening = self.metric.whitening
        return np.asarray(np.linalg.inv(whitening / whitening.diagonal()[:, None]))

    @cached_property
    def _scaled_means(self) -> Array:
        return np.asarray(self.components.means @ self._unwhitening)

    @cached_property
    def _sd_multipliers(self) -> Array:
        """Each component's sd relative to its Gaussian's, (K,); 1 for full scale matrices."""
        if self.components.scale_matrices.shape[1] == 1:
            return np.asarray(np.exp(self.components.log_scales))
        return np.ones(len(self.components))

    @cached_property
    def _pooled_gaussian(self) -> Gaussian:
        """The centered Gaussian with the pooled within-group covariance, in scaled columns."""
        return Gaussian(np.zeros(len(self._unwhitening)), self._unwhitening.T @ self._unwhitening)

    @cached_property
    def _component_gaussians(self) -> list[Gaussian]:
        """A centered Gaussian per scale matrix, in scaled columns; one in all if spherical."""
        if self.components.scale_matrices.shape[1] == 1:
            return [self._pooled_gaussian]
        covariances = self._unwhitening.T @ self.components.scale_matrices @ self._unwhitening
        return [Gaussian(self._pooled_gaussian.mean, covariance) for covariance in covariances]

    @cached_property
    def _factor_gaussian(self) -> Gaussian:
        """The probabilistic PCA approximation of `_pooled_gaussian`."""
        pooled = self._pooled_gaussian
        eigenvalues, eigenvectors = np.linalg.eigh(pooled.correlation)
        factor_variances = eigenvalues[-MAX_FACTORS:] - eigenvalues[:-MAX_FACTORS].mean()
        loadings = eigenvectors[:, -MAX_FACTORS:] * np.sqrt(factor_variances.clip(0))
        noise_variances = (1 - np.sum(loadings**2, axis=1)).clip(METRIC_RIDGE)
        return FactorGaussian.from_slopes(pooled.mean, pooled.sd, loadings, noise_variances)


def _condition_on_observed(
    gaussian: Gaussian, is_missing: Mask
) -> tuple[ConditionalDistribution, Array]:
    """Return the missing values' distribution, and log det / 2 of each row's observed block."""
    conditional: ConditionalDistribution
    if isinstance(gaussian, FactorGaussian):
        conditional = gaussian.condition(is_missing)
        noise_log_dets = is_missing @ np.log(conditional.noise_variances)
        missing_log_dets = noise_log_dets + np.linalg.slogdet(conditional.factor_covariances)[1]
    else:
        conditional = DenseConditional(is_missing, gaussian.precision, is_reused=True)
        missing_log_dets = conditional.compute_log_determinants()
    joint_log_det = -np.linalg.slogdet(gaussian.precision)[1]
    return conditional, (joint_log_det - missing_log_dets) / 2 + ~is_missing @ np.log(gaussian.sd)
