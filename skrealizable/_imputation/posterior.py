"""Posterior predictive sampling for multiple imputation, in one sequential sweep over the columns.

The joint distribution is factorized by the chain rule, in increasing order of missingness. Each
column is sampled given the completed columns and the row's observed values in the later ones. A
later column that is missing with it is thus excluded, so a near-duplicate does not shrink the
variance. The regressions are fitted once. Each imputation then samples their coefficients from
N(estimate, sigma^2 G), where G is the inverse Gram matrix, and resamples the donors' weights.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._data.arrays import find_complete_rows
from .._data.design import SurveyDesign
from .._data.hashing import Hashes, generate_normals, generate_uniforms, split_stream
from .._nuisance.dropout import plan_dropout_steps
from .._nuisance.joint_gaussian import JointFeatureTable
from .._nuisance.model import NuisanceModel
from .._nuisance.regression import MAX_ODDS_RATIO, Predictions, fit_outcome_and_propensity
from .._nuisance.tasks import RegressionTask, group_columns_by_source, make_regression_tasks
from .._nuisance.tilt import ExponentialTilt
from .._typing import Array, Index, Mask
from .conditional_mean import ConditionalMeanImputer, fit_random_intercepts, split_into_chunks
from .constraints import EXACT_SD, ValueConstraints
from .donors import Donors
from .predictor import Predictor, compute_predictive_sd
from .random_intercept import RandomIntercept

# A size limit: this many blocks are sampled one at a time, and the others in this many batches.
MAX_BATCHES = 24
# A limit on the rejection sampling of a row in which an exact relation implies an infeasible value.
MAX_ATTEMPTS = 20


@dataclass(frozen=True)
class PosteriorSampler:
    """The posterior predictive distribution at fixed parameters."""

    mean_imputer: ConditionalMeanImputer  # Its predictors are in the order of the sweep.
    donors: list[list[Donors]]  # By predictor index and dropout step.
    tilts: dict[int, ExponentialTilt]  # By predictor index, for the self-masked blocks.

    def impute(self, X: Array, groups: Index | None, hashes: Hashes, seed: int) -> Array:
        """Impute X in place. `hashes`, (n_samples,), seed the rows, and `seed` the clusters."""
        related_columns = self.mean_imputer.constraints.relations.columns
        d = len(self.mean_imputer.constraints.ranges)
        intercepts = self._sample_intercepts(X, groups, hashes, np.random.default_rng(seed))
        for chunk in split_into_chunks(np.flatnonzero(~find_complete_rows(X[:, :d])), X.shape[1]):
            rows = chunk
            incomplete = X[chunk]
            for attempt in range(MAX_ATTEMPTS):
                row_intercepts = {k: values[:, rows] for k, values in intercepts.items()}
                row_hashes = split_stream(hashes[rows], attempt)
                X[rows], is_rejected = self._run_sweep(incomplete, row_intercepts, row_hashes)
                # A row's only missing entry in the relations is determined, so it is not retried.
                is_rejected &= np.isnan(incomplete[:, related_columns]).sum(axis=1) > 1
                rows = rows[is_rejected]
                incomplete = incomplete[is_rejected]
                if not len(rows):
                    break
        return X

    def _sample_intercepts(
        self, X: Array, groups: Index | None, hashes: Hashes, rng: np.random.Generator
    ) -> dict[int, Array]:
        """Sample the cluster intercepts: (block_size, n_samples) by predictor index."""
        intercepts = self.mean_imputer.predict_intercepts(X, groups)
        for k, model in self.mean_imputer.random_intercepts.items():
            block = self.mean_imputer.predictors[k].block
            if groups is None:  # Each row is then a separate cluster.
                noise = generate_normals(split_stream(hashes, -1 - k), len(block)).T
                intercepts[k] = model.between_variance**0.5 * noise
            else:
                is_observed = ~np.isnan(X[:, block[0]])
                intercepts[k] += model.sample_errors(is_observed, groups, len(block), rng)
        return intercepts

    def _run_sweep(
        self, incomplete: Array, intercepts: dict[int, Array], hashes: Hashes
    ) -> tuple[Array, Mask]:
        """Return a completed copy of `incomplete`, and a mask of its infeasible rows."""
        X = incomplete.copy()
        is_infeasible = np.zeros(len(X), bool)
        blocks = [predictor.block for predictor in self.mean_imputer.predictors]
        pending = [k for k, block in enumerate(blocks) if np.isnan(X[:, block[0]]).any()]
        unbatched, batched = np.split(np.arange(len(blocks)), [MAX_BATCHES])
        for indices in [*unbatched[:, None], *np.array_split(batched, MAX_BATCHES)]:
            batch = indices[np.isin(indices, pending)].tolist()
            batch_rows = np.flatnonzero(~find_complete_rows(X[:, [blocks[k][0] for k in batch]]))
            table = self.mean_imputer.prepare_rows(X[batch_rows])
            for k in batch:
                table_rows = np.flatnonzero(table.is_missing[blocks[k][0]])
                rows = batch_rows[table_rows]
                offset = intercepts[k][:, rows] if k in intercepts else 0.0
                block_hashes = split_stream(hashes[rows], k)
                values, is_invalid = self._sample_block(k, table, table_rows, offset, block_hashes)
                X[np.ix_(rows, blocks[k])] = values.T
                is_infeasible[rows] |= is_invalid
        return X, is_infeasible

    def _sample_block(
        self, k: int, table: JointFeatureTable, rows: Index, offset: Array | float, hashes: Hashes
    ) -> tuple[Array, Mask]:
        """Return samples of block `k` in `rows`, (block_size, n_rows), and which are infeasible."""
        predictor = self.mean_imputer.predictors[k]
        constraints = self.mean_imputer.constraints
        scaler = self.mean_imputer.scaler
        block = predictor.block
        steps = predictor.assign_steps(table)[rows]
        Z = predictor.predict(table, rows) + offset
        sd = compute_predictive_sd(table, block)[rows]
        compute_odds = partial(self._compute_odds, self.tilts[k]) if k in self.tilts else None
        for step, donors in enumerate(self.donors[k]):
            mask = steps == step
            if mask.any():
                Z[:, mask] = donors.sample(Z[:, mask], sd[mask], hashes[mask], compute_odds)
        if len(block) > 1:
            return scaler.inverse_transform(Z, block).round(), np.zeros(len(rows), bool)
        j = int(block[0])
        is_determined = (sd < EXACT_SD) & (j in constraints.relations.columns)
        Z = np.where(is_determined, table.conditional_mean[j, rows], Z)
        values = scaler.inverse_transform(Z, block)[0]
        uniforms = np.where(is_determined, 0.5, generate_uniforms(hashes, 2))
        feasible = constraints.constrain_samples(values, j, uniforms)
        is_infeasible = is_determined & (abs(feasible - values) > 10 * EXACT_SD * scaler.scale[j])
        return np.where(is_infeasible, values, feasible)[None], is_infeasible

    def _compute_odds(self, tilt: ExponentialTilt, Z: Array) -> Array:
        """Return the nonresponse odds of standardized values Z, (block_size, n_rows, n_donors)."""
        block = tilt.regression.block
        scaler = self.mean_imputer.scaler
        values = scaler.inverse_transform(Z.reshape(len(Z), -1), block)
        scores = np.array(list(map(scaler.compute_normal_scores, values, block, strict=True)))
        return tilt.compute_nonresponse_odds(scores).reshape(Z.shape[1:])


@dataclass(frozen=True)
class Posterior:
    """The approximate posterior of a sampler's parameters."""

    sampler: PosteriorSampler  # At the point estimates.
    # By predictor index and dropout step: F, such that F.T @ F is the coefficients' covariance.
    covariance_factors: list[list[Array]]

    def sample(self, rng: np.random.Generator) -> PosteriorSampler:
        """Sample the coefficients, donor weights and tilts of one imputation."""
        imputer = self.sampler.mean_imputer
        predictors = []
        for predictor, factors in zip(imputer.predictors, self.covariance_factors, strict=True):
            shifts = [rng.standard_normal((len(predictor.block), len(F))) @ F for F in factors]
            predictors.append(predictor.shift_coefficients(shifts))
        donors = [[pool.resample_weights(rng) for pool in pools] for pools in self.sampler.donors]
        tilts = {k: tilt.sample(rng) for k, tilt in self.sampler.tilts.items()}
        return PosteriorSampler(replace(imputer, predictors=predictors), donors, tilts)


