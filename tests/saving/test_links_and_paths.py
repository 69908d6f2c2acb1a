"""A save changes the store that was read, and nothing outside it."""

import os
import shutil
import sys

import pytest
from saving import faults
from saving.results import add_results, contents, files, leftovers, vendor_data
from spatialdata import read_zarr
from spatialdata.transformations import Translation, set_transformation

import boms

links = pytest.mark.skipif(sys.platform == "win32", reason="links need privileges")


def move_behind_links(store, members, *, relative=False):
    outside = store.parent / "outside"
    for member in members:
        (outside / member).parent.mkdir(parents=True, exist_ok=True)
        (store / member).rename(outside / member)
        target = os.path.relpath(outside / member, (store / member).parent) if relative else outside / member
        (store / member).symlink_to(target)
    return outside


@links
@pytest.mark.parametrize(
    ("members", "relative"),
    [
        (["images", "labels", "points", "shapes", "tables"], False),
        (["images", "labels", "points", "shapes", "tables"], True),
        (["images/dapi", "labels/boms_labels", "points/transcripts", "shapes/nuclei", "tables/boms_table"], True),
        (["zarr.json", "labels/zarr.json", "images/dapi/zarr.json", "points/transcripts/points.parquet"], False),
    ],
)
def test_what_links_point_to_is_never_changed(saved, members, relative):
    outside = move_behind_links(saved, members, relative=relative)
    sdata, before = boms.io.read(saved), files(outside)
    add_results(sdata, 20, suffix="_a")
    for name in ("dapi", "nuclei"):
        set_transformation(sdata[name], Translation([3, 4], ("x", "y")), "aligned")
    sdata.attrs["donor"] = "D1"
    expected = contents(sdata)
    boms.io.save(sdata)
    assert files(outside) == before
    assert contents(saved) == expected == contents(sdata)
    assert not leftovers(saved.parent)


@links
def test_replacing_a_store_removes_only_its_links(saved):
    outside = move_behind_links(saved, ["images", "labels/boms_labels", "points"])
    sdata, before = vendor_data(), files(outside)
    del sdata["dapi"]
    boms.io.save(sdata, saved, overwrite=True)
    assert files(outside) == before
    assert contents(saved) == contents(sdata)


@links
@pytest.mark.slow
def test_a_save_that_is_killed_while_it_replaces_a_link_is_finished(saved, tmp_path):
    def linked_copy(name):
        move_behind_links(store := shutil.copytree(saved, tmp_path / name / "data.zarr"), ["points"])
        return store

    steps = faults.run(faults.faulty_save, whole := linked_copy("whole"), False)
    store = linked_copy("killed")
    assert (
        faults.run(faults.faulty_save, store, False, "kill", steps.index(("os.rename", "data.zarr/points"))) == "died"
    )
    assert not (store / "points").exists()
    assert contents(boms.io.read(store)) == contents(whole)
    assert files(store.parent / "outside/points") == files(saved / "points")


@pytest.mark.parametrize("read", [boms.io.read, read_zarr], ids=["boms", "read_zarr"])
def test_the_store_is_found_after_the_working_folder_changed(saved, monkeypatch, read):
    monkeypatch.chdir(saved.parent)
    sdata = read(saved.name)
    add_results(sdata, 20, key="new")
    expected = contents(sdata)
    (figures := saved.parent / "figures").mkdir()
    monkeypatch.chdir(figures)
    boms.io.save(sdata, overwrite=True)
    assert contents(saved) == expected
    assert not files(figures)


def test_a_relative_path_that_has_lost_its_meaning_is_refused(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sdata, shapes_only = read_zarr(saved.name), read_zarr(saved.name, selection=("shapes",))
    (other := tmp_path / "other").mkdir()
    monkeypatch.chdir(other)
    with pytest.raises(ValueError, match="which is not there"):
        boms.io.save(shapes_only)
    with pytest.raises(ValueError, match="files of 'dapi', 'boms_labels' are no longer where"):
        boms.io.save(sdata, "copy.zarr")
    assert not files(other)

    namesake = shutil.copytree(saved, other / saved.name)
    with pytest.raises(ValueError, match=r"may mean .* or "):
        boms.io.save(sdata)
    with pytest.raises(ValueError, match="are no longer where"):
        boms.io.save(sdata, "copy.zarr")
    assert files(namesake) == files(saved)
