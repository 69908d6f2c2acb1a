"""File systems without locks, and locks whose holders have died."""

import errno
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from saving.results import add_results, contents, files, leftovers, vendor_data
from spatialdata import read_zarr

import boms
from boms.cli import main
from boms.io._store import locks

fcntl = pytest.importorskip("fcntl")


@pytest.fixture
def no_file_locks(request, monkeypatch):
    code = getattr(request, "param", errno.ENOLCK)

    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(locks, "_PATIENCE", 0.2)


def leave_lock(path):
    """As a job does that is killed on another machine."""
    path.write_text("4242\nanother-node\n")
    return path


@pytest.mark.parametrize("no_file_locks", [errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS], indirect=True)
def test_saving_needs_no_file_locks(tmp_path, no_file_locks):
    boms.io.save(sdata := vendor_data(), store := tmp_path / "new.zarr")
    add_results(sdata)
    boms.io.save(sdata)
    assert contents(store) == contents(sdata)
    assert not leftovers(tmp_path)


def test_a_lock_that_was_left_does_not_stop_a_new_store(tmp_path, no_file_locks):
    lock = leave_lock(tmp_path / ".new.zarr.boms-save.lock")
    boms.io.save(sdata := vendor_data(), tmp_path / "new.zarr")
    assert contents(tmp_path / "new.zarr") == contents(sdata)
    assert leftovers(tmp_path) == [lock]


def test_waiting_ends_with_the_name_of_the_lock(store, no_file_locks):
    lock = leave_lock(store / ".boms-save.lock")
    sdata, before = boms.io.read(store), files(store)
    add_results(sdata)
    with pytest.raises(TimeoutError, match=re.escape(str(lock))):
        boms.io.save(sdata)
    assert files(store) == before
    lock.unlink()
    boms.io.save(sdata)
    assert "boms_table" in read_zarr(store)


def test_the_command_line_finds_out_before_the_work(store, no_file_locks, monkeypatch, capsys):
    lock = leave_lock(store / ".boms-save.lock")
    monkeypatch.setattr(boms.io, "read", lambda *_, **__: pytest.fail("the work began"))
    assert main(["segment", str(store), "-o", str(store)]) != 0
    assert str(lock) in capsys.readouterr().err


@pytest.mark.parametrize("has_file_locks", [True, False])
def test_waiting_goes_on_while_the_holder_lives(tmp_path, monkeypatch, has_file_locks):
    monkeypatch.setattr(locks, "_has_file_locks", lambda _: has_file_locks)
    monkeypatch.setattr(locks, "_PATIENCE", 1.0)
    with ThreadPoolExecutor(1) as pool:
        with locks.locked(tmp_path / locks.WORK):
            waiting = pool.submit(locks.require_unlocked, tmp_path)
            with pytest.raises(TimeoutError):
                waiting.exception(timeout=2.5)
        waiting.result()
    assert not files(tmp_path)
