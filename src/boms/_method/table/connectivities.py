"""The strength of the links between near cells, as UMAP defines it (McInnes, Healy and Melville 2018, section 3.1).

Scanpy would import umap-learn for this, whose first use compiles for longer than all of clustering takes.
"""

import numpy as np
from scipy import sparse

from boms._types import Floats

_NARROWEST = 1e-3  # width of a cell's kernel, in mean distances of its neighbours
_HALVINGS = 20


def connectivities(distances: sparse.csr_matrix) -> sparse.csr_matrix:
    """Symmetric weights from 0 to 1, for the rows that `nearest_cells` gives."""
    weights = _directed_weights(distances.data.reshape(distances.shape[0], -1))
    directed = sparse.csr_matrix((weights.ravel(), distances.indices, distances.indptr), distances.shape, copy=True)
    directed.sort_indices()
    return directed + directed.T - directed.multiply(directed.T)


def _directed_weights(distances: Floats) -> Floats:
    """Weights that fall off beyond the nearest unequal cell, and sum to log2 of the neighbourhood's size."""
    size = distances.shape[1] + 1  # with the cell itself
    nearest = np.where(distances > 0, distances, np.inf).min(axis=1)
    mean = np.maximum(distances.sum(axis=1) / size, np.finfo(np.float32).tiny)
    beyond = np.ascontiguousarray(np.maximum(distances.T - nearest, 0) / mean, np.float32)

    # None lies `size` mean distances off, so the weights sum to enough at twice that width.
    low, step = np.full(len(mean), _NARROWEST, np.float32), 2 * size / _NARROWEST
    for _ in range(_HALVINGS):
        step **= 0.5
        wider = low * step
        low = np.where(np.exp(beyond / -wider).sum(axis=0) < np.log2(size), wider, low)
    return np.exp(beyond / -low).T
