"""What the priors that are images or labels share: patches to learn from, and a window of pixels."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np
from xarray import DataArray, DataTree

from boms._elements.rasters.reading import Cutout, Raster
from boms._engine.prior import Sketch
from boms._method.alignment.picture import Picture
from boms._method.geometry.boxes import Box, intersection
from boms._method.geometry.grid import RADIUS, Grid
from boms._priors.base import Fitted, Prior, Window
from boms._types import Floats, Numbers

_PATCH = 20  # side of a sample, in cell radii
N_PATCHES = 16
_MAX_PATCHES_TRIED = 96
_FAINT = 0.15  # a sample with less than this share of the second best one's contrast is left out


class RasterPrior(Prior):
    def __init__(self, name: str, element: DataArray | DataTree, pixels: Raster, system: str) -> None:
        self.name, self.raster, self.pixels, self.coordinate_system = name, element, pixels, system

    def overlaps(self, box: Box) -> bool:
        return self.pixels.placement.overlaps(box)

    def _fitted(
        self,
        radius: float | None,
        lattice: Grid,
        make: Callable[[Grid, Cutout], Window],
        draw: Callable[[Cutout, Grid], Floats],
        detail: int = 1,
        drawn: Raster | None = None,
    ) -> Fitted:
        """`detail` is the image pixels wanted along a working pixel. `draw` makes a coarse picture of `drawn`."""
        level = self.pixels.level_for(lattice.pixel / detail)

        def sketch(grid: Grid) -> Sketch:
            cutout = (drawn or self.pixels).level_for(grid.pixel / 2).cut(grid.box, grid.pixel)
            return partial(_picture, draw, cutout, grid)

        return Fitted(
            radius, lattice, self.pixels.bounds, lambda grid: make(grid, level.cut(grid.box, grid.pixel)), sketch
        )

    def _centred_on_image(self, box: Box) -> bool:
        return bool(self.pixels.placement.holds(np.reshape(box, (2, 2)).mean(axis=0, keepdims=True))[0])

    def _contrast(self, pixels: Numbers) -> float:
        return float(np.nan_to_num(pixels[::5, ::5], posinf=0, neginf=0).std(dtype=float))

    def _samples(self, boxes: Sequence[Box], cell_radius: float) -> list[tuple[Box, Cutout]]:
        """A few patches, in memory, that show something."""
        pixel = cell_radius / (2 * RADIUS)
        level = self.pixels.level_for(pixel)
        covered = [box for box in boxes if self.overlaps(box)]
        side = _PATCH * cell_radius
        # Patches are laid over the tissue, so that padding or turning the image does not move them. If the image is
        # so small that few of them hit it, they are laid over the image instead.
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
            # A single box holds the whole input and may be mostly empty, so more patches are tried in it.
            if len(samples) == (4 * N_PATCHES if len(boxes) == 1 else N_PATCHES):
                break
        least = _FAINT * sorted(contrasts)[-2:][0] if contrasts else 0
        return [sample for sample, contrast in zip(samples, contrasts, strict=True) if contrast >= least][:N_PATCHES]


def _picture(draw: Callable[[Cutout, Grid], Floats], cutout: Cutout, grid: Grid) -> Picture:
    return Picture(draw(cutout, grid), cutout.placement.covers(grid))


def _patches(boxes: Sequence[Box], side: float) -> Iterator[Box]:
    """Squares of about `side` that tile the boxes, in an order that spreads the first few over all of them."""
    if not boxes:
        return
    corners = np.array(sorted(boxes)).reshape(-1, 2, 2)
    sizes = corners[:, 1] - corners[:, 0]
    counts = np.maximum(np.round(sizes / side), 1)
    taken: set[tuple[float, ...]] = set()
    n_squares = counts.prod(axis=1).sum()
    for turn in range(20 * _MAX_PATCHES_TRIED):
        # Multiples of irrational numbers fill a cube evenly at every length.
        which, *where = (0.5 + turn * np.array([0.8191725134, 0.6710436067, 0.5497004779])) % 1
        box = int(which * len(boxes))
        square = np.floor(where * counts[box])
        if len(taken) == n_squares:
            return
        if (box, *square) not in taken:
            taken.add((box, *square))
            x0, y0 = corners[box, 0] + square * sizes[box] / counts[box]
            width, height = sizes[box] / counts[box]
            yield x0, y0, x0 + width, y0 + height


class RasterWindow(Window):
    def __init__(self, extent: Grid, cutout: Cutout) -> None:
        super().__init__(extent)
        self.cutout = cutout
