"""Cell outlines: convex hulls of the molecules that lie densely enough (Eq. 8-9)."""

import numpy as np
import shapely

from boms._kernels import vector
from boms._kernels.strips import Strips
from boms._method.geometry.frame import Frame
from boms._types import Bools, Floats, Ints, Objects

_LEAST_WIDTH = 0.05  # in bandwidths, for cells whose molecules lie on a point or a line


def kernel_density(xy: Floats, labels: Ints, bandwidth: float) -> Floats:
    """Each molecule's density among those of its label (Eq. 8)."""
    density = np.empty(len(xy), np.float32)
    if len(xy):
        strips = Strips(Frame.around(xy, bandwidth).enter(*xy.T), 0.5)
        density[strips.order] = vector.density.density(strips, labels.astype(np.int32)[strips.order])
    return density


def lies_densely(xy: Floats, labels: Ints, bandwidth: float, threshold: float) -> Bools:
    """Whether each molecule's density reaches its label's mean over `threshold` (Eq. 9)."""
    density = kernel_density(xy, labels, bandwidth)
    mean = np.bincount(labels, density) / np.maximum(np.bincount(labels), 1)
    return density >= (mean * (1 - 1e-6) / threshold)[labels]


def outlines(xy: Floats, labels: Ints, bandwidth: float, threshold: float) -> Objects:
    """A valid polygon of positive area for each of the labels 1..n, which must all occur. `threshold` is at least 1."""
    rows = np.flatnonzero(labels)
    if not len(rows):
        return np.empty(0, object)
    xy, labels = xy.take(rows, axis=0), labels[rows].astype(np.int32)
    rows = np.flatnonzero(lies_densely(xy, labels, bandwidth, threshold))
    xy, labels = xy.take(rows, axis=0), labels[rows]

    # Lines carry the molecules, as they need no Python object for each. A line needs two, so one is repeated.
    rows = np.argsort(labels)
    rows = np.repeat(rows, 1 + (np.diff(labels[rows], prepend=0) > 0))
    polygons = shapely.convex_hull(shapely.linestrings(xy[rows], indices=labels[rows] - 1))
    flat = shapely.area(polygons) < (_LEAST_WIDTH * bandwidth) ** 2
    polygons[flat] = shapely.buffer(polygons[flat], _LEAST_WIDTH * bandwidth, quad_segs=2)
    return shapely.orient_polygons(polygons)
