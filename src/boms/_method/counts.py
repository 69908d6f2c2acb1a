"""The cell-by-gene matrix, and other tables of counts."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from boms._types import Ints


def count_matrix(cell: Ints, gene: Ints, n_cells: int, n_genes: int) -> sparse.csr_matrix:
    """Cross-tabulate cell codes 1..n against gene codes; cell 0 and gene -1 are left out."""
    counted = (cell > 0) & (gene >= 0)
    keys = (cell[counted].astype(np.int64) - 1) * n_genes + gene[counted]
    if n_cells * n_genes < 2**31:
        keys = keys.astype(np.int32)  # sorts twice as fast
    keys, counts = np.unique(keys, return_counts=True)
    starts = np.searchsorted(keys, np.arange(n_cells + 1) * n_genes)
    return sparse.csr_matrix((counts.astype(np.int32), keys % max(n_genes, 1), starts), shape=(n_cells, n_genes))


def matching(wanted: Ints | pd.Index, present: Ints | pd.Index) -> sparse.csr_array:
    """A matrix with 1 where an entry of `wanted` equals one of `present`. Either may have repeats."""
    pairs = pd.DataFrame({"key": np.asarray(wanted)}).reset_index()
    pairs = pairs.merge(pd.DataFrame({"key": np.asarray(present)}).reset_index(), on="key")
    places = pairs["index_x"].to_numpy(np.int32), pairs["index_y"].to_numpy(np.int32)
    return sparse.csr_array((np.ones(len(pairs), np.int32), places), shape=(len(wanted), len(present)))


def added(total: NDArray[Any], more: NDArray[Any]) -> NDArray[Any]:
    """The sum of two tallies by code, of which one may know of more codes. The longer is changed."""
    longer, shorter = (total, more) if len(total) >= len(more) else (more, total)
    longer[: len(shorter)] += shorter
    return longer


class Crosstab:
    """How often each pair of numbers occurs, over batches in which ever higher numbers turn up."""

    def __init__(self) -> None:
        self._sums: list[sparse.csr_matrix] = []  # each at most half as full as the one before, so adding stays cheap

    def add(self, rows: Ints, columns: Ints) -> None:
        shape = int(rows.max(initial=0)) + 1, int(columns.max(initial=0)) + 1
        self._sums.append(count_matrix(rows + 1, columns, *shape))
        while len(self._sums) > 1 and 2 * self._sums[-1].nnz > self._sums[-2].nnz:
            self._add_last()

    def _add_last(self) -> None:
        last = self._sums.pop()
        shape = np.maximum(last.shape, self._sums[-1].shape)
        for each in (last, self._sums[-1]):
            each.resize(shape)
        self._sums[-1] = self._sums[-1] + last

    def whole(self, shape: tuple[int, int]) -> sparse.csr_matrix:
        """The sums, with number i in row or column i. Only once."""
        while len(self._sums) > 1:
            self._add_last()
        table = self._sums.pop() if self._sums else sparse.csr_matrix(shape, dtype=np.int32)
        table.resize(shape)
        return table

    def take(self, rows: Ints, columns: Ints, shape: tuple[int, int]) -> sparse.csr_matrix:
        """The sums, with number i counted in row `rows[i]` or column `columns[i]`, or nowhere for -1. Only once."""
        table = sparse.csr_matrix(matching(np.arange(shape[0]), rows)) @ self.whole((len(rows), len(columns)))
        table = table @ sparse.csr_matrix(matching(columns, np.arange(shape[1])))
        table.sort_indices()
        return table
