"""The interface between a population quantity and the intervals that are computed for it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from .._typing import Array
from .functional import LinearFunctional
from .intervals import IntervalMethod
from .linearization import Estimates
from .wald import WaldInterval


@dataclass(frozen=True)
class Estimand(ABC):
    """A vector of population quantities: means, quantiles, coefficients or their differences.

    A subclass computes `estimates`, which are values and their influence values, and no variance.
    Its methods describe one linear combination of the entries, whose weights `contrast` have shape
    (n_estimates,). `InferenceResult` derives every interval, tipping point and summary from these.
    """

    estimates: Estimates

    @abstractmethod
    def build_functional(self, contrast: Array) -> LinearFunctional:
        """Express `contrast` as a weighted sum over the rows."""

    @abstractmethod
    def compute_nonparametric_bounds(
        self, contrast: Array, functional: LinearFunctional, wald: WaldInterval
    ) -> IntervalMethod:
        """Return the bounds on `contrast` for any population. `wald` is its MAR interval."""

    def compute_gaussian_bounds(
        self, contrast: Array, functional: LinearFunctional
    ) -> IntervalMethod | None:
        """Return the bounds on `contrast` for a Gaussian population; None if none is assumed."""
        return None

    def is_jointly_missing(self, contrast: Array) -> bool:
        """Return whether the entries that `contrast` uses are missing in the same rows."""
        return True

    def build_wald_interval(
        self, contrast: Array, functional: LinearFunctional, *, at_random: bool
    ) -> WaldInterval:
        """Return the t interval of `contrast`: under MAR, or else under the user's assumptions."""
        linearization = self.estimates.at_random if at_random else self.estimates.assumed
        return functional.build_wald_interval(linearization, contrast)
