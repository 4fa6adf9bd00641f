"""Result classes of the subgroup methods. They are not constructed directly."""

from ._estimators._subgroup import Comparison, Subgroup

__all__ = ["Comparison", "Subgroup"]
