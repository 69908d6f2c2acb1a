"""Molecules and results that wait on disk give what they give in memory."""

import gc
import os
import pickle
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
import pytest
import spatialdata as sd
from fields_of_view import N_CELLS, cut, rows_of
from tissues import as_sdata, assert_consistent, column, molecules, state_of

import boms
from boms._elements.points import molecules as points
from boms._engine import gathering, shelf

COLUMNS = ["boms_cell", "boms_confidence", "boms_clean"]


def finished(n_partitions=5):
    sdata = as_sdata(molecules(200).sample(frac=1, random_state=0), n_partitions)
    boms.tl.segment(sdata, tile_size=80)
    sdata["boms_table"] = sdata["boms_table"][::-2].copy()
    boms.tl.decontaminate(sdata)
    return sdata


@pytest.fixture(scope="module")
def in_memory():
    return finished(1)


@pytest.fixture
def files(monkeypatch):
    """Those that are opened once no array may stay in memory."""
    opened, create = [], tempfile.TemporaryFile
    monkeypatch.setattr(shelf, "_shelf", shelf._Shelf())
    monkeypatch.setattr(shelf, "_IN_MEMORY", -1)
    monkeypatch.setattr(shelf, "_FILE_SIZE", 300_000)
    monkeypatch.setattr(shelf, "_ENTRIES_AT_ONCE", 1000)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: opened.append(create(**options)) or opened[-1])
    return opened


def test_results_are_the_same_and_the_files_are_freed(in_memory, files, tmp_path):
    sdata = finished()
    assert len(files) > 3
    assert not all(file.closed for file in files)
    sent = pickle.loads(pickle.dumps(sdata["transcripts"][COLUMNS])).compute()
    pd.testing.assert_frame_equal(sent, in_memory["transcripts"][COLUMNS].compute())
    del sent
    boms.io.save(sdata, tmp_path / "out.zarr")
    gc.collect()
    assert all(file.closed for file in files)

    stored = sd.read_zarr(tmp_path / "out.zarr")
    for name in COLUMNS:
        np.testing.assert_array_equal(column(stored, name), column(in_memory, name))
    table, expected = stored["boms_table"], in_memory["boms_table"]
    assert (table.X != expected.X).nnz == (table.layers["clean"] != expected.layers["clean"]).nnz == 0
    np.testing.assert_array_equal(table.var["contamination"], expected.var["contamination"])


