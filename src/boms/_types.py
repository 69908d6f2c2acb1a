"""Short names for the kinds of array that functions take and give. Precision is left open, as it often varies."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Bools: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.floating]
Ints: TypeAlias = NDArray[np.integer]
Numbers: TypeAlias = NDArray[np.integer | np.floating]  # such as pixels, which are of either kind
Objects: TypeAlias = NDArray[np.object_]  # names, geometries or axes
Column: TypeAlias = NDArray[np.generic]  # such as a user's ids, which may be of any kind
