"""The refit's last step on incomplete data: select components by the observed-data likelihood.

The complete-data likelihood is unsuitable: values imputed from a spurious component support it.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._typing import Array
from .density import MixtureDensity
from .metric import Metric
from .refit import MixtureFit, RefitProblem

# Stochastic EM iterations, in which the remaining components absorb the rows of a removed one.
STOCHASTIC_EM_ITERATIONS = 6


@dataclass(frozen=True)
class IncompleteData:
    """Rows with missing values, and the state needed to resample those values."""

    X: Array  # With NaN, (n, d).
    X_imputed: Array  # The initial imputation, (n, d).
    rng: np.random.Generator

    def prune_components(
        self, problem: RefitProblem, fit: MixtureFit, metric: Metric
    ) -> tuple[RefitProblem, MixtureFit]:
        """Remove components, in order of increasing weight, unless that lowers the objective."""
        problem, fit, objective = self._run_stochastic_em(problem, fit, metric)
        for rank in range(len(fit.components)):
            weights = fit.components.weights
            # A rejected removal advances `rank`; an accepted one shortens `weights`.
            while rank < len(weights) - 1:
                pruned = fit.components[np.delete(np.arange(len(weights)), weights.argsort()[rank])]
                rescaled_weights = pruned.weights * weights.sum() / pruned.weights.sum()
                pruned_fit = replace(fit, components=replace(pruned, weights=rescaled_weights))
                trial_problem, trial_fit, trial_objective = self._run_stochastic_em(
                    problem, pruned_fit, metric
                )
                if trial_objective < objective:
                    break
                problem, fit, objective = trial_problem, trial_fit, trial_objective
                weights = fit.components.weights
        return problem, fit

    def _run_stochastic_em(
        self, problem: RefitProblem, fit: MixtureFit, metric: Metric
    ) -> tuple[RefitProblem, MixtureFit, float]:
        """Alternate imputation and EM; also return the penalized observed-data log-likelihood."""
        for _ in range(STOCHASTIC_EM_ITERATIONS):
            density = MixtureDensity(metric, fit.components)
            X_imputed = density.resample_missing(self.X, self.X_imputed, self.rng)
            problem = replace(problem, Z=metric.transform(X_imputed))
            responsibilities = problem.run_e_step(fit.components).responsibilities[:-1] + 1e-9
            fit = problem.run_em(responsibilities, n_iter=1)
            problem = problem.pool_scales(fit)
        log_likelihood = MixtureDensity(metric, fit.components).compute_log_density(self.X).sum()
        penalty = problem.compute_penalty(len(self.X) * fit.components.weights)
        return problem, fit, log_likelihood - penalty
