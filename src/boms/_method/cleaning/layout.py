"""Where molecules lie against their own cell and the cells round it. Lengths are in cell radii."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from boms._kernels import vector
from boms._kernels.strips import Strips, sort_groups
from boms._types import Floats, Ints

REACH = 8.0  # no group is a source for one whose centre is further off
PATCH = 2.0  # side of the cubes that group the molecules without a cell
_STRIP_HEIGHT = 4.0
_FARTHEST = 2.0**20  # a wild z is searched for from here, so that its square stays finite
_SURROUNDING = 29  # groups that make up a group's surroundings
_USUAL_VARIANCE = 0.25  # along an axis, of a disk of radius 1
_USUAL_WEIGHT = 5  # molecules of the usual spread that are added to each group
_TAIL = 4  # degrees of freedom of a cell's density


@dataclass(frozen=True)
class Layout:
    """Molecules sorted into groups: first the cells, then patches of the molecules without a cell."""

    order: Ints  # the input's row of each molecule; it depends on content only
    gene: Ints
    starts: Ints  # of each group
    ids: Ints  # of each cell
    z: Floats | None
    sources: Ints  # (groups, N_SOURCES): the group itself, then the nearest cells; -1 for none
    around: Ints  # the nearest other groups; -1 for none
    height: Floats  # (groups, N_SOURCES): the logarithm of each source's peak density
    distance: Floats  # (molecules, N_SOURCES): from each source in the plane; its density falls by about this logarithm
    copies_around: Floats  # for each molecule, those of its gene in the groups around
    n_genes: int

    @classmethod
    def of(cls, position: Floats, gene: Ints, cell: Ints, n_genes: int, has_z: bool) -> Layout:
        """From (3, n) positions, and cell ids with 0 for none. At least one molecule has a cell."""
        group, ids, n_groups = _groups(position, cell)
        gene = gene.astype(np.int32)
        order, position, starts = sort_groups(group, n_groups, position, gene)
        gene, sizes = gene[order], np.diff(starts)
        centres = (np.add.reduceat(position, starts[:-1], axis=1, dtype=np.float64) / sizes).astype(np.float32, "C")
        own = np.arange(n_groups, dtype=np.int32)[:, None]
        sources = np.hstack([own, _nearest_others(centres, len(ids), vector.sources.N_SOURCES - 1)])
        around = _nearest_others(centres, n_groups, _SURROUNDING)
        height, distance = _ellipses(position[:2], starts, centres[:2], sources)
        copies = vector.sources.sum_by_gene(starts, gene, np.ones(len(gene), np.float32), around, n_genes)
        z = position[2] if has_z else None
        return cls(order, gene, starts, ids, z, sources, around, height, distance, copies, n_genes)

    @property
    def n_cells(self) -> int:
        return len(self.ids)

    @property
    def n_held(self) -> int:
        """The molecules in cells, which come first."""
        return int(self.starts[self.n_cells])

    def each[Scalar: np.generic](self, values: NDArray[Scalar]) -> NDArray[Scalar]:
        """Each group's value or row, repeated for its molecules."""
        return np.repeat(values, np.diff(self.starts), axis=0)

    def sums(self, values: Floats) -> Floats:
        """The sum over each group's molecules."""
        return np.add.reduceat(values, self.starts[:-1], axis=0)

    def counts(self, weight: Floats) -> sparse.csr_array:
        """Groups by genes, with an entry for each molecule."""
        return sparse.csr_array((weight, self.gene, self.starts), shape=(len(self.sources), self.n_genes))

    def copies(self, weight: Floats) -> Floats:
        """For each molecule, the `weight` of its gene in its own group."""
        return vector.sources.sum_by_gene(self.starts, self.gene, weight, self.sources[:, :1].copy(), self.n_genes)

    def sums_around(self, values: Floats) -> Floats:
        """For each group, the sum of the `values` of the groups around it."""
        return np.append(values, 0).take(self.around).sum(axis=1)

    def depth_distance(self, weight: Floats) -> Floats:
        """As `distance`, but in z, from the layer that each source's molecules fill when they count by `weight`."""
        assert self.z is not None
        total = self.sums(weight) + 1e-6
        middle = (self.sums(weight * self.z.astype(np.float64)) / total).astype(np.float32)
        variance = _steadied(self.sums(weight * (self.z - self.each(middle)) ** 2), total, _USUAL_VARIANCE)
        shapes = np.zeros((5, len(middle)), np.float32)
        shapes[0], shapes[3] = middle, 1 / (_TAIL * variance)
        return _distances(self.starts, self.sources, self.z, self.z, shapes)  # the second axis has no weight


