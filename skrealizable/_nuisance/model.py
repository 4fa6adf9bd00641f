"""A sample's nuisance model: a sequential regression for each incomplete column, and any tilts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from .._data.design import SurveyDesign
from .._typing import Array, Index, Mask
from .diagnostics import MechanismEvidence, compute_mechanism_evidence, screen_by_prediction
from .dropout import plan_dropout_steps
from .joint_gaussian import JointFeatureTable, JointGaussianModel
from .scaling import ColumnScaler
from .sequential import (
    SequentialRegression,
    compute_influence_correction,
    compute_threshold_indicator,
    fit_sequential_regression,
)
from .tasks import compute_max_predictors, group_columns_by_source, make_regression_tasks
from .tilt import ExponentialTilt, fit_exponential_tilt

# A size limit: the training rows hold about this many observed values of the sparsest column.
MAX_TRAINING_ROWS = 20_000


@dataclass(frozen=True)
class MissingnessAssumptions:
    """The user's assumptions about the missingness mechanism of each column."""

    source_columns: Index  # (n_columns,): each encoded column's index in the user's table.
    is_self_masked: Mask  # (n_columns,): the columns that are specified as MNAR.
    # Whether the other columns are assumed MAR. True still fits a tilt of weight 0 where there is
    # evidence of self-masking, and None fits none.
    at_random: bool | None
    is_diagnosed: Mask | bool = True  # The columns for which to compute mechanism evidence.

    @classmethod
    def from_column_count(cls, n_columns: int) -> MissingnessAssumptions:
        """Return the assumption that `n_columns` numeric columns are missing at random."""
        return cls(np.arange(n_columns), np.zeros(n_columns, bool), None)


@dataclass(frozen=True)
class PseudoOutcomes:
    """The pseudo-outcomes of a block of columns for a set of rows, in the table's units."""

    block: Index
    tilt: ExponentialTilt | None  # None under MAR.
    values: Array  # (len(block), n_samples)
    tilt_derivatives: Array  # (n_slopes, len(block), n_samples), from `evaluate_step`.
    influence_correction: Array | None  # (len(block), n_sums, n_samples): due to the regressions.
    observation_weights: Array | None  # (n_sums, n_samples): each observed value's weight.


@dataclass(frozen=True)
class NuisanceModel:
    """The fitted regressions and tilts, and the evidence on the mechanisms. It holds no row."""

    scaler: ColumnScaler
    joint: JointGaussianModel | None  # None if no regression needs one.
    regressions: list[SequentialRegression]
    em_only_columns: Index  # The columns of a wide table for which a regression adds nothing to EM.
    tilts: list[ExponentialTilt]
    evidence: dict[int, MechanismEvidence]  # By column index.
    mean_weight: float  # The training rows' mean sampling weight.

    def prepare_rows(self, X: Array) -> JointFeatureTable:
        """Return the feature table of `X`, of shape (n_samples, n_columns), under this model."""
        return JointFeatureTable(X, self.scaler, joint=self.joint)

    def iter_pseudo_outcomes(
        self, X: Array, estimand_weights: Array | None = None, sample_weight: Array | None = None
    ) -> Iterator[PseudoOutcomes]:
        """Yield the pseudo-outcomes of `em_only_columns`, of each regression, and of each tilt.

        `estimand_weights`, (n_sums, n_samples), requests the influence correction of those sums.
        It requires the `sample_weight` that the rows had in the fit.
        """
        table = self.prepare_rows(X)
        if len(block := self.em_only_columns):
            values = self.scaler.inverse_transform(table.em_pseudo_outcomes[block], block)
            yield PseudoOutcomes(block, None, values, np.zeros((0, *values.shape)), None, None)
        mar_fits = [(regression, None) for regression in self.regressions]
        for regression, tilt in [*mar_fits, *((tilt.regression, tilt) for tilt in self.tilts)]:
            if tilt is None:
                steps = regression.evaluate_steps(table)
                values = regression.compute_pseudo_outcomes(table, steps)
                derivatives = np.zeros((0, *values.shape))
            else:
                step, derivatives = tilt.evaluate_step(table)
                steps = [step]
                values = step.pseudo_outcomes
            block = regression.block
            scale = np.ones((1, 1))
            if regression.threshold is None:
                values = self.scaler.inverse_transform(values, block)
                scale = self.scaler.scale[block, None]
            correction = weights = None
            if estimand_weights is not None and sample_weight is not None:
                correction, weights = compute_influence_correction(
                    steps, estimand_weights, sample_weight / self.mean_weight
                )
                correction *= scale[:, None]
            yield PseudoOutcomes(block, tilt, values, scale * derivatives, correction, weights)

    def select_column(self, j: int) -> NuisanceModel:
        """Return a model with only column `j`'s regression, and its tilt if that has any weight."""
        regressions = [regression for regression in self.regressions if j in regression.block]
        tilts = [tilt for tilt in self.tilts if j in tilt.regression.block and tilt.mixing_weight]
        no_columns = self.em_only_columns[:0]
        return replace(self, regressions=regressions, em_only_columns=no_columns, tilts=tilts)

    def refit_to_indicator(self, threshold: float, X: Array, weights: Array) -> NuisanceModel:
        """Refit a one-column model on `X`, with the indicator of x <= `threshold` as response."""
        table = self.prepare_rows(X)
        block = self.regressions[0].block
        task = make_regression_tasks(table, [block], weights / self.mean_weight)[0]
        y = compute_threshold_indicator(table, block, threshold)
        limits = np.array([0.0, 1.0])[:, None, None]
        task = replace(task, y=y, limits=limits, is_untransformed=False)

        def refit_regression(regression: SequentialRegression) -> SequentialRegression:
            refitted = fit_sequential_regression(table, regression.excluded_predictors, task)
            return replace(refitted, threshold=threshold)

        tilts = [replace(tilt, regression=refit_regression(tilt.regression)) for tilt in self.tilts]
        return replace(self, regressions=[refit_regression(self.regressions[0])], tilts=tilts)

    def find_mnar_candidates(self) -> list[int]:
        """Return the columns that are treated as MAR although the evidence favors self-masking."""
        blocks = [tilt.regression.block for tilt in self.tilts if not tilt.mixing_weight]
        candidates = [block for block in blocks if _get_mnar_evidence(self.evidence, block) >= 0.5]
        return [j for block in candidates for j in block.tolist()]


