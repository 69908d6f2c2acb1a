"""One tile's share of a prior: small, picklable, and read inside the tile's task."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely

from boms._elements.rasters.reading import Cutout, nearest
from boms._kernels.ellipses import paint
from boms._method.geometry.boxes import bounds_of
from boms._method.geometry.containment import containing_shape
from boms._method.geometry.grid import ALIGNMENT, RADIUS, Grid, is_inside, values_at
from boms._method.geometry.polygons import apply_matrix, rasterize
from boms._method.nuclei import masks
from boms._method.nuclei.detection import Levels, detect_nuclei, ellipse_covariances
from boms._method.nuclei.evidence import Flows, Nuclei
from boms._method.nuclei.flows import flows_from_mask, mask_from_flows, unit_vectors

MARGIN = 10 * RADIUS  # working pixels read round a box, so that nothing inside depends on where it ends
_BLOCK = 200 * ALIGNMENT  # a larger window is worked through in blocks, and only where it has molecules


class Found(NamedTuple):
    """The nuclei of one block."""

    centres: np.ndarray
    covariances: np.ndarray
    of_molecule: np.ndarray


class Window:
    """A window on which the prior has nothing. Each kind of prior extends it with what it sees in a block."""

    def __init__(self, extent: Grid) -> None:
        self.extent = extent  # the working pixels that have data, margin included

    def nuclei(self, xy: np.ndarray, ids: np.ndarray | None = None) -> Nuclei:
        """The nuclei among and round the molecules, ordered by position."""
        centres, covariances = [np.zeros((0, 2))], [np.zeros((0, 3))]
        of_molecule, seen = np.zeros(len(xy), np.int32), np.zeros(len(xy), bool)
        for core, grid, near in self._blocks(xy):
            positions = xy[near]
            found = self._find(grid, positions, None if ids is None else ids[near])
            own = core.holds(positions)
            codes = found.of_molecule[own]
            kept = core.holds(found.centres) | (np.bincount(codes, minlength=len(found.centres) + 1)[1:] > 0)
            of_molecule[near[own]] = np.r_[0, np.cumsum(kept) + sum(map(len, centres))][codes]
            seen[near[own]] = self._sees(grid, positions[own], found.centres) | (codes > 0)
            centres.append(found.centres[kept])
            covariances.append(found.covariances[kept])
        # A nucleus on the border of two blocks is found in both, with the very same numbers.
        both = np.column_stack([np.concatenate(centres), np.concatenate(covariances)])
        distinct, position = np.unique(both, axis=0, return_inverse=True)
        codes = np.r_[0, position.ravel() + 1].astype(np.int32)[of_molecule]
        return Nuclei(distinct[:, :2].copy(), distinct[:, 2:].copy(), codes, seen)

    def flows(self, xy: np.ndarray, ids: np.ndarray | None = None) -> Flows:
        """The flows among and round the molecules."""
        whole = self._round(xy)
        if whole.empty:
            return Flows(np.zeros((1, 1, 2), np.float32), self.extent.anchor, self.extent.pixel)
        vectors = np.zeros((*whole.shape, 2), np.float32)
        for core, grid, near in self._blocks(xy):
            block = self._vectors(grid, xy[near], None if ids is None else ids[near])
            vectors[core.slices_in(whole)] = block[core.slices_in(grid)]
        return Flows(vectors, whole.box[:2], whole.pixel)

    def _round(self, xy: np.ndarray) -> Grid:
        """The pixels with data among the molecules, and as far beyond as a nucleus of theirs may lie."""
        if not len(xy):
            return replace(self.extent, shape=(0, 0))
        return self.extent.over(bounds_of(xy)).grown(2 * ALIGNMENT).within(self.extent)

    def _blocks(self, xy: np.ndarray) -> Iterator[tuple[Grid, Grid, np.ndarray]]:
        """Each block with molecules in or beside it, the block with its margin, and the molecules in that."""
        whole = self._round(xy)
        if whole.empty:
            return
        inside = np.flatnonzero(whole.holds(xy))
        row, column = whole.pixel_of(xy[inside])
        for left, top in _occupied_blocks(row, column):
            start = whole.start[0] + left, whole.start[1] + top
            core = replace(whole, start=start, shape=(_BLOCK, _BLOCK)).within(whole)
            if not core.empty:
                grid = core.grown(MARGIN).within(self.extent)
                across, down = np.subtract(grid.start, whole.start)
                yield core, grid, inside[is_inside(grid.shape, row - down, column - across)]

    def _find(self, grid: Grid, xy: np.ndarray, ids: np.ndarray | None) -> Found:
        return Found(np.zeros((0, 2)), np.zeros((0, 3)), np.zeros(len(xy), np.int32))

    def _mask(self, grid: Grid, xy: np.ndarray, ids: np.ndarray | None) -> np.ndarray:
        return np.zeros(grid.shape, np.int32)

    def _vectors(self, grid: Grid, xy: np.ndarray, ids: np.ndarray | None) -> np.ndarray:
        return flows_from_mask(self._mask(grid, xy, ids))

    def _sees(self, grid: Grid, xy: np.ndarray, centres: np.ndarray) -> np.ndarray:
        return masks.outside_voids(xy, centres, grid)


def _occupied_blocks(row: np.ndarray, column: np.ndarray) -> list[tuple[int, int]]:
    """The first column and row of each block that holds one of these pixels or lies within the margin of one."""
    squares = pd.unique(row // MARGIN << 32 | column // MARGIN)
    corners = np.column_stack([squares & 0xFFFFFFFF, squares >> 32])
    beside = np.concatenate([corners + step for step in product((-1, 1), repeat=2)]).clip(0)
    return np.unique(beside * MARGIN // _BLOCK * _BLOCK, axis=0).tolist()


class RasterWindow(Window):
    def __init__(self, extent: Grid, cutout: Cutout) -> None:
        super().__init__(extent)
        self.cutout = cutout

    def _sees(self, grid: Grid, xy: np.ndarray, centres: np.ndarray) -> np.ndarray:
        return self.cutout.placement.holds(xy) & super()._sees(grid, xy, centres)


class StainWindow(RasterWindow):
    def __init__(self, extent: Grid, cutout: Cutout, levels: Levels) -> None:
        super().__init__(extent, cutout)
        self.levels = levels

    def _ellipses(self, grid: Grid) -> np.ndarray:
        stain, *membrane = self.cutout.resample(grid)
        ellipses = detect_nuclei(stain, self.levels, *membrane).ellipses
        return ellipses[self.cutout.placement.holds(grid.to_frame(ellipses[:, :2]))]

    def _find(self, grid: Grid, xy: np.ndarray, ids: np.ndarray | None) -> Found:
        ellipses = self._ellipses(grid)
        codes = paint(ellipses, *grid.shape)[grid.pixel_of(xy)]
        return Found(grid.to_frame(ellipses[:, :2]), ellipse_covariances(ellipses) * grid.pixel**2, codes)

    def _mask(self, grid: Grid, xy: np.ndarray, ids: np.ndarray | None) -> np.ndarray:
        return paint(self._ellipses(grid), *grid.shape)


class FlowWindow(RasterWindow):
    def __init__(self, extent: Grid, cutout: Cutout, length: float) -> None:
        super().__init__(extent, cutout)
        self.length = length

    def objects(self, grid: Grid) -> np.ndarray:
        return mask_from_flows(self._vectors(grid, np.zeros((0, 2)), None))

    def _vectors(self, grid: Grid, xy: np.ndarray, ids: np.ndarray | None) -> np.ndarray:
        dy, dx = self.cutout.resample(grid)
        (a, b), (c, d) = (self.cutout.placement.matrix[:2, :2] / self.cutout.placement.pixel).tolist()
        whole_image = self.cutout.placement.matrix @ np.diag([*self.cutout.placement.shape[::-1], 1])
        on_image = nearest(np.ones((1, 1), np.uint8), whole_image, grid)
        return unit_vectors(a * dx + b * dy, c * dx + d * dy, self.length) * on_image[..., None]

    def _find(self, grid: Grid, xy: np.ndarray, ids: np.ndarray | None) -> Found:
        mask = self.objects(grid)
        _, centres, covariances = masks.mask_moments(mask, grid.start)
        centres = replace(grid, start=(0, 0)).to_frame(centres)
        return Found(centres, covariances * grid.pixel**2, mask[grid.pixel_of(xy)])


class LabelsWindow(RasterWindow):
    def __init__(self, extent: Grid, cutout: Cutout, binary: bool) -> None:
        super().__init__(extent, cutout)
        self.binary = binary

    def _objects(self, grid: Grid) -> tuple[np.ndarray, tuple[int, int]]:
        (labels,), corner = self.cutout.read(grid.box)
        radius = None if self.binary else RADIUS * grid.pixel / self.cutout.placement.pixel
        return masks.separate_objects(labels, radius, corner), corner

    def _find(self, grid: Grid, xy: np.ndarray, ids: np.ndarray | None) -> Found:
        placement = self.cutout.placement
        mask, corner = self._objects(grid)
        _, centres, covariances = masks.mask_moments(mask, corner)
        column, row = (np.floor(placement.to_pixels(xy)).astype(np.int64) - corner).T
        covariances = masks.transform_covariances(covariances, placement.matrix[:2, :2])
        return Found(placement.to_frame(centres + 0.5), covariances, values_at(mask, row, column))

    def _mask(self, grid: Grid, xy: np.ndarray, ids: np.ndarray | None) -> np.ndarray:
        mask, (column, row) = self._objects(grid)
        matrix = self.cutout.placement.matrix @ np.array([[1, 0, column], [0, 1, row], [0, 0, 1]])
        return nearest(mask, matrix, grid)


class ShapesWindow(Window):
    def __init__(self, extent: Grid, geometries: np.ndarray, radii: np.ndarray, matrix: np.ndarray) -> None:
        super().__init__(extent)
        self.geometries, self.radii, self.matrix = geometries, radii, matrix

    def _polygons(self) -> np.ndarray:
        """Valid polygons in the points' frame. They are copies, as other tiles use the same shapes."""
        polygons = self.geometries.copy()
        circle = shapely.get_type_id(polygons) == shapely.GeometryType.POINT
        polygons[circle] = shapely.buffer(polygons[circle], self.radii[circle])
        polygons = shapely.transform(polygons, lambda xy: apply_matrix(self.matrix, xy))
        broken = ~shapely.is_valid(polygons)
        polygons[broken] = shapely.make_valid(polygons[broken], method="structure", keep_collapsed=False)
        return polygons[shapely.area(polygons) > 0]

    def _find(self, grid: Grid, xy: np.ndarray, ids: np.ndarray | None) -> Found:
        polygons = self._polygons()
        return Found(*masks.polygon_moments(polygons), containing_shape(xy, polygons, np.zeros(len(polygons))))

    def _mask(self, grid: Grid, xy: np.ndarray, ids: np.ndarray | None) -> np.ndarray:
        polygons = self._polygons()
        return rasterize(polygons, np.arange(len(polygons)) + 1, grid.box[:2], grid.pixel, grid.shape)


