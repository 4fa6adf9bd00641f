"""Displays of fitted estimators. They need matplotlib, which the ``plot`` extra installs."""

from ._missingness import MissingnessDisplay
from ._mixture import MixtureDisplay
from ._selection import SelectionDisplay
from ._sensitivity import SensitivityDisplay
from ._spectrum import HermiteSpectrumDisplay

__all__ = [
    "HermiteSpectrumDisplay",
    "MissingnessDisplay",
    "MixtureDisplay",
    "SelectionDisplay",
    "SensitivityDisplay",
]
