"""The results of `segment`, in the packages that take them further."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import shapely
import spatialdata
import spatialdata_plot  # noqa: F401  (registers `sdata.pl`)
import squidpy as sq

import boms
from boms._elements.points.columns import read_columns
from boms.datasets._simulation import MARKERS


@pytest.fixture(scope="module")
def typed():
    sdata = boms.datasets.tissue(seed=3)
    boms.tl.segment(sdata)
    boms.tl.transfer_labels(sdata, boms.datasets.reference())
    return sdata


@pytest.fixture(scope="module", params=["in memory", "stored"])
def sdata(request, typed, tmp_path_factory):
    if request.param == "in memory":
        return typed
    path = tmp_path_factory.mktemp("scverse") / "tissue.zarr"
    typed.write(path, update_sdata_path=False)
    return spatialdata.read_zarr(path)


def test_matched_cells_get_their_true_type(typed):
    labels = read_columns(typed["transcripts"], ["true_cell", "boms_cell", "true_type"])
    pairs = labels.value_counts().rename("shared").reset_index().query("true_cell > 0 and boms_cell > 0")
    sizes = sum(pairs[column].map(labels[column].value_counts()) for column in ("true_cell", "boms_cell"))
    matched = pairs[pairs["shared"] > sizes / 3]  # intersection over union above a half
    found = typed["boms_table"].obs.set_index("cell_id").loc[matched["boms_cell"], "cell_type"]
    assert len(matched) > 300
    assert (found.to_numpy(str) == matched["true_type"].to_numpy(str)).mean() >= 0.95


def test_aggregating_a_run_gives_its_own_table(sdata):
    table, again = sdata["boms_table"], boms.tl.aggregate(sdata, "boms")
    pd.testing.assert_frame_equal(again.to_df(), table.to_df(), check_index_type=False, check_column_type=False)
    assert again.uns["spatialdata_attrs"]["region"] == "boms_boundaries"
    with pytest.raises(ValueError, match="key_added"):
        boms.tl.aggregate(sdata, "boms", key_added="boms_table", overwrite=True)


def test_every_form_of_a_run_compares_alike(sdata):
    result = boms.tl.compare(sdata, ["boms", "boms_cell", "boms_boundaries", "boms_labels", "true_cell"])
    assert result.loc["boms_cell", "nmi"] == pytest.approx(1)
    assert result["f1"].min() > 0.85
    assert result.loc["boms", "n_cells"] == sdata["boms_table"].n_obs


def test_cells_are_purer_than_squares(typed):
    corners = np.mgrid[0:300:12, 0:300:12].reshape(2, -1)
    squares = typed["true_cells"].iloc[:0].reindex(range(corners.shape[1]))
    squares["geometry"] = shapely.box(*corners, *corners + 12)
    squared = spatialdata.SpatialData(points=dict(typed.points), shapes={"squares": squares})
    assert boms.metrics.mecr(typed["boms_table"], MARKERS) < boms.metrics.mecr(
        boms.tl.aggregate(squared, "squares"), MARKERS
    )


def test_squidpy_finds_the_patches(sdata):
    linked = spatialdata.SpatialData(
        shapes={"boms_boundaries": sdata["boms_boundaries"]}, tables={"table": sdata["boms_table"].copy()}
    )
    table = linked["table"]
    centres = table.obsm["spatial"].copy()
    sq.gr.spatial_neighbors_knn(
        linked, n_neighs=6, elements_to_coordinate_systems={"boms_boundaries": "global"}, table_key="table"
    )
    first, second = table.obsp["spatial_connectivities"].nonzero()
    assert np.median(np.linalg.norm(centres[first] - centres[second], axis=1)) < 20

    sq.gr.nhood_enrichment(table, "cell_type", n_perms=50, seed=0, show_progress_bar=False)
    real = table.obs["cell_type"].cat.categories.isin(MARKERS)
    assert np.diag(table.uns["cell_type_nhood_enrichment"]["zscore"])[real].min() > 2

    sq.gr.co_occurrence(table, "cell_type", interval=np.array([0.0, 20, 200]))
    near, far = np.diagonal(table.uns["cell_type_co_occurrence"]["occ"])[:, real]
    assert (near > far).all()


def test_squidpy_takes_clusters_with_filtered_cells(typed):
    table = boms.tl.cluster(typed, min_counts=100, copy=True)
    sq.gr.spatial_neighbors_knn(table, n_neighs=6)
    counts = sq.gr.nhood_enrichment(table, "leiden", n_perms=5, seed=0, show_progress_bar=False, copy=True)[1]
    assert table.obs["leiden"].cat.categories[-1] == "filtered"
    np.testing.assert_array_equal(counts.sum(axis=1), 6 * table.obs["leiden"].value_counts(sort=False))


def test_spatialdata_plot_colours_each_cell_by_its_type(sdata):
    table = sdata["boms_table"]
    palette = dict(zip(MARKERS, ["#ff0000", "#00ff00", "#0000ff", "#ffff00", "#ff00ff", "#00ffff"], strict=True))
    figure, ax = plt.subplots(figsize=(8, 8))
    sdata.pl.render_images("dapi").pl.render_labels("boms_labels", fill_alpha=0.2).pl.render_shapes(
        "boms_boundaries", color="cell_type", groups=list(palette), palette=list(palette.values()), fill_alpha=1
    ).pl.show(ax=ax)
    figure.canvas.draw()
    picture = np.asarray(figure.canvas.buffer_rgba())[::-1]
    plt.close(figure)
    column, row = ax.transData.transform(table.obsm["spatial"]).astype(int).T
    drawn = ["#" + bytes(pixel[:3]).hex() for pixel in picture[row, column]]
    assert (table.obs["cell_type"].astype(str).map(palette) == drawn).mean() > 0.95


def test_a_bounding_box_keeps_the_elements_in_step(sdata):
    crop = spatialdata.bounding_box_query(sdata, ("x", "y"), [50, 60], [150, 140], "global")
    expected = sdata["boms_boundaries"].index[sdata["boms_boundaries"].intersects(shapely.box(50, 60, 150, 140))]
    table = crop["boms_table"]
    assert sorted(crop["boms_boundaries"].index) == sorted(table.obs["cell_id"]) == sorted(expected)
    assert (table.X != sdata["boms_table"][table.obs_names].X).nnz == 0

    columns = ["x", "y", "boms_cell"]
    inside = read_columns(sdata["transcripts"], columns).query("50 < x < 150 and 60 < y < 140")
    np.testing.assert_array_equal(read_columns(crop["transcripts"], columns), inside)
    assert boms.tl.compare(crop, ["boms", "boms_labels"]).loc["boms_labels", "f1"] > 0.85


def test_spatialdata_aggregate_counts_what_lies_in_the_outlines(sdata):
    theirs = sdata.aggregate(values="transcripts", by="boms_boundaries", value_key="gene", agg_func="count")["table"]
    ours = boms.tl.aggregate(sdata, "boms_boundaries")
    assert list(theirs.obs["instance_id"]) == list(ours.obs["cell_id"]) == list(sdata["boms_table"].obs["cell_id"])
    counts = theirs[:, ours.var_names].X
    assert abs(counts - ours.X).sum() < 0.03 * ours.X.sum()  # it counts a molecule in two outlines twice
    assert np.corrcoef(counts.toarray().ravel(), sdata["boms_table"].X.toarray().ravel())[0, 1] > 0.95
