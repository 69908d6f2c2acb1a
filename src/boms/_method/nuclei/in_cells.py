"""Nuclei as a result: each with its outline, its cell and its molecules."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from boms._method.counts import count_matrix
from boms._types import Ints, Objects


@dataclass(frozen=True)
class CellNuclei:
    """Nucleus `i` has the id `i + 1`."""

    polygons: Objects
    cell: Ints  # of each nucleus, 0 for none
    of_molecule: Ints  # 0 outside every nucleus

    @classmethod
    def none(cls, n_molecules: int) -> CellNuclei:
        return cls(np.zeros(0, object), np.zeros(0, np.int32), np.zeros(n_molecules, np.int32))

    @classmethod
    def by_majority(cls, polygons: Objects, of_molecule: Ints, cell: Ints) -> CellNuclei:
        """Each nucleus goes to the cell that has more than half of its molecules."""
        shared = count_matrix(of_molecule, cell, len(polygons), int(cell.max(initial=0)) + 1)
        return cls(polygons, majority(shared), of_molecule)

    def take(self, rows: Ints) -> CellNuclei:
        """For some of the molecules."""
        return replace(self, of_molecule=self.of_molecule.take(rows))

    def among(self, rows: Ints, n_molecules: int) -> CellNuclei:
        """For a larger set of molecules, in which the present ones are at `rows`."""
        of_molecule = np.zeros(n_molecules, np.int32)
        of_molecule[rows] = self.of_molecule
        return replace(self, of_molecule=of_molecule)

    def of_cells(self, number: Ints) -> CellNuclei:
        """With each cell's new `number`, in its order, and without the nuclei of the cells that get 0."""
        cell = number.take(self.cell)
        kept = np.argsort(cell, kind="stable")[np.count_nonzero(cell == 0) :]
        return CellNuclei(self.polygons[kept], cell[kept], numbering(kept, len(cell)).take(self.of_molecule))


def numbering(kept: Ints, n: int) -> Ints:
    """For 0 and each of the ids 1..n: its new id, counted along the indices `kept`; or 0."""
    number = np.zeros(n + 1, np.int32)
    number[kept + 1] = np.arange(1, len(kept) + 1)
    return number


def majority(shared: sparse.spmatrix) -> Ints:
    """For each row of a table of counts: the column that has more than half of its sum, or 0."""
    pairs, winner = shared.tocoo(), np.zeros(shared.shape[0], np.int32)
    is_most = 2 * pairs.data > np.bincount(pairs.row, pairs.data)[pairs.row]
    winner[pairs.row[is_most]] = pairs.col[is_most]
    return winner
