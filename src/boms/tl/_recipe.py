"""The scanpy steps that clustering, markers and label transfer share. They work on copies."""

import warnings
from types import ModuleType

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from boms._optional import require
from boms._types import Floats

MIN_COUNTS = 5
N_TOP_GENES = 2000
N_PCS = 50
N_NEIGHBORS = 15
# Up to here, comparing all pairs of cells is quicker than setting up the approximate search.
_MOST_CELLS_FOR_EXACT_GRAPH = 75_000


def scanpy() -> ModuleType:
    """The optional scanpy package."""
    return require("scanpy", extra="analysis")


def totals(counts: sparse.csr_matrix) -> Floats:
    """The sum of each cell's counts."""
    return np.asarray(counts.sum(axis=1, dtype=float)).ravel()


def log_normalised(counts: sparse.csr_matrix, genes: pd.Index, target_sum: float | None = None) -> AnnData:
    """Cells scaled to `target_sum`, by default their median, then log1p."""
    work = AnnData(counts.copy(), var=pd.DataFrame(index=genes))
    scanpy().pp.normalize_total(work, target_sum=target_sum)
    scanpy().pp.log1p(work)
    return work


def fit_pca(work: AnnData, n_top_genes: int | None, n_pcs: int, random_state: int) -> None:
    """PCA of the variable genes, with as many components as the table's size allows."""
    if n_top_genes is not None and n_top_genes < work.n_vars:
        scanpy().pp.highly_variable_genes(work, n_top_genes=n_top_genes)
    else:
        work.var["highly_variable"] = True
    n_genes = int(work.var["highly_variable"].sum())
    if work.n_obs < 3 or n_genes < 2:
        raise ValueError(f"PCA needs 3 cells and 2 genes; there are {work.n_obs} cells and {n_genes} usable genes.")
    if (work.X.max(axis=0) != work.X.min(axis=0)).nnz == 0:
        raise ValueError("All cells have the same expression profile, so there is nothing to tell apart.")
    scanpy().pp.pca(work, n_comps=min(n_pcs, n_genes - 1, work.n_obs - 1), random_state=random_state)


def link_neighbors(work: AnnData, n_neighbors: int, random_state: int) -> None:
    """The graph of nearest cells in the PCA."""
    transformer = "sklearn" if work.n_obs <= _MOST_CELLS_FOR_EXACT_GRAPH else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sparse.SparseEfficiencyWarning)  # small cells often have identical counts
        scanpy().pp.neighbors(
            work, min(n_neighbors, work.n_obs - 1), use_rep="X_pca", transformer=transformer, random_state=random_state
        )


def project(values: sparse.csr_matrix, fitted: AnnData) -> Floats:
    """Log-normalised `values` on the principal components of `fitted`, about its mean."""
    components = fitted.varm["PCs"].astype(np.float32)
    return np.asarray(values @ components - np.asarray(fitted.X.mean(axis=0)) @ components, np.float32)


def rank_genes(work: AnnData, groupby: str) -> bool:
    """Wilcoxon test of each group of two or more cells against the rest; False if there is no such contrast."""
    sizes = work.obs[groupby].value_counts(sort=False)
    groups = list(sizes.index[sizes > 1])
    if len(sizes) < 2 or not groups:
        return False
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.PerformanceWarning)  # five for every group past the twentieth
        scanpy().tl.rank_genes_groups(work, groupby, groups=groups, method="wilcoxon")
    return True
