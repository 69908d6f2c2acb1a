"""Where the network's flows take each molecule, and the seeds of centres. Lengths are in bandwidths."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from boms._kernels import vector
from boms._method.geometry.frame import Frame
from boms._method.geometry.grid import Grid
from boms._method.network.architecture import OFFSET_UNIT
from boms._method.network.centres import Seeds
from boms._method.network.embedding import PIXELS_PER_BANDWIDTH
from boms._method.network.prediction import Prediction, Predictor, grid_round
from boms._method.nuclei.evidence import Stains
from boms._types import Bools, Floats, Ints

StainsOn = Callable[[Grid], Stains | None]

FOLLOWED = 0.85  # of a flow; where two cells' flows end in one place, the molecule's own place then decides
# In thick tissue, flows are less sure and know nothing of z, so mean shift must do more.
_FOLLOWED_IN_DEPTH = 0.2
_DEPTH_WEIGHT = 0.62  # in place of a flow, this draws a cell's molecules together in z
_MOLECULE_AS_SEED = 0.6  # its value, at which five make a centre
_FEWEST_IN_LAYER = 5


@dataclass(frozen=True)
class Votes:
    """What the network says of each molecule."""

    aim: Floats  # (3, n): where its flow takes it
    spread: Floats  # how far from there its cell's centre may be
    centre: Floats  # the log odds that it lies at a cell's centre
    inside: Floats  # the log odds that it lies in a cell

    @classmethod
    def of(cls, prediction: Prediction, position: Floats, pixels: Floats, followed: float = FOLLOWED) -> Votes:
        """`pixels` are the molecules' positions in the prediction's images."""
        values = vector.planes.sample(prediction.planes[:5], pixels)
        aim = position.copy()
        aim[:2] += values[:2] * (followed * OFFSET_UNIT / PIXELS_PER_BANDWIDTH)
        return cls(aim, np.exp(values[2]) / PIXELS_PER_BANDWIDTH, values[3], values[4])


@dataclass(frozen=True)
class Field:
    """What the network says of each pixel of a thin section."""

    grid: Grid
    pixels: Floats  # (2, n): the molecules' positions on it
    prediction: Prediction
    stains: Stains | None

    @cached_property
    def in_stain(self) -> Bools:
        """Whether a stain covers each molecule."""
        if self.stains is None:
            return np.zeros(self.pixels.shape[1], bool)
        return self.stains.present[tuple(self.pixels[::-1].astype(np.intp))]


def in_section(
    position: Floats, gene: Ints, frame: Frame, predictor: Predictor, stains_on: StainsOn
) -> tuple[Votes, Seeds, Field]:
    """For tissue that is one cell thick."""
    grid, pixels = grid_round(position, frame.origin[:2], frame.unit)
    stains = stains_on(grid)
    prediction = predictor(grid.shape, pixels, gene, stains)
    seeds = Seeds.of(prediction, None if stains is None else stains.present, grid.start)
    return Votes.of(prediction, position, pixels), seeds, Field(grid, pixels, prediction, stains)


def in_depth(
    position: Floats, gene: Ints, frame: Frame, predictor: Predictor, stains_on: StainsOn
) -> tuple[Votes, Seeds, None]:
    """Thick tissue is seen as overlapping layers, each about as deep as a cell. Its molecules are the seeds."""
    votes = Votes(position.copy(), np.ones(len(gene), np.float32), *np.full((2, len(gene)), -np.inf, np.float32))
    layer = np.rint(position[2])
    depths, counts = np.unique(layer, return_counts=True)
    for depth in depths[counts >= _FEWEST_IN_LAYER]:
        seen = np.flatnonzero(np.abs(position[2] - depth) < 1)
        grid, pixels = grid_round(position.take(seen, axis=1), frame.origin[:2], frame.unit)
        prediction = predictor(grid.shape, pixels, gene.take(seen), stains_on(grid))
        own = np.flatnonzero(layer[seen] == depth)
        rows, pixels = seen[own], pixels.take(own, axis=1)
        part = Votes.of(prediction, position.take(rows, axis=1), pixels, _FOLLOWED_IN_DEPTH)
        for name, values in vars(part).items():
            getattr(votes, name)[..., rows] = values
    votes.aim[2] *= _DEPTH_WEIGHT
    value = np.maximum(_MOLECULE_AS_SEED * expit(votes.inside), np.float32(1e-3))
    return votes, Seeds(position, votes.aim, value, votes.inside > 0), None
