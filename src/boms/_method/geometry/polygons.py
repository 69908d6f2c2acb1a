"""Polygons: painted into pixels, moved, made and cut."""

import numpy as np
import shapely

from boms._kernels.raster import paint
from boms._types import Floats, Ints, Numbers, Objects

_ELLIPSE_CORNERS = 16


def rasterize(polygons: Objects, ids: Ints, origin: tuple[float, float], pixel: float, shape: tuple[int, int]) -> Ints:
    """A label image on a square grid whose first pixel has its corner at `origin`."""
    matrix = np.array([[1, 0, -origin[0]], [0, 1, -origin[1]]]) / pixel
    return rasterize_through(polygons, ids, matrix, shape)


def rasterize_through(polygons: Objects, ids: Ints, matrix: Floats, shape: tuple[int, int]) -> Ints:
    """A label image of the polygons, which `matrix` takes to pixels. A contested pixel goes to the nearest centroid."""
    image = np.zeros(shape, np.uint32)
    if not len(polygons):
        return image
    _, vertices, (ring_starts, first_ring, *parts) = shapely.to_ragged_array(polygons, include_z=False)
    if parts:  # multipolygons
        first_ring = first_ring[parts[0]]
    centroids = shapely.bounds(shapely.centroid(polygons))[:, :2]
    vertices, centroids = (apply_matrix(matrix, xy) for xy in (vertices, centroids))
    paint(
        vertices, ring_starts.astype(np.int64), first_ring.astype(np.int64), centroids, np.array(ids, np.uint32), image
    )
    return image


def valid_polygons(geometries: Objects, radii: Floats, matrix: Floats) -> Objects:
    """Repaired copies after an affine map, of which some may be empty. A point is a circle of its radius."""
    polygons = geometries.copy()
    circle = shapely.get_type_id(polygons) == shapely.GeometryType.POINT
    polygons[circle] = shapely.buffer(polygons[circle], radii[circle])
    polygons = shapely.transform(polygons, lambda xy: apply_matrix(matrix, xy))
    broken = ~shapely.is_valid(polygons)
    polygons[broken] = shapely.make_valid(polygons[broken], method="structure", keep_collapsed=False)
    return polygons


def ellipses(centres: Floats, covariances: Floats) -> Objects:
    """The ellipses with these centres and (xx, xy, yy) covariances."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)
    axes = 2 * np.linalg.cholesky(covariances[:, [[0, 1], [1, 2]]])
    return shapely.polygons(centres[:, None] + (axes @ [np.cos(angles), np.sin(angles)]).swapaxes(1, 2))


def _polygons_in(geometries: Objects) -> tuple[Objects, Ints]:
    """The parts that have an area, and the index of each one's geometry."""
    parts, owner = shapely.get_parts(geometries, return_index=True)
    has_area = shapely.area(parts) > 0
    return parts[has_area], owner[has_area]


def united(geometries: Objects, owner: Ints, n: int) -> Objects:
    """For each of the owners 0..n-1: the polygon or multipolygon that its valid geometries cover, or None."""
    parts, of_part = _polygons_in(geometries)
    order = np.argsort(owner[of_part], kind="stable")
    parts, owner, whole = parts[order], owner[of_part[order]], np.full(n, None)
    whole[owner] = parts
    for each, first, size in zip(*np.unique(owner, return_index=True, return_counts=True), strict=True):
        if size > 1:
            whole[each] = shapely.union_all(parts[first : first + size])
    return whole


def _largest_parts(geometries: Objects) -> Objects:
    """Each as a single polygon, or None if it has no area."""
    parts, owner = _polygons_in(geometries)
    order = np.argsort(shapely.area(parts), kind="stable")
    largest = np.full(len(geometries), None)
    largest[owner[order]] = parts[order]
    return shapely.orient_polygons(largest)


def without_overlaps(polygons: Objects, others: Objects) -> Objects:
    """The largest part of each polygon that lies outside all the others. One that they cover stays as it is."""
    own, other = shapely.STRtree(others).query(polygons)
    overlap = shapely.relate_pattern(polygons[own], others[other], "T********")
    own, other, polygons = own[overlap], other[overlap], polygons.copy()
    while len(own):
        rows, first = np.unique(own, return_index=True)
        left = _largest_parts(shapely.difference(polygons[rows], others[other[first]]))
        polygons[rows] = np.where(shapely.is_missing(left), polygons[rows], left)
        own, other = np.delete(own, first), np.delete(other, first)
    return polygons


def transformed_bounds(matrix: Floats, bounds: Floats) -> Floats:
    """The (n, 4) boxes round (n, 4) boxes after an affine map."""
    corners = np.stack([apply_matrix(matrix, bounds[:, pair]) for pair in ([0, 1], [0, 3], [2, 1], [2, 3])])
    return np.hstack([corners.min(axis=0), corners.max(axis=0)])


def apply_matrix(matrix: Floats, xy: Numbers) -> Floats:
    """An affine map of (n, 2) points. No matrix product: its rounding would depend on n, and so on the tiling."""
    x, y = xy.T
    return np.column_stack([x * a + y * b + c for a, b, c in matrix[:2]])
