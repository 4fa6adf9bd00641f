"""The Wald (t) interval: that of a complete column, or of one that is missing at random."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

REAL_LINE = (-np.inf, np.inf)


def compute_margin(
    standard_error: float, event_size: float, degrees_of_freedom: float, alpha: float
) -> float:
    """Return the margin of error on one side of a two-sided interval; 0 if `alpha` is 1.

    `event_size` is what one rare event that is absent from the sample would add to the estimate.
    A larger mean has more such events, and so a larger variance: this is the score interval of a
    Poisson count. With `event_size=0` it is the t interval.
    """
    if alpha == 1:
        return 0.0
    if degrees_of_freedom < 1:
        return np.inf
    t = stdtrit(degrees_of_freedom, 1 - alpha / 2)
    return float(t * (t * event_size / 2 + np.hypot(standard_error, t * event_size / 2)))


@dataclass(frozen=True)
class WaldInterval:
    """A scalar estimate with a t interval, corrected for rare events."""

    estimate: float
    standard_error: float
    degrees_of_freedom: float
    value_range: tuple[float, float] = REAL_LINE
    event_sizes: tuple[float, float] = (0.0, 0.0)  # Below and above; see `compute_margin`.
    has_normal_errors = True

    def compute_interval(self, epsilon: float, alpha: float) -> tuple[float, float]:
        """Return the confidence limits at error rate `alpha`. They do not depend on `epsilon`."""
        below, above = (
            compute_margin(self.standard_error, event_size, self.degrees_of_freedom, alpha)
            for event_size in self.event_sizes
        )
        low, high = np.clip([self.estimate - below, self.estimate + above], *self.value_range)
        return low, high
