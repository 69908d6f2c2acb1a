"""Short names for the kinds of array that functions take and give. Precision is left open, as it often varies.

They are not `type` statements, so that `help` and the manual spell them out.
"""

import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Floats = NDArray[np.floating]
Ints = NDArray[np.integer]
Numbers = NDArray[np.integer | np.floating]  # such as pixels, which are of either kind
Objects = NDArray[np.object_]  # names, geometries or axes
Column = NDArray[np.generic]  # such as a user's ids, which may be of any kind
