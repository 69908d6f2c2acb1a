"""What refinement knows of the whole tissue: a few expression types, and how densely molecules lie."""

from dataclasses import asdict, dataclass

import numpy as np

from boms._kernels import vector
from boms._method.meanshift.expression import SAMPLED_MOLECULES
from boms._method.refine.tuning import TUNING

_EM_STEPS = 15
_EVIDENCE = 25  # molecules that a neighbourhood counts for when types are fitted; more makes the fit erratic


@dataclass(frozen=True)
class Mixture:
    frequency: np.ndarray  # per gene
    profiles: np.ndarray  # (genes, types)
    log_profiles: np.ndarray
    n_nearby: float  # molecules within a bandwidth
    flat: bool

    @property
    def profile_volume(self) -> float:
        """The integral of a cell's spatial profile at unit covariance, which turns densities into weights."""
        return np.pi * TUNING.edge * (1 if self.flat else 2.2)

    @property
    def tuning(self) -> dict[str, float]:
        """The constants as the kernels take them, in bandwidths."""
        discount = min(1, (100 / self.n_nearby) ** TUNING.evidence_power)
        variance = (TUNING.size / TUNING.bandwidth) ** 2 / 4
        return asdict(TUNING) | {
            "flat": self.flat,
            "variance": variance,
            "widest": TUNING.widest * variance,
            "typical_density": self.n_nearby / (np.pi if self.flat else 4.2) * self.profile_volume,
            "type_count": TUNING.type_count * (len(self.frequency) / 400) ** 0.5,
            "space_weight": TUNING.space_weight * discount,
            "gene_weight": TUNING.gene_weight * discount,
        }


def fit_mixture(neighbourhoods: np.ndarray, n_genes: int, n_nearby: float, *, flat: bool) -> Mixture:
    """A mixture of multinomials on sampled neighbourhoods, started from the first few."""
    neighbourhoods = neighbourhoods[: max(2 * SAMPLED_MOLECULES // neighbourhoods.shape[1], 2000)]
    (n, k), n_types = neighbourhoods.shape, vector.moves.N_EXPRESSION_TYPES
    frequency = np.bincount(neighbourhoods.ravel(), minlength=n_genes) + 0.5
    frequency /= frequency.sum()
    shares = np.zeros((n, n_types), np.float32)
    shares[np.arange(n_types) % n, np.arange(n_types)] = TUNING.type_smoothing / k
    smoothing = TUNING.type_smoothing * frequency[:, None]
    for _ in range(_EM_STEPS):
        counts = vector.products.transposed_times(neighbourhoods, shares, n_genes) + smoothing
        profiles = (counts / counts.sum(axis=0)).astype(np.float32)
        evidence = vector.products.times(neighbourhoods, np.log(profiles)) * min(1, _EVIDENCE / k)
        shares = np.exp(np.maximum(evidence - evidence.max(axis=1, keepdims=True), -30))
        shares /= shares.sum(axis=1, keepdims=True)
    return Mixture(frequency.astype(np.float32), profiles, np.log(profiles), max(n_nearby, 1), flat)
