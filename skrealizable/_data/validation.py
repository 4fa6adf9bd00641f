"""Parameter validation, with errors that name the parameter and its value."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from .._typing import Array, Mask, Seed
from .conversion import to_float_array
from .frames import get_column_labels
from .labels import ColumnLabels

# A size limit: no feasible sample size can estimate a Hermite moment of higher degree.
MAX_DEGREE = 16


def check_number(value: object, name: str) -> float:
    """Return a finite real number. scikit-learn's `check_scalar` accepts NaN and True."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number; got {value!r}.")
    if not np.isfinite(float(value)):
        raise ValueError(f"{name} must be finite; got {value}.")
    return float(value)


def check_positive(value: object, name: str) -> float:
    """Return a finite number above 0."""
    number = check_number(value, name)
    if number <= 0:
        raise ValueError(f"{name} must be above 0; got {value}.")
    return number


def check_count(value: object, name: str) -> int:
    """Return a positive integer."""
    if not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer; got {value!r}.")
    return int(check_positive(value, name))


def check_degree(value: object, min_degree: int, max_degree: int = MAX_DEGREE) -> int:
    """Return an integer from `min_degree` to `max_degree`, inclusive."""
    degree = check_count(value, "degree")
    if not min_degree <= degree <= max_degree:
        raise ValueError(f"degree must be from {min_degree} to {max_degree}; got {degree}.")
    return degree


def check_boolean(value: object, name: str) -> bool:
    """Return True or False."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def check_choice(value: object, name: str, choices: list[str]) -> str:
    """Return `value`, which must be one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {choices}; got {value!r}.")
    return value


def check_epsilon(epsilon: object, *, below_one: bool = False) -> float:
    """Return a probability, which must be less than 1 if `below_one`."""
    number = check_number(epsilon, "epsilon")
    if not 0 <= number <= 1 or (below_one and number == 1):
        raise ValueError(f"epsilon must be in [0, 1{')' if below_one else ']'}; got {epsilon}.")
    return number


def check_optional_epsilon(epsilon: object) -> float | None:
    """Return a probability, or None."""
    return None if epsilon is None else check_epsilon(epsilon)


def check_column_epsilons(epsilon: Any, labels: ColumnLabels) -> list[float | None]:
    """Return the `epsilon` of each column, or None where it is unspecified."""
    epsilons = labels.align(epsilon, "epsilon", default=None)
    if np.ndim(epsilons) == 0:
        return [check_optional_epsilon(epsilons)] * len(labels)
    if np.shape(epsilons) != (len(labels),):
        raise ValueError(
            f"epsilon must be one number, or one for each of {len(labels)} columns; got {epsilon}."
        )
    return list(map(check_optional_epsilon, epsilons))


def check_dropped(dropped: object, epsilon: Sequence[float | None], has_nan: bool) -> bool:
    """Return whether missing rows were removed; "auto" means all `epsilon` > 0 and no NaN."""
    if isinstance(dropped, str) and dropped == "auto":
        return all(epsilon) and not has_nan
    if not isinstance(dropped, bool | np.bool_):
        raise ValueError(f"dropped must be 'auto', True or False; got {dropped!r}.")
    return bool(dropped)


def check_strategy(strategy: object, epsilon: Sequence[float | None], dropped: bool) -> str:
    """Validate `strategy`. For `dropped` rows, only `epsilon` < 1 bounds the feasible set."""
    strategy = check_choice(strategy, "strategy", ["auto", "minimax", "adaptive"])
    if strategy == "minimax" and dropped and (None in epsilon or 1 in epsilon):
        raise ValueError(
            'strategy="minimax" needs an epsilon below 1 if the missing rows were dropped, '
            "because every mean is otherwise feasible."
        )
    return strategy


def check_confidence_level(confidence_level: object) -> float:
    """Return the significance level, 1 - `confidence_level`."""
    level = check_number(confidence_level, "confidence_level")
    if not 0 < level < 1:
        raise ValueError(f"confidence_level must be in (0, 1); got {confidence_level}.")
    return 1 - level


def check_contrast(contrast: Any, labels: ColumnLabels) -> Array:
    """Return the contrast matrix, shape (n_contrasts, n_features). None is the identity."""
    if contrast is None:
        return np.eye(len(labels))
    coefficients = {contrast: 1.0} if isinstance(contrast, str) else contrast
    aligned = labels.align(coefficients, "contrast", default=0.0)
    weights = np.atleast_2d(_read_finite_floats(aligned, "contrast"))
    if weights.shape[1] != len(labels) or not weights.any(axis=1).all():
        raise ValueError(
            f"Each contrast must have {len(labels)} weights, not all zero; got {contrast}."
        )
    return weights


