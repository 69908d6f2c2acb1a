from boms._kernels.strips import Strips
from boms._types import Floats, Ints

def density(strips: Strips, label: Ints, step: int = 1) -> Floats: ...
