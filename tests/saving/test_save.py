import json
import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import zarr
from saving.results import GENES, add_results, contents, files, leftovers, vendor_data
from shared_data import DATA, needs_shared
from spatialdata import SpatialData, get_dask_backing_files, read_zarr
from spatialdata.models import Image2DModel
from spatialdata.transformations import Translation, get_transformation, set_transformation

import boms
from boms._elements.points.columns import with_columns
from boms._elements.runs.record import runs


def test_results_join_the_backing_store_and_the_object_keeps_working(store):
    sdata = read_zarr(store)
    add_results(sdata)
    expected, image = contents(sdata), files(store / "images")
    opened_before = sdata["transcripts"][sdata["transcripts"].qv > 20]
    rows_before = opened_before.compute()

    boms.io.save(sdata)

    assert contents(store) == expected
    assert contents(sdata) == expected
    pd.testing.assert_frame_equal(opened_before.compute(), rows_before)
    assert files(store / "images") == image
    assert not leftovers(store.parent)
    stored = read_zarr(store)
    assert stored.has_consolidated_metadata()
    assert stored["transcripts"].dtypes["boms_cell"] == np.uint32
    assert stored["boms_table"].uns["boms"]["format_version"] == 1
    assert runs(stored) == runs(sdata)
    assert get_dask_backing_files(sdata["transcripts"])
    with pytest.raises(ValueError, match="backing"):
        sdata.delete_element_from_disk("transcripts")

    written = {path: path.stat().st_mtime_ns for path in store.rglob("*")}
    boms.io.save(sdata)
    boms.io.save(stored)
    assert {path: path.stat().st_mtime_ns for path in store.rglob("*")} == written


def test_a_store_with_labels_opens_without_remarks(saved, caplog):
    assert boms.io.read(saved).labels
    assert not [record for record in caplog.records if record.name.startswith("ome_zarr")]


def test_a_new_store_gets_everything_and_becomes_the_default(tmp_path):
    sdata, path = vendor_data(), tmp_path / "new folder" / "out.zarr"
    add_results(sdata)
    sdata.attrs["donor"] = "D1"
    expected = contents(sdata)
    with pytest.raises(ValueError, match="Give a `path`"):
        boms.io.save(sdata)

    boms.io.save(sdata, str(path))

    assert contents(path) == expected == contents(sdata)
    assert sorted(sdata["transcripts"]["gene"].cat.categories) == sorted(GENES)
    assert read_zarr(path).attrs == {"donor": "D1"}
    assert not leftovers(tmp_path)
    add_results(sdata, 20)
    boms.io.save(sdata)
    assert contents(path) == contents(sdata) != expected


def test_saving_elsewhere_leaves_the_first_store_alone(store, tmp_path):
    sdata, before, empty = read_zarr(store), files(store), tmp_path / "empty"
    empty.mkdir()
    add_results(sdata)
    boms.io.save(sdata, empty)
    assert files(store) == before
    shutil.rmtree(store)
    assert contents(sdata) == contents(empty)


def test_an_object_written_by_spatialdata_is_recognised(tmp_path, caplog):
    sdata = vendor_data()
    sdata.write(tmp_path / "a.zarr")
    add_results(sdata)
    boms.io.save(sdata)
    assert contents(tmp_path / "a.zarr") == contents(sdata)
    assert "Not saved" not in caplog.text


def test_a_second_run_replaces_the_first_and_leaves_nothing_stale(saved):
    sdata = read_zarr(saved)
    add_results(sdata, 20, suffix="_a", confidence=False)
    expected = contents(sdata)
    boms.io.save(sdata)
    assert contents(saved) == expected
    assert "boms_labels" not in expected
    assert ("transcripts", "boms_confidence") not in expected
    assert sorted(path.name for path in (saved / "labels").iterdir()) == ["boms_labels_a", "zarr.json"]
    assert zarr.open_group(saved / "labels", mode="r").attrs["ome"]["labels"] == ["boms_labels_a"]


def test_an_old_raster_does_not_outlive_its_run(saved):
    sdata = read_zarr(saved)
    add_results(sdata, 20)
    del sdata["boms_labels"]
    boms.io.save(sdata)
    assert not read_zarr(saved).labels


