"""One save at a time in a store. The command line imports this, so it needs no heavy packages."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout, lock_descriptor

from boms._log import logger

WORK = ".boms-save"
_PATIENCE = 30.0  # seconds without a sign of life from the holder, after which waiting ends


@contextmanager
def locked(work: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold the lock of the folder `work`. Raises TimeoutError if it is taken and not released."""
    path = work.with_name(f"{work.name}.lock")
    has_file_locks = _has_file_locks(path.parent)
    lock = FileLock(path) if has_file_locks else SoftFileLock(path)  # which is held for as long as the file exists
    try:
        lock.acquire(timeout=0)
    except Timeout:
        if not wait:
            raise
        _wait_for(lock, path)
    released = threading.Event()
    try:
        threading.Thread(target=_show_life, args=(path, released), daemon=True).start()
        yield
    finally:
        released.set()
        if has_file_locks:
            with suppress(OSError):  # Windows cannot, and need not: there filelock deletes it
                path.unlink()  # safe while it is held, as filelock passes over a lock file that was unlinked
        lock.release()


def require_unlocked(store: Path) -> None:
    """Raise now what a save into `store` would raise for want of its lock."""
    if not os.access(store, os.W_OK):
        raise PermissionError(f"Cannot save to {store}, which is read-only. Get write access, or choose another path.")
    with locked(store / WORK):
        pass


def _has_file_locks(folder: Path) -> bool:
    """Clusters often mount Lustre or NFS without them."""
    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            return lock_descriptor(file.fileno(), blocking=False)
        except OSError:
            return False


def _show_life(path: Path, released: threading.Event) -> None:
    while not released.wait(_PATIENCE / 10):
        with suppress(OSError):
            os.utime(path)


def _last_sign_of_life(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return None


def _wait_for(lock: BaseFileLock, path: Path) -> None:
    """Wait for as long as the holder lives. Only changes of the file's time count, as machines' clocks differ."""
    logger.info(f"Waiting for another save, which holds {path}")
    while True:
        before = _last_sign_of_life(path)
        with suppress(Timeout):
            lock.acquire(timeout=_PATIENCE)
            return
        if _last_sign_of_life(path) == before:
            raise TimeoutError(
                f"The lock {path} is held by a save that has shown no sign of life for {_PATIENCE:.0f} s. Nothing was "
                "changed. If that job has ended, as when it was killed on another machine, delete the lock file."
            )
