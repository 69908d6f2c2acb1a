"""Which of the cells that were found are given cells, and which ones the given cells have missed."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from boms._kernels import vector
from boms._kernels.strips import Strips
from boms._method.nuclei.in_cells import majority, numbering
from boms._types import Bools, Floats, Ints

_LEAST_SHARED = 0.2  # of a found cell's molecules; with less in a given cell, it only touches that
_LEAST_LOOSE = 0.6  # of a found cell's molecules must lie in no given cell, for it to have been missed
_STRIP = 0.25  # bandwidths


@dataclass(frozen=True)
class Merged:
    """The given cells keep their order, and the missed ones follow."""

    kept: Ints  # the indices of the given cells that have molecules or an outline
    missed: Ints  # the indices of the found cells that are added
    of_given: Ints  # for 0 and each given cell, the cell that it has become, or 0
    of_found: Ints  # likewise
    sizes: Ints  # of each cell, before it takes in loose molecules

    @classmethod
    def of(cls, shared: sparse.csr_matrix, has_outline: Bools, min_molecules: int) -> Merged:
        """`shared` counts the molecules of each given cell in each found one. Its first row and column are for none."""
        (n_given, n_found), pairs = np.subtract(shared.shape, 1), shared.tocoo()
        held = sparse.coo_matrix((pairs.data * (pairs.row > 0), (pairs.row, pairs.col)), shared.shape)
        host = majority(held)  # the found cell that holds most of each given one
        main = np.r_[0, majority(held.T)[1:]]  # the given cell that overlaps each found one most
        size, loose, in_main = (
            np.bincount(pairs.col, pairs.data * chosen, n_found + 1)
            for chosen in (True, pairs.row == 0, pairs.row == main[pairs.col])
        )
        # One that holds two given cells cannot say whose its loose molecules are.
        is_same = (host[main] == np.arange(n_found + 1)) & (np.bincount(host, minlength=n_found + 1) == 1)
        is_same &= (main > 0) & (in_main >= _LEAST_SHARED * size)
        missed = np.flatnonzero((~is_same & (loose >= np.maximum(_LEAST_LOOSE * size, min_molecules)))[1:])
        given_size = np.bincount(pairs.row, pairs.data, n_given + 1)[1:]
        kept = np.flatnonzero((given_size > 0) | has_outline)
        of_given, added = numbering(kept, n_given), numbering(missed, n_found)
        of_found = np.where(added > 0, added + len(kept), of_given.take(main) * is_same)
        return cls(kept, missed, of_given, of_found, np.r_[given_size[kept], loose[1:][missed]].astype(np.int64))

    def offers(self, found: Ints, confidence: Floats | None) -> Ints:
        """The given cell that each molecule of the cells `found` may join if it is loose, or 0."""
        offer = np.where(self.of_found <= len(self.kept), self.of_found, 0).take(found)
        return offer if confidence is None else offer * (confidence > 0.5)

    def cells(self, given: Ints, found: Ints, taken: Ints) -> Ints:
        """Each molecule's cell in the end. `taken` is the offer that it took, or 0."""
        cell, added = self.of_given.take(given), self.of_found.take(found)
        return np.where(cell > 0, cell, np.where(added > len(self.kept), added, taken))

    def agrees(self, cell: Ints, found: Ints) -> Bools:
        """Whether each molecule has ended where the method put it."""
        return (cell == self.of_found.take(found)) & ((cell > 0) == (found > 0))


def nearest_cell(asked: Floats, members: Floats, cell: Ints) -> Ints:
    """For each position `asked`, the `cell` of the nearest of `members`, or 0. The order of rows breaks no tie."""
    nearest = np.zeros(asked.shape[1], np.int32)
    if len(nearest) and len(cell):
        queries, strips = Strips(asked, _STRIP), Strips(members, _STRIP, cell)
        nearest[queries.order] = cell.take(strips.order.take(vector.neighbours.nearest(queries, strips, 1)[:, 0]))
    return nearest
