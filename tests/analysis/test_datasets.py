import numpy as np
import pandas as pd
import pytest
import shapely
from spatialdata import read_zarr

import boms
from boms._elements.transforms import to_system


def test_the_seed_decides_the_tissue():
    first, again, other = (boms.datasets.tissue(30, seed=seed) for seed in (1, 1, 2))
    pd.testing.assert_frame_equal(first["transcripts"].compute(), again["transcripts"].compute())
    np.testing.assert_array_equal(first["dapi"], again["dapi"])
    assert not np.array_equal(first["true_table"].obsm["spatial"], other["true_table"].obsm["spatial"])


@pytest.mark.parametrize("n_cells", [1, 2, 60])
def test_points_shapes_and_table_tell_one_story(n_cells):
    sdata = boms.datasets.tissue(n_cells)
    table, molecules = sdata["true_table"], sdata["transcripts"].compute().query("true_cell > 0")
    assert list(table.obs["cell_id"]) == list(sdata["true_cells"].index) == list(range(1, n_cells + 1))
    counts = pd.crosstab(molecules["true_cell"], molecules["gene"].astype(str))
    np.testing.assert_array_equal(table.X.toarray(), counts.reindex(columns=table.var_names, fill_value=0))
    outlines = sdata["true_cells"].geometry.loc[molecules["true_cell"]].to_numpy()
    assert shapely.contains_xy(outlines, molecules["x"], molecules["y"]).all()
    assert list(molecules["true_type"]) == list(table.obs["cell_type"].iloc[molecules["true_cell"] - 1])


def test_the_image_is_bright_at_the_cells_that_show():
    sdata = boms.datasets.tissue(100)
    table = sdata["true_table"]
    to_pixels = np.linalg.inv(to_system(sdata["dapi"], "global"))
    column, row, _ = (to_pixels @ np.c_[table.obsm["spatial"], np.ones(100)].T).astype(int)
    brightness, shows = sdata["dapi"].sel(c="DAPI").to_numpy()[row, column], table.obs["shows_in_image"].to_numpy()
    assert brightness[shows].min() > 1.5 * brightness[~shows].max()


def test_the_reference_is_deeper_and_shares_some_genes():
    table, reference = boms.datasets.tissue(60)["true_table"], boms.datasets.reference(60)
    panel, measured = set(table.var_names), set(reference.var_names)
    assert panel & measured and panel - measured and measured - panel
    assert reference.X.sum() > 5 * table.X.sum()
    assert set(reference.obs["cell_type"]) >= set(table.obs["cell_type"])


def test_the_tissue_can_be_stored(tmp_path):
    sdata = boms.datasets.tissue(10)
    sdata.write(tmp_path / "tissue.zarr")
    assert len(read_zarr(tmp_path / "tissue.zarr")["transcripts"]) == len(sdata["transcripts"])


@pytest.mark.parametrize("bad", [{"n_cells": 0}, {"n_genes": 5}, {"hidden_nuclei": 2}, {"background": np.nan}])
def test_bad_arguments_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        boms.datasets.tissue(**bad)
