"""A prior's nuclei as a coarse image, which is what the molecules are compared with."""

from dataclasses import dataclass

import numpy as np

from boms._kernels import vector
from boms._types import Bools, Floats

PIXELS_PER_RADIUS = 2  # of a cell
SURROUNDINGS = 6  # how far `surroundings` reaches, in pixels
_BRIGHTEST = 1.5  # so that a speck of dirt counts no more than a nucleus
_FAINTEST = 0.03  # the mean of surroundings that hold a nucleus


def surroundings(planes: Floats) -> Floats:
    """The mean over about a cell's radius round each pixel."""
    return vector.planes.blur(vector.planes.blur(np.ascontiguousarray(planes, np.float32), 1), 2)


def detail(planes: Floats, known: Bools) -> Floats:
    """Each plane less its surroundings. What is not `known` is zero, and its border makes no edge."""
    around = surroundings(np.concatenate([planes * known, known[None]], dtype=np.float32))
    return (planes - around[:-1] / (around[-1] + np.float32(1e-6))) * known


@dataclass(frozen=True)
class Picture:
    """About 1 on nuclei and 0 between them."""

    brightness: Floats
    covered: Bools  # False where the prior has no data

    @property
    def _clipped(self) -> Floats:
        return np.clip(self.brightness, 0, _BRIGHTEST)[None] * self.covered

    @property
    def detail(self) -> Floats:
        return detail(self._clipped, self.covered)[0]

    @property
    def near_nuclei(self) -> Bools:
        return (surroundings(self._clipped)[0] > _FAINTEST) & self.covered
