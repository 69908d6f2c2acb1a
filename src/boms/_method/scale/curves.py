"""How the surroundings of a molecule change with distance, as curves that are the same in any units.

Genes are left out: in real tissue they follow niches more than cells, and made the size less steady.
"""

from dataclasses import dataclass

import numpy as np

from boms._kernels import rings
from boms._types import Floats

STEPS_PER_OCTAVE = 3  # as in the kernel
_STEPS = 36
_INNERMOST = 2.0**-4  # in molecule spacings
_BAND = 2  # steps; a disc is compared with the two bands round it
_CENTRES = 3000
_SPACED = 64  # the spacing is measured between molecules this far apart in their order
_FEW = 5  # molecules; a centre that has only so many counts half


@dataclass(frozen=True)
class Curves:
    distances: Floats  # (steps,), in the molecules' units
    n_nearby: Floats  # the mean number of other molecules within each distance
    contrasts: Floats  # (4, steps); all 0 for an even scatter


def extent_of(x: Floats, y: Floats) -> float:
    return max(float(v.max()) - float(v.min()) for v in (x, y)) or 1.0


def measure_curves(x: Floats, y: Floats) -> Curves:
    """The order of the rows does not matter."""
    # An irrational share of the range, so that molecules on a lattice do not lie just where rounding decides.
    unit = extent_of(x, y) / (rings.PLACES * np.pi / 3.2)
    keys, xy = rings.along_curve(*((np.subtract(v, v.min(), dtype=float) / unit).astype(np.int32) for v in (x, y)))
    n_centres = min(len(xy), _CENTRES)
    rows = np.arange(n_centres) * len(xy) // n_centres
    apart = np.hypot(*(xy[rows] - xy[(rows + _SPACED) % len(xy)]).T)
    innermost = _INNERMOST * (float(np.median(apart[apart > 0]) / np.sqrt(_SPACED)) if apart.any() else 1.0)
    sums = rings.ring_sums(keys, xy, xy[rows], innermost, _STEPS + 2 * _BAND)

    # Each is (count and directions, centres, steps).
    within = np.cumsum(np.ascontiguousarray(sums.transpose(2, 0, 1)), axis=2)
    disc, middle, outer = (within[..., at : at + _STEPS] for at in (0, _BAND, 2 * _BAND))
    growth = 4 ** (_BAND / STEPS_PER_OCTAVE)
    contrasts = [
        _excess(disc[0], outer[0], growth**-2),
        _excess(middle[0] - disc[0], outer[0] - disc[0], 1 / (1 + growth)),  # without the artefacts of close pairs
        _same_side(disc, middle - disc),
        _same_side(disc, outer - middle),
    ]
    n_nearby = disc[0].mean(axis=0)
    distances = unit * innermost * 2 ** ((np.arange(_STEPS) + 1) / STEPS_PER_OCTAVE)
    # Where a molecule has hardly any neighbour, there are only artefacts and noise.
    return Curves(distances, n_nearby, np.array(contrasts) * n_nearby**2 / (n_nearby**2 + 4))


def _excess(part: Floats, whole: Floats, even: float) -> Floats:
    """How far the inner part's share of the molecules is above its share of the area."""
    return _mean(part / np.maximum(whole, 1) / even - 1, whole)


def _same_side(disc: Floats, band: Floats) -> Floats:
    """How far the molecules of a disc and of a band round it lie on the same side, as they do from a cell's edge."""
    return 3 * _mean((disc[1] * band[1] + disc[2] * band[2]) / ((disc[0] + 1) * np.maximum(band[0], 1)), band[0])


def _mean(values: Floats, n_molecules: Floats) -> Floats:
    """Over the centres; near zero where few of them have any molecules."""
    weights = n_molecules / (n_molecules + _FEW)
    return (values * weights).sum(axis=0) / (weights.sum(axis=0) + 2 * _FEW)
