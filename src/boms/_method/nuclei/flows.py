"""Flows from masks, and masks from flows. Vectors are (rows, columns, 2) arrays of x and y."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from boms._kernels.paths import towards_centres
from boms._method.geometry.grid import RADIUS
from boms._method.nuclei.evidence import Flows
from boms._method.nuclei.masks import mask_moments
from boms._types import Floats, Ints

_REACH = 1.25  # radii beyond a mask's edge; farther would swallow the cells that show no nucleus
_WEAK = 0.2  # of full length; a network's flows are small but not zero in the background
_STEP = 1.5
_DOUBLINGS = 5  # 32 steps, which is eight radii
_MIN_AREA = 0.1 * np.pi * RADIUS**2


def full_length(flows: Floats) -> float:
    """The length of a full flow in a (2, ...) array: 5 for Cellpose's network, 1 for unit vectors."""
    lengths = np.hypot(flows[0], flows[1])
    lengths = lengths[np.isfinite(lengths) & (lengths > 0)]
    if not len(lengths):
        return 0.0
    return float(np.median(lengths[lengths >= np.quantile(lengths, 0.999) / 2]))


def unit_vectors(x: Floats, y: Floats, length: float) -> Floats:
    """Vectors of unit length, and zero where a flow is missing or much shorter than `length`."""
    lengths = np.hypot(x, y)
    strong = np.isfinite(lengths) & (lengths > _WEAK * length)
    vectors = np.zeros((*x.shape, 2), np.float32)
    for axis, part in enumerate((x, y)):
        np.divide(part, lengths, out=vectors[..., axis], where=strong)
    return vectors


def flows_from_array(flows: ArrayLike) -> Flows:
    """Cellpose's (2, rows, columns) array of (dy, dx), in which pixel (r, c) covers [c, c + 1) x [r, r + 1)."""
    array = np.asarray(flows, dtype=np.float32)
    if array.ndim != 3 or len(array) != 2 or not array.size:
        raise ValueError(
            f"`flows` must have the shape (2, height, width), as Cellpose's `flows[1]` has; got {array.shape}."
        )
    return Flows(unit_vectors(array[1], array[0], full_length(array)), (0.0, 0.0), 1.0)


def flows_from_mask(mask: Ints) -> Floats:
    """Vectors towards the centres of a mask's objects, on a working grid. They also reach the cytoplasm round each."""
    present = np.unique(np.r_[0, mask[mask > 0]])
    if len(present) == 1:
        return np.zeros((*mask.shape, 2), np.float32)
    mask = np.searchsorted(present, mask).astype(np.int32)
    distance, nearest = ndimage.distance_transform_edt(mask == 0, return_indices=True)
    grown = np.where(distance <= _REACH * RADIUS, mask[tuple(nearest)], 0)

    # The centre of a curved object can lie outside it; take its nearest pixel.
    row, column = np.nonzero(grown)
    owner = grown[row, column] - 1
    centres = mask_moments(mask)[1]
    off_centre = np.round((column - centres[owner, 0]) ** 2 + (row - centres[owner, 1]) ** 2, 6)
    least = np.full(len(centres), np.inf)
    np.minimum.at(least, owner, off_centre)
    best = np.flatnonzero(off_centre == least[owner])
    best = best[np.unique(owner[best], return_index=True)[1]]
    return towards_centres(grown, np.column_stack([row[best], column[best]]).astype(np.intc))


def mask_from_flows(vectors: Floats) -> Ints:
    """A mask with objects 1..n, each the pixels of a working grid whose unit flows end in one place."""
    rows, columns = vectors.shape[:2]
    steps = np.rint(_STEP * vectors).astype(np.int32)
    row = np.clip(np.arange(rows, dtype=np.int32)[:, None] + steps[..., 1], 0, rows - 1)
    column = np.clip(np.arange(columns, dtype=np.int32) + steps[..., 0], 0, columns - 1)
    end = (row * columns + column).ravel()
    for _ in range(_DOUBLINGS):
        end = end[end]

    moving = vectors.any(axis=2)
    sinks = np.zeros(rows * columns, bool)
    sinks[end[moving.ravel()]] = True
    sinks = ndimage.binary_dilation(sinks.reshape(rows, columns))
    mask = ndimage.label(sinks, np.ones((3, 3)))[0].ravel()[end].reshape(rows, columns)
    large = np.bincount(mask[moving], minlength=mask.max() + 1) >= _MIN_AREA
    return (np.cumsum(large) * large).astype(np.int32)[mask]
