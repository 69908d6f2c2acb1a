"""Whether tissue is several cells thick, and if so how high its cells are."""

import numpy as np
from scipy.spatial import KDTree

from boms._kernels.strips import Strips
from boms._method.geometry.frame import Frame
from boms._types import Floats, Numbers

_FEWEST_PLANES = 20
_MOLECULES, _PAIRS = 100_000, 600_000
_INNER, _OUTER = 1.6, 2.6  # pairs in the ring between these distances are the baseline for closer ones
_THICK = 2.1  # depth between unrelated molecules over that within a cell, from which tissue counts as thick


def cell_height(x: Floats, y: Floats, z: Floats, radius: float) -> float | None:
    """The median offset in `z` within a cell of about this radius; None for a section one cell thick.

    Close pairs in excess of those further out are pairs within a cell.
    """
    planes, plane = np.unique(z, return_inverse=True)
    if len(planes) < _FEWEST_PLANES:
        return None
    position = Frame((float(np.median(x)), float(np.median(y)), 0.0), radius / 2).enter(x, y)
    order = Strips(position, 1, plane.astype(np.int32)).order  # one that depends on the molecules alone
    rows = order[:: len(z) // _MOLECULES + 1]
    xy, z = position[:2, rows].T, z[rows].astype(np.float64)
    tree = KDTree(xy, balanced_tree=False)
    per_anchor = tree.query_ball_point(xy[:: len(z) // 100 + 1], _OUTER, return_length=True).mean()
    anchors = np.arange(0, len(z), int(len(z) * per_anchor / _PAIRS) + 1)
    pairs = KDTree(xy[anchors]).sparse_distance_matrix(tree, _OUTER, output_type="ndarray")
    pairs = pairs[pairs["v"] > 0]
    apart, inner = np.abs(z[anchors[pairs["i"]]] - z[pairs["j"]]), pairs["v"] < _INNER
    if inner.all() or not inner.any() or not (unrelated := np.mean(apart[~inner])):
        return None

    # Per unit of area, by offset, with the ring as the disc's baseline.
    edges = np.linspace(0, 3 * unrelated, 41)
    disc, ring = (np.histogram(apart[rows], edges)[0] for rows in (inner, ~inner))
    excess = np.cumsum(disc - ring * _INNER**2 / (_OUTER**2 - _INNER**2))
    height = _half_way(edges, excess)
    distinct = excess.max() > 4 * np.sqrt(inner.sum())
    return height if distinct and _half_way(edges, np.cumsum(ring)) > _THICK * height else None


def _half_way(edges: Floats, cumulative: Numbers) -> float:
    """Where a cumulative count first reaches half of its peak."""
    rising = np.maximum.accumulate(np.r_[0, cumulative])
    return float(np.interp(rising[-1] / 2, rising, edges))