@pytest.mark.parametrize(
    "as_ids", [np.int64, lambda ids: ids.map("c{}".format).where(ids > 0)], ids=["numbers", "text"]
)
def test_another_tool_s_cells_are_cleaned_from_batches_that_cut_partitions(as_ids, request, monkeypatch):
    def cleaned(n_partitions):
        frame = molecules(100)
        square = frame.groupby([frame["x"] // 12, frame["y"] // 12]).ngroup() + 1
        sdata = as_sdata(frame.assign(vendor=as_ids(square * (frame["true_cell"] > 0))), n_partitions)
        boms.tl.decontaminate(sdata, "vendor")
        return sdata["transcripts"]["vendor_clean"].compute().reset_index(drop=True), sdata["vendor_table"]

    expected_ids, expected = cleaned(1)
    request.getfixturevalue("files")
    monkeypatch.setattr(points, "BATCH", 1700)
    ids, table = cleaned(3)
    pd.testing.assert_series_equal(ids, expected_ids)
    assert (table.X != expected.X).nnz == (table.layers["clean"] != expected.layers["clean"]).nnz == 0
    assert (table.layers["clean"] != table.X).nnz


@pytest.mark.parametrize("cells", ["vendor", "outlines"])
def test_given_cells_are_merged_from_batches_in_any_order(cells, request, monkeypatch):
    def merged(frame, n_partitions):
        sdata = as_sdata(frame, n_partitions)
        sdata["outlines"] = sd.models.ShapesModel.parse(shrunk.to_frame("geometry"))
        boms.tl.segment(sdata, cells=cells, tile_size=80)
        return sdata["transcripts"][COLUMNS[:2]].compute().set_axis(frame.index).sort_index(), sdata["boms_table"]

    frame, shapes = molecules(200), boms.datasets.tissue(200)["true_cells"]
    shrunk = shapes.geometry[shapes.index % 5 > 0].buffer(-1).sample(frac=1, random_state=0)
    frame["vendor"] = frame["true_cell"] * (frame["true_cell"] % 5 > 0) * (frame.index % 4 > 0)
    expected_rows, expected = merged(frame, 1)
    files = request.getfixturevalue("files")
    monkeypatch.setattr(points, "BATCH", 1700)
    monkeypatch.setattr(gathering, "_GROUP", 3000)
    rows, table = merged(frame.sample(frac=1, random_state=0), 5)
    assert len(files) > 3
    pd.testing.assert_frame_equal(rows, expected_rows)
    pd.testing.assert_frame_equal(table.obs, expected.obs)
    assert (table.X != expected.X).nnz == 0
    assert table.obs["source_cell_id"].isna().sum() == pytest.approx(40, abs=8)


def test_overlapping_fields_count_once_from_batches_that_cut_them(files, monkeypatch):
    monkeypatch.setattr(points, "BATCH", 1700)
    sdata, n_molecules = cut(), len(molecules(N_CELLS))
    everywhere = boms.tl.aggregate(sdata, "true_cell", points_key=list(sdata.points), exclude=None)
    assert everywhere.X.sum() == np.count_nonzero(molecules(N_CELLS)["true_cell"])
    boms.tl.segment(sdata, list(sdata.points), prior=None, exclude=None)
    rows = rows_of(sdata)
    assert len(rows) > rows["boms_counted"].sum() == n_molecules
    assert sdata["boms_table"].uns["boms"]["checks"]["overlap"]["n_molecules"] == len(rows) - n_molecules


@pytest.mark.parametrize("rows", [np.s_[:0], np.s_[3:4], np.s_[2:9], np.s_[5:], np.s_[:]])
def test_a_column_is_cut_anywhere(files, rows):
    np.testing.assert_array_equal(shelf.ShelvedColumn.of(np.arange(12), [5, 0, 3, 4])[rows], np.arange(12)[rows])


def test_a_step_that_holds_all_molecules_refuses_too_many_at_once(monkeypatch):
    sdata = as_sdata(molecules(100), 12)
    monkeypatch.setenv("BOMS_MEMORY_GB", "0.0001")
    with pytest.raises(MemoryError, match="one region at a time"):
        boms.pp.filter_background(sdata)


def test_a_full_disk_is_named_and_loses_nothing(files):
    resource = pytest.importorskip("resource")
    sdata = as_sdata(molecules(), 2)
    boms.tl.segment(sdata)
    before, limit = state_of(sdata), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limit[1]))
    try:
        for step in (boms.tl.segment, boms.tl.decontaminate):
            with pytest.raises(OSError, match=r"Nothing was changed.*TMPDIR"):
                step(sdata)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    assert state_of(sdata) == before
    assert_consistent(sdata)


def test_memory_is_given_back(monkeypatch):
    monkeypatch.setattr(shelf, "_shelf", shelf._Shelf())
    monkeypatch.setattr(shelf, "_IN_MEMORY", 1000)
    first, second = (shelf.Shelved(np.arange(100, dtype=np.int64), None) for _ in range(2))
    assert shelf._shelf.in_memory == 800
    assert second.load()[1] is None
    np.testing.assert_array_equal(second.load()[0], first.load()[0])
    del first
    assert shelf._shelf.in_memory == 0
    third = shelf.Shelved(np.arange(10))
    assert shelf._shelf.in_memory == 0  # as more than the budget is on disk
    del second, third
    assert shelf._shelf.on_disk == 0


@pytest.mark.skipif(sys.platform != "linux", reason="other systems free only whole files")
@pytest.mark.parametrize("has_forked", [False, True])
def test_disk_is_given_back_unless_a_forked_process_may_read_it(files, has_forked):
    values = np.arange(10_000)
    first, second, third = (shelf.Shelved(values + shift) for shift in range(3))
    [loaded], [file] = second.load(), files
    if has_forked:
        subprocess.run(["true"], preexec_fn=lambda: None, check=True)
    before = os.fstat(file.fileno()).st_blocks * 512
    del second
    freed = before - os.fstat(file.fileno()).st_blocks * 512
    assert freed == 0 if has_forked else freed > 0.8 * values.nbytes
    np.testing.assert_array_equal([first.load()[0], loaded, third.load()[0]], values + np.arange(3)[:, None])