def test_what_the_user_adds_is_saved_without_rewriting_the_rest(saved):
    sdata = read_zarr(saved)
    table = sdata["boms_table"]
    table.obs["leiden"] = pd.Categorical(np.arange(table.n_obs) % 2).rename_categories(["a", "b"])
    sdata["other_table"] = table.copy()
    sdata["flows"] = Image2DModel.parse(np.ones((2, 8, 8), np.float32), dims=("c", "y", "x"))
    sdata.attrs["note"] = [1, 2]
    for name in ("dapi", "transcripts", "nuclei"):
        set_transformation(sdata[name], Translation([3, 4], ("x", "y")), "aligned")
    untouched = [*saved.glob("labels/boms_labels/**/*"), *saved.glob("points/**/*.parquet")]
    untouched += saved.glob("images/dapi/*/**/*")
    inodes, expected = [path.stat().st_ino for path in untouched], contents(sdata)

    boms.io.save(sdata)

    assert contents(saved) == expected == contents(sdata)
    assert read_zarr(saved).attrs == {"note": [1, 2]}
    assert [path.stat().st_ino for path in untouched] == inodes


def test_new_columns_of_any_type_survive_another_partitioning(store):
    sdata = read_zarr(store)
    points = sdata["transcripts"]
    changed = points.repartition(npartitions=2).map_partitions(
        lambda part: part.assign(
            keep=part.qv > 20,
            kind=pd.Categorical([f"type {i}" for i in part.index]),
            count=pd.array([None if i % 2 else i for i in part.index], "Int64"),
        ),
        meta=points._meta.assign(keep=True, kind=pd.Categorical([]), count=pd.array([], "Int64")),
        enforce_metadata=False,
    )
    changed["kind"] = changed["kind"].cat.as_unknown()
    changed.attrs.update(dict(points.attrs))
    sdata["transcripts"] = changed
    expected = sdata["transcripts"].compute()
    boms.io.save(sdata)
    found = read_zarr(store)["transcripts"].compute()
    assert found.dtypes.astype(str).tolist() == expected.dtypes.astype(str).tolist()
    assert found.astype(str).equals(expected.astype(str))


def test_empty_files_row_groups_and_a_repeated_index_are_kept(store):
    folder = store / "points/transcripts/points.parquet"
    whole = pq.read_table(folder / "part.0.parquet")
    for number, rows in enumerate([0, 50, 0, *[20] * 8, 0]):
        pq.write_table(whole.slice(0, rows), folder / f"part.{number}.parquet", row_group_size=30)
    sdata = read_zarr(store)
    ids = add_results(sdata)
    expected = contents(sdata)
    boms.io.save(sdata)
    assert contents(store) == expected
    assert expected["transcripts", "boms_cell"] == ids.tolist()
    assert pq.read_metadata(folder / "part.1.parquet").num_row_groups == 2


def test_a_partition_larger_than_a_batch_stays_aligned(store, monkeypatch):
    monkeypatch.setattr("boms.io._batches._ROWS", 70)
    sdata = read_zarr(store)
    ids = add_results(sdata)
    boms.io.save(sdata)
    assert contents(store)["transcripts", "boms_cell"] == ids.tolist()


def test_stored_annotations_outlive_a_new_run_unless_given_up(saved):
    annotated, sdata = read_zarr(saved), read_zarr(saved)
    annotated["boms_table"].obs["cell_type"] = "T cell"
    boms.io.save(annotated)
    before = files(saved)

    boms.io.save(sdata)  # has nothing new, so nothing is in the way
    add_results(sdata, 20)
    with pytest.raises(ValueError, match=r"would lose obs\['cell_type'\] of 'boms_table'"):
        boms.io.save(sdata)
    assert files(saved) == before

    boms.io.save(sdata, overwrite=True)
    assert "cell_type" not in read_zarr(saved)["boms_table"].obs


@pytest.mark.parametrize("suffix", ["", "_a"])
def test_annotated_outlines_are_neither_replaced_nor_removed(saved, suffix):
    sdata = read_zarr(saved)
    sdata["boms_boundaries"]["checked"] = True
    boms.io.save(sdata)
    add_results(sdata, 20, suffix=suffix)
    with pytest.raises(ValueError, match="would lose column 'checked' of 'boms_boundaries'"):
        boms.io.save(sdata)


