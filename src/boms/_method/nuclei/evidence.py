"""What a prior tells the method about one tile."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from boms._method.geometry.grid import Grid
from boms._types import Bools, Floats, Ints


@dataclass(frozen=True)
class Nuclei:
    """Nuclei in the frame of the molecules. Nucleus `i` has id `i + 1`."""

    centres: Floats  # (n, 2) float64, x and y
    covariances: Floats  # (n, 3) float64, xx, xy and yy over each nucleus's area
    of_molecule: Ints  # (molecules,) int32, 0 outside every nucleus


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


@dataclass(frozen=True)
class Evidence:
    """What the network and the cells that it finds are to go by."""

    anchors: Nuclei | None = None  # nuclei that were given, each of which is one cell's
    stains_on: Callable[[Grid], Stains | None] = lambda grid: None
