from boms._kernels.strips import Strips
from boms._types import Floats, Ints

N_EXPRESSION_TYPES: int

class Scorer:
    def __init__(
        self,
        strips: Strips,
        gene: Ints,
        members: Ints,
        starts: Ints,
        profiles: Floats,
        log_profiles: Floats,
        tuning: dict[str, float],
    ) -> None: ...
    def joins(self, pairs: Ints) -> Floats: ...
    def cuts(self) -> tuple[Floats, Ints]: ...
