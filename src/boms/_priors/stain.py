"""A nuclear stain, and maybe a membrane stain, as the prior."""

from collections.abc import Sequence

import numpy as np

from boms._elements.rasters.reading import Cutout
from boms._kernels.ellipses import paint
from boms._method.geometry.boxes import Box, enclose, intersection, padded
from boms._method.geometry.grid import RADIUS, Grid
from boms._method.nuclei.calibration import calibrate_stain
from boms._method.nuclei.detection import Levels, detect_nuclei, ellipse_covariances
from boms._priors.base import Fitted, Found
from boms._priors.raster import N_PATCHES, RasterPrior, RasterWindow
from boms._types import Floats, Ints

_PATCH_PIXELS = 144  # the most of a stain's sample that one round of calibration looks at


class StainPrior(RasterPrior):
    def fit(self, boxes: Sequence[Box], cell_radius: float) -> Fitted:
        samples = self._samples(boxes, cell_radius)

        def patches_at(lattice: Grid) -> list[Floats]:
            patches = []
            side = _PATCH_PIXELS * lattice.pixel * np.sqrt(N_PATCHES / max(len(samples), 1))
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
        return self._fitted(radius, lattice, lambda grid, cutout: StainWindow(grid, cutout, levels))


class StainWindow(RasterWindow):
    def __init__(self, extent: Grid, cutout: Cutout, levels: Levels) -> None:
        super().__init__(extent, cutout)
        self.levels = levels

    def _ellipses(self, grid: Grid) -> Floats:
        stain, *membrane = self.cutout.resample(grid)
        ellipses = detect_nuclei(stain, self.levels, *membrane).ellipses
        return ellipses[self.cutout.placement.holds(grid.to_frame(ellipses[:, :2]))]

    def _find(self, grid: Grid, xy: Floats, ids: Ints | None) -> Found:
        ellipses = self._ellipses(grid)
        codes = paint(ellipses, *grid.shape)[grid.pixel_of(xy)]
        return Found(grid.to_frame(ellipses[:, :2]), ellipse_covariances(ellipses) * grid.pixel**2, codes)

    def _mask(self, grid: Grid, xy: Floats, ids: Ints | None) -> Ints:
        return paint(self._ellipses(grid), *grid.shape)
