"""What a prior tells the method about one tile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from boms._method.geometry.grid import Grid
from boms._types import Bools, Floats, Ints, Objects


@dataclass(frozen=True)
class Nuclei:
    """Nuclei in the frame of the molecules. Nucleus `i` has id `i + 1`."""

    centres: Floats  # (n, 2) float64, x and y
    covariances: Floats  # (n, 3) float64, xx, xy and yy over each nucleus's area
    of_molecule: Ints  # (molecules,) int32, 0 outside every nucleus
    polygons: Objects  # (n,)
    cell: Ints | None = None  # (n,), alike for the nuclei of one cell; by default each has its own

    @property
    def leaders(self) -> Ints:
        """For 0 and each id, the first id of the same cell."""
        own = np.arange(len(self.centres)) if self.cell is None else self.cell
        _, first, group = np.unique(own, return_index=True, return_inverse=True)
        return np.r_[0, first[group] + 1].astype(np.int32)

    def take(self, kept: Bools) -> Nuclei:
        ids = np.r_[0, np.cumsum(kept) * kept].astype(np.int32)
        cell = None if self.cell is None else self.cell[kept]
        return Nuclei(self.centres[kept], self.covariances[kept], ids[self.of_molecule], self.polygons[kept], cell)


@dataclass(frozen=True)
class Flows:
    """Directions towards cell centres, on a square grid in the frame of the molecules."""

    vectors: Floats  # (rows, columns, 2) float32, x and y; of unit length, or zero where there is no flow
    origin: tuple[float, float]  # x and y of the corner of pixel (0, 0)
    pixel: float


@dataclass(frozen=True)
class Stains:
    """A nuclear stain and maybe a membrane stain, as brightness over the usual."""

    planes: Sequence[Floats]  # twice as fine as the network's grid
    present: Bools  # on that grid; False where the image shows nothing

    def filled_from(self, other: Stains) -> Stains:
        """With the other's nuclear stain where this one is missing."""
        missing = ~self.present.repeat(2, 0).repeat(2, 1)
        fills = other.planes[0], np.zeros_like(other.planes[0])
        planes = [np.where(missing, fill, plane) for plane, fill in zip(self.planes, fills, strict=False)]
        return Stains(planes, self.present | other.present)


@dataclass(frozen=True)
class Evidence:
    """What the network and the cells that it finds are to go by."""

    anchors: Nuclei | None = None  # nuclei that were given, each of which is one cell's
    stains_on: Callable[[Grid], Stains | None] = lambda grid: None