def fit_posterior(
    model: NuisanceModel,
    X: Array,
    design: SurveyDesign,
    source_columns: Index,
    constraints: ValueConstraints,
    rng: np.random.Generator,
) -> Posterior:
    """Fit the regressions and donor pools of the sweep. `model` was fitted on X and `design`."""
    table = model.prepare_rows(X)
    weights = design.weights / model.mean_weight
    column_tilts = {
        int(tilt.regression.block[0]): tilt for tilt in model.tilts if tilt.mixing_weight
    }
    # Self-masked columns come first, so that their shift propagates to the other columns.
    blocks = sorted(
        (regression.block for regression in model.regressions),
        key=lambda block: (block[0] not in column_tilts, table.is_missing[block[0]].sum()),
    )
    plans = plan_dropout_steps(table.is_missing, blocks, is_sequential=True)
    tasks = make_regression_tasks(table, blocks, weights)
    predictors = []
    donors = []
    factors = []
    for block, plan, task in zip(blocks, plans, tasks, strict=True):
        relevances = [np.where(is_excluded, -1, task.relevance) for is_excluded in plan]
        fits = [fit_outcome_and_propensity(table, replace(task, relevance=r)) for r in relevances]
        predictor = Predictor.from_models(block, plan, [fit.model for fit in fits], table)
        steps = [
            _fit_step(predictor, k, fit, task, table, design, rng) for k, fit in enumerate(fits)
        ]
        predictors.append(predictor)
        donors.append([pool for pool, _ in steps])
        factors.append([factor for _, factor in steps])
    has_regression = np.isin(np.arange(len(source_columns)), np.concatenate([[], *blocks]))
    for block in group_columns_by_source(source_columns, ~has_regression):
        predictors.append(Predictor(block))
        donors.append([_fit_gaussian_donors(table, block, weights, rng)])
        factors.append([])
    intercepts = fit_random_intercepts(predictors, table, design.groups)
    imputer = ConditionalMeanImputer(model.scaler, model.joint, constraints, predictors, intercepts)
    tilts = {k: column_tilts[j] for k, (j, *_) in enumerate(blocks) if j in column_tilts}
    return Posterior(PosteriorSampler(imputer, donors, tilts), factors)


