"""The coordinates that kernels work in: single precision, near zero, in units of the bandwidth."""

from dataclasses import dataclass

import numpy as np

from boms._types import Floats


@dataclass(frozen=True)
class Frame:
    """An origin and a unit of length, in the molecules' own coordinates."""

    origin: tuple[float, float, float]
    unit: float
    z_scale: float = 1.0
    lattice: float = 2.0**-30  # positions are multiples of this many units

    @classmethod
    def around(cls, xy: Floats, unit: float) -> Frame:
        x, y = np.median(xy[:: len(xy) // 1000 + 1], axis=0)
        return cls((float(x), float(y), 0.0), unit)

    def enter(self, x: Floats, y: Floats, z: Floats | None = None) -> Floats:
        """Positions as a (3, n) array. The origin goes in double precision, so that far-off tissue keeps its detail."""
        position = np.zeros((3, len(x)), np.float32)
        for axis, (values, scale) in enumerate(((x, 1.0), (y, 1.0), (z, self.z_scale))):
            if values is not None:
                steps = np.subtract(values, self.origin[axis], dtype=np.float64)
                steps *= scale / self.unit / self.lattice
                np.multiply(np.rint(steps, out=steps), self.lattice, out=position[axis], casting="same_kind")
        return position

    def leave(self, position: Floats) -> Floats:
        """Positions as an (n, 2) or (n, 3) array in the molecules' coordinates."""
        axes = len(position)
        return position.T * (self.unit / np.array([1, 1, self.z_scale])[:axes]) + self.origin[:axes]
