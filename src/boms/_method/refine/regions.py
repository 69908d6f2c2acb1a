"""Pixels join cells by the rule that molecules do, and the borders between them are the cells' outlines."""

from dataclasses import dataclass, replace

import numpy as np
import shapely
from scipy.spatial import KDTree

from boms._kernels import vector
from boms._kernels.borders import Borders
from boms._kernels.nearby import nearest_of_pixels
from boms._method.geometry.polygons import rasterize
from boms._method.geometry.tracing import traced
from boms._method.network.architecture import OFFSET_UNIT
from boms._method.network.embedding import PIXELS_PER_BANDWIDTH
from boms._method.nuclei.evidence import Nuclei
from boms._method.nuclei.in_cells import CellNuclei
from boms._method.refine.cells import REACH, Assignment
from boms._method.refine.fragments import join_fragments, sides, whole_nuclei
from boms._method.refine.votes import FOLLOWED, Field
from boms._types import Floats, Ints, Objects

# A pixel's margin is the network's log odds that it lies in a cell, corrected by these. A cell ends where it is 0.
# `benchmarks/outlines.py --constants` shows what each of them trades.
_BONUS = 5.1
_BARE = 8.0  # taken off where there are no molecules, and nothing where they lie as densely as in the rest of the cell
_ASTRAY = 3.2  # taken off for each squared bandwidth by which its flow misses the cell's centre
_SPILL = 0.6  # in a stain, a molecule beyond the outline stays in its cell down to this margin below 0
_TOLERANCE = 0.2  # pixels by which an outline may be straightened


@dataclass(frozen=True)
class Regions:
    """Outlines in the molecules' coordinates, and the molecules' cells made to agree with them."""

    found: Assignment
    outlines: Objects  # per cell; None for one that won no pixel
    nuclei: CellNuclei | None  # those that a stain shows, unless nuclei were given


@dataclass(frozen=True)
class _Pixels:
    """Each pixel's nearest centre, and the quantities that change sign at a border."""

    mode: Ints  # 1 + the index in `centres`, or 0
    centres: Floats
    aims: Floats
    margin: Floats
    nuclear: Floats

    @classmethod
    def of(cls, field: Field, found: Assignment) -> _Pixels:
        assert found.modes is not None
        grid, planes, centres = field.grid, field.prediction.planes, found.modes.position[:2]
        aims, nuclear = _softened(planes[:2]), _softened(planes[5:6])[0]
        aims *= FOLLOWED * OFFSET_UNIT / PIXELS_PER_BANDWIDTH
        aims[0] += (np.arange(grid.shape[1], dtype=np.float32) + (grid.start[0] + 0.5)) / PIXELS_PER_BANDWIDTH
        aims[1] += (np.arange(grid.shape[0], dtype=np.float32)[:, None] + (grid.start[1] + 0.5)) / PIXELS_PER_BANDWIDTH
        margin = planes[4] + np.float32(_BONUS)
        alone_within = np.minimum(KDTree(centres.T).query(centres.T, [2])[0][:, 0] / 2, REACH).astype(np.float32)
        mode, missed = nearest_of_pixels(found.modes, alone_within, aims, margin > -_SPILL, REACH)
        margin -= _ASTRAY * missed
        margin -= _BARE * _bareness(field, found, mode)
        return cls(mode, centres, aims, _softened(margin[None])[0], nuclear)

    def crossings(self, region: Ints, cell: Ints) -> Floats:
        """How far from each pixel to the next on its right and below a border lies, where their regions differ."""
        crossings, flat = np.empty((region.size, 2), np.float32), region.ravel()
        for axis, step in enumerate((1, region.shape[1])):
            first = np.flatnonzero(flat[:-step] != flat[step:])
            ends = np.array([first, first + step])
            cells, modes, nuclear = cell.take(ends), self.mode.take(ends) - 1, self.nuclear.take(ends)
            nearer = np.zeros(ends.shape, np.float32)
            for aim, centre in zip(self.aims, self.centres, strict=True):
                a, b = centre.take(modes)
                nearer += (aim.take(ends) - (a + b) / 2) * (a - b)
            parting = np.where(cells.all(axis=0), nearer, self.margin.take(ends))
            near, far = np.where(nuclear[0] * nuclear[1] < 0, nuclear, parting)
            crossings[first, axis] = np.divide(near, near - far, out=np.full_like(near, 0.5), where=near * far < 0)
        return crossings.reshape(*region.shape, 2)


def _softened(planes: Floats) -> Floats:
    """Without the network's pattern of alternate pixels. A whole blur would shift the borders of small cells."""
    soft = vector.planes.blur(planes, 1)
    soft += planes
    soft /= 2
    return soft


