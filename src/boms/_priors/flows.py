"""An image of flows, such as Cellpose's, as the prior."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from boms._elements.rasters.reading import Cutout
from boms._method.geometry.boxes import Box, enclose
from boms._method.geometry.grid import Grid, lattice_for
from boms._method.nuclei import masks
from boms._method.nuclei.flows import full_length, mask_from_flows, unit_vectors
from boms._priors.base import Fitted, Found
from boms._priors.raster import RasterPrior, RasterWindow
from boms._types import Floats, Ints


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
            found = [FlowWindow(lattice, cutout, length).objects(lattice.over(box)) for box, cutout in samples]
            areas = np.concatenate([np.bincount(mask.ravel())[1:] for mask in found])
            if len(areas):
                radius = masks.typical_radius(areas) * lattice.pixel
        lattice = lattice_for(enclose(boxes), radius)
        return self._fitted(
            radius, lattice, lambda grid, cutout: FlowWindow(grid, cutout, length), partial(_sinks, length)
        )


def _sinks(length: float, cutout: Cutout, grid: Grid) -> Floats:
    """How much the flows gather in each pixel."""
    vectors = FlowWindow(grid, cutout, length)._vectors(grid, np.zeros((0, 2)), None)
    return -np.gradient(vectors[..., 0], axis=1) - np.gradient(vectors[..., 1], axis=0)


class FlowWindow(RasterWindow):
    def __init__(self, extent: Grid, cutout: Cutout, length: float) -> None:
        super().__init__(extent, cutout)
        self.length = length

    def objects(self, grid: Grid) -> Ints:
        return mask_from_flows(self._vectors(grid, np.zeros((0, 2)), None))

    def _vectors(self, grid: Grid, xy: Floats, ids: Ints | None) -> Floats:
        dy, dx = self.cutout.resample(grid)
        (a, b), (c, d) = (self.cutout.placement.matrix[:2, :2] / self.cutout.placement.pixel).tolist()
        on_image = self.cutout.placement.covers(grid)
        return unit_vectors(a * dx + b * dy, c * dx + d * dy, self.length) * on_image[..., None]

    def _find(self, grid: Grid, xy: Floats, ids: Ints | None) -> Found:
        return Found.in_mask(self.objects(grid), grid, xy)
