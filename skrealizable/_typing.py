"""Type aliases shared by the package."""

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Index = NDArray[np.intp]
type Mask = NDArray[np.bool_]
type Seed = int | np.random.RandomState | np.random.Generator | None