def check_value_range(value_range: Any, labels: ColumnLabels) -> Array:
    """Return each column's (minimum, maximum), shape (n_features, 2)."""
    d = len(labels)
    unbounded = (-np.inf, np.inf)
    pair = unbounded if value_range is None else value_range
    if isinstance(pair, Mapping):
        pair = zip(*labels.align(pair, "value_range", default=unbounded), strict=True)
    elif get_column_labels(pair):
        pair = labels.align(pair, "value_range")
    elif isinstance(pair, tuple | list) and len(pair) == 2:
        pair = [labels.align(pair[k], "value_range", default=unbounded[k]) for k in (0, 1)]
    try:
        low, high = (np.broadcast_to(np.asarray(limit, float), d) for limit in pair)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"value_range must be a pair of numbers, a pair of {d} numbers each, or a dict of "
            f"pairs by column; got {value_range!r}."
        ) from error
    if not (low <= high).all():
        raise ValueError(f"value_range must be (low, high) with low <= high; got {value_range!r}.")
    return np.stack([low, high], axis=1)


def check_optional_delta(delta: object) -> float | None:
    """Return an accuracy above 0, or None."""
    return None if delta is None else check_positive(delta, "delta")


def check_vector(value: ArrayLike, name: str, length: int) -> Array:
    """Return finite floats of shape (`length`,)."""
    vector = _read_finite_floats(value, name)
    if vector.shape != (length,):
        raise ValueError(f"{name} must have shape ({length},); got {vector.shape}.")
    return vector


def check_direction(direction: ArrayLike, n_features: int) -> Array:
    """Return a nonzero vector of shape (n_features,)."""
    weights = check_vector(direction, "direction", n_features)
    if not weights.any():
        raise ValueError("direction must not be all zero.")
    return weights


def check_covariance(covariance: ArrayLike, n_features: int) -> Array:
    """Return a positive definite matrix (n_features, n_features). A scalar is the variance."""
    if np.isscalar(covariance):
        return check_positive(covariance, "covariance") * np.eye(n_features)
    shape = (n_features, n_features)
    if np.shape(covariance) != shape:
        raise ValueError(
            f"covariance must be a number or have shape {shape}; got {np.shape(covariance)}."
        )
    matrix = _read_finite_floats(covariance, "covariance")
    if (matrix.diagonal() <= 0).any():
        raise ValueError("covariance must be positive definite; its diagonal is not all positive.")
    sd = np.sqrt(matrix.diagonal())
    correlation = matrix / sd / sd[:, None]
    if not np.allclose(correlation, correlation.T, rtol=0, atol=1e-6):
        raise ValueError("covariance must be symmetric and positive definite; it is not symmetric.")
    min_eigenvalue = np.linalg.eigvalsh(correlation)[0]
    if min_eigenvalue <= 1e-12:
        raise ValueError(
            "covariance must be positive definite; the smallest eigenvalue of its correlation "
            f"matrix is {min_eigenvalue:.3g}."
        )
    return (matrix + matrix.T) / 2


def check_optional_covariance(covariance: Any, labels: ColumnLabels) -> Array | None:
    """Return `covariance` as a matrix in the order of `labels`, or None."""
    if covariance is None:
        return None
    return check_covariance(labels.align_square(covariance, "covariance"), len(labels))


def check_column_mask(columns: ArrayLike | None, n_features: int) -> Mask:
    """Return a mask of shape (n_features,), from a mask or from indices. None selects all."""
    mask = np.full(n_features, columns is None)
    if columns is not None and np.size(columns):
        try:
            mask[np.asarray(columns)] = True
        except IndexError as error:
            raise ValueError(
                f"columns must be a boolean mask or column indices: {error}"
            ) from error
    return mask


def check_row_mask(rows: ArrayLike | None, n_rows: int) -> Mask:
    """Return a mask of shape (n_rows,), from booleans or from 0 and 1. None selects all."""
    mask = np.ones(n_rows) if rows is None else check_vector(rows, "rows", n_rows)
    if not np.isin(mask, (0, 1)).all():
        raise ValueError(
            "rows must be True or False for each row of fit, such as arm == 'treated'."
        )
    return np.asarray(mask == 1)


def make_rng(random_state: Seed) -> np.random.Generator:
    """Return a Generator from None, a seed, a RandomState or a Generator."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_random_state(random_state).randint(2**31))


def check_sample_weight(sample_weight: ArrayLike | None, n_rows: int) -> Array | None:
    """Return nonnegative weights of shape (n_rows,) that are not all zero, or None."""
    if sample_weight is None:
        return None
    weights = check_vector(sample_weight, "sample_weight", n_rows)
    if (weights < 0).any():
        raise ValueError(f"sample_weight must not be negative; got {weights.min():g}.")
    if not weights.any():
        raise ValueError("sample_weight must not be all zero.")
    return weights


def _read_finite_floats(value: Any, name: str) -> Array:
    """Convert a scalar, a column or a table to float64. An error for a missing value has `name`."""
    values = [value] if np.isscalar(value) else value
    return to_float_array(values, name, "", dtype=np.float64, ensure_2d=False)
