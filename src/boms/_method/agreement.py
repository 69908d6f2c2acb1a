"""How far two segmentations agree. Each is an array of cell codes 1..n, one per molecule, with 0 for unassigned."""

import numpy as np
from scipy import sparse

from boms._method.counts import count_matrix
from boms._types import Floats, Ints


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
    size = _sums(table, 1)
    pairs = table.tocoo()
    large = (pairs.row > 0) & (pairs.col > 0) & (size[pairs.row] >= b1) & (_sums(table, 0)[pairs.col] >= b1)
    cell, partner, shared = pairs.row[large], pairs.col[large], pairs.data[large].astype(np.int64)
    by_overlap = np.argsort(-shared, kind="stable")  # a tie goes to the lowest target code
    best = by_overlap[np.unique(cell[by_overlap], return_index=True)[1]]
    cell, partner, shared = cell[best], partner[best], shared[best]
    split = (10 * shared >= 3 * size[cell]) & (10 * shared <= 7 * size[cell])
    split &= np.minimum(shared, size[cell] - shared) >= b2
    cell, partner = cell[split], partner[split]

    number = np.zeros(len(size), np.int32)
    number[cell] = np.arange(1, len(cell) + 1)
    rows = np.flatnonzero(number[source])
    pair = number[source[rows]]
    overlapping = target[rows] == partner[pair - 1]
    occurring = np.bincount(gene) > 0
    inside, outside = (
        count_matrix(pair * part, gene[rows], len(cell), len(occurring)).astype(np.int64)
        for part in (overlapping, ~overlapping)
    )
    return _row_correlations(inside, outside, int(occurring.sum()))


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
