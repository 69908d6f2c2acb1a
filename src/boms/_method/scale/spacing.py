"""How far apart molecules lie: the one length that is known before anything is known of cells or units."""

import numpy as np
from scipy.spatial import KDTree

from boms._types import Floats

_SAMPLE = 3000


def neighbourhood_radius(xy: Floats, n_molecules: float) -> float:
    """Rough radius of a disc that holds `n_molecules` round a typical molecule, measured on a sample of the rows."""
    step = len(xy) // _SAMPLE + 1
    sample = np.unique(xy[::step, 0] + 1j * xy[::step, 1].astype(np.float64))
    if len(sample) < 2:
        return 1.0
    points, k = np.column_stack([sample.real, sample.imag]), min(3, len(sample) - 1)
    distance = np.sort(KDTree(points).query(points, [k + 1])[0].ravel())
    typical = distance[len(distance) // 5 : len(distance) - len(distance) // 5].mean()
    return float(typical * np.sqrt(n_molecules / (k * step)))
