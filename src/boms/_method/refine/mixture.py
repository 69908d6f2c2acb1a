"""What refinement knows of the whole tissue: a few expression types, and how densely molecules lie."""

from dataclasses import asdict, dataclass

import numpy as np

from boms._kernels import vector
from boms._method.meanshift.expression import SAMPLED_MOLECULES
from boms._method.refine.tuning import TUNING

N_TYPES = 32  # as in the kernels
_EM_STEPS = 15
_EVIDENCE = 25  # molecules that a neighbourhood counts for when types are fitted; more makes the fit erratic


@dataclass(frozen=True)
class Mixture:
    frequency: np.ndarray  # per gene
    profiles: np.ndarray  # (genes, types)
    log_profiles: np.ndarray
    crowd: float  # molecules within a bandwidth
    flat: bool

    @property
    def profile_volume(self) -> float:
        """The integral of a cell's spatial profile at unit covariance, which turns densities into weights."""
        return np.pi * TUNING.edge * (1 if self.flat else 2.2)

    @property
    def tuning(self) -> dict[str, float]:
        """The constants as the kernels take them, in bandwidths."""
        discount = min(1, (100 / self.crowd) ** TUNING.evidence_power)
        variance = (TUNING.size / TUNING.bandwidth) ** 2 / 4
        return asdict(TUNING) | {
            "flat": self.flat,
            "variance": variance,
            "widest": TUNING.widest * variance,
            "typical_density": self.crowd / (np.pi if self.flat else 4.2) * self.profile_volume,
            "type_count": TUNING.type_count * (len(self.frequency) / 400) ** 0.5,
            "space_weight": TUNING.space_weight * discount,
            "gene_weight": TUNING.gene_weight * discount,
        }


def fit_mixture(bags: np.ndarray, n_genes: int, crowd: float, *, flat: bool) -> Mixture:
    """A mixture of multinomials on sampled neighbourhoods, started from the first few."""
    bags = bags[: max(2 * SAMPLED_MOLECULES // bags.shape[1], 2000)]
    n, k = bags.shape
    frequency = np.bincount(bags.ravel(), minlength=n_genes) + 0.5
    frequency /= frequency.sum()
    shares = np.zeros((n, N_TYPES), np.float32)
    shares[np.arange(N_TYPES) % n, np.arange(N_TYPES)] = TUNING.type_smoothing / k
    smoothing = TUNING.type_smoothing * frequency[:, None]
    for _ in range(_EM_STEPS):
        counts = vector.bags.transposed_times(bags, shares, n_genes) + smoothing
        profiles = (counts / counts.sum(axis=0)).astype(np.float32)
        evidence = vector.bags.times(bags, np.log(profiles)) * min(1, _EVIDENCE / k)
        shares = np.exp(np.maximum(evidence - evidence.max(axis=1, keepdims=True), -30))
        shares /= shares.sum(axis=1, keepdims=True)
    return Mixture(frequency.astype(np.float32), profiles, np.log(profiles), max(crowd, 1), flat)
