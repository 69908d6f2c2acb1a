"""The radius of a typical cell, from what the molecules show, the units, and the nuclei.

Each gives a probability for every radius, and these are multiplied. None rules a radius out, so clear molecules
override a usual size, as they must for cultured cells.
"""

from dataclasses import dataclass, replace

import numpy as np

from boms._method.scale.curves import extent_of, measure_curves
from boms._method.scale.evidence import chances_of_radii, rarity
from boms._types import Floats

# Mixtures of log-normal distributions, each part as its share, its median and the deviation of its logarithm.
_IN_TISSUE = ((0.999, 4.8, 0.2), (0.001, 4.8, 4.0))  # micrometres; the last is for units that were given wrongly
_LARGE = ((1.0, 14.0, 0.35),)
_NUCLEAR_RADII = ((0.9, 1.6, 0.17), (0.09, 2.0, 0.5), (0.01, 1.6, 4.0))  # the last is for things that are no nuclei
_DEEP = 1000  # molecules in a cell, from which it may well be a large one
_CLUMPED = 1.1  # where real cells are not distinct, their clumps make them look larger than simulated ones
_AGREEING = 1.2  # two estimates within this factor agree
_STACKED = 1.12  # as on simulated balls, three to six deep
_TOLERANCE = 1.5  # a radius within this factor counts as right
_SURE, _PROBABLE, _LIKELY = 0.9, 2 / 3, 0.5  # probabilities of that
_PLAUSIBLE = 0.15  # the probability of a usual radius from which unknown units may be micrometres
_FEWEST_CELLS = 100  # fewer could be nests or pieces of a layer, unless each is deep
_FEWEST_IN_NESTS = 2000  # molecules; a smaller input is a handful of cells at most
_CONTRADICTED = 0.02  # a radius that is less probable than this without the units
_STEPS_PER_OCTAVE = 16


@dataclass(frozen=True)
class CellSize:
    radius: float
    certainty: float  # the probability that the radius is within the tolerance
    basis: str
    takes_micrometres: bool = False  # although the units are unknown
    could_be_nests: bool = False

    @property
    def is_sure(self) -> bool:
        return self.certainty >= _SURE and not self.takes_micrometres

    @property
    def is_likely(self) -> bool:
        return self.certainty >= (_SURE if self.could_be_nests else _LIKELY) or self.takes_micrometres


@dataclass(frozen=True)
class SizeEvidence:
    """What the molecules alone show."""

    radii: Floats
    n_nearby: Floats
    chances: Floats
    extent: float
    n_molecules: int

    @classmethod
    def of(cls, x: Floats, y: Floats) -> SizeEvidence:
        seen = cls(*chances_of_radii(measure_curves(x, y)), extent_of(x, y), len(x))
        return seen if seen._likeliest(seen.chances)[1] >= _SURE else replace(seen, radii=seen.radii / _CLUMPED)

    def of_stacked_cells(self) -> SizeEvidence:
        """The same for thick tissue, where cells that overlap from above look larger than they are."""
        return replace(self, radii=self.radii / _STACKED)

    def cell_size(self, microns_per_unit: float | None = None, nucleus_radius: float | None = None) -> CellSize:
        """The likeliest size. Unknown units are taken for micrometres if the size is in doubt and that would fit."""
        chances, basis = self.chances, "the molecules"
        if nucleus_radius is not None:
            chances, basis = chances * _density(self.radii / nucleus_radius, _NUCLEAR_RADII), f"the nuclei and {basis}"
        if microns_per_unit is not None:
            radius, certainty = self._likeliest(chances * self._in_units(microns_per_unit))
            # Wrong units can outvote the molecules, and the result must then not pass for sure.
            support = float(_near(self.radii, radius) @ chances / chances.sum())
            certainty *= min(support / _CONTRADICTED, 1)
            return CellSize(radius, certainty, f"the units{' and' if nucleus_radius is None else ','} {basis}")
        size = CellSize(*self._likeliest(chances), basis)
        depth = float(np.interp(size.radius, self.radii, self.n_nearby))
        is_few = _FEWEST_IN_NESTS < self.n_molecules < _FEWEST_CELLS * depth
        size = replace(size, could_be_nests=is_few and depth < _DEEP and nucleus_radius is None)
        if size.is_sure or _near(self.radii, _IN_TISSUE[0][1]) @ chances < _PLAUSIBLE * chances.sum():
            return size
        assumed = CellSize(*self._likeliest(chances * self._in_units(1)), basis, takes_micrometres=True)
        # Where the assumption changes little it is not made, so the same tissue in other units gets the same cells.
        if size.certainty >= _PROBABLE and 1 / _AGREEING < assumed.radius / size.radius < _AGREEING:
            return replace(size, certainty=assumed.certainty, basis=f"{basis}, and is usual in micrometres")
        return assumed

    def _in_units(self, microns_per_unit: float) -> Floats:
        """A cell with thousands of molecules is likelier to be a large one, such as a cultured cell."""
        large = 0.02 + 0.25 * self.n_nearby / (self.n_nearby + _DEEP)
        microns = self.radii * microns_per_unit
        return (1 - large) * _density(microns, _IN_TISSUE) + large * _density(microns, _LARGE)

    def _likeliest(self, chances: Floats) -> tuple[float, float]:
        """The mean of the likeliest range of radii, and that range's probability."""
        ranges = _near(self.radii, self.radii[:, None]) * (chances / chances.sum())
        best = ranges[ranges.sum(axis=1).argmax()]
        # The usual depth helps to choose the range, but within it would enlarge sparse cells and shrink deep ones.
        octaves = np.average(np.log2(self.radii / self.extent), weights=best * np.exp(rarity(self.n_nearby)))
        # In fixed steps from the extent, so that the same tissue in other units gets the very same value.
        return self.extent * 2 ** (round(octaves * _STEPS_PER_OCTAVE) / _STEPS_PER_OCTAVE), float(best.sum())


def estimate_radius(xy: Floats, microns_per_unit: float | None = None) -> float:
    """The likeliest cell radius, however unsure, as `segment` would estimate it without a prior."""
    return SizeEvidence.of(xy[:, 0], xy[:, 1]).cell_size(microns_per_unit).radius


def _near(radii: Floats, radius: Floats | float) -> Floats:
    return (np.abs(np.log(radii / radius)) <= np.log(_TOLERANCE) + 1e-9).astype(np.float64)


def _density(values: Floats, mixture: tuple[tuple[float, float, float], ...]) -> Floats:
    share, median, deviation = np.array(mixture).T
    return np.exp(-0.5 * (np.log(values[:, None] / median) / deviation) ** 2) @ (share / deviation) + 1e-30
