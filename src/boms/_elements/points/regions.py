"""Rectangles of tissue, in the own frame of the first points element."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from spatialdata import SpatialData

from boms._elements.lookup import sharing_elements
from boms._elements.points.columns import Partition, concatenate, map_partitions
from boms._elements.points.molecules import holds, positions
from boms._elements.transforms import into_first_frame
from boms._method.geometry.boxes import Box, bounds_of, padded
from boms._types import Floats

_SAMPLE = 100_000
_BINS = 256


def as_box(region: Any) -> Box:
    """A user's `region`, checked."""
    try:
        x0, y0, x1, y1 = (float(value) for value in region)
    except TypeError, ValueError:
        x0 = y0 = x1 = y1 = np.nan
    if not (-np.inf < x0 < x1 < np.inf and -np.inf < y0 < y1 < np.inf):
        raise ValueError(f"`region` must be (x_min, y_min, x_max, y_max) in the points' own units, got {region!r}.")
    return x0, y0, x1, y1


def empty_region(box: Box) -> ValueError:
    shown = ", ".join(f"{value:.6g}" for value in box)
    return ValueError(f"No molecule lies near `region` ({shown}). It is (x_min, y_min, x_max, y_max) in their units.")


def longest_side(box: Box) -> float:
    return max(box[2] - box[0], box[3] - box[1])


def thinned(xy: Floats) -> Floats:
    return xy[:: len(xy) // _SAMPLE + 1]


def tissue_box(xy: Floats) -> Box:
    """The molecules' bounds, without strays so far off that the tissue would shrink to a dot."""
    (x0, y0), (x1, y1) = np.quantile(thinned(xy), [0.001, 0.999], axis=0, method="nearest").tolist()
    box, reach = bounds_of(xy), padded((x0, y0, x1, y1), 2 * max(x1 - x0, y1 - y0))
    if not holds(reach, np.reshape(box, (2, 2))).all():
        box = bounds_of(xy[holds(reach, xy)])
    return padded(box, 0.01 * longest_side(box) or 1.0)


def square_around(xy: Floats, centre: Floats, n_molecules: float) -> Box:
    """The square that holds about `n_molecules`, moved as little as keeps it within the tissue's bounds."""
    low, high = np.reshape(tissue_box(xy), (2, 2))
    if n_molecules >= len(xy):
        return low[0], low[1], high[0], high[1]
    sample = xy[:: max(int(n_molecules) // 300, 1)]
    for _ in range(2):
        half = np.quantile(np.abs(sample - centre).max(axis=1), n_molecules / len(xy)) or (high - low).max()
        centre = np.clip(centre, np.minimum(low + half, (low + high) / 2), np.maximum(high - half, (low + high) / 2))
    return (*(centre - half).tolist(), *(centre + half).tolist())


def typical_square(xy: Floats, n_molecules: float) -> Box:
    """A square of about `n_molecules` on tissue, near its middle."""
    sample = thinned(xy)
    x0, y0, x1, y1 = tissue_box(sample)
    bins = int(np.clip(np.sqrt(len(xy) / n_molecules) * 2, 3, min(_BINS, max(np.sqrt(len(sample) / 20), 3))))
    counts, x_edges, y_edges = np.histogram2d(sample[:, 0], sample[:, 1], bins, np.array([(x0, x1), (y0, y1)]))
    column, row = np.nonzero(counts >= np.median(np.repeat(counts.ravel(), counts.ravel().astype(int))))
    centres = np.column_stack([x_edges[column] + x_edges[column + 1], y_edges[row] + y_edges[row + 1]]) / 2
    return square_around(xy, centres[np.hypot(*(centres - np.median(sample, axis=0)).T).argmin()], n_molecules)


def cropped(
    sdata: SpatialData,
    points_keys: Sequence[str],
    box: Box,
    *,
    coordinate_system: str | None = None,
) -> SpatialData:
    """A new object with the rows in `box`, in memory, that shares all other elements with `sdata`.

    Partitions are cut as they are read, so memory follows the box and not the slide.
    """
    elements = [sdata.points[key] for key in points_keys]
    crops = {}
    for key, points, matrix in zip(points_keys, elements, into_first_frame(elements, coordinate_system), strict=True):
        frame = concatenate(list(map_partitions(partial(_rows_in, list(points.columns), box, matrix), points)))
        with dask.config.set({"dataframe.convert-string": False}):
            crops[key] = dd.from_pandas(frame, npartitions=1)
        crops[key].attrs.update(copy.deepcopy(dict(points.attrs)))
    if not any(map(len, crops.values())):
        raise empty_region(box)
    return sharing_elements(sdata, points=crops)


def _rows_in(names: list[str], box: Box, matrix: Floats | None, partition: Partition) -> pd.DataFrame:
    frame = partition.load(names)
    return frame[holds(box, positions(frame, matrix))]
