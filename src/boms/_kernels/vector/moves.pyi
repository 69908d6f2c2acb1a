import numpy as np

from boms._kernels.strips import Strips

N_EXPRESSION_TYPES: int

class Scorer:
    def __init__(
        self,
        strips: Strips,
        gene: np.ndarray,
        members: np.ndarray,
        starts: np.ndarray,
        profiles: np.ndarray,
        log_profiles: np.ndarray,
        tuning: dict[str, float],
    ) -> None: ...
    def joins(self, pairs: np.ndarray) -> np.ndarray: ...
    def cuts(self) -> tuple[np.ndarray, np.ndarray]: ...
