"""What all kinds of prior share: fitting to the whole tissue, and the window that one tile reads."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from xarray import DataArray, DataTree

from boms._elements.points.loaders import NucleusIds
from boms._engine.prior import Sketch
from boms._method.geometry.boxes import Box, bounds_of
from boms._method.geometry.grid import ALIGNMENT, RADIUS, Grid, is_inside
from boms._method.geometry.tracing import mask_polygons
from boms._method.network.nuclei import drawn_as_stain
from boms._method.nuclei import masks
from boms._method.nuclei.evidence import Evidence, Flows, Nuclei
from boms._method.nuclei.flows import flows_from_mask
from boms._types import Floats, Ints, Objects

MARGIN = 14 * RADIUS  # working pixels read round a box, so that nothing inside depends on where it ends
_BLOCK = 200 * ALIGNMENT  # a larger window is worked through in blocks, and only where it has molecules


class Found(NamedTuple):
    """The nuclei of one block."""

    centres: Floats
    covariances: Floats
    of_molecule: Ints
    polygons: Objects
    cell: Ints | None = None  # alike for the nuclei of one cell, in any block

    @classmethod
    def in_mask(cls, mask: Ints, grid: Grid, xy: Floats) -> Found:
        """The objects of a mask on `grid`."""
        mask = np.searchsorted(np.unique(np.r_[0, mask[mask > 0]]), mask).astype(np.int32)
        _, centres, covariances = masks.mask_moments(mask, grid.start)
        centres = replace(grid, start=(0, 0)).to_frame(centres)
        polygons = mask_polygons(mask, lambda corners: grid.to_frame(corners - 0.5))
        return cls(centres, covariances * grid.pixel**2, mask[grid.pixel_of(xy)], polygons)


class Window:
    """A window on which the prior has nothing. Each kind of prior extends it with what it sees in a block."""

    def __init__(self, extent: Grid) -> None:
        self.extent = extent  # the working pixels that have data, margin included

    def evidence(self, xy: Floats, ids: Ints | None = None) -> Evidence:
        nuclei = self.nuclei(xy, ids)
        return Evidence(nuclei, partial(drawn_as_stain, nuclei)) if len(nuclei.centres) else Evidence()

    def nuclei(self, xy: Floats, ids: Ints | None = None) -> Nuclei:
        """The nuclei among and round the molecules, ordered by position."""
        centres: list[Floats] = [np.zeros((0, 2))]
        covariances: list[Floats] = [np.zeros((0, 3))]
        polygons: list[Objects] = [np.zeros(0, object)]
        cells: list[Ints] = []
        of_molecule = np.zeros(len(xy), np.int32)
        for core, grid, near in self._blocks(xy):
            positions = xy[near]
            found = self._find(grid, positions, None if ids is None else ids[near])
            own = core.holds(positions)
            codes = found.of_molecule[own]
            kept = core.holds(found.centres) | (np.bincount(codes, minlength=len(found.centres) + 1)[1:] > 0)
            of_molecule[near[own]] = np.r_[0, np.cumsum(kept) + sum(map(len, centres))][codes]
            centres.append(found.centres[kept])
            covariances.append(found.covariances[kept])
            polygons.append(found.polygons[kept])
            cells += [] if found.cell is None else [found.cell[kept]]
        # A nucleus on the border of two blocks is found in both, with the very same numbers.
        both = np.column_stack([np.concatenate(centres), np.concatenate(covariances)])
        distinct, first, position = np.unique(both, axis=0, return_index=True, return_inverse=True)
        codes = np.r_[0, position.ravel() + 1].astype(np.int32)[of_molecule]
        cell = np.concatenate(cells)[first] if cells else None
        return Nuclei(distinct[:, :2].copy(), distinct[:, 2:].copy(), codes, np.concatenate(polygons)[first], cell)

    def flows(self, xy: Floats, ids: Ints | None = None) -> Flows:
        """The flows among and round the molecules."""
        whole = self._pixels_near(xy)
        if whole.empty:
            return Flows(np.zeros((1, 1, 2), np.float32), self.extent.anchor, self.extent.pixel)
        vectors = np.zeros((*whole.shape, 2), np.float32)
        for core, grid, near in self._blocks(xy):
            block = self._vectors(grid, xy[near], None if ids is None else ids[near])
            vectors[core.slices_in(whole)] = block[core.slices_in(grid)]
        return Flows(vectors, whole.box[:2], whole.pixel)

    def _pixels_near(self, xy: Floats) -> Grid:
        """The pixels with data among the molecules, and as far beyond as a nucleus of theirs may lie."""
        if not len(xy):
            return replace(self.extent, shape=(0, 0))
        return self.extent.over(bounds_of(xy)).grown(2 * ALIGNMENT).within(self.extent)

    def _blocks(self, xy: Floats) -> Iterator[tuple[Grid, Grid, Ints]]:
        """Each block with molecules in or beside it, the block with its margin, and the molecules in that."""
        whole = self._pixels_near(xy)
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

    def _find(self, grid: Grid, xy: Floats, ids: Ints | None) -> Found:
        return Found(np.zeros((0, 2)), np.zeros((0, 3)), np.zeros(len(xy), np.int32), np.zeros(0, object))

    def _mask(self, grid: Grid, xy: Floats, ids: Ints | None) -> Ints:
        return np.zeros(grid.shape, np.int32)

    def _vectors(self, grid: Grid, xy: Floats, ids: Ints | None) -> Floats:
        return flows_from_mask(self._mask(grid, xy, ids))


def _occupied_blocks(row: Ints, column: Ints) -> list[tuple[int, int]]:
    """The first column and row of each block that holds one of these pixels or lies within the margin of one."""
    squares = pd.unique(row // MARGIN << 32 | column // MARGIN)
    corners = np.column_stack([squares & 0xFFFFFFFF, squares >> 32])
    beside = np.concatenate([corners + step for step in product((-1, 1), repeat=2)]).clip(0)
    return np.unique(beside * MARGIN // _BLOCK * _BLOCK, axis=0).tolist()


@dataclass(frozen=True)
class Fitted:
    """A prior that is ready to serve tiles."""

    nucleus_radius: float | None
    lattice: Grid
    bounds: Box | None  # of the prior's data
    cut: Callable[[Grid], Window] = Window
    sketch: Callable[[Grid], Sketch] | None = None
    flaw: str | None = None

    @property
    def is_blank(self) -> bool:
        return self.bounds is None

    def window(self, box: Box) -> Window:
        """The share of one tile."""
        if self.bounds is None:
            return Window(self.lattice)
        extent = self.lattice.over(box).grown(MARGIN)
        if np.isfinite(self.bounds).all():
            extent = extent.within(self.lattice.over(self.bounds))
        return Window(extent) if extent.empty else self.cut(extent)


class Prior(ABC):
    """A prior in the frame of a points element. The engine knows it as `boms._engine.prior.Prior`."""

    name: str
    is_stain = False
    channel: str | int | None = None
    membrane_channel: str | int | None = None
    coordinate_system: str | None = None
    column: str | None = None
    column_ids: NucleusIds | None = None
    raster: DataArray | DataTree | None = None  # the element on whose grid results should be drawn

    def __str__(self) -> str:
        stains = " with ".join(repr(each) for each in (self.channel, self.membrane_channel) if each is not None)
        return f"{self.name!r} (channel {stains})" if stains else repr(self.name)

    @property
    def columns(self) -> list[str]:
        """The points columns that the prior reads."""
        return [] if self.column_ids is None else self.column_ids.columns

    @abstractmethod
    def overlaps(self, box: Box) -> bool:
        """Whether the prior has data in `box`."""

    @abstractmethod
    def fit(self, boxes: Sequence[Box], cell_radius: float) -> Fitted:
        """Learn the scale from `boxes` that hold tissue. `cell_radius` may be off by a factor of two."""

    def _blank(self, cell_radius: float) -> Fitted:
        return Fitted(None, Grid((0.0, 0.0), cell_radius / RADIUS), None)