def _bareness(field: Field, found: Assignment, mode: Ints) -> Floats:
    """From 0 where molecules lie as densely as is usual in the pixel's own cell, to 1 where there are none."""
    kernels, n, one = vector.planes, int(found.label.max()) + 1, np.ones((1, 1), np.float32)
    density = kernels.blur(kernels.splat(field.pixels, np.zeros(len(found.cell), np.int32), one, *mode.shape), 1)
    total = np.bincount(found.cell, kernels.sample(density, field.pixels)[0], n)
    sparsity = (np.bincount(found.cell, minlength=n) / np.maximum(total, 1e-9)).astype(np.float32)
    return 1 - np.sqrt(np.minimum(density[0] * sparsity.take(np.r_[0, found.label]).take(mode), 1))


def draw_regions(field: Field, found: Assignment, anchors: Nuclei | None, origin: tuple[float, float]) -> Regions:
    """`anchors.of_molecule` is in the order of the field's molecules. `origin` is a corner of a pixel in all tiles."""
    pixels, n_cells = _Pixels.of(field, found), int(found.label.max())
    cell, nucleus = _images(field, pixels, found.label, anchors)
    region = np.where(nucleus > 0, nucleus + n_cells, cell)
    borders = Borders(region, pixels.crossings(region, cell), _TOLERANCE)
    owner = np.arange(n_cells + nucleus.max() + 1, dtype=np.int32)
    owner[region[nucleus > 0]] = cell[nucleus > 0]
    within = borders.region_at(field.pixels)
    first = np.rint(np.subtract(field.grid.box[:2], origin) / field.grid.pixel)

    def to_frame(corners: Floats) -> Floats:  # so that two tiles give a border that they share the very same numbers
        return (corners + first) * field.grid.pixel + origin

    outlines, nuclei = traced(borders, cell, n_cells, to_frame), None
    if n_nuclei := len(owner) - 1 - n_cells:
        polygons = traced(borders, nucleus, n_nuclei, to_frame)
        nuclei = CellNuclei(polygons, owner[-n_nuclei:] * shapely.is_geometry(polygons), (within - n_cells).clip(0))

    stays = np.r_[False, shapely.is_geometry(outlines)].take(found.cell)
    if field.stains is not None:  # without one, an outline is too unsure to take molecules from its cell
        is_far = vector.planes.sample(pixels.margin[None], field.pixels)[0] <= -_SPILL
        stays &= ~(is_far & field.in_stain)
    label = np.where(within > 0, owner.take(within), found.cell * stays)
    if anchors is not None:
        label = np.where(anchors.of_molecule > 0, found.cell, label)
    return Regions(replace(found, cell=label), outlines, nuclei)


def _images(field: Field, pixels: _Pixels, label: Ints, anchors: Nuclei | None) -> tuple[Ints, Ints]:
    """The cells, each as one patch; and the nuclei that a stain shows, each within one cell."""
    cell, is_inside = np.r_[np.int32(0), label].take(pixels.mode), pixels.margin > 0
    cell[[0, -1]] = cell[:, [0, -1]] = 0  # borders need a rim of background
    nucleus, is_nuclear = np.zeros_like(cell), np.zeros_like(is_inside)
    if anchors is not None:
        given = _given_nuclei(anchors, field)
        is_nuclear = given > 0
        cell = np.where(is_nuclear, given, cell)
    elif field.stains is not None:
        nucleus = whole_nuclei(cell, (pixels.nuclear > 0) & field.stains.present, field.stains.planes[0][::2, ::2])
        is_nuclear = nucleus > 0
    cell *= is_inside | is_nuclear
    join_fragments(cell, is_nuclear)
    return cell, nucleus * (cell > 0)


def _given_nuclei(anchors: Nuclei, field: Field) -> Ints:
    """An image of the cell that each nucleus belongs to, a pixel wider than the nucleus so that no outline cuts it."""
    grid, leaders, rows = field.grid, anchors.leaders, np.flatnonzero(anchors.of_molecule)
    given = rasterize(anchors.polygons, leaders[1:], grid.box[:2], grid.pixel, grid.shape).astype(np.int32)
    column, row = field.pixels[:, rows].astype(np.intp)
    is_free = given[row, column] == 0
    np.maximum.at(given, (row[is_free], column[is_free]), leaders[anchors.of_molecule[rows[is_free]]])
    pixels, wider = np.flatnonzero(given), np.zeros_like(given)
    for step in (*sides(given), 0):
        wider.put(pixels + step, given.take(pixels), mode="clip")
    wider[[0, -1]] = wider[:, [0, -1]] = 0
    return wider
