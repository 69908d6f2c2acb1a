"""Another tool's cells, as `segment` starts from them."""

from collections.abc import Sequence

import numpy as np
import shapely
from scipy import sparse
from scipy.spatial import KDTree
from spatialdata import SpatialData

from boms._codes import Register, encode, recode
from boms._elements.batches import Batches
from boms._elements.points.ids import Moments
from boms._elements.points.layout import Layout
from boms._elements.rasters.outlines import label_polygons
from boms._elements.segmentations import label_column, points_to_element, shape_polygons
from boms._engine.given import GivenCells
from boms._engine.shelf import Shelved, ShelvedColumn
from boms._log import logger
from boms._method.counts import Crosstab
from boms._method.geometry.boxes import Box, bounds_of, enclose, meet
from boms._method.geometry.polygons import valid_polygons
from boms._types import Column, Ints, Objects


def read_given_cells(layout: Layout, name: str) -> GivenCells:
    """A molecule is in the cell in which `aggregate` would count it."""
    sdata, keys, selection, system = layout.sdata, layout.keys, layout.selection, layout.system
    try:
        is_column = label_column(sdata, name, keys) is not None
    except (TypeError, ValueError) as error:
        raise type(error)(f"`cells`: {error}") from None
    sample_key, reading = selection.sample_key, selection.reading | {"columns": selection.columns}
    batches = Batches(sdata, [name], keys, sample_key, **reading, coordinate_system=system)
    pieces, boxes, moments, samples, in_samples = [], list[Box](), Moments.none(), Register(), Crosstab()
    for molecules, _, found in batches.rows():
        piece = found[name]
        codes, names = encode(molecules.columns[sample_key]) if sample_key else (0 * piece, np.array([""], object))
        sample = samples.recoded(codes, names)
        rows = np.flatnonzero(molecules.counted & (sample >= 0) & selection.allows(molecules.columns, len(piece)))
        xy = molecules.xy.take(rows, axis=0)
        pieces.append(Shelved(piece))
        boxes += [bounds_of(xy)] if len(rows) else []
        moments = moments.with_rows(xy, piece.take(rows))
        in_samples.add(piece.take(rows), sample.take(rows))

    cell, ids = batches.cells[name]
    polygons = np.full(len(ids), None)
    if not is_column:
        cell, ids, polygons = _outlined(sdata, name, keys, system, cell, ids)
    moments = moments.gathered(cell, len(ids))
    if (is_empty := moments.n_rows == 0).all():
        raise ValueError(f"`cells`: no molecule lies in a cell of {name!r}. Check its transformation and `min_qv`.")
    is_far = is_empty & ~meet(shapely.bounds(polygons), enclose(boxes))
    if layout.area is not None:
        is_far |= is_empty & ~shapely.intersects(layout.area.within(layout.frames[0]), shapely.centroid(polygons))
    if is_far.any():
        logger.info("Leaving out %d cells of %r that have no molecule, nor an outline among them.", is_far.sum(), name)
    polygons[is_far] = None
    radius = np.sqrt(2) * np.quantile(moments.radii, 0.5, weights=moments.n_rows, method="inverted_cdf")
    shared = in_samples.take(cell - 1, np.arange(len(samples)), (len(ids), len(samples)))
    of_cell = samples.values[_sample_of_cells(name, shared, polygons)]
    codes_of_rows = ShelvedColumn(pieces, np.int32).looked_up(cell)
    return GivenCells(name, codes_of_rows, _whole(ids), of_cell, polygons, float(radius))


def _outlined(
    sdata: SpatialData, name: str, points_keys: Sequence[str], system: str | None, cell: Ints, ids: Column
) -> tuple[Ints, Column, Objects]:
    """With the element's outlines in the molecules' frame. Labels gain the ids under which no molecule lies."""
    to_points = np.linalg.inv(points_to_element(sdata, name, points_keys, system))
    if name in sdata.shapes:
        return cell, ids, shape_polygons(sdata.shapes[name], to_points)
    values, polygons = label_polygons(sdata.labels[name])
    polygons = valid_polygons(polygons, np.zeros(len(values)), to_points)
    every = np.union1d(ids, values)
    placed = np.full(len(every), None)
    placed[np.searchsorted(every, values)] = polygons
    return recode(cell - 1, np.searchsorted(every, ids) + 1, 0), every, placed


def _sample_of_cells(name: str, shared: sparse.csr_matrix, polygons: Objects) -> Ints:
    """That of each cell's molecules; for an outline without any, that of the nearest with some."""
    n_samples, of_cell = np.diff(shared.indptr), np.full(len(polygons), -1)
    if (n_samples > 1).any():
        raise ValueError(
            f"`cells`: some of {name!r} hold molecules of several samples, which overlap. Give the cells as a "
            "column of the points, or segment each sample alone."
        )
    of_cell[n_samples > 0] = shared.indices
    is_outlined = shapely.is_geometry(polygons)
    empty, full = np.flatnonzero(is_outlined & (of_cell < 0)), np.flatnonzero(is_outlined & (of_cell >= 0))
    if len(empty) and len(full):
        corners = shapely.bounds(polygons)[:, :2]
        of_cell[empty] = of_cell[full[KDTree(corners[full]).query(corners[empty])[1]]]
    return np.where(of_cell < 0, shared.indices[0], of_cell)


def _whole(ids: Column) -> Column:
    """A column of integers turns to floats if it has a null."""
    return ids.astype(np.int64) if ids.dtype.kind == "f" and not (ids.astype(float) % 1).any() else ids
