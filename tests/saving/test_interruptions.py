import errno
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from saving import faults
from saving.results import contents, files, leftovers
from spatialdata import read_zarr

import boms
from boms.io._store.journal import is_unfinished, recover

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits and users")
slow = pytest.mark.slow


def copy(template, folder):
    return shutil.copytree(template, folder / "data.zarr")


def is_staging(path):
    return re.search(r"\.boms-save/\w{8}/", path) is not None


def moves_an_element(event, path):
    return event == "exchange" or (event == "os.rename" and re.search(r"(points|labels|shapes|tables)/\w+$", path))


def first_where(steps, condition):
    return next(number for number, step in enumerate(steps) if condition(*step))


@pytest.mark.parametrize(
    ("fault", "can_exchange", "thorough"),
    [
        ("kill", False, False),
        *(pytest.param(fault, can, True, marks=slow) for fault in faults.FAULTS for can in (True, False)),
    ],
)
def test_a_save_that_stops_at_any_step_leaves_the_old_or_the_new_store(saved, tmp_path, fault, can_exchange, thorough):
    old = contents(saved)
    steps = faults.run(faults.faulty_save, whole := copy(saved, tmp_path / "whole"), can_exchange)
    new = contents(whole)
    if thorough:  # hundreds of steps write files in the staging store, and all leave the same state
        chosen = [n for n, (_, path) in enumerate(steps) if not is_staging(path) or n % 150 == 0]
    else:
        chosen = [n for n, step in enumerate(steps) if moves_an_element(*step) or step[1].endswith("journal.json")]
    outcomes = []
    for at in chosen:
        store = copy(saved, tmp_path / str(at))
        result = faults.run(faults.faulty_save, store, can_exchange, fault, at)
        assert fault != "kill" or result == "died"
        if fault == "ctrl-c":
            assert isinstance(result, KeyboardInterrupt)
            assert not is_unfinished(store)
        if can_exchange and sys.platform != "win32":
            assert contents(store)["transcripts", "x"] == old["transcripts", "x"], steps[at]

        recover(store)

        found = contents(store)
        assert found in (old, new), steps[at]
        assert {path.name for path in leftovers(store)} <= {".boms-save.lock"}, steps[at]
        outcomes.append(found == new)
    assert len(outcomes) >= 10
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {False, True}


@pytest.fixture(scope="module")
def half_saved(templates, tmp_path_factory):
    """A store whose save was killed at the worst moment, with the points moved out; and what it should become."""
    folder = tmp_path_factory.mktemp("half")
    steps = faults.run(faults.faulty_save, whole := copy(templates / "saved.zarr", folder / "whole"), False)
    at = first_where(steps, lambda event, path: (event, path) == ("os.rename", "data.zarr/points/transcripts"))
    store = copy(templates / "saved.zarr", folder)
    assert faults.run(faults.faulty_save, store, False, "kill", at) == "died"
    assert not (store / "points/transcripts").exists()
    return store, contents(whole)


def test_read_finishes_the_job_even_in_a_copy_of_the_store(half_saved, tmp_path):
    assert contents(boms.io.read(copy(half_saved[0], tmp_path))) == half_saved[1]


def test_save_finishes_the_job(half_saved, tmp_path):
    store = copy(half_saved[0], tmp_path)
    boms.io.save(read_zarr(store, selection=("images",)))
    assert contents(store) == half_saved[1]
    assert not leftovers(store)


def test_a_new_store_appears_whole_or_not_at_all(tmp_path):
    path = tmp_path / "new.zarr"
    assert faults.run(faults.faulty_save, path, True, "kill", 40) == "died"
    assert not path.exists()
    assert leftovers(tmp_path)
    boms.io.save(sdata := faults.second_run(path), path)
    assert contents(path) == contents(sdata)
    assert not leftovers(tmp_path)


@posix
@pytest.mark.parametrize("limit", [2_000, 7_000])
def test_a_write_that_the_system_refuses_changes_nothing(saved, limit):
    before = files(saved)
    error, memory_is_unharmed = faults.run(faults.save_with_small_files, saved, limit)
    assert error.errno == errno.EFBIG
    assert "Nothing was changed" in str(error)
    assert memory_is_unharmed
    assert files(saved) == before


@pytest.fixture
def read_only():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are closed to other users

        def lock(template):
            store = copy(template, Path(folder))
            for path in [*store.rglob("*"), store, store.parent]:
                path.chmod(0o555)
            return store

        yield lock


@posix
def test_a_read_only_store_is_refused_and_unharmed(saved, read_only):
    store = read_only(saved)
    error = faults.run(faults.without_write_access, store, "save")
    assert isinstance(error, PermissionError)
    assert "Nothing was changed" in str(error)
    assert files(store) == files(saved)


@posix
def test_recovery_without_write_access_leaves_the_job_for_later(half_saved, read_only):
    store = read_only(half_saved[0])
    assert faults.run(faults.without_write_access, store, "recover") is None
    assert files(store) == files(half_saved[0])


def test_recovery_does_not_touch_a_clean_store(saved):
    modified = saved.stat().st_mtime_ns, files(saved)
    recover(saved)
    assert (saved.stat().st_mtime_ns, files(saved)) == modified


@pytest.mark.parametrize("keys", [("a", "b"), ("a", "a")])
def test_two_saves_at_once(store, keys):
    before, barrier = contents(store), faults.processes.Barrier(2)
    waits = [faults.start(faults.save_together, store, *job, barrier) for job in zip(keys, (10, 20), strict=True)]
    results = [wait() for wait in waits]
    assert all(isinstance(ids, list) for ids in results), results
    found = contents(store)
    assert before.items() < found.items()
    for key in keys:
        ids = found["transcripts", f"{key}_cell"]
        assert ids in [result for result, other in zip(results, keys, strict=True) if other == key]
        assert set(found[f"{key}_boundaries"]) == set(ids) - {0} == set(map(int, found[f"{key}_table"][1]["cell_id"]))
    assert not leftovers(store)