def test_a_stored_table_keeps_the_cells_that_it_describes(saved):
    other, sdata = read_zarr(saved), read_zarr(saved)
    other["proteins"] = other["boms_table"].copy()
    boms.io.save(other)
    add_results(sdata, 20)
    with pytest.raises(ValueError, match="'proteins' describes"):
        boms.io.save(sdata)


def test_columns_and_elements_that_memory_lacks_stay(store):
    sdata = read_zarr(store)
    before = contents(sdata)
    del sdata["nuclei"]
    sdata["transcripts"] = sdata["transcripts"].drop(columns=["qv"])
    add_results(sdata)
    boms.io.save(sdata)
    assert before.items() <= contents(store).items()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("boms_boundaries", "not recorded as a result"),
        ("BOMS_Boundaries", "already holds shapes/BOMS_Boundaries"),
        ("boms_labels", "already holds shapes/boms_labels"),
        ("boms_cell", "column 'boms_cell' of 'transcripts', which boms did not write"),
    ],
)
def test_someone_elses_namesake_is_not_replaced(store, name, message):
    theirs, sdata = read_zarr(store), read_zarr(store)
    add_results(sdata)
    if name == "boms_cell":
        theirs["transcripts"] = with_columns(theirs["transcripts"], {name: np.arange(600)})
    else:
        theirs[name] = theirs["nuclei"].copy()
    boms.io.save(theirs)
    before = files(store)
    with pytest.raises(ValueError, match=message):
        boms.io.save(sdata)
    assert files(store) == before


def test_edits_to_other_elements_need_overwrite(store, caplog):
    sdata, before = read_zarr(store), contents(store)
    add_results(sdata)
    sdata["nuclei"] = sdata["nuclei"].iloc[:1]
    sdata["dapi"] = sdata["dapi"].copy(data=sdata["dapi"].data + 1)
    sdata["transcripts"]["qv"] = sdata["transcripts"]["qv"] + 1
    set_transformation(sdata["transcripts"], Translation([3, 4], ("x", "y")))
    edited = contents(sdata)

    boms.io.save(sdata)
    assert before.items() <= contents(store).items()
    assert "boms_table" in read_zarr(store)
    assert contents(sdata) == edited
    for part in ("of 'nuclei'", "pixels of 'dapi'", "column 'qv'", "transformation to 'global'", "overwrite=True"):
        assert part in caplog.text

    boms.io.save(sdata, overwrite=True)
    assert contents(store) == edited == contents(sdata)


@pytest.mark.parametrize(
    "change",
    [lambda p: p[p.qv > 20], lambda p: p.partitions[:2], lambda p: p.sort_values("x"), lambda p: p.assign(x=p.x + 1)],
    ids=["filtered", "first rows", "sorted", "moved"],
)
def test_the_stores_molecules_are_never_replaced(store, change):
    sdata, before = read_zarr(store), files(store)
    points = change(sdata["transcripts"])
    points.attrs.update(dict(sdata["transcripts"].attrs))
    sdata["transcripts"] = points
    add_results(sdata)
    with pytest.raises(ValueError, match="are not the molecules in"):
        boms.io.save(sdata, overwrite=True)
    assert files(store) == before


def test_filtering_after_a_save_does_not_block_annotations(saved, caplog):
    sdata, points = read_zarr(saved), files(saved / "points")
    sdata["transcripts"] = sdata["transcripts"][sdata["transcripts"].boms_cell > 0]
    sdata["boms_table"] = sdata["boms_table"][:5].copy()
    sdata["boms_table"].obs["cell_type"] = "B cell"
    boms.io.save(sdata, overwrite=True)
    assert read_zarr(saved)["boms_table"].obs["cell_type"].tolist() == ["B cell"] * 5
    assert files(saved / "points") == points
    assert "has other rows" in caplog.text


