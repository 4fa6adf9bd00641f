"""Datasets with a known mean, and worst-case missingness mechanisms."""

from ._censored import make_hidden_direction, make_realizable
from ._instances import (
    HardInstance,
    legendre_adversary,
    strongest_adversary,
    two_point_pair,
)
from ._mixtures import make_adversarial_mixture
from ._nhanes import load_nhanes_dxa

__all__ = [
    "HardInstance",
    "legendre_adversary",
    "load_nhanes_dxa",
    "make_adversarial_mixture",
    "make_hidden_direction",
    "make_realizable",
    "strongest_adversary",
    "two_point_pair",
]
