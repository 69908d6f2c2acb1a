"""Each kind of prior, and what it must learn from the whole before it can serve tiles."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import shapely
from geopandas import GeoDataFrame

from boms._elements.rasters.reading import Cutout, Raster
from boms._log import logger
from boms._method.geometry.boxes import Box, enclose, intersection, meet, padded
from boms._method.geometry.grid import RADIUS, Grid, lattice_for
from boms._method.geometry.polygons import apply_matrix
from boms._method.nuclei import masks
from boms._method.nuclei.calibration import calibrate_stain
from boms._method.nuclei.flows import full_length
from boms._priors import windows
from boms._priors.column import ColumnIds, marks_any
from boms._priors.windows import MARGIN, Window

_PATCH = 28  # side of a sample, in cell radii
_PATCH_PIXELS = 144  # the most of a stain's sample that one round of calibration looks at
_N_PATCHES = 16
_MAX_PATCHES_TRIED = 96
_FAINT = 0.15  # a sample with less than this share of the second best one's contrast is left out


@dataclass(frozen=True)
class Fitted:
    """A prior that is ready to serve tiles."""

    nucleus_radius: float | None
    lattice: Grid
    bounds: Box | None  # of the prior's data
    cut: Callable[[Grid], Window] = Window

    def window(self, box: Box) -> Window:
        """The share of one tile."""
        if self.bounds is None:
            return Window(self.lattice)
        extent = self.lattice.over(box).grown(MARGIN)
        if np.isfinite(self.bounds).all():
            extent = extent.within(self.lattice.over(self.bounds))
        return Window(extent) if extent.empty else self.cut(extent)


class Prior(ABC):
    """A prior in the frame of a points element."""

    name: str
    channel: str | int | None = None
    membrane_channel: str | int | None = None
    coordinate_system: str | None = None
    column: str | None = None
    columns: Sequence[str] = ()  # what `column_ids` needs
    column_ids: ColumnIds | None = None
    raster: Any = None  # the element on whose grid results should be drawn

    @abstractmethod
    def overlaps(self, box: Box) -> bool:
        """Whether the prior has data in `box`."""

    @abstractmethod
    def fit(self, boxes: Sequence[Box], cell_radius: float) -> Fitted:
        """Learn the scale from `boxes` that hold tissue. `cell_radius` may be off by a factor of two."""

    def _blank(self, cell_radius: float) -> Fitted:
        logger.warning("Found no nuclei in the prior %r where the molecules lie; using transcripts alone.", self.name)
        return Fitted(None, Grid((0.0, 0.0), cell_radius / RADIUS), None)


class RasterPrior(Prior):
    def __init__(self, name: str, element: Any, pixels: Raster, system: str) -> None:
        self.name, self.raster, self.pixels, self.coordinate_system = name, element, pixels, system

    def overlaps(self, box: Box) -> bool:
        return self.pixels.placement.overlaps(box)

    def _fitted(self, radius: float, lattice: Grid, make: Callable[[Grid, Cutout], Window], detail: int = 1) -> Fitted:
        """`detail` is the number of image pixels wanted along a working pixel."""
        level = self.pixels.level_for(lattice.pixel / detail)
        return Fitted(radius, lattice, self.pixels.bounds, lambda grid: make(grid, level.cut(grid.box, grid.pixel)))

    def _centred_on_image(self, box: Box) -> bool:
        return bool(self.pixels.placement.holds(np.reshape(box, (2, 2)).mean(axis=0, keepdims=True))[0])

    def _contrast(self, pixels: np.ndarray) -> float:
        return float(np.nan_to_num(pixels[::3, ::3], posinf=0, neginf=0).std(dtype=float))

    def _samples(self, boxes: Sequence[Box], cell_radius: float) -> list[tuple[Box, Cutout]]:
        """A few patches, in memory, that show something."""
        pixel = cell_radius / (2 * RADIUS)
        level = self.pixels.level_for(pixel)
        covered = [box for box in boxes if self.overlaps(box)]
        side = _PATCH * cell_radius
        # Squares laid on the tissue stay put when the image is padded or turned; those on the image find a small one.
        on_image = [part for box in covered if (part := intersection(box, self.pixels.bounds))]
        squares = list(islice(filter(self._centred_on_image, _patches(covered, side)), _MAX_PATCHES_TRIED))
        samples, contrasts = [], []
        recent: dict = {}
        for box in squares if len(squares) >= 4 else islice(_patches(on_image, side), _MAX_PATCHES_TRIED):
            cutout = level.cut(box, pixel).loaded(recent)
            pixels = cutout.read(box)[0][0]
            if pixels.size and (contrast := self._contrast(pixels)) > 0:
                samples.append((box, cutout))
                contrasts.append(contrast)
            # One box round everything may be mostly bare glass, whereas several were each put on tissue.
            if len(samples) == (4 * _N_PATCHES if len(boxes) == 1 else _N_PATCHES):
                break
        least = _FAINT * sorted(contrasts)[-2:][0] if contrasts else 0
        return [sample for sample, contrast in zip(samples, contrasts, strict=True) if contrast >= least][:_N_PATCHES]


def _patches(boxes: Sequence[Box], side: float) -> Iterator[Box]:
    """Squares of about `side` that tile the boxes, in an order that spreads the first few over all of them."""
    if not boxes:
        return
    corners = np.array(sorted(boxes)).reshape(-1, 2, 2)
    sizes = corners[:, 1] - corners[:, 0]
    counts = np.maximum(np.round(sizes / side), 1)
    taken = set()
    for turn in range(20 * _MAX_PATCHES_TRIED):
        # Multiples of irrational numbers fill a cube evenly at every length.
        which, *where = (0.5 + turn * np.array([0.8191725134, 0.6710436067, 0.5497004779])) % 1
        box = int(which * len(boxes))
        square = np.floor(where * counts[box])
        if (box, *square) not in taken:
            taken.add((box, *square))
            x0, y0 = corners[box, 0] + square * sizes[box] / counts[box]
            width, height = sizes[box] / counts[box]
            yield x0, y0, x0 + width, y0 + height


class StainPrior(RasterPrior):
    def fit(self, boxes: Sequence[Box], cell_radius: float) -> Fitted:
        samples = self._samples(boxes, cell_radius)

        def patches_at(lattice: Grid) -> list[np.ndarray]:
            patches = []
            side = _PATCH_PIXELS * lattice.pixel * np.sqrt(_N_PATCHES / max(len(samples), 1))
            for box, cutout in samples:
                x, y = np.reshape(box, (2, 2)).mean(axis=0)
                middle = intersection(box, padded((x, y, x, y), side / 2)) or box
                patches.append(cutout.resample(lattice.over(middle)))
            return patches

        calibration = calibrate_stain(patches_at, enclose(boxes), cell_radius, self.pixels.placement.pixel)
        if calibration is None:
            return self._blank(cell_radius)
        lattice, levels = calibration
        radius = RADIUS * levels.size * lattice.pixel
        return self._fitted(radius, lattice, lambda grid, cutout: windows.StainWindow(grid, cutout, levels))


class FlowPrior(RasterPrior):
    def fit(self, boxes: Sequence[Box], cell_radius: float) -> Fitted:
        samples = self._samples(boxes, cell_radius)
        if not samples:
            return self._blank(cell_radius)
        flows = np.concatenate([cutout.read(box)[0].reshape(2, -1) for box, cutout in samples], axis=1)
        if not (flows < 0).any():
            raise ValueError(
                f"`prior`: the two channels of {self.name!r} are never negative, so they are not flows. "
                "Name the nuclear stain with `channel`."
            )
        length = full_length(flows.astype(np.float32))
        radius = cell_radius / 2
        for _ in range(2):
            lattice = lattice_for(enclose(boxes), radius)
            found = [windows.FlowWindow(lattice, cutout, length).objects(lattice.over(box)) for box, cutout in samples]
            areas = np.concatenate([np.bincount(mask.ravel())[1:] for mask in found])
            if len(areas):
                radius = masks.typical_radius(areas) * lattice.pixel
        lattice = lattice_for(enclose(boxes), radius)
        return self._fitted(radius, lattice, lambda grid, cutout: windows.FlowWindow(grid, cutout, length))


class LabelsPrior(RasterPrior):
    def _contrast(self, pixels: np.ndarray) -> float:
        return float(np.mean(pixels > 0))

    def fit(self, boxes: Sequence[Box], cell_radius: float) -> Fitted:
        areas: list[float] = []
        values: list[int] = []
        for box, cutout in self._samples(boxes, cell_radius):
            (labels,), _ = cutout.read(box)
            areas.extend(np.bincount(masks.separate_objects(labels).ravel())[1:] * cutout.placement.pixel**2)
            values.extend(np.unique(labels[labels > 0]))
        # Samples can miss every nucleus of a mask that has few; the tiles will not.
        radius = masks.typical_radius(np.array(areas)) if areas else cell_radius / 2
        binary = len(set(values)) == 1
        lattice = lattice_for(enclose(boxes), radius)
        return self._fitted(radius, lattice, lambda grid, cutout: windows.LabelsWindow(grid, cutout, binary), detail=2)


class ShapesPrior(Prior):
    def __init__(self, name: str, shapes: GeoDataFrame, matrix: np.ndarray, system: str) -> None:
        self.name, self.matrix, self.coordinate_system = name, matrix, system
        geometries = shapes.geometry.to_numpy()
        circle = shapely.get_type_id(geometries) == shapely.GeometryType.POINT
        radii = np.where(circle, shapes["radius"].to_numpy(float) if "radius" in shapes else np.nan, 0)
        own = shapely.bounds(geometries) + radii[:, None] * (-1, -1, 1, 1)
        usable = np.isfinite(own).all(axis=1) & (own[:, 2:] > own[:, :2]).all(axis=1)
        if not usable.all():
            logger.info("Skipping %d shapes of %r that have no size or position.", (~usable).sum(), name)
        self.geometries, self.radii = geometries[usable], radii[usable]
        corners = np.stack([apply_matrix(matrix, own[usable][:, pair]) for pair in ([0, 1], [0, 3], [2, 1], [2, 3])])
        self.boxes = np.column_stack([corners.min(axis=0), corners.max(axis=0)])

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
            return windows.ShapesWindow(grid, self.geometries[near], self.radii[near], self.matrix)

        return Fitted(radius, lattice, padded(bounds, 3 * RADIUS * lattice.pixel), cut)


class ColumnPrior(Prior):
    column_ids: ColumnIds

    def __init__(self, name: str, points: dd.DataFrame, ids: ColumnIds) -> None:
        self.name = self.column = name
        self.points, self.column_ids, self.columns = points, ids, ids.columns

    def overlaps(self, box: Box) -> bool:
        return True

    def fit(self, boxes: Sequence[Box], cell_radius: float) -> Fitted:
        if not marks_any(self.points, self.column_ids):
            return self._blank(cell_radius)
        flags, radius = self.column_ids.id is None, None
        if flags:
            frame = self.points[["x", "y", *self.columns]]
            meta = pd.DataFrame({"x": [0.0], "y": [0.0]})
            marked = frame.map_partitions(_marked_within, self.column_ids, list(boxes), meta=meta).compute()
            radius = masks.clump_radius(marked.to_numpy(), cell_radius / 2) if len(marked) else None
        lattice = Grid(enclose(boxes)[:2], (radius or cell_radius / 2) / RADIUS)
        return Fitted(
            radius, lattice, (-np.inf, -np.inf, np.inf, np.inf), lambda grid: windows.ColumnWindow(grid, flags)
        )


def _marked_within(frame: pd.DataFrame, ids: ColumnIds, boxes: Sequence[Box]) -> pd.DataFrame:
    xy = frame[["x", "y"]].to_numpy(float)[ids(frame) != 0]
    inside = np.any([((xy >= box[:2]) & (xy <= box[2:])).all(axis=1) for box in boxes], axis=0)
    return pd.DataFrame(xy[inside], columns=["x", "y"])
