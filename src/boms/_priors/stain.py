"""A nuclear stain, and maybe a membrane stain, as the prior."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from boms._elements.rasters.reading import Cutout
from boms._method.geometry.boxes import Box, enclose, intersection, padded
from boms._method.geometry.grid import RADIUS, Grid, lattice_for
from boms._method.network.architecture import STRIDE
from boms._method.network.inputs import STAIN_DETAIL, brightness_levels
from boms._method.network.nuclei import NUCLEUS_RADIUS, nuclei_in, shows_nuclei
from boms._method.network.runtime import Network
from boms._method.network.weights import bundled_weights
from boms._method.nuclei import masks
from boms._method.nuclei.evidence import Evidence, Stains
from boms._priors.base import Fitted, Found
from boms._priors.raster import RasterPrior, RasterWindow
from boms._types import Floats, Ints

_MEASURED = 6  # patches on which nuclei are measured,
_PATCH_PIXELS = 72  # and the most of the network's pixels along each
_ROUNDS = 3
_SETTLED = 1.3  # the network measures nuclei well within this factor of the size that it expects
_LEAST_CONTRAST = 3  # of nuclei over the noise between neighbouring pixels


@dataclass(frozen=True)
class Levels:
    """Each stain's background, and its usual brightness above that."""

    dark: tuple[float, ...]
    bright: tuple[float, ...]

    def stains(self, cutout: Cutout, grid: Grid) -> Stains:
        """The stains under the network's `grid`."""
        planes = cutout.resample(grid.scaled(STAIN_DETAIL))
        for plane, dark, bright in zip(planes, self.dark, self.bright, strict=True):
            plane -= dark
            plane /= bright or 1
        shown = [plane for plane, bright in zip(planes, self.bright, strict=True) if bright]
        return Stains(shown, shows_nuclei(planes[0]) & (cutout.placement.covers(grid) > 0))


class StainPrior(RasterPrior):
    def fit(self, boxes: Sequence[Box], cell_radius: float) -> Fitted:
        samples = self._samples(boxes, cell_radius)
        lattice = lattice_for(enclose(boxes), cell_radius / 2)
        patches = [cutout.resample(lattice.over(box))[:, ::2, ::2] for box, cutout in samples]
        if not patches:
            return self._blank(cell_radius)
        pixels = np.concatenate([patch.reshape(len(patch), -1) for patch in patches], axis=1)
        levels = Levels(*zip(*map(brightness_levels, pixels), strict=True))
        noise = np.median(np.concatenate([np.abs(np.diff(patch[0])).ravel() for patch in patches]))
        radius = None
        if levels.bright[0] > _LEAST_CONTRAST * noise:
            radius = _nucleus_radius(samples[:_MEASURED], levels, enclose(boxes), 0.65 * cell_radius)
        if radius is None:
            return self._blank(cell_radius)
        return self._fitted(
            radius, lattice_for(enclose(boxes), radius), lambda grid, cutout: StainWindow(grid, cutout, levels)
        )


def _nucleus_radius(samples: Sequence[tuple[Box, Cutout]], levels: Levels, tissue: Box, radius: float) -> float | None:
    """The network finds nuclei of about the right size even when set to half or twice that, so repeating converges."""
    network = Network(bundled_weights())
    for _ in range(_ROUNDS):
        lattice, areas = lattice_for(tissue, radius), []
        for box, cutout in samples:
            x, y = np.reshape(box, (2, 2)).mean(axis=0)
            middle = intersection(box, padded((x, y, x, y), _PATCH_PIXELS / 2 * radius / NUCLEUS_RADIUS)) or box
            stains = levels.stains(cutout, _for_network(lattice.over(middle)))
            areas.extend(np.bincount(nuclei_in(network, stains).ravel())[1:])
        if not areas:
            return None
        expected, radius = radius, masks.typical_radius(np.array(areas)) * lattice.pixel
        if 1 / _SETTLED < radius / expected < _SETTLED:
            break
    return radius


def _for_network(grid: Grid) -> Grid:
    """The network's grid that covers a working grid, whose pixels are those of the stains."""
    assert RADIUS == STAIN_DETAIL * NUCLEUS_RADIUS
    step = STAIN_DETAIL * STRIDE
    first, end = np.floor_divide(grid.start, step), -np.floor_divide(-np.add(grid.start, grid.shape[::-1]), step)
    (column, row), (columns, rows) = (first * STRIDE).tolist(), ((end - first) * STRIDE).tolist()
    return Grid(grid.anchor, grid.pixel * STAIN_DETAIL, (column, row), (rows, columns))


class StainWindow(RasterWindow):
    def __init__(self, extent: Grid, cutout: Cutout, levels: Levels) -> None:
        super().__init__(extent, cutout)
        self.levels = levels

    def evidence(self, xy: Floats, ids: Ints | None = None) -> Evidence:
        return Evidence(None, lambda grid: self.levels.stains(self.cutout, grid))

    def _mask(self, grid: Grid, xy: Floats, ids: Ints | None) -> Ints:
        coarse = _for_network(grid)
        mask = nuclei_in(Network(bundled_weights()), self.levels.stains(self.cutout, coarse))
        return mask[grid.slices_in(coarse.scaled(STAIN_DETAIL))]

    def _find(self, grid: Grid, xy: Floats, ids: Ints | None) -> Found:
        return Found.in_mask(self._mask(grid, xy, ids), grid, xy)
