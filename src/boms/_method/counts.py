"""The cell-by-gene matrix."""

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
