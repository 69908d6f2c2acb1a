"""Clustering, markers and label transfer."""

import sys

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata import AnnData
from scipy import sparse
from sklearn.metrics import adjusted_rand_score
from spatialdata import read_zarr

import boms
from boms.datasets._simulation import MARKERS
from boms.tl._cell_types import cells_per_type, joint_umap


@pytest.fixture
def sdata():
    return boms.datasets.tissue(300)


@pytest.fixture
def table(sdata):
    return sdata["true_table"]


@pytest.fixture
def reference():
    return boms.datasets.reference(300)


def share_right(table, reference, **options):
    result = boms.tl.transfer_labels(table, reference, key_added="found", copy=True, **options)
    return (result.obs["found"].astype(str) == result.obs["cell_type"].astype(str)).mean()


def test_clusters_are_the_types_and_the_table_stays_whole(sdata, tmp_path):
    before = sdata["true_table"].copy()
    assert boms.tl.cluster(sdata, min_counts=90, resolution=0.5) is None
    sdata.write(tmp_path / "s.zarr")
    table = read_zarr(tmp_path / "s.zarr")["true_table"]

    assert table.X.dtype == before.X.dtype and (table.X != before.X).nnz == 0
    assert table.uns["spatialdata_attrs"] == before.uns["spatialdata_attrs"]
    small = np.asarray(before.X.sum(axis=1)).ravel() < 90
    assert small.any() and list(table.obs["leiden"] == "filtered") == list(small)
    clustered = table.obs[~small]
    assert adjusted_rand_score(clustered["leiden"], clustered["cell_type"]) > 0.95
    for group, cells in clustered.groupby("leiden", observed=True):
        assert sc.get.rank_genes_groups_df(table, group)["names"][0] in MARKERS[cells["cell_type"].mode()[0]]

    pca, types = table.obsm["X_pca"], table.obs["cell_type"].to_numpy()
    nearest = np.linalg.norm(pca[small, None] - pca[~small], axis=2).argmin(axis=1)
    assert (types[small] == types[~small][nearest]).mean() > 0.9
    first, second = table.obsp["connectivities"].nonzero()
    assert not small[first].any() and (types[first] == types[second]).mean() > 0.95


def test_only_the_preset_has_an_upper_limit(reference):
    assert "filtered" not in set(boms.tl.cluster(reference, copy=True).obs["leiden"])
    with pytest.raises(ValueError, match="from 10 to 900 counts"):
        boms.tl.cluster(reference[reference.X.sum(axis=1) > 900], preset="paper")
    paper = boms.tl.cluster(reference, preset="paper", max_counts=3000, key_added="paper", copy=True)
    assert paper.var["highly_variable"].sum() == 200
    assert paper.uns["paper"]["params"]["target_sum"] == 1e6
    assert "rank_genes_paper" in paper.uns
    assert list(reference.obs) == ["cell_type"]


@pytest.mark.parametrize(("n_cells", "genes"), [(300, ["EPCAM", "CD3E"]), (8, slice(None))])
def test_tiny_tables_are_clustered(table, n_cells, genes):
    assert "0" in set(boms.tl.cluster(table[:n_cells, genes], copy=True).obs["leiden"])


