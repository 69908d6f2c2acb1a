from boms._kernels.strips import Strips
from boms._types import Floats, Ints

def merge(
    strips: Strips, features: Floats, mass: Floats, radius: float, tolerance: float, merged_features: Floats
) -> tuple[Floats, Floats, Ints]: ...
def shift(
    strips: Strips,
    features: Floats,
    length: Floats,
    mass: Floats,
    range_bandwidth: float,
    shifted_features: Floats,
) -> Floats: ...
