"""How far two segmentations agree. Each is an array of cell codes 1..n, one per molecule, with 0 for unassigned."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from boms._method.counts import count_matrix
from boms._types import Floats, Ints

_PARTS_AT_ONCE = 20_000


def contingency(a: Ints, b: Ints) -> sparse.csr_matrix:
    """Molecules per pair of codes; row and column 0 hold the unassigned."""
    return count_matrix(a + 1, b, int(a.max()) + 1, int(b.max()) + 1)


def normalised_mutual_information(table: sparse.csr_matrix) -> float:
    joint = _entropy(table.data)
    if joint == 0:
        return 1.0  # one class each, so the same partition
    return float(np.clip((_entropy(_sums(table, 0)) + _entropy(_sums(table, 1)) - joint) / joint, 0, 1))


def matched_f1(table: sparse.csr_matrix, min_molecules: int, min_iou: float, complete: bool) -> float | None:
    """F1 of the columns' cells against the rows'; None if neither has a cell large enough."""
    true_size, found_size = _sums(table, 1)[1:], _sums(table if complete else table[1:], 0)[1:]
    true, found = true_size >= max(min_molecules, 1), found_size >= max(min_molecules, 1)
    pairs = table[1:, 1:].tocoo()
    iou = pairs.data / (true_size[pairs.row] + found_size[pairs.col] - pairs.data)
    matched = (iou > min_iou) & true[pairs.row] & found[pairs.col]
    n_cells = true.sum() + found.sum()
    return float(2 * matched.sum() / n_cells) if n_cells else None


def split_correlations(table: sparse.csr_matrix, source: Ints, target: Ints, gene: Ints, b1: int, b2: int) -> Floats:
    """For source cells that a target cell splits, Pearson's r between the two parts' counts of the occurring genes."""
    splits, occurring = Splits.of(table, b1, b2), np.bincount(gene) > 0
    rows, part = splits.parts(source, target)
    return splits.correlations(count_matrix(part + 1, gene[rows], splits.n_parts, len(occurring)), int(occurring.sum()))


@dataclass(frozen=True)
class Splits:
    """The source cells that a target cell cuts in two. Parts 2i and 2i + 1 lie inside and outside that cell."""

    number: Ints  # of each source cell: i + 1, or 0 if it is not split
    partner: Ints

    @classmethod
    def of(cls, table: sparse.csr_matrix, b1: int, b2: int) -> Splits:
        cell, partner = _split_cells(table, b1, b2)
        number = np.zeros(table.shape[0], np.int32)
        number[cell] = np.arange(1, len(cell) + 1)
        return cls(number, partner)

    @property
    def n_parts(self) -> int:
        return 2 * len(self.partner)

    def parts(self, source: Ints, target: Ints) -> tuple[Ints, Ints]:
        """The molecules of the split cells, and the part of each."""
        rows = np.flatnonzero(self.number.take(source))
        pair = self.number.take(source.take(rows)) - 1
        return rows, 2 * pair + (target.take(rows) != self.partner.take(pair))

    def correlations(self, counts: sparse.csr_matrix, n_genes: int) -> Floats:
        """From each part's counts, over the `n_genes` that occur anywhere."""
        starts = range(0, self.n_parts, _PARTS_AT_ONCE)
        blocks = (counts[start : start + _PARTS_AT_ONCE].astype(np.int64) for start in starts)
        return np.concatenate([np.zeros(0), *(_row_correlations(each[::2], each[1::2], n_genes) for each in blocks)])


def _split_cells(table: sparse.csr_matrix, b1: int, b2: int) -> tuple[Ints, Ints]:
    size = _sums(table, 1)
    pairs = table.tocoo()
    large = (pairs.row > 0) & (pairs.col > 0) & (size[pairs.row] >= b1) & (_sums(table, 0)[pairs.col] >= b1)
    cell, partner, shared = pairs.row[large], pairs.col[large], pairs.data[large].astype(np.int64)
    by_overlap = np.argsort(-shared, kind="stable")  # a tie goes to the lowest target code
    best = by_overlap[np.unique(cell[by_overlap], return_index=True)[1]]
    cell, partner, shared = cell[best], partner[best], shared[best]
    split = (10 * shared >= 3 * size[cell]) & (10 * shared <= 7 * size[cell])
    split &= np.minimum(shared, size[cell] - shared) >= b2
    return cell[split], partner[split]


def _row_correlations(a: sparse.csr_matrix, b: sparse.csr_matrix, n_genes: int) -> Floats:
    """Rows in which either side is constant have no correlation, and are left out."""

    def covariance(u: sparse.csr_matrix, v: sparse.csr_matrix) -> Floats:
        return (n_genes * _sums(u.multiply(v), 1) - _sums(u, 1) * _sums(v, 1)).astype(float)

    scale = np.sqrt(covariance(a, a) * covariance(b, b))
    return np.clip(covariance(a, b)[scale > 0] / scale[scale > 0], -1, 1)


def _sums(table: sparse.csr_matrix, axis: int) -> Ints:
    return np.asarray(table.sum(axis, dtype=np.int64)).ravel()


def _entropy(counts: Ints) -> float:
    share = counts[counts > 0] / counts.sum()
    return float(-share @ np.log(share))