def test_an_outdated_object_does_not_put_its_table_beside_newer_ids(saved):
    outdated, sdata = read_zarr(saved), read_zarr(saved)
    add_results(sdata, 20)
    boms.io.save(sdata)
    newer = contents(saved)
    add_results(outdated, 8, key="fine")
    boms.io.save(outdated)
    assert newer.items() < contents(saved).items()
    outdated["boms_table"].obs["cell_type"] = "T cell"
    with pytest.raises(ValueError, match="were replaced after this object was read"):
        boms.io.save(outdated)


def test_a_copy_saves_into_the_store_that_it_reads(store):
    copy = SpatialData(points=dict(read_zarr(store).points))
    add_results(copy)
    boms.io.save(copy, store, overwrite=True)
    assert {"dapi", "nuclei", "boms_table"} <= contents(store).keys()


def test_another_store_is_replaced_only_on_request(saved):
    (saved / "notes.txt").write_text("mine")
    sdata, before = vendor_data(), files(saved)
    del sdata["dapi"]
    with pytest.raises(FileExistsError, match="was not read from it"):
        boms.io.save(sdata, saved)
    assert files(saved) == before
    boms.io.save(sdata, saved, overwrite=True)
    assert contents(saved) == contents(sdata)
    assert (saved / "notes.txt").read_text() == "mine"


def test_what_is_no_store_is_never_replaced(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    zarr.create_group(tmp_path / "other.zarr").create_array("a", data=np.arange(3))
    before = files(tmp_path)
    for path in (tmp_path, tmp_path / "thesis.txt", tmp_path / "other.zarr"):
        with pytest.raises(FileExistsError, match="not a SpatialData store"):
            boms.io.save(vendor_data(), path, overwrite=True)
    assert files(tmp_path) == before


def test_bad_arguments(store):
    sdata = read_zarr(store)
    with pytest.raises(TypeError, match="Expected a SpatialData"):
        boms.io.save(store, sdata)
    with pytest.raises(ValueError, match="inside the store"):
        boms.io.save(sdata, store / "points" / "out.zarr")
    with pytest.raises(ValueError, match="mounted file system"):
        boms.io.save(sdata, "memory://out.zarr")


def test_a_value_that_zarr_cannot_hold_changes_nothing(saved):
    sdata, before = read_zarr(saved), files(saved)
    sdata["boms_table"].uns["source"] = saved
    with pytest.raises(Exception, match="source"):
        boms.io.save(sdata)
    assert files(saved) == before


def test_results_of_a_newer_format_are_not_replaced(saved):
    sdata = read_zarr(saved)
    add_results(sdata, 20)
    zarr.open_array(saved / "tables/boms_table/uns/boms/format_version", mode="r+")[...] = 2
    with pytest.raises(ValueError, match="Upgrade boms"):
        boms.io.save(sdata, overwrite=True)


@needs_shared
@pytest.mark.filterwarnings("ignore:SpatialData is not stored in the most current")
def test_a_vendors_zarr_v2_store_stays_one(tmp_path, caplog):
    store = shutil.copytree(DATA / "vendor/spatialdata_xenium_breast/data.zarr", tmp_path / "data.zarr")
    for path in [store, *store.rglob("*")]:
        path.chmod(0o755)
    sdata, before = read_zarr(store), files(store)
    molecules = sdata["transcripts"].compute()
    ids = add_results(sdata, 10)
    boms.io.save(sdata)

    assert "Not saved" not in caplog.text
    after, stored = files(store), read_zarr(store)
    assert {name for name in before if before[name] != after[name]} <= {
        *(f"{group}.z{kind}" for group in ("", "labels/", "points/transcripts/") for kind in ("attrs", "group")),
        "zmetadata",
        "points/transcripts/points.parquet/part.0.parquet",
    }
    assert not list(store.rglob("zarr.json"))
    found = stored["transcripts"].compute()
    pd.testing.assert_frame_equal(found[molecules.columns], molecules)
    assert np.array_equal(found["boms_cell"], ids)
    assert get_transformation(stored["transcripts"]) == get_transformation(sdata["transcripts"])
    assert (stored["boms_table"].X != sdata["boms_table"].X).nnz == 0
    assert set(json.loads(after["labels/.zattrs"])["labels"]) == {"nucleus_labels", "cell_labels", "boms_labels"}
    assert "tables/boms_table/.zgroup" in json.loads(after["zmetadata"])["metadata"]
