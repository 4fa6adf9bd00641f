"""The delta adjustment: a MAR estimate after a constant shift of some missing responses."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from .._typing import Array
from .wald import WaldInterval


@dataclass(frozen=True)
class DeltaAdjustment:
    """A MAR estimate as a function of the shift."""

    wald: WaldInterval  # At a shift of 0.
    slope: float  # The derivative of the estimate.
    variance_polynomial: Array  # The variance's 3 coefficients, from the highest power down.

    def apply_shift(self, shift: float) -> WaldInterval:
        """Return the estimate and its interval after `shift`."""
        return replace(
            self.wald,
            estimate=self.wald.estimate + shift * self.slope,
            standard_error=max(float(np.polyval(self.variance_polynomial, shift)), 0) ** 0.5,
        )

    def find_tipping_shift(self, value: float, alpha: float) -> float:
        """Return the shift nearest 0 whose interval contains `value`; infinite if there is none."""
        wald = self.wald
        low, high = wald.compute_interval(0, alpha)
        if low <= value <= high:
            return 0.0
        # The margin m solves m^2 = t^2 (variance + event_size m). Set it to the distance from the
        # estimate to `value`, which is linear in the shift.
        side = np.sign(value - low)
        t = stdtrit(wald.degrees_of_freedom, 1 - alpha / 2)
        distance = side * np.array([-self.slope, value - wald.estimate])
        variance = self.variance_polynomial + wald.event_sizes[int(side > 0)] * np.r_[0, distance]
        roots = np.roots(np.convolve(distance, distance) - t**2 * variance)
        return float(min(roots[np.isreal(roots)].real, key=abs, default=np.inf))
