"""The region of a run, outside which rows are left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import shapely
from geopandas import GeoDataFrame, GeoSeries
from spatialdata import SpatialData

from boms._elements.points.regions import as_box
from boms._elements.transforms import Frame
from boms._method.geometry.polygons import valid_polygons
from boms._types import Floats, Objects

# A `type` statement would hide the members from `help` and the manual.
Region: TypeAlias = str | Sequence[float] | shapely.Geometry | GeoDataFrame | GeoSeries  # noqa: UP040


@dataclass(frozen=True)
class Area:
    """A user's `region`: an element's shapes, or a geometry in the points' own units."""

    record: str | list[float]  # what a table can store, and `segment` takes again
    shapes: GeoDataFrame | shapely.Geometry

    @classmethod
    def of(cls, sdata: SpatialData, region: Region, frame: Frame) -> Area:
        if isinstance(region, str):
            if region in sdata.shapes:
                return cls(region, sdata.shapes[region])
            if (geometry := shapely.from_wkt(region, on_invalid="ignore")) is None:
                raise ValueError(f"`region`: no shapes element {region!r:.80}. There are: {list(sdata.shapes)}.")
        elif isinstance(region, GeoDataFrame | GeoSeries):
            geometry = cls("", region).within(frame) if "transform" in region.attrs else _whole(region, np.eye(3))
        elif isinstance(region, shapely.Geometry):
            geometry = region
        else:
            box = as_box(region)
            return cls(list(box), shapely.box(*box))
        geometry = _whole(GeoSeries([geometry]), np.eye(3))
        if not geometry.area:
            raise ValueError("`region` has no area where the points are. Give a box, a polygon or a shapes element.")
        return cls(shapely.to_wkt(geometry, rounding_precision=-1), geometry)

    def within(self, frame: Frame) -> shapely.Geometry:
        """Empty if the shapes are in no coordinate system with these points."""
        if isinstance(self.shapes, shapely.Geometry):
            return self.shapes
        placed = frame.place(self.shapes)
        return shapely.Polygon() if placed is None else _whole(self.shapes, placed.matrix)


def row_polygons(shapes: GeoDataFrame | GeoSeries, to_points: Floats) -> Objects:
    """A valid polygon for each row, which may be empty."""
    geometries = shapes.geometry.to_numpy()
    radius = np.nan_to_num(shapes["radius"].to_numpy(float)) if "radius" in shapes else np.zeros(len(shapes))
    geometries = np.where(np.isfinite(shapely.bounds(geometries)).all(axis=1), geometries, shapely.Polygon())
    return valid_polygons(geometries, radius, to_points)


def _whole(shapes: GeoDataFrame | GeoSeries, matrix: Floats) -> shapely.Geometry:
    polygons = row_polygons(shapes, matrix)
    return shapely.union_all(polygons[shapely.area(polygons) > 0])
