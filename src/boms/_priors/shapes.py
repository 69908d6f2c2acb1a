"""Outlines or circles of nuclei as the prior."""

from collections.abc import Sequence

import numpy as np
import shapely
from geopandas import GeoDataFrame

from boms._log import logger
from boms._method.geometry.boxes import Box, enclose, meet, padded
from boms._method.geometry.containment import containing_shape
from boms._method.geometry.grid import RADIUS, Grid, lattice_for
from boms._method.geometry.polygons import apply_matrix, rasterize, transformed_bounds
from boms._method.nuclei import masks
from boms._priors.base import Fitted, Found, Prior, Window
from boms._types import Floats, Ints, Objects


class ShapesPrior(Prior):
    def __init__(self, name: str, shapes: GeoDataFrame, matrix: Floats, system: str) -> None:
        self.name, self.matrix, self.coordinate_system = name, matrix, system
        geometries = shapes.geometry.to_numpy()
        circle = shapely.get_type_id(geometries) == shapely.GeometryType.POINT
        radii = np.where(circle, shapes["radius"].to_numpy(float) if "radius" in shapes else np.nan, 0)
        own = shapely.bounds(geometries) + radii[:, None] * (-1, -1, 1, 1)
        usable = np.isfinite(own).all(axis=1) & (own[:, 2:] > own[:, :2]).all(axis=1)
        if not usable.all():
            logger.info("Skipping %d shapes of %r that have no size or position.", (~usable).sum(), name)
        self.geometries, self.radii = geometries[usable], radii[usable]
        self.boxes = transformed_bounds(matrix, own[usable])

    def overlaps(self, box: Box) -> bool:
        return bool(meet(self.boxes, box).any())

    def fit(self, boxes: Sequence[Box], cell_radius: float) -> Fitted:
        areas = (shapely.area(self.geometries) + np.pi * self.radii**2) * abs(np.linalg.det(self.matrix[:2, :2]))
        if not len(areas):
            return self._blank(cell_radius)
        radius = masks.typical_radius(areas) if areas.any() else cell_radius / 2
        # Circles may be mere markers of centres, too small to set the scale of the grid.
        lattice = lattice_for(enclose(boxes), max(radius, cell_radius / 4))
        bounds = enclose(self.boxes)
        tree = shapely.STRtree(shapely.box(*self.boxes.T))

        def cut(grid: Grid) -> Window:
            near = np.sort(tree.query(shapely.box(*grid.box)))
            return ShapesWindow(grid, self.geometries[near], self.radii[near], self.matrix)

        return Fitted(radius, lattice, padded(bounds, 3 * RADIUS * lattice.pixel), cut)


class ShapesWindow(Window):
    def __init__(self, extent: Grid, geometries: Objects, radii: Floats, matrix: Floats) -> None:
        super().__init__(extent)
        self.geometries, self.radii, self.matrix = geometries, radii, matrix

    def _polygons(self) -> Objects:
        """Valid polygons in the points' frame. They are copies, as other tiles use the same shapes."""
        polygons = self.geometries.copy()
        circle = shapely.get_type_id(polygons) == shapely.GeometryType.POINT
        polygons[circle] = shapely.buffer(polygons[circle], self.radii[circle])
        polygons = shapely.transform(polygons, lambda xy: apply_matrix(self.matrix, xy))
        broken = ~shapely.is_valid(polygons)
        polygons[broken] = shapely.make_valid(polygons[broken], method="structure", keep_collapsed=False)
        return polygons[shapely.area(polygons) > 0]

    def _find(self, grid: Grid, xy: Floats, ids: Ints | None) -> Found:
        polygons = self._polygons()
        return Found(*masks.polygon_moments(polygons), containing_shape(xy, polygons, np.zeros(len(polygons))))

    def _mask(self, grid: Grid, xy: Floats, ids: Ints | None) -> Ints:
        polygons = self._polygons()
        return rasterize(polygons, np.arange(len(polygons)) + 1, grid.box[:2], grid.pixel, grid.shape)
