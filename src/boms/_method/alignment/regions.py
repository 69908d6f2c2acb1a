"""The places where a prior that fits the tissue as a whole does not, such as one flipped field of a mosaic.

Everything is a sum over molecules on a fixed lattice of squares, so it does not matter which tile adds which.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.spatial import KDTree

from boms._method.alignment.picture import SURROUNDINGS, Picture
from boms._method.geometry.grid import ALIGNMENT, Grid
from boms._types import Bools, Floats, Ints

SQUARE = ALIGNMENT  # pixels along a square; grids start at its multiples
_ELSEWHERE = [(6, 0), (5, 5), (0, 6), (-5, 5), (-6, 0), (-5, -5), (0, -6), (5, -5)]  # offsets that show chance
MARGIN = 6 + SURROUNDINGS  # pixels that a picture must reach beyond the squares
# All in log odds: the most that one square can say, the cost of a border between two, and what a region must reach.
_LOUDEST, _BORDER, _CONVINCING = 4.0, 0.5, 12.0
_SMALLEST = 20  # squares; a field of view has more, and a spot of unusual tissue seldom does
_STEPS = 64  # per unit of log odds, as flows are whole numbers


@dataclass(frozen=True)
class Matches:
    """How the molecules of some squares match the prior."""

    squares: Ints  # (n, 2): column and row
    sums: Floats  # (n, ...): the molecules, the match to expect, the match, and the match at each offset


def matches(xy: Floats, liking: Floats, grid: Grid, picture: Picture) -> Matches:
    """`liking` is each molecule's. The picture lies on `grid` grown by `MARGIN`."""
    rows, columns = grid.shape
    pixel = np.ravel_multi_index(grid.pixel_of(xy), grid.shape, mode="clip")
    count, weight, square = (
        np.bincount(pixel, values, rows * columns).reshape(grid.shape) for values in (None, liking, liking**2)
    )
    nuclei = picture.detail
    moved = [nuclei[MARGIN + dy :, MARGIN + dx :][:rows, :columns] for dx, dy in [(0, 0), *_ELSEWHERE]]
    planes = chain([count, square * moved[0] ** 2], (weight * plane for plane in moved))
    sums = np.stack([_by_square(plane) for plane in planes], axis=-1)
    row, column = np.nonzero(sums[..., 0])
    return Matches(np.column_stack([column, row]) + np.floor_divide(grid.start, SQUARE), sums[row, column])


def _by_square(plane: Floats | Ints) -> Floats:
    strips = plane.reshape(-1, SQUARE, plane.shape[1]).sum(axis=1, dtype=np.float64)
    return strips.reshape(len(strips), -1, SQUARE).sum(axis=2)


@dataclass(frozen=True)
class Regions:
    """The squares that hold molecules, and in which of them the prior is wrong."""

    squares: Ints
    wrong: Bools
    wrong_share: float  # of the molecules

    @classmethod
    def of(cls, parts: Sequence[Matches]) -> Regions:
        squares, index = np.unique(np.concatenate([part.squares for part in parts]), axis=0, return_inverse=True)
        sums = np.concatenate([part.sums for part in parts])
        count, expected, match, *chance = (np.bincount(index.ravel(), column) for column in sums.T)
        first, second = KDTree(squares).query_pairs(1, output_type="ndarray").T
        beside = sparse.csr_array(
            (np.ones(2 * len(first)), (np.r_[first, second], np.r_[second, first])), (len(count),) * 2
        )
        # Molecules come in cells, so chance varies more than if each fell alone; by how much, the neighbourhood tells.
        both = np.column_stack([np.mean(np.square(chance), axis=0), expected])
        for _ in range(2):
            both += beside @ both
        excess = np.maximum(both[:, 0] / (both[:, 1] + 1e-9), 1)
        odds = np.clip((match - expected / 2) / excess, -_LOUDEST, _LOUDEST)

        wrong = _likeliest_wrong(odds, beside)
        region = csgraph.connected_components(beside[wrong][:, wrong], directed=False)[1]
        wrong[wrong] = ((np.bincount(region, odds[wrong]) < -_CONVINCING) & (np.bincount(region) >= _SMALLEST))[region]
        return cls(squares, wrong, float(count[wrong].sum() / max(count.sum(), 1)))


def _likeliest_wrong(odds: Floats, beside: sparse.csr_array) -> Bools:
    """The squares that together have the least odds plus length of border, by a minimum cut."""
    n = len(odds)
    capacity = sparse.block_array(
        [
            [_BORDER * beside, np.zeros((n, 1)), np.maximum(odds, 0)[:, None]],
            [np.maximum(-odds, 0)[None], np.zeros((1, 1)), None],
            [None, None, np.zeros((1, 1))],
        ],
        format="csr",
    )
    capacity = (capacity * _STEPS).astype(np.int32)
    left = capacity - csgraph.maximum_flow(capacity, n, n + 1).flow
    return np.isin(np.arange(n), csgraph.breadth_first_order(left > 0, n, return_predecessors=False))
