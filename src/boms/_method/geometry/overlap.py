"""The molecules that were imaged twice, where fields of view overlap.

A second imaging misses some molecules and moves the others, so they are not paired. Each place is given to one field
instead: the one with the nearest middle.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely
from scipy.spatial import ConvexHull, KDTree, QhullError

from boms._method.geometry.containment import covers
from boms._method.geometry.grid import NEXT_ROW, square_keys
from boms._types import Bools, Floats, Ints, Numbers

_PER_SQUARE = 30  # molecules of the fuller field, on average
_PRESENT = 0.2  # a field with less than this share of the other's molecules in a square has not imaged it
_BLOCK = 3  # squares along an area that holds molecules of any tissue that lies there
_TESTED = 100_000
_TWINS = 0.15  # more mixing than that of a random split. Neighbouring planes share a few molecules too
_SURE = 4  # standard deviations
_LEAST_LIKENESS = 0.3  # two imagings of one tissue have about 1, and unrelated tissues about 0


@dataclass(frozen=True)
class Field:
    """The molecules of one field, in a frame and with gene codes that all fields share."""

    xy: Floats
    gene: Ints
    outline: shapely.Geometry

    @cached_property
    def genes(self) -> Ints:
        return np.flatnonzero(np.bincount(self.gene))

    def distance(self, xy: Floats) -> Floats:
        return np.hypot(*(xy - shapely.get_coordinates(self.outline.centroid)).T)


def outline_of(xy: Floats) -> shapely.Geometry:
    try:
        return shapely.Polygon(xy[ConvexHull(xy - xy[:1]).vertices])
    except QhullError, ValueError:  # too few molecules to span an area
        return shapely.Polygon()


class Meeting(NamedTuple):
    """Two fields that overlap."""

    fields: tuple[int, int]
    unlike_share: float  # if they show different tissue, the larger share of its molecules that either has there
    given_up: list[Ints]  # if they show the same molecules, each one's rows that the other counts in its place


def meetings(outlines: Sequence[shapely.Geometry], load: Callable[[int], Field]) -> Iterator[Meeting]:
    """Among the fields that have these outlines."""
    for i, j in shapely.STRtree(outlines).query(outlines, "intersects").T.tolist():
        if i < j and (overlap := _Overlap(load(i), load(j))).exists:
            share = max(overlap.shares) if overlap.is_unlike else 0.0
            yield Meeting((i, j), share, overlap.given_up() if overlap.is_repeat else [])


def _are_both_there(counts: Numbers) -> Bools:
    return counts.min(axis=1) >= _PRESENT * counts.max(axis=1)


class _Overlap:
    """The molecules that two fields have in the same area, of the genes that both have."""

    def __init__(self, a: Field, b: Field) -> None:
        self.fields, self.area = (a, b), a.outline.intersection(b.outline)
        shared = [np.flatnonzero(np.isin(own.gene, other.genes, kind="table")) for own, other in ((a, b), (b, a))]
        self.rows = [shared[0][covers(b.outline, a.xy[shared[0]])], shared[1][covers(a.outline, b.xy[shared[1]])]]
        self.sizes = [len(rows) for rows in self.rows]
        self.exists = bool(self.area.area and min(self.sizes))
        if self.exists:
            self.shares = [n / len(field.xy) for n, field in zip(self.sizes, self.fields, strict=True)]
            self.is_whole = all(2 * n > len(rows) for n, rows in zip(self.sizes, shared, strict=True))
            self.xy = np.concatenate([a.xy[self.rows[0]], b.xy[self.rows[1]]], dtype=np.float64)
            self.gene = np.r_[a.gene[self.rows[0]], b.gene[self.rows[1]]]
            self.owner = np.repeat([0, 1], self.sizes)
            self.side = np.sqrt(self.area.area * _PER_SQUARE / max(self.sizes))
            keys = square_keys((self.xy - self.area.bounds[:2]).T + self.side, self.side)
            self.keys, self.square = np.unique(keys, return_inverse=True)
            self.counts = np.bincount(2 * self.square + self.owner, minlength=2 * len(self.keys)).reshape(-1, 2)

    @property
    def is_repeat(self) -> bool:
        """Whether both fields hold the same molecules here.

        Fields that only touch along a crooked border hardly mix. Those that lie on top of each other may be rounds or
        planes, whose molecules add up; they are a repeat only if molecules have twins.
        """
        mixing, error = self._mixing(by_gene=self.is_whole)
        return mixing > 1 + max(_TWINS, _SURE * error) if self.is_whole else mixing > 0.5

    def given_up(self) -> list[Ints]:
        """Each field's rows at the places that go to the other."""
        keeper = (self.fields[1].distance(self.xy) < self.fields[0].distance(self.xy)).astype(int)
        # An outline spans holes and bays, where its field has nothing.
        is_there = self.counts[self.square, keeper] >= _PRESENT * self.counts[self.square, self.owner]
        lost = np.split((keeper != self.owner) & is_there, self.sizes[:1])
        return [rows[mask] for rows, mask in zip(self.rows, lost, strict=True)]

    def _mixing(self, by_gene: bool) -> tuple[float, float]:
        """How often a molecule's nearest is of the other field, over that for a random split; and its error."""
        of_both = _are_both_there(self.counts).take(self.square)
        rows = np.flatnonzero(of_both & (self.square % (len(self.xy) // _TESTED + 1) == 0))
        rows = rows[np.lexsort((self.gene[rows], self.owner[rows], *self.xy[rows].T))]  # ties must not follow row order
        owner = self.owner[rows]
        if not len(rows) or not (expected := 2 * owner.mean() * (1 - owner.mean())):
            return 0.0, 0.0
        points = np.column_stack([self.xy[rows], self.gene[rows] * (by_gene * self.area.length)])
        nearest = KDTree(points).query(points, 2)[1]
        other = np.where(nearest[:, 0] == np.arange(len(rows)), nearest[:, 1], nearest[:, 0])
        return float(np.mean(owner[other] != owner) / expected), float(np.sqrt(2 / (expected * len(rows))))

    @property
    def is_unlike(self) -> bool:
        """Whether the density changes from square to square in both fields, but in unrelated ways."""
        row, column = np.divmod(self.keys, NEXT_ROW)
        centres = (np.column_stack([column, row]) - 0.5) * self.side + self.area.bounds[:2]
        inner = covers(self.area.buffer(-self.side / np.sqrt(2)), centres)  # both fields end at the area's edge
        block = np.unique(row // _BLOCK * NEXT_ROW + column // _BLOCK, return_inverse=True)[1]
        inner &= _are_both_there(np.column_stack([np.bincount(block, each) for each in self.counts.T]))[block]
        keys, counts = self.keys[inner], self.counts[inner].astype(float)
        pairs = [np.intersect1d(keys + step, keys, return_indices=True)[1:] for step in (1, NEXT_ROW)]
        one, next_one = (counts[np.concatenate(rows)] for rows in zip(*pairs, strict=True))
        # As square roots, counts have the same noise everywhere, and a few full squares do not decide.
        change = np.sqrt(one + 3 / 8) - np.sqrt(next_one + 3 / 8)
        power = (change**2).sum(axis=0)
        if not len(change) or (structure := power - len(change) / 2).min() <= 0:
            return False
        scale = np.sqrt(structure.prod())
        likeness, error = change.prod(axis=1).sum() / scale, np.sqrt(power.prod() / len(change)) / scale
        return bool(abs(likeness) < _LEAST_LIKENESS and likeness + _SURE * error < 1)