@pytest.mark.parametrize(
    "bad",
    [{"preset": "x"}, {"resolution": 0}, {"n_pcs": 0}, {"key_added": "region"}, {"key_added": "a/b"}, {"layer": "x"}],
)
def test_bad_clustering_arguments_are_named(table, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        boms.tl.cluster(table, **bad)


def test_normalised_values_are_not_taken_for_counts(table):
    table.layers["counts"], table.X = table.X, table.X.log1p()
    with pytest.raises(ValueError, match="layer"):
        boms.tl.cluster(table)
    assert boms.tl.cluster(table, layer="counts", copy=True).obs["leiden"].nunique() >= 6


def test_several_tables_need_a_name(sdata):
    boms.tl.aggregate(sdata, "true_cells", key_added="second")
    with pytest.raises(ValueError, match=r"true_table.*second.*table_key"):
        boms.tl.cluster(sdata)


def test_a_missing_extra_gives_the_install_command(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "scanpy", None)
    with pytest.raises(ImportError, match=r"pip install .*\[analysis\]"):
        boms.tl.cluster(table)


def test_marker_overlap_by_hand():
    def two_groups(first, second):
        counts = np.ones((20, 6), int)
        counts[:10, first], counts[10:, second] = 9, 9
        obs = pd.DataFrame({"leiden": ["0"] * 10 + ["1"] * 10}, index=map(str, range(20)))
        return AnnData(sparse.csr_matrix(counts), obs=obs, var=pd.DataFrame(index=list("abcdef")))

    result = boms.tl.marker_overlap(two_groups([0, 1], [2, 3]), two_groups([2, 3], [1, 4])[:, ::-1], n_genes=2)
    assert result.to_dict("index") == {"0": {"0": 0, "1": 1 / 3}, "1": {"0": 1, "1": 0}}


def test_the_same_types_have_the_same_markers_in_other_tissue(table):
    other = boms.datasets.tissue(300, seed=1)["true_table"]
    other.obs["cell_type"] = other.obs["cell_type"].cat.add_categories(["filtered", "lonely"])
    other.obs.loc[["1", "2", "3"], "cell_type"] = ["filtered", "filtered", "lonely"]
    result = boms.tl.marker_overlap(table, other, groupby="cell_type")
    assert list(result.index) == list(result.columns) == list(MARKERS)
    assert np.diag(result).min() > 0.6 > result.to_numpy()[~np.eye(6, dtype=bool)].max()
    with pytest.raises(ValueError, match=r"boms\.tl\.cluster"):
        boms.tl.marker_overlap(table, other)


def test_transfer_changes_only_one_column(table, reference):
    counts, untouched = table.X.copy(), reference.copy()
    truth = table.obs.pop("cell_type")
    boms.tl.transfer_labels(table, reference, min_counts=80)
    small = np.asarray(table[:, table.var_names.isin(reference.var_names)].X.sum(axis=1)).ravel() < 80
    assert small.any() and list(table.obs["cell_type"] == "filtered") == list(small)
    assert (table.obs["cell_type"].astype(str) == truth.astype(str))[~small].mean() > 0.98
    assert (counts != table.X).nnz == 0 and (reference.X != untouched.X).nnz == 0
    assert not reference.obsm and not reference.uns


def test_a_sample_of_one_type_keeps_it(table, reference):
    assert share_right(table[table.obs["cell_type"] == "T cell"], reference) > 0.98


def test_shallow_cells_of_a_wide_panel_keep_their_type():
    def cells(n, depth, seed):
        return boms.datasets.tissue(n, seed=seed, n_genes=5000, molecules_per_cell=depth, background=0)["true_table"]

    assert share_right(cells(200, 250, 0), cells(200, 600, 1)) > 0.95


@pytest.mark.parametrize("form", ["logged", "scaled", "lower case", "symbols", "partly labelled"])
def test_references_as_people_keep_them(table, reference, form):
    options = {}
    if form in ("logged", "scaled"):
        sc.pp.normalize_total(reference, target_sum=1e4)
        sc.pp.log1p(reference)
    if form == "scaled":
        reference.raw = reference.copy()
        reference.X = sc.pp.scale(reference.X.toarray())
    if form == "lower case":
        reference.var_names = reference.var_names.str.capitalize()
    if form == "symbols":
        reference.var["symbol"] = [reference.var_names[1], *reference.var_names[1:]]
        reference.var_names = [f"ENSG{i}" for i in range(reference.n_vars)]
        options = {"gene_symbols": "symbol"}
    if form == "partly labelled":
        reference.obs.loc[::2, "cell_type"] = np.nan
    assert share_right(table, reference, **options) > 0.98


def test_no_shared_genes_is_an_error(table, reference):
    reference.var_names = "other_" + reference.var_names
    for call in (
        lambda: boms.tl.transfer_labels(table, reference),
        lambda: boms.tl.marker_overlap(table, reference, groupby="cell_type"),
        lambda: joint_umap({"a": table, "b": reference}),
    ):
        with pytest.raises(ValueError, match="no shared genes"):
            call()


def test_cells_per_type_counts_a_missing_type_as_zero():
    def labelled(*types):
        return AnnData(obs=pd.DataFrame({"cell_type": types}, index=map(str, range(len(types)))))

    result = cells_per_type({"one": labelled("B", "T", "T"), "two": labelled("T", "filtered", None)})
    assert result.to_dict() == {"one": {"B": 1, "T": 2}, "two": {"B": 0, "T": 1}}


def test_umaps_group_cells_by_type(sdata):
    boms.tl.aggregate(sdata, "true_cells", key_added="outlined").obs["cell_type"] = sdata["true_table"].obs["cell_type"]
    joint = joint_umap(sdata, n_epochs=50)
    assert joint.obs["method"].value_counts().to_dict() == {"true_table": 300, "outlined": 300}
    assert joint.obs_names.is_unique
    alone = boms.tl.cluster(sdata, "outlined", min_counts=90, umap=True, copy=True)
    assert list(np.isnan(alone.obsm["X_umap"][:, 0])) == list(alone.obs["leiden"] == "filtered")
    for cells in (joint, alone[alone.obs["leiden"] != "filtered"]):
        xy, types = cells.obsm["X_umap"], cells.obs["cell_type"].to_numpy()
        fifth_nearest = np.linalg.norm(xy[:, None] - xy, axis=2).argsort(axis=1)[:, 5]
        assert (types == types[fifth_nearest]).mean() > 0.95


@pytest.mark.slow
def test_ingest_agrees_with_the_exact_search_where_types_touch(table, reference):
    table = table[:, table.var_names.str.startswith("GENE")]
    reference.X = sparse.csr_matrix(np.random.default_rng(0).binomial(reference.X.toarray(), 0.1))
    exact, ingested = (boms.tl.transfer_labels(table, reference, method=m, copy=True) for m in ("exact", "ingest"))
    assert (exact.obs["cell_type"].astype(str) == ingested.obs["cell_type"].astype(str)).mean() > 0.95
