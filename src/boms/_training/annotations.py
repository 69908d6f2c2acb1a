"""The cells that a user knows, as images on any grid, and the places where they can be trusted to be complete."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from scipy import ndimage
from spatialdata import SpatialData
from spatialdata.models import get_axes_names

from boms._elements.points.loaders import Selection
from boms._elements.points.molecules import read_molecules
from boms._elements.rasters.reading import Raster
from boms._elements.segmentations import label_column, molecule_labels
from boms._elements.transforms import matrix_between
from boms._method.geometry.grid import Grid
from boms._method.geometry.outlines import outlines
from boms._method.geometry.polygons import rasterize, valid_polygons
from boms._method.nuclei.masks import separate_objects
from boms._types import Bools, Floats, Ints, Objects

Painter = Callable[[Grid], NDArray[np.int32]]  # gives the cells 1..n on a grid, numbered anew for each

_OUTLINE_THRESHOLD = 2.0  # for cells that are given as molecules: all but their strays lie inside
_WIDEST_LUMEN = 64  # radius, in the network's pixels; a wider place without cells was not annotated
_GLASS_DENSITY = 0.1  # of the usual
_GLASS_REACH = 25  # pixels across the area that must be bare
_CELL_RADIUS = 10  # in the pixels that are painted; patches of one value that lie much further apart are two cells


def check_cells(sdata: SpatialData, cells: str, points_keys: Sequence[str], system: str | None) -> None:
    """Refuse what is no segmentation of these points."""
    if label_column(sdata, cells, points_keys) is None:
        matrix_between(sdata[cells], sdata.points[points_keys[0]], system)
        if cells in sdata.labels and "z" in get_axes_names(sdata.labels[cells]):
            raise ValueError(f"`cells`: {cells!r} is a 3-D labels element. Give 2-D labels, shapes or a points column.")


def painter_of(
    sdata: SpatialData,
    cells: str,
    points_keys: Sequence[str],
    selection: Selection,
    system: str | None,
    bandwidth: float,
) -> Painter:
    """For grids in the frame of the first points element."""
    if label_column(sdata, cells, points_keys) is not None:
        molecules = read_molecules(sdata, points_keys, coordinate_system=system, **selection.reading)
        cell = molecule_labels(sdata, cells, molecules) * molecules.counted
        polygons = outlines(molecules.xy, _from_one(cell), bandwidth, _OUTLINE_THRESHOLD)
        return _polygon_painter(polygons, np.arange(1, len(polygons) + 1))

    matrix = matrix_between(sdata[cells], sdata.points[points_keys[0]], system)
    if cells in sdata.labels:
        return _labels_painter(Raster(sdata.labels[cells], [0], matrix))
    shapes = sdata.shapes[cells]
    geometries = shapes.geometry.to_numpy()
    radii = np.nan_to_num(shapes["radius"].to_numpy(float), posinf=0) if "radius" in shapes else np.zeros(len(shapes))
    ids = pd.factorize(shapes.index, use_na_sentinel=False)[0] + 1  # a cell may have an outline in each z plane
    placed = np.isfinite(shapely.bounds(geometries)).all(axis=1)
    return _polygon_painter(valid_polygons(geometries[placed], radii[placed], matrix), ids[placed])


def _from_one(ids: Ints) -> NDArray[np.int32]:
    """The positive ids as 1..n."""
    occurs = np.bincount(ids.ravel(), minlength=1) > 0
    occurs[0] = False
    return np.cumsum(occurs, dtype=np.int32)[ids]


def _polygon_painter(polygons: Objects, ids: Ints) -> Painter:
    has_area = shapely.area(polygons) > 0
    tree, ids = shapely.STRtree(polygons[has_area]), ids[has_area]

    def paint(grid: Grid) -> NDArray[np.int32]:
        near = np.sort(tree.query(shapely.box(*grid.box)))
        codes = np.unique(ids[near], return_inverse=True)[1] + 1
        return _from_one(rasterize(tree.geometries[near], codes, grid.box[:2], grid.pixel, grid.shape))

    return paint


def _labels_painter(raster: Raster) -> Painter:
    def paint(grid: Grid) -> NDArray[np.int32]:
        cutout = raster.level_for(grid.pixel).cut(grid.box, grid.pixel)
        (labels,), corner = cutout.read(grid.box)
        labels = cutout.placement.nearest(labels, corner, grid)
        # In a mask of only one value, each patch is a cell.
        is_binary = len(np.unique(labels[labels > 0])) < 2
        return separate_objects(labels, None if is_binary else _CELL_RADIUS).astype(np.int32)

    return paint


def annotated(in_cell: Bools, density: Floats, in_nucleus: Bools) -> Bools:
    """Where the absence of a cell means that there is none. `density` is of molecules, over the usual.

    That holds between known cells, as in lumens, and on bare glass. It does not in wide areas of tissue without a
    known cell. Nor are cells of use in wide areas without a molecule.
    """
    signs_of_tissue = in_cell | in_nucleus | (ndimage.uniform_filter(density, _GLASS_REACH) > _GLASS_DENSITY)
    is_glass = ~ndimage.maximum_filter(signs_of_tissue, _GLASS_REACH)
    return (_amid(in_cell) & _amid(density > 0)) | is_glass


def _amid(marked: Bools) -> Bools:
    """The pixels that lie in no wide disc without a mark. Beyond the image there are no marks."""
    if not marked.any():
        return marked
    margin = _WIDEST_LUMEN + 1
    centres = ndimage.distance_transform_edt(~np.pad(marked, margin)) > _WIDEST_LUMEN
    return (ndimage.distance_transform_edt(~centres) > _WIDEST_LUMEN)[margin:-margin, margin:-margin]
