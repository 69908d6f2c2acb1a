"""Cells, genes and annotations leave the store only with `overwrite=True`."""

import numpy as np
import pandas as pd
import pytest
from saving.results import add_results, contents, files, vendor_data
from scipy import sparse
from spatialdata import read_zarr

import boms


@pytest.mark.parametrize(
    ("name", "select", "lost"),
    [
        ("boms_table", lambda table: table[:5], "11 cells of 'boms_table'"),
        ("boms_table", lambda table: table[:, [3, 1]], "3 genes of 'boms_table'"),
        ("boms_boundaries", lambda shapes: shapes.iloc[:5], "11 rows of 'boms_boundaries'"),
    ],
)
def test_a_filtered_result_stays_whole_in_the_store(saved, caplog, name, select, lost):
    sdata, before = boms.io.read(saved), files(saved)
    sdata[name] = select(sdata[name]).copy()
    boms.io.save(sdata)
    assert lost in caplog.text
    assert files(saved) == before
    boms.io.save(sdata, overwrite=True)
    assert contents(saved) == contents(sdata)


def test_work_on_a_filtered_table_is_refused_and_not_passed_over(saved):
    sdata, colleague = read_zarr(saved), read_zarr(saved)
    colleague["boms_table"].obs["rank"] = range(16)
    boms.io.save(colleague)
    before = files(saved)
    sdata["boms_table"] = sdata["boms_table"][[7, 2]].copy()
    sdata["boms_table"].obs["leiden"] = ["a", "b"]
    with pytest.raises(ValueError, match="would lose 14 cells of 'boms_table'"):
        boms.io.save(sdata)
    assert files(saved) == before
    boms.io.save(sdata, overwrite=True)
    assert read_zarr(saved)["boms_table"].obs[["rank", "leiden"]].to_numpy().tolist() == [[7, "a"], [2, "b"]]


def test_deleted_annotations_stay_beside_new_ones(saved, caplog):
    sdata = read_zarr(saved)
    table = sdata["boms_table"]
    table.obs["cell_type"], table.layers["counts"] = "T cell", table.X.copy()
    boms.io.save(sdata)
    del table.obs["cell_type"], table.layers["counts"], table.obsm["spatial"]
    table.obs["leiden"] = "0"
    boms.io.save(sdata)
    stored = read_zarr(saved)["boms_table"]
    assert {"cell_type", "leiden", "counts", "spatial"} <= {*stored.obs, *stored.layers, *stored.obsm}
    assert "obs['cell_type']" in caplog.text
    boms.io.save(sdata, overwrite=True)
    stored = read_zarr(saved)["boms_table"]
    assert not {"cell_type", "counts", "spatial"} & {*stored.obs, *stored.layers, *stored.obsm}


def test_renamed_genes_are_not_dropped_ones(saved):
    sdata = read_zarr(saved)
    sdata["boms_table"].var_names = list("abcde")
    boms.io.save(sdata)
    assert list(read_zarr(saved)["boms_table"].var_names) == list("abcde")


def test_shapes_with_another_kind_of_index_do_not_make_the_store_unreadable(saved, tmp_path):
    sdata, before = read_zarr(saved), files(saved)
    sdata["boms_boundaries"].index = [f"aaaa{row}-1" for row in range(16)]
    for path in (saved, tmp_path / "copy.zarr"):
        with pytest.raises(ValueError, match="could not be opened after this save"):
            boms.io.save(sdata, path)
    assert files(saved) == before


def test_no_kind_of_value_looks_changed_after_a_round_trip(tmp_path, caplog):
    add_results(sdata := vendor_data())
    table = sdata["boms_table"]
    table.obs["text"], table.obs["counted"] = ["a", None] * 8, pd.array([1, None] * 8, "Int64")
    table.obs["category"], table.obs["score"] = pd.Categorical([3, 1] * 8), [np.nan, 1] * 8
    table.obsm["frame"], table.obsp["graph"] = table.obs[["score"]], sparse.csc_matrix(np.eye(16))
    table.uns["mixed"] = {"list": ["a", "bc"], "none": None, "flag": True, "empty": [], "number": 0.1}
    table.uns["ranks"] = np.rec.fromarrays([["a", "b"], [1.0, 2.0]], names="gene,score")
    table.raw = table
    sdata["nuclei"]["label"] = ["a", None]
    boms.io.save(sdata, store := tmp_path / "data.zarr")
    caplog.clear()
    for again in (sdata, read_zarr(store), boms.io.read(store)):
        boms.io.save(again)
    assert [record.message for record in caplog.records if "save" in record.message] == [
        f"Nothing new to save to {store}"
    ] * 3


def test_each_points_element_keeps_its_unit(tmp_path):
    sdata = vendor_data()
    sdata.attrs["boms"] = {"microns_per_unit": {"transcripts": 0.12}}
    boms.io.save(sdata, store := tmp_path / "data.zarr")
    first, second = boms.io.read(store), read_zarr(store)
    for sdata, name in ((first, "a"), (second, "b")):
        sdata.attrs["boms"]["microns_per_unit"][name] = 1.0
        add_results(sdata, key=name)
        boms.io.save(sdata)
    assert read_zarr(store).attrs == {"boms": {"microns_per_unit": {"transcripts": 0.12, "a": 1.0, "b": 1.0}}}