def usual_spread(values: Floats, cell: Ints) -> float:
    """The variance of `values` within the median cell; 0 if none has two molecules. The order of rows is immaterial."""
    order = np.lexsort((values, cell))
    order = order[(cell[order] > 0) & np.isfinite(values[order])]
    _, index, sizes = np.unique(cell[order], return_inverse=True, return_counts=True)
    if not (sizes > 1).any():
        return 0.0
    values = values[order].astype(np.float64)
    values -= values[np.cumsum(sizes) - sizes][index]  # a constant then has no spread at all, whatever the rounding
    squares = np.bincount(index, (values - (np.bincount(index, values) / sizes)[index]) ** 2)
    return float(np.median(squares[sizes > 1] / (sizes[sizes > 1] - 1)))


def _groups(position: Floats, cell: Ints) -> tuple[Ints, Ints, int]:
    held = cell > 0
    group = np.empty(len(cell), np.int32)
    group[held], ids = pd.factorize(cell[held], sort=True)
    cube = np.floor(position[:, ~held] / PATCH).clip(-(2**19), 2**19).astype(np.int64)
    patches, patch = np.unique((cube[0] << 42) + (cube[1] << 21) + cube[2], return_inverse=True)
    group[~held] = len(ids) + patch
    return group, ids, len(ids) + len(patches)


def _nearest_others(centres: Floats, n_candidates: int, k: int) -> Ints:
    """For each of the (3, n) centres, the `k` nearest others among the first `n_candidates`, in no order."""
    centres = centres.clip(-_FARTHEST, _FARTHEST)
    queries, candidates = (Strips(each.copy(), _STRIP_HEIGHT) for each in (centres, centres[:, :n_candidates]))
    found = np.full((centres.shape[1], k + 1), -1, np.int32)
    found[queries.order, :n_candidates] = candidates.order.take(vector.neighbours.nearest(queries, candidates, k + 1))
    rows, squares = np.arange(len(found)), np.zeros(found.shape, np.float32)
    for axis in centres:
        squares += (axis.take(found) - axis[:, None]) ** 2
    squares[(found == rows[:, None]) | (found < 0)] = np.inf
    spare = squares.argmax(axis=1)  # the centre itself, or else the furthest
    found[squares >= REACH**2] = -1
    found[rows, spare] = found[:, k]
    return found[:, :k].copy()


def _steadied(squares: Floats, n: Floats | Ints, usual: float) -> Floats:
    return ((squares + _USUAL_WEIGHT * usual) / (n + _USUAL_WEIGHT)).astype(np.float32)


def _ellipses(position: Floats, starts: Ints, centres: Floats, sources: Ints) -> tuple[Floats, Floats]:
    """Each group as Student's t distribution with its molecules' covariance."""
    sizes = np.diff(starts)
    dx, dy = position - np.repeat(centres, sizes, axis=1)
    moments = (dx**2, _USUAL_VARIANCE), (dx * dy, 0), (dy**2, _USUAL_VARIANCE)
    xx, xy, yy = (_steadied(np.add.reduceat(v, starts[:-1], dtype=np.float64), sizes, usual) for v, usual in moments)
    across = np.maximum(yy - xy * xy / xx, _steadied(np.zeros(1), sizes, _USUAL_VARIANCE))  # of y, given x
    shapes = np.array([*centres, xy / xx, 1 / (_TAIL * xx), 1 / (_TAIL * across)], np.float32)
    height = np.log(sizes * _USUAL_VARIANCE / np.sqrt(xx * across)).astype(np.float32)
    return height[sources], _distances(starts, sources, position[0], position[1], shapes)


def _distances(starts: Ints, sources: Ints, x: Floats, y: Floats, shapes: Floats) -> Floats:
    squares = vector.sources.squared_distances(starts, sources, x, y, shapes)
    squares += 1  # NumPy's log1p is vectorised for AVX-512 only
    return np.log(squares, out=squares)
