"""Our own steps of clustering, against scanpy's and scikit-learn's."""

import sys

import numpy as np
import pandas as pd
import pytest
import scanpy
from anndata import AnnData
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from boms._method.table import neighbours
from boms._method.table.connectivities import connectivities
from boms.tl import _recipe


def blobs(n):
    rng = np.random.default_rng(0)
    return ((rng.normal(size=(n, 30)) + rng.normal(size=(8, 30))[rng.integers(8, size=n)]) / np.arange(1, 31)) + 100


def test_neighbours_are_exact_in_a_small_table_with_equal_cells():
    points = blobs(500)[np.r_[np.arange(500), np.zeros(20, int)]]
    found = neighbours.nearest_cells(points, 14, 0, 1)
    expected = NearestNeighbors(n_neighbors=14, algorithm="kd_tree").fit(points).kneighbors()[0]
    np.testing.assert_allclose(found.data.reshape(-1, 14), expected, atol=1e-5)
    assert (found.indices.reshape(-1, 14) != np.arange(520)[:, None]).all()


def test_nearly_all_neighbours_are_found_in_a_large_table_whatever_the_threads():
    points = blobs(25_000)
    found, again = (neighbours.nearest_cells(points, 14, 0, n_threads).indices for n_threads in (1, 3))
    np.testing.assert_array_equal(found, again)
    expected = NearestNeighbors(n_neighbors=15).fit(points).kneighbors(points[:500])[1][:, 1:]
    assert (found.reshape(-1, 14)[:500, :, None] == expected[:, None]).any(axis=1).mean() > 0.99


def test_a_cell_whose_nearest_groups_are_too_small_searches_all(monkeypatch):
    monkeypatch.setattr(neighbours, "_SEARCHED", 1)
    monkeypatch.setattr(neighbours, "_FEWEST_COMPARED", 1)
    found = np.sort(neighbours.nearest_cells(blobs(600), 25, 0, 1).indices.reshape(-1, 25))
    assert (np.diff(found) > 0).all()


@pytest.mark.parametrize("n_neighbors", [2, 3, 15, 60])
def test_the_graph_is_scanpys_without_its_compiled_library(n_neighbors, monkeypatch):
    ours, theirs = (AnnData(np.zeros((300, 1)), obsm={"X_pca": blobs(300)}) for _ in range(2))
    scanpy.pp.neighbors(theirs, n_neighbors, use_rep="X_pca", random_state=4)
    monkeypatch.setitem(sys.modules, "umap.umap_", None)
    _recipe.link_neighbors(ours, n_neighbors, 4)
    assert ours.uns == theirs.uns
    for name in ("distances", "connectivities"):
        np.testing.assert_allclose(ours.obsp[name].toarray(), theirs.obsp[name].toarray(), atol=1e-4)


@pytest.mark.parametrize("n_copies", [1, 3, 9, 20])
@pytest.mark.parametrize("scale", [1e-3, 1, 1e4])
def test_equal_cells_are_linked_as_by_umap(n_copies, scale):
    from umap.umap_ import fuzzy_simplicial_set

    points = scale * blobs(200)[np.r_[np.arange(200), np.repeat(np.arange(5), n_copies)]]
    distances, n = neighbours.nearest_cells(points, 14, 0, 1), len(points)
    with_self = {
        "knn_indices": np.column_stack([np.arange(n), distances.indices.reshape(n, 14)]),
        "knn_dists": np.column_stack([np.zeros(n, np.float32), distances.data.reshape(n, 14)]),
    }
    expected = fuzzy_simplicial_set(points, 15, None, None, **with_self)[0]
    np.testing.assert_allclose(connectivities(distances).toarray(), expected.toarray(), atol=1e-4)


@pytest.mark.filterwarnings("ignore")
def test_normalised_counts_and_markers_are_scanpys():
    rng = np.random.default_rng(0)
    group = np.r_[rng.integers(3, size=299), 3]
    counts = sparse.csr_matrix(rng.poisson(rng.gamma(0.5, 2, (4, 25))[group] * (np.arange(25) > 0)).astype(np.float32))
    theirs = AnnData(counts.copy())
    scanpy.pp.normalize_total(theirs)
    scanpy.pp.log1p(theirs)
    ours = _recipe.log_normalised(counts, theirs.var_names)
    np.testing.assert_allclose(ours.X.toarray(), theirs.X.toarray(), rtol=1e-5)

    theirs.X = ours.X.copy()  # rounding would break ties differently
    ours.obs["group"] = theirs.obs["group"] = pd.Categorical(group.astype(str))
    assert _recipe.rank_genes(ours, "group")
    scanpy.tl.rank_genes_groups(theirs, "group", groups=["0", "1", "2"], method="wilcoxon")
    assert ours.uns["rank_genes_groups"]["params"] == theirs.uns["rank_genes_groups"]["params"]
    found, expected = (
        scanpy.get.rank_genes_groups_df(each, None).sort_values(["group", "scores", "names"], ignore_index=True)
        for each in (ours, theirs)
    )
    pd.testing.assert_frame_equal(found, expected, rtol=1e-3, atol=1e-5)
    assert (np.diff(ours.uns["rank_genes_groups"]["scores"]["1"]) <= 0).all()
