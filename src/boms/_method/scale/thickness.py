"""Whether tissue is several cells thick, and if so how high its cells are."""

import numpy as np
from scipy.spatial import KDTree

from boms._types import Floats, Numbers

_FEWEST_PLANES = 20
_MOLECULES, _PAIRS = 100_000, 600_000
_INNER, _OUTER = 1.6, 2.6  # pairs in the ring between these distances are the baseline for closer ones
_THICK = 2.1  # depth between unrelated molecules over that within a cell, from which tissue counts as thick


def cell_height(xy: Floats, z: Floats) -> float | None:
    """The median offset in `z` within a cell; None for a section one cell thick. `xy` is in about half cell radii.

    Close pairs in excess of those further out are pairs within a cell.
    """
    step = len(z) // _MOLECULES + 1
    xy, z = xy[::step], z[::step].astype(np.float64)
    if len(np.unique(z)) < _FEWEST_PLANES:
        return None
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
