"""Saving and exporting what `segment` really writes."""

import json

import numpy as np
import pandas as pd
import pytest
from saving.results import contents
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
