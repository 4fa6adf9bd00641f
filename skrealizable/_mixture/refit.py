"""The refit after list decoding: full scale matrices, by EM with split and merge moves.

Each move is fitted to the rows that it affects, with the other components fixed, and is accepted
if it increases the penalized likelihood.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from .._typing import Array, Index
from .components import (
    MIN_VARIANCE,
    Components,
    compute_logsumexp,
    compute_squared_distances,
    compute_t_weights,
    compute_weighted_log_densities,
)
from .splitting import find_bimodal_split

# Each scale matrix is shrunk toward the pooled one by a prior worth this many rows per column.
PRIOR_ROWS_PER_COLUMN = 3
# Components share a shrinkage target if their sd are within this ratio.
MAX_POOLED_SCALE_RATIO = 10.0
# EM iterations per move and per round of moves, and the limit on the number of rounds.
EM_ITERATIONS, MAX_MOVE_ROUNDS = 6, 8
# A merged component converges sooner, because no rows move between its parts.
MERGE_EM_ITERATIONS = 3


@dataclass(frozen=True)
class MixtureFit:
    """K components, evaluated on n rows."""

    components: Components
    log_densities: Array  # Weighted, (K + 1, n). The last is the background, or all fixed terms.
    objective: float = 0.0  # The penalized log-likelihood, if computed.

    @property
    def responsibilities(self) -> Array:
        """The posterior probabilities of the terms in `log_densities`, (K + 1, n)."""
        log_ratios = self.log_densities - self.log_densities.max(axis=0)
        # Exact zeros, because a row's squared distance can exceed any small weight's inverse.
        ratios = np.exp(log_ratios.clip(-60)) * (log_ratios > -60)
        return np.asarray(ratios / ratios.sum(axis=0))


@dataclass(frozen=True)
class ScalePrior:
    """Shrinkage targets for scale matrices. Each matrix uses the one for the nearest variance.

    A tight outlier cluster's shape says nothing about a group's, so they have separate targets.
    """

    log_variances: Array  # The log of the mean eigenvalue that each target is for, (n_targets,).
    targets: Array  # (n_targets, d, d).
    precisions: Array  # The inverses of `targets`.

    @classmethod
    def from_identity(cls, d: int) -> ScalePrior:
        """Return the prior whose only target is the (d, d) identity."""
        return cls(np.zeros(1), np.eye(d)[None], np.eye(d)[None])

    @classmethod
    def from_components(cls, components: Components) -> ScalePrior:
        """Average, for each component, the matrices of comparable scale at determinant 1."""
        d = components.means.shape[1]
        normalized = components.scale_matrices / np.exp(2 * components.log_scales)[:, None, None]
        log_variances = np.log(np.einsum("kii->k", components.scale_matrices) / d)
        log_sd_ratios = abs(log_variances[:, None] - log_variances) / 2
        weights = (log_sd_ratios < np.log(MAX_POOLED_SCALE_RATIO)) * components.weights
        targets = np.tensordot(weights / weights.sum(axis=1, keepdims=True), normalized, 1)
        targets += 1e-6 * np.einsum("kii->k", targets)[:, None, None] / d * np.eye(d)
        return cls(log_variances, targets, np.linalg.inv(targets))

    def shrink(self, covariances: Array, sizes: Array) -> Array:
        """Shrink `covariances`, (K, d, d), of `sizes` rows, (K, 1, 1), toward rescaled targets."""
        d = covariances.shape[1]
        log_variances = np.log(np.einsum("kii->k", covariances) / d + MIN_VARIANCE)
        nearest = abs(log_variances[:, None] - self.log_variances).argmin(axis=1)
        multipliers = np.einsum("kij,kij->k", self.precisions[nearest], covariances) / d
        targets = np.maximum(multipliers, MIN_VARIANCE)[:, None, None] * self.targets[nearest]
        prior_size = PRIOR_ROWS_PER_COLUMN * d
        return np.asarray((sizes * covariances + prior_size * targets) / (sizes + prior_size))


@dataclass(frozen=True)
class RefitProblem:
    """The data and the prior of the refit."""

    Z: Array  # Whitened rows, (n, d).
    background_log_density: float
    min_size: float  # The row count below which a component is dropped.
    prior: ScalePrior

    def compute_penalty(self, sizes: Array) -> float:
        """Return the BIC penalty for the means plus the AIC penalty for the shrunk matrices."""
        n, d = self.Z.shape
        prior_size = PRIOR_ROWS_PER_COLUMN * d
        return float(np.sum((d + 1) * (np.log(n) + d * sizes / (sizes + prior_size)) / 2))

    def run_em(
        self,
        responsibilities: Array,
        n_iter: int = EM_ITERATIONS,
        indices: Index | None = None,
        fixed_log_density: Array | None = None,
    ) -> MixtureFit:
        """Run EM on the rows `indices` (by default all), from `responsibilities`, (K, n_rows).

        `fixed_log_density`, (n_rows,), is that of the terms held fixed. It replaces the background.
        """
        Z = self.Z if indices is None else self.Z[indices]
        n, d = self.Z.shape
        row_weights = responsibilities
        for _ in range(n_iter):
            initial_sizes = responsibilities.sum(axis=1)
            is_retained = initial_sizes >= min(self.min_size, initial_sizes.max())
            sizes = initial_sizes[is_retained] + 1e-300
            row_weights = row_weights[is_retained] + 1e-300
            weight_sums = row_weights.sum(axis=1)[:, None, None]
            means = row_weights @ Z / weight_sums[:, 0]
            residuals = (Z - means[:, None]) * np.sqrt(row_weights)[:, :, None]
            scale_matrices = self.prior.shrink(residuals.mT @ residuals / weight_sums, weight_sums)
            components = Components(sizes / n, means, scale_matrices, self.background_log_density)
            squared_distances = compute_squared_distances(Z, components)
            log_densities = compute_weighted_log_densities(components, squared_distances)
            if fixed_log_density is not None:
                log_densities[-1] = fixed_log_density
            fit = MixtureFit(components, log_densities)
            responsibilities = fit.responsibilities[:-1]
            row_weights = responsibilities * compute_t_weights(squared_distances, d)
        # The weights need not sum to 1, so subtract the expected row count (Poisson likelihood).
        expected_count = sizes.sum()
        if fixed_log_density is None:
            expected_count += n * components.background_weight
        log_likelihood = compute_logsumexp(log_densities).sum() - expected_count
        return replace(fit, objective=log_likelihood - self.compute_penalty(sizes))

    def run_e_step(self, components: Components) -> MixtureFit:
        """Evaluate `components` on all the rows, without updating them."""
        squared_distances = compute_squared_distances(self.Z, components)
        return MixtureFit(components, compute_weighted_log_densities(components, squared_distances))

    def pool_scales(self, fit: MixtureFit) -> RefitProblem:
        """Return a copy whose `prior` pools the scale matrices of `fit`."""
        return replace(self, prior=ScalePrior.from_components(fit.components))


def refit_components(
    problem: RefitProblem, clusters: list[Index], min_objective: float
) -> MixtureFit | None:
    """Refit from the row indices `clusters`; None if the initial fit is below `min_objective`."""
    clusters = clusters or [np.arange(len(problem.Z))]
    responsibilities = np.zeros((len(clusters), len(problem.Z)))
    for k, indices in enumerate(clusters):
        responsibilities[k, indices] = 0.98  # The remainder initializes the background.
    fit = _prune_background(problem, problem.run_em(responsibilities, n_iter=2), n_iter=2)
    if fit.objective < min_objective:
        return None
    n_components = n_tested = 0
    for _ in range(MAX_MOVE_ROUNDS):
        problem = problem.pool_scales(fit)
        fit = problem.run_em(fit.responsibilities[:-1])
        # If EM has dropped a component, the others have taken its rows and are tested again.
        n_tested = n_tested if len(fit.components) == n_components else 0
        update = _apply_best_moves(problem, fit, n_tested)
        if update is None:
            break
        responsibilities, n_tested = update
        n_components = len(responsibilities)
        fit = problem.run_em(responsibilities, n_iter=1)
    return _prune_background(problem, fit, EM_ITERATIONS)


def _prune_background(problem: RefitProblem, fit: MixtureFit, n_iter: int) -> MixtureFit:
    """Reassign the background's rows, unless it gains the BIC penalty of two bounds per column.

    In a small sample, the bounding box fits the rows as well as their true distribution does.
    """
    responsibilities = fit.responsibilities
    n, d = problem.Z.shape
    if responsibilities[-1].sum() < 0.5:
        return fit
    unnormalized = responsibilities[:-1] + 1e-9 * fit.components.weights[:, None]
    pruned_fit = problem.run_em(unnormalized / unnormalized.sum(axis=0), n_iter)
    penalized_fit = replace(fit, objective=fit.objective - d * np.log(n))
    return pruned_fit if pruned_fit.objective > penalized_fit.objective else penalized_fit


def _apply_best_moves(
    problem: RefitProblem, fit: MixtureFit, n_tested: int
) -> tuple[Array, int] | None:
    """Apply the best moves on disjoint components; return None if no move gains.

    Return the responsibilities, and the number of unchanged components, which come first.
    """
    responsibilities = fit.responsibilities
    components = fit.components
    n = len(problem.Z)
    row_log_likelihoods = compute_logsumexp(fit.log_densities)
    improving_moves = []
    for affected, initial in _propose_moves(problem, fit, responsibilities, n_tested):
        indices = np.flatnonzero(responsibilities[affected].sum(axis=0) > 0.01)
        replaced = [k for k in affected if k < len(components)]  # The background is never replaced.
        sizes = n * components.weights[replaced]
        fixed_log_density = compute_logsumexp(np.delete(fit.log_densities[:, indices], replaced, 0))
        if len(initial):
            n_iter = MERGE_EM_ITERATIONS if len(replaced) > 1 else EM_ITERATIONS
            trial = problem.run_em(initial[:, indices], n_iter, indices, fixed_log_density)
            trial_objective = trial.objective
            proposed = trial.responsibilities[:-1]
        else:  # A deletion transfers the component's weight to the background.
            added_log_density = problem.background_log_density + np.log(sizes.sum() / n)
            trial_objective = np.logaddexp(fixed_log_density, added_log_density).sum() - sizes.sum()
            proposed = initial[:, indices]
        log_likelihood = row_log_likelihoods[indices].sum() - sizes.sum()
        gain = trial_objective - (log_likelihood - problem.compute_penalty(sizes))
        if gain > 1:
            improving_moves.append((gain, affected, indices, proposed))
    changed = set[int]()
    blocks = []
    for _, affected, indices, proposed in sorted(improving_moves, key=lambda move: -move[0]):
        if changed.isdisjoint(affected):
            changed.update(affected)
            blocks.append(np.zeros((len(proposed), n)))
            blocks[-1][:, indices] = proposed
    unchanged = [k for k in range(len(components)) if k not in changed]
    updated = np.vstack([responsibilities[unchanged], *blocks])
    return (updated, len(unchanged)) if improving_moves and len(updated) else None


def _propose_moves(
    problem: RefitProblem, fit: MixtureFit, responsibilities: Array, n_tested: int
) -> Iterator[tuple[list[int], Array]]:
    """Yield each move's affected components and its initial responsibilities, (n_new, n).

    The moves merge two components, delete one, split one, or create one from the background. The
    first `n_tested` components are unchanged since their splits and merges were rejected.
    """
    components = fit.components
    sizes = responsibilities.sum(axis=1)
    # A component's neighbor is the other component with the highest log-likelihood on its rows.
    log_densities = fit.log_densities[:-1].clip(problem.background_log_density - 30)
    cross_log_likelihoods = responsibilities[:-1] @ log_densities.T
    np.fill_diagonal(cross_log_likelihoods, -np.inf)
    neighbors = cross_log_likelihoods.argmax(axis=1).tolist()
    for a, b in {tuple(sorted(pair)) for pair in enumerate(neighbors)}:
        if a != b and b >= n_tested:
            yield [a, b], responsibilities[[a]] + responsibilities[b]
    for k in range(len(components)):
        yield [k], responsibilities[:0]
        if k >= n_tested and sizes[k] > 10 * problem.min_size:
            residuals = problem.Z - components.means[k]
            scale_matrix = components.scale_matrices[k]
            splits: list[tuple[Array, float] | None] = [(np.linalg.eigh(scale_matrix)[1][:, -1], 0)]
            is_member = responsibilities[k] > 0.5
            if is_member.sum() > problem.min_size:
                splits.append(find_bimodal_split(residuals[is_member], scale_matrix))
            for direction, threshold in filter(None, splits):
                is_above = residuals @ direction > threshold
                yield [k], responsibilities[k] * np.array([is_above, ~is_above])
    if sizes[-1] > problem.min_size:
        yield [len(components)], responsibilities[-1:]