def fit_nuisance_model(
    X: Array,
    design: SurveyDesign,
    is_target: Mask,
    assumptions: MissingnessAssumptions,
    *,
    require_joint: bool = False,
    known_covariance: Array | None = None,
) -> NuisanceModel:
    """Model the missing values of the `is_target` columns, each of which has an observed value.

    `X` may have further columns, after those that `assumptions` describes, as predictors only.
    `require_joint` fits the joint Gaussian in any case, with `known_covariance` if that is given.
    """
    table = JointFeatureTable(X, ColumnScaler.from_array(X))
    sources = assumptions.source_columns
    mean_weight = design.weights.mean()
    weights = design.weights / mean_weight
    blocks = group_columns_by_source(sources, is_target)
    plans = list(plan_dropout_steps(table.is_missing, blocks))
    if require_joint or any(_needs_joint(table.is_missing, plan, len(blocks)) for plan in plans):
        joint = JointGaussianModel.from_table(table, weights, known_covariance)
        table = replace(table, joint=joint)
    tasks = make_regression_tasks(table, blocks, weights)

    needs_evidence = is_target & assumptions.is_diagnosed
    screened = [
        block[0]
        for block, task in zip(blocks, tasks, strict=True)
        if task.is_em_sufficient
        if needs_evidence[block[0]] and not assumptions.is_self_masked[block[0]]
    ]
    evidence = screen_by_prediction(table, np.array(screened)) if screened else {}
    needs_evidence[list(evidence)] = False
    evidence |= compute_mechanism_evidence(table, sources, np.flatnonzero(needs_evidence), design)

    regressions = []
    tilts = []
    em_only = []
    for block, task, plan in zip(blocks, tasks, plans, strict=True):
        mnar_evidence = _get_mnar_evidence(evidence, block)
        is_self_masked = assumptions.is_self_masked[block[0]]
        is_mnar_candidate = mnar_evidence > 0 and assumptions.at_random is not None
        is_tilted = task.is_missing.any() and (is_self_masked or is_mnar_candidate)
        if task.is_em_sufficient and not is_tilted and len(plan) == np.count_nonzero(plan[0]) == 1:
            em_only.append(block[0])
            continue
        regression = fit_sequential_regression(table, plan, task)
        regressions.append(regression)
        if is_tilted:
            weight = 1.0 if is_self_masked else 0.0 if assumptions.at_random else mnar_evidence
            if len(plan) > 1:
                regression = fit_sequential_regression(table, plan[:1], task)
            tilts.append(fit_exponential_tilt(table, regression, task, design, weight))
    em_only_columns = np.array(em_only, np.intp)
    return NuisanceModel(
        table.scaler, table.joint, regressions, em_only_columns, tilts, evidence, float(mean_weight)
    )


def _get_mnar_evidence(evidence: dict[int, MechanismEvidence], block: Index) -> float:
    """Return the largest clipped log Bayes factor for self-masking in `block`, or 0 if none."""
    factors = (evidence[j].clipped_log_bayes_factor for j in block.tolist() if j in evidence)
    return max(factors, default=0.0)


def _needs_joint(is_missing: Mask, plan: list[Mask], n_blocks: int) -> bool:
    """Return whether a step of `plan` has too many predictors, or one is missing in its rows."""
    if np.count_nonzero(~plan[0]) > compute_max_predictors(n_blocks):
        return True
    deferred_masks = [is_missing[is_excluded].all(axis=0) for is_excluded in plan[1:]]
    deferred_masks.append(np.zeros(is_missing.shape[1], bool))
    return any(
        (is_missing[~is_excluded].any(axis=0) & ~is_deferred).any()
        for is_excluded, is_deferred in zip(plan, deferred_masks, strict=True)
    )
