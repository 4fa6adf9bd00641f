"""Imputation under selection models, which precedes imputation by the nuisance model."""

from dataclasses import dataclass, field, replace

import numpy as np

from .._data.arrays import find_empty_rows
from .._data.hashing import Hashes, generate_normals, generate_uniforms, split_stream
from .._gaussian.em import Gaussian
from .._typing import Array, Index
from .censored_regression import CensoredRegression, SelectionMechanism, TruncatedNormalMixture


@dataclass(frozen=True)
class RowSelectionModel:
    """Gaussian rows x that are entirely missing with a probability set by t = x @ direction."""

    columns: Index  # (n_columns,): the columns of the table that x consists of.
    gaussian: Gaussian
    direction: Array  # (n_columns,)
    mechanism: SelectionMechanism  # A function of t.
    ranges: Array  # (n_columns, 2): imputations are clipped to these limits.

    def impute_rows(self, n_rows: int, hashes: Hashes | None) -> Array:
        """Return the mean of the missing rows, or a sample for each hash: (n_rows, n_columns).

        Given t, a missing row has the same distribution as an observed one.
        """
        gaussian = self.gaussian
        d = len(gaussian.mean)
        loadings = gaussian.covariance @ self.direction
        sd = np.sqrt(self.direction @ loadings)
        thresholds = (self.mechanism.thresholds - self.direction @ gaussian.mean) / sd
        mixture = TruncatedNormalMixture.from_thresholds(
            thresholds[:, None].repeat(n_rows, axis=1), self.mechanism.missing_probabilities
        )
        if hashes is None:
            z = mixture.compute_moments()[1]
            noise = np.zeros((1, d))
        else:
            z = mixture.compute_quantiles(generate_uniforms(hashes, 0))
            normals = generate_normals(split_stream(hashes, 0), d)
            noise = normals @ gaussian.correlation_sqrt * gaussian.sd
        rows = gaussian.mean + noise + np.outer(z - noise @ self.direction / sd, loadings / sd)
        return np.asarray(rows.clip(*self.ranges.T))


@dataclass(frozen=True)
class SelectionModels:
    """The models of the columns with a known mechanism, and of entirely missing rows if any."""

    column_models: list[CensoredRegression] = field(default_factory=list)
    row_model: RowSelectionModel | None = None

    def sample(self, rng: np.random.Generator) -> SelectionModels:
        """Return a copy with the parameters of `column_models` sampled from their posterior."""
        return replace(self, column_models=[model.sample(rng) for model in self.column_models])

    def impute(self, X: Array, hashes: Hashes | None = None) -> Array:
        """Impute the modeled entries of X in place: by means, or by samples seeded by `hashes`."""
        if self.row_model is not None:
            columns = self.row_model.columns
            rows = np.flatnonzero(find_empty_rows(X[:, columns]))
            row_hashes = None if hashes is None else split_stream(hashes[rows], X.shape[1])
            X[np.ix_(rows, columns)] = self.row_model.impute_rows(len(rows), row_hashes)
        # Later regressions condition on sampled values, but not on imputed means.
        predictors = X.copy() if hashes is None and len(self.column_models) > 1 else X
        for model in self.column_models:
            is_missing = np.isnan(X[:, model.column])
            q = None if hashes is None else generate_uniforms(hashes[is_missing], model.column)
            X[is_missing, model.column] = model.predict_missing(predictors[is_missing], q)
        return X