class ColumnWindow(Window):
    """Nuclei as the molecules that share an id, or with `flags` as clumps of marked molecules."""

    def __init__(self, extent: Grid, flags: bool) -> None:
        super().__init__(extent)
        self.flags = flags

    def _find(self, grid: Grid, xy: np.ndarray, ids: np.ndarray | None) -> Found:
        if ids is None:
            raise ValueError("A prior that is a points column needs the molecules' ids.")
        rows = np.flatnonzero(ids)
        rows = rows[np.lexsort(xy[rows].T)]  # sums must not depend on the order of rows
        radius, positions = RADIUS * grid.pixel, xy[rows]
        codes = np.zeros(len(xy), np.int32)
        codes[rows] = (
            masks.clumps(positions, grid) if self.flags else masks.split_distant(positions, ids[rows], 4 * radius)
        )
        sizes, centres, covariances = masks.moments(positions, codes[rows], int(codes.max(initial=0)))
        # A typical disc stands in for the one molecule's worth of spread that the centre takes up.
        return Found(centres, covariances + np.array([1, 0, 1]) * radius**2 / 4 / sizes[:, None], codes)

    def _mask(self, grid: Grid, xy: np.ndarray, ids: np.ndarray | None) -> np.ndarray:
        found = self._find(grid, xy, ids)
        # Numbered by position, so that a pixel with molecules of two nuclei goes the same way in any tile.
        rank = np.r_[0, np.argsort(np.lexsort(found.centres.T)) + 1].astype(np.int32)
        mask = np.zeros(grid.shape, np.int32)
        np.maximum.at(mask, grid.pixel_of(xy), rank[found.of_molecule])
        return mask

    def _sees(self, grid: Grid, xy: np.ndarray, centres: np.ndarray) -> np.ndarray:
        return np.ones(len(xy), bool)