def _fit_step(
    predictor: Predictor,
    step: int,
    fit: Predictions,
    task: RegressionTask,
    table: JointFeatureTable,
    design: SurveyDesign,
    rng: np.random.Generator,
) -> tuple[Donors, Array]:
    """Return the donor pool of one dropout `step`, and its coefficients' covariance factor."""
    is_observed = task.is_observed
    weights = task.weights * is_observed
    masked = table.mask_columns(predictor.excluded_predictors[step])
    sd = compute_predictive_sd(masked, predictor.block)
    leave_one_out = fit.predict_leave_one_out(task.y, weights)
    gaussian_mean = masked.conditional_mean[predictor.block]
    predictions = predictor.shrink_to_gaussian(step, leave_one_out, gaussian_mean, sd)
    residuals = task.y - predictions
    cluster_leverage = np.zeros(len(is_observed))
    if (groups := design.groups) is not None:
        intercept = RandomIntercept.from_residuals(residuals, is_observed, groups)
        predictions = predictions + intercept.predict_leave_one_out(residuals, is_observed, groups)
        cluster_leverage = intercept.compute_relative_variances(is_observed, groups)[groups]
    leverage = (fit.compute_leverage(weights) + cluster_leverage).clip(max=1)
    # Weighting by the nonresponse odds makes the donors resemble the recipients even where the
    # regression is misspecified. The lower bound retains donors for new rows unlike those.
    odds = fit.nonresponse_odds.clip(fit.model.marginal_odds / MAX_ODDS_RATIO)
    pool = Donors.from_predictions(
        task.y, predictions, sd, weights * odds, leverage, is_observed, rng
    )
    # The residuals include the error of the cluster intercept, which each imputation resamples.
    inflation = float(1 + cluster_leverage[is_observed].mean()) ** 0.5
    covariance = fit.model.inverse_gram * np.mean(residuals[:, is_observed] ** 2)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    factor = (eigenvectors * np.sqrt(eigenvalues.clip(0))).T
    # Remove the uncertainty of the mean, which the bootstrap of the donors' weights supplies.
    factor[:, 0] -= factor @ (fit.features @ weights) / weights.sum()
    return replace(pool, residuals=pool.residuals / inflation), factor


def _fit_gaussian_donors(
    table: JointFeatureTable, block: Index, weights: Array, rng: np.random.Generator
) -> Donors:
    """Return the donor pool of a `block` with no regression, which the joint Gaussian predicts."""
    masked = table.mask_columns(np.isin(np.arange(len(table.is_missing)), block))
    is_donor = ~table.is_missing[block[0]] | table.is_missing[block[0]].all()
    leverage = np.full(len(is_donor), min(table.gaussian.n_parameters / is_donor.sum(), 0.5))
    y = table.standardized[block]
    residuals = (y - masked.conditional_mean[block]) / (1 - leverage)
    sd = compute_predictive_sd(masked, block)
    return Donors.from_predictions(y, y - residuals, sd, weights, leverage, is_donor, rng)
