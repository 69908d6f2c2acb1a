"""What a stain's scale space tells without finding single nuclei: their typical size, and whether it is sharp."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from boms._kernels import vector
from boms._types import Floats

_STEPS = ((1,), (1,), (1, 1), (2,), (2, 2), (4,), (4, 4), (8,))  # of blurs, each of which doubles the variance
_BRIGHTEST = 1.5  # brightness is bent towards this; a cut would make sharp edges
_EDGE = 16  # pixels in which a patch's border looks like fine detail
_FAINTEST = 0.3  # of the clearest blobs' contrast
_RADIUS_OF_FIRST = 1.68  # a disc of this radius in pixels stands out most between the variances 1 and 2


class ScaleSpace:
    """Patches of a stain, in which 1 is the usual brightness, as the differences between ever wider blurs."""

    def __init__(self, patches: Sequence[Floats]) -> None:
        self.bands = [_bands(patch) for patch in patches]

    @property
    def sharpness(self) -> float:
        """Detail of a nucleus's size over coarser detail. Blur takes it down to 0.25; noise hardly reaches it."""
        energy = np.sum([np.square(each[4:, _EDGE:-_EDGE, _EDGE:-_EDGE]).sum(axis=(1, 2)) for each in self.bands], 0)
        return float(np.sqrt(energy[:2] / energy[2:]).min()) if np.all(energy) else np.inf

    @property
    def radius(self) -> float | None:
        """The typical radius of bright blobs, in pixels."""
        level, contrast = np.concatenate([_peaks(bands[1:]) for bands in self.bands], axis=1)
        if not len(level):
            return None
        # Weighted, so that neither the many grains of chromatin nor a few clumps of nuclei decide it.
        radius = _RADIUS_OF_FIRST * 2 ** (level / 2)
        weights = np.maximum(contrast - _FAINTEST * np.quantile(contrast, 0.9), 0) * radius
        return float(np.quantile(radius, 0.5, weights=weights, method="inverted_cdf"))


def _bands(patch: Floats) -> Floats:
    planes = np.stack([_BRIGHTEST * np.tanh(patch / _BRIGHTEST), np.ones_like(patch)], dtype=np.float32)
    blurred = [planes[0]]
    for steps in _STEPS:
        planes = reduce(vector.planes.blur, steps, planes)
        blurred.append(planes[0] / planes[1])  # beyond the edge is unknown, not dark
    return -np.diff(blurred, axis=0)


def _peaks(bands: Floats) -> Floats:
    """The level, with fractions, and the height of each maximum over place and scale."""
    highest = np.maximum(np.maximum(bands[:, 2:], bands[:, :-2]), bands[:, 1:-1])
    highest = np.maximum(np.maximum(highest[..., 2:], highest[..., :-2]), highest[..., 1:-1])
    inner = bands[1:-1, 1:-1, 1:-1]
    is_peak = (inner == highest[1:-1]) & (inner > np.maximum(highest[2:], highest[:-2])) & (inner > 0.01)
    level, row, column = np.nonzero(is_peak)
    finer, peak, coarser = (highest[level + step, row, column] for step in range(3))
    return np.array([level + 1 + (coarser - finer) / (4 * peak - 2 * finer - 2 * coarser), peak])
