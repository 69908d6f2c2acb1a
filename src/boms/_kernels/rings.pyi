import numpy as np
from numpy.typing import NDArray

from boms._types import Floats, Ints

PLACES: int

def along_curve(x: Ints, y: Ints) -> tuple[NDArray[np.uint64], Floats]: ...
def ring_sums(keys: NDArray[np.uint64], xy: Floats, centres: Floats, innermost: float, n_rings: int) -> Floats: ...
