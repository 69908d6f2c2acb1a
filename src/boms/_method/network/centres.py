"""The centres of cells: pixels that look like one move along their flows, and mean shift gathers them into modes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from boms._kernels.strips import LATTICE
from boms._method.meanshift import modes as meanshift
from boms._method.meanshift.expression import Particles, pad_columns
from boms._method.network.embedding import PIXELS_PER_BANDWIDTH
from boms._method.network.prediction import Prediction
from boms._types import Bools, Floats

ALL_ALIKE = 2.0  # the largest cosine distance: with this range bandwidth, expression keeps nothing apart
_FAINTEST = 0.07  # on the network's scale from 0 to 1, a pixel needs this to take part,
_LEAST_MASS = 3.0  # and a centre needs this in all its pixels together
_CLEAR_IN_STAIN = 0.25  # and this in one of them, if a stain shows it. Without one, true centres are blurred too
_SHARPNESS = 3  # a pixel weighs its value to this power
_SHORTCUTS = meanshift.Shortcuts(merge_radius=0.17, merge_tolerance=0.04)


@dataclass(frozen=True)
class Seeds:
    """Points that may lie at a cell's centre."""

    start: Floats  # (3, n), in bandwidths
    aim: Floats  # where their flows take them
    value: Floats
    is_clear: Bools

    @classmethod
    def of(cls, prediction: Prediction, stained: Bools | None, corner: tuple[int, int] = (0, 0)) -> Seeds:
        """`corner` is the column and row of the prediction's first pixel."""
        pixels, value = prediction.near_centres(_FAINTEST)
        row, column = np.divmod(pixels.astype(np.int32), np.int32(prediction.planes.shape[2]))
        start = np.zeros((3, len(pixels)), np.float32)
        start[0], start[1] = column + np.float32(corner[0] + 0.5), row + np.float32(corner[1] + 0.5)
        aim = start.copy()
        aim[:2] += np.round(prediction.flows_at(pixels) * 256) / 256  # sums of these are exact in any tile
        is_clear = value > _CLEAR_IN_STAIN * (stained is not None and stained.take(pixels))
        return cls(start / PIXELS_PER_BANDWIDTH, aim / PIXELS_PER_BANDWIDTH, value, is_clear)


@dataclass(frozen=True)
class Centres:
    position: Floats  # (3, n), in bandwidths
    peak: Floats  # the value of each one's best pixel


def find_centres(
    seeds: Seeds,
    n_iter: int = 10,
    range_bandwidth: float = ALL_ALIKE,
    expression_at: Callable[[Floats], Floats] | None = None,
    steer: meanshift.Steer | None = None,
) -> Centres:
    """`expression_at` gives the reduced expression at (3, n) positions, which a `range_bandwidth` needs."""
    n = len(seeds.value)
    if not n:
        return Centres(seeds.aim, seeds.value)
    features = pad_columns(np.ones((n, 1)), 10) if expression_at is None else expression_at(seeds.start)
    position = (np.rint(seeds.aim / LATTICE) * LATTICE).astype(np.float32)
    start = Particles(position, features, seeds.value**_SHARPNESS, np.arange(n, dtype=np.int32))
    modes = meanshift.converge(meanshift.steps(start, range_bandwidth, n_iter, _SHORTCUTS, steer))
    of_mode = meanshift.link_modes(modes.position) - 1
    group = of_mode.take(modes.parent)
    position = np.array([np.bincount(of_mode, axis * np.float64(modes.mass)) for axis in modes.position])
    position /= np.bincount(of_mode, modes.mass)
    peak = np.zeros(position.shape[1], np.float32)
    np.maximum.at(peak, group, seeds.value)
    kept = (np.bincount(group, seeds.is_clear) > 0) & (np.bincount(group, seeds.value) > _LEAST_MASS)
    return Centres(position[:, kept].astype(np.float32), peak[kept])
