"""Estimation and imputation under missing data, and list-decodable mixtures."""

from . import datasets, exceptions, limits, results
from ._estimators.brute_force import CoverBruteForce
from ._estimators.distribution_free_mean import DistributionFreeMean
from ._estimators.gaussian_mean import RealizableGaussianMean
from ._estimators.imputer import RealizableImputer, multiple_imputations
from ._estimators.list_mean import ListDecodableMean
from ._estimators.mixture import ListDecodableMixture
from ._estimators.model_selection import make_param_grid, pipeline_location, select_conservative
from ._estimators.regression import RealizableRegression
from ._estimators.robust_mean import RobustMean
from ._estimators.subspace import HermiteSubspace
from ._estimators.tournament import TournamentSelector
from ._estimators.warm_start import ListDecodingWarmStart
from ._inference.pooling import pool
from ._realizable.hermite_tensor import hermite_tensor
from .datasets._contaminator import RealizableContaminator

__version__ = "0.3.0"

__all__ = [
    "CoverBruteForce",
    "DistributionFreeMean",
    "HermiteSubspace",
    "ListDecodableMean",
    "ListDecodableMixture",
    "ListDecodingWarmStart",
    "RealizableContaminator",
    "RealizableGaussianMean",
    "RealizableImputer",
    "RealizableRegression",
    "RobustMean",
    "TournamentSelector",
    "datasets",
    "exceptions",
    "hermite_tensor",
    "limits",
    "make_param_grid",
    "multiple_imputations",
    "pipeline_location",
    "pool",
    "results",
    "select_conservative",
]
