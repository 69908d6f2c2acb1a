"""Saving and exporting what `segment` really writes."""

import json
from enum import Enum

import numpy as np
import pandas as pd
import pytest
from saving.results import contents
from shared_data import DATA, needs_shared
from spatialdata import read_zarr

import boms
from boms._elements.points.columns import read_columns, with_columns


def test_segment_save_export_and_again(tmp_path, caplog):
    store = tmp_path / "tissue.zarr"
    boms.datasets.tissue(30).write(store)
    sdata = boms.io.read(store)
    before = contents(sdata)
    boms.tl.segment(sdata)
    expected = contents(sdata)
    boms.io.save(sdata)
    assert contents(store) == expected

    boms.io.export(read_zarr(store), tmp_path / "cells.geojson")
    features = json.loads((tmp_path / "cells.geojson").read_text())["features"]
    assert [int(feature["properties"]["name"]) for feature in features] == list(sdata["boms_boundaries"].index)
    boms.io.export(sdata, tmp_path / "molecules.csv")
    assert pd.read_csv(tmp_path / "molecules.csv")["boms_cell"].tolist() == expected["transcripts", "boms_cell"]
    boms.io.save(sdata)
    assert "Nothing new to save" in caplog.text

    halves = np.where(read_columns(sdata["transcripts"], ["x"])["x"] < 30, "left", "right").astype(object)
    sdata["transcripts"] = with_columns(sdata["transcripts"], {"sample": halves})
    boms.tl.segment(sdata, sample_key="sample", prior=None, refine=False)
    boms.io.save(sdata)
    assert before.items() < contents(store).items()
    assert contents(store) == contents(sdata)
    assert "boms_boundaries" not in read_zarr(store)
    assert "Not saved" not in caplog.text
    with pytest.raises(ValueError, match="outlines of one sample"):
        boms.io.export(sdata, tmp_path / "left.geojson")


def test_a_new_run_does_not_replace_one_that_was_saved_since_the_object_was_read(tmp_path):
    first = boms.datasets.tissue(20)
    boms.tl.segment(first, prior=None, refine=False)
    boms.io.save(first, store := tmp_path / "tissue.zarr")
    second = read_zarr(store)
    for sdata, bandwidth in ((first, 2.5), (second, 6)):
        boms.tl.segment(sdata, prior=None, refine=False, spatial_bandwidth=bandwidth)
    boms.io.save(first)
    with pytest.raises(ValueError, match="changed in the store after this object was read"):
        boms.io.save(second)
    assert contents(store) == contents(first)
    boms.io.save(second, overwrite=True)
    assert contents(store) == contents(second)
    assert "replaced_digests" not in read_zarr(store)["boms_table"].uns["boms"]


def test_names_that_are_members_of_an_enum_are_stored_as_text(tmp_path):
    keys = Enum("Keys", {"GENE": "gene", "POINTS": "transcripts"}, type=str)
    sdata = boms.datasets.tissue(20)
    sdata["transcripts"].attrs["spatialdata_attrs"]["feature_key"] = keys.GENE
    boms.tl.segment(sdata, prior=None, refine=False)
    boms.tl.aggregate(sdata, "true_cells", key_added="counted")
    sdata.write(tmp_path / "written.zarr")
    boms.tl.segment(sdata, prior=None, refine=False, feature_key=keys.GENE)
    boms.io.save(sdata, tmp_path / "saved.zarr")
    for name in ("written.zarr", "saved.zarr"):
        assert read_zarr(tmp_path / name)["boms_table"].uns["boms"]["params"]["feature_key"] == "gene"


@needs_shared
@pytest.mark.slow
def test_results_on_the_data_of_spatialdata_io_are_saved(tmp_path):
    sdata = pytest.importorskip("spatialdata_io").xenium(DATA / "vendor/xenium_prime5k_ileum_tiny")
    boms.tl.segment(sdata)
    ids = read_columns(sdata["transcripts"], ["boms_cell"])["boms_cell"].tolist()
    boms.io.export(sdata, tmp_path / "cells.h5ad")
    sdata.write(tmp_path / "written.zarr")
    sdata["boms_table"].obs["cell_type"] = "T cell"
    boms.io.save(sdata)
    boms.io.save(sdata, tmp_path / "saved.zarr")
    for name in ("written.zarr", "saved.zarr"):
        stored = read_zarr(tmp_path / name)
        assert stored["transcripts"]["boms_cell"].compute().tolist() == ids
        assert set(stored["boms_table"].obs["cell_type"]) == {"T cell"}
