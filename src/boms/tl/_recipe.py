"""The steps of scanpy's usual recipe that clustering, markers and label transfer share. They work on copies."""

import random
from types import ModuleType

import numpy as np
import pandas as pd
from anndata import AnnData
from dask.system import CPU_COUNT
from scipy import sparse

from boms._method.table.connectivities import connectivities
from boms._method.table.markers import rank_sums
from boms._method.table.neighbours import nearest_cells
from boms._optional import require
from boms._types import Floats

MIN_COUNTS = 5
N_TOP_GENES = 2000
N_PCS = 50
N_NEIGHBORS = 15


def scanpy() -> ModuleType:
    """The optional scanpy package."""
    return require("scanpy", extra="analysis")


def totals(counts: sparse.csr_matrix) -> Floats:
    """The sum of each cell's counts."""
    return np.asarray(counts.sum(axis=1, dtype=float)).ravel()


def log_normalised(counts: sparse.csr_matrix, genes: pd.Index, target_sum: float | None = None) -> AnnData:
    """Cells scaled to `target_sum`, by default their median, then log1p."""
    sums = totals(counts)
    target_sum = target_sum or float(np.median(sums[sums > 0]))
    scaled = sparse.csr_matrix(counts, dtype=np.float32, copy=True)
    scaled.data = np.log1p(scaled.data * target_sum / np.repeat(sums, np.diff(scaled.indptr))).astype(np.float32)
    return AnnData(scaled, var=pd.DataFrame(index=genes), uns={"log1p": {"base": None}})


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
    """The graph of nearest cells in the PCA, stored as by scanpy, which counts a cell among its own neighbours."""
    n_neighbors = min(n_neighbors, work.n_obs - 1)
    distances = nearest_cells(work.obsm["X_pca"], n_neighbors - 1, random_state, CPU_COUNT)
    work.obsp["distances"], work.obsp["connectivities"] = distances, connectivities(distances)
    params = {"n_neighbors": n_neighbors, "method": "umap", "random_state": random_state, "metric": "euclidean"}
    keys = {"connectivities_key": "connectivities", "distances_key": "distances"}
    work.uns["neighbors"] = keys | {"params": params | {"use_rep": "X_pca"}}


def leiden(work: AnnData, resolution: float, random_state: int) -> pd.Categorical:
    """Clusters of the graph from the largest down. Scanpy would give igraph each edge twice, and as Python objects."""
    igraph = require("igraph", extra="analysis")
    edges = sparse.triu(work.obsp["connectivities"], 1, "coo")
    graph = igraph.Graph(work.n_obs, np.column_stack([edges.row, edges.col]))
    igraph.set_random_number_generator(random.Random(random_state))
    try:
        found = graph.community_leiden("modularity", edges.data.tolist(), resolution, n_iterations=2).membership
    finally:
        igraph.set_random_number_generator(random)
    number = np.argsort(np.argsort(-np.bincount(found), kind="stable"))
    return pd.Categorical.from_codes(number[found], np.arange(len(number)).astype(str))


def project(values: sparse.csr_matrix, fitted: AnnData) -> Floats:
    """Log-normalised `values` on the principal components of `fitted`, about its mean."""
    components = fitted.varm["PCs"].astype(np.float32)
    return np.asarray(values @ components - np.asarray(fitted.X.mean(axis=0)) @ components, np.float32)


def rank_genes(work: AnnData, groupby: str) -> bool:
    """Wilcoxon test of each group of two or more cells against the rest, stored as by scanpy; False for no test."""
    groups = work.obs[groupby].array.remove_unused_categories()
    tested = np.flatnonzero(np.bincount(groups.codes) > 1)
    if len(groups.categories) < 2 or not len(tested):
        return False
    found = rank_sums(work.X, groups.codes)
    order = np.argsort(-found.scores[tested], axis=1, kind="stable")
    columns = {name: np.take_along_axis(values[tested], order, 1) for name, values in vars(found).items()}
    columns |= {name: columns[name].astype(np.float32) for name in ("scores", "logfoldchanges")}
    columns["names"] = work.var_names.to_numpy(object)[order]
    params = {"groupby": groupby, "reference": "rest", "method": "wilcoxon", "use_raw": False, "layer": None}
    work.uns["rank_genes_groups"] = {"params": params | {"corr_method": "benjamini-hochberg"}} | {
        name: pd.DataFrame(values.T, columns=groups.categories[tested], dtype=values.dtype).to_records(index=False)
        for name, values in columns.items()
    }
    return True
