"""Changing a zarr store so that an interruption at any moment loses nothing.

New elements are written to a staging store inside the real one. Then a journal lists the steps that put them in place.
Every step can be repeated, so whoever finds a journal carries it out. Replaced elements are deleted last.
"""

import ctypes
import json
import os
import shutil
import sys
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import zarr
from filelock import FileLock, Timeout

from boms._files import StrPath
from boms._log import logger

WORK = ".boms-save"
_JOURNAL = "journal.json"
_V2_INDEXES = (".zmetadata", "zmetadata")  # consolidated metadata, as zarr and as SpatialData before 0.6 name it


@dataclass(frozen=True)
class Changes:
    """Elements to move in from the staging store, elements to remove, and groups' new attributes; all by path."""

    install: list[str]
    remove: list[str]
    attributes: dict[str, dict[str, object]]


@dataclass(frozen=True)
class Journal(Changes):
    """All that is needed to finish a save. Later versions must still read the journals of earlier ones."""

    staging: str  # the name of the staging store
    indexes: list[str]  # the files of consolidated metadata


def open_group(store: Path, path: str = "", mode: Literal["r", "r+"] = "r") -> zarr.Group:
    """A group as it is on disk, whatever the consolidated metadata says."""
    return zarr.open_group(store / path, mode=mode, use_consolidated=False)


def recover(path: StrPath) -> None:
    """Finish a save into the store at `path` that was interrupted. Any other store or path is not touched."""
    work = Path(path) / WORK
    if not work.is_dir():
        return
    try:
        # A running save that has no journal yet has not changed the store, so there is no need to wait for it.
        with workspace(work, wait=is_unfinished(Path(path))):
            pass
    except OSError as error:
        if (work / _JOURNAL).exists():
            logger.warning(
                f"A save into {path} was interrupted and cannot be finished ({error}). Nothing is lost, but elements "
                "may be missing or out of date until it is read with write access and some free space."
            )


@contextmanager
def workspace(work: Path, *, wait: bool = True) -> Iterator[Path]:
    """Lock the folder `work`, finish or discard what a save left there, and yield a path for a staging store."""
    with _locked(work.with_name(f"{work.name}.lock"), wait):
        if (work / _JOURNAL).exists():
            logger.info(f"Finishing an interrupted save into {work.parent}")
            _carry_out(work)
        shutil.rmtree(work, ignore_errors=True)
        try:
            # A fresh name, as threads of a save that failed may still be writing under the old one.
            yield work / uuid.uuid4().hex[:8]
        finally:
            if not (work / _JOURNAL).exists():
                shutil.rmtree(work, ignore_errors=True)


@contextmanager
def _locked(path: Path, wait: bool) -> Iterator[None]:
    lock = FileLock(path)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        if not wait:
            raise
        logger.info(f"Waiting for another save in {path.parent}")
        lock.acquire()
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot, and need not: there filelock deletes it
            path.unlink()  # safe while it is held, as filelock passes over a lock file that was unlinked
        lock.release()


def is_unfinished(store: Path) -> bool:
    """Whether a save has written its journal but not carried it out."""
    return (store / WORK / _JOURNAL).exists()


def apply_changes(staging: Path, changes: Changes) -> None:
    """Write the journal of `changes` to the store that holds `staging`, and carry it out."""
    work, store = staging.parent, staging.parent.parent
    for element in [*changes.install, *changes.remove, *changes.attributes]:
        _require_movable(store / element, store)
    for element in changes.install:
        (staging / element / _marker(staging)).touch()
    for file in staging.glob("points/**/*"):  # a power cut must not leave the only molecules in the cache
        if file.is_file():
            _flush(file)
    journal = Journal(**asdict(changes), staging=staging.name, indexes=_indexes(store))
    draft = work / f"{_JOURNAL}.draft"
    draft.write_text(json.dumps(asdict(journal)), encoding="utf-8")
    _flush(draft)
    try:
        draft.replace(work / _JOURNAL)
        _carry_out(work)
    except KeyboardInterrupt:
        if is_unfinished(store):
            _carry_out(work)
        raise


def _require_movable(element: Path, store: Path) -> None:
    """Refuse now what would stop the journal half-way."""
    for folder in (element, element.parent):
        if folder != store.parent and folder.exists() and not folder.is_symlink() and not os.access(folder, os.W_OK):
            raise PermissionError(f"{folder} is read-only")
    if element != store and element.parent.exists() and element.parent.stat().st_dev != store.stat().st_dev:
        raise OSError(f"{element.parent} is on another file system than the store")


def _marker(staging: Path) -> str:
    """Name of the file that tells the new copy of an element from the old, once they may have been exchanged."""
    return f".boms-{staging.name}"


def _flush(file: Path) -> None:
    with file.open("r+b") as handle:
        os.fsync(handle.fileno())


def _indexes(store: Path) -> list[str]:
    """The files in which the store keeps consolidated metadata."""
    if open_group(store).metadata.zarr_format == 2:
        return [name for name in _V2_INDEXES if (store / name).exists()]
    return ["zarr.json"] if zarr.open_group(store, mode="r").metadata.consolidated_metadata else []


def _carry_out(work: Path) -> None:
    journal = Journal(**json.loads((work / _JOURNAL).read_text(encoding="utf-8")))
    store, staging, trash = work.parent, work / journal.staging, work / f"{journal.staging}-old"

    # Drop the consolidated metadata, which is about to be wrong, so that any reader can open the store between steps.
    root = open_group(store, mode="r+")
    root.attrs.put(root.attrs.asdict())
    (store / ".zmetadata").unlink(missing_ok=True)

    for element in journal.remove:
        if (store / element).exists() and not (trash / element).exists():
            _move(store / element, trash / element)
    for element in journal.install:
        root.require_group(element.partition("/")[0])
        if (staging / element / _marker(staging)).exists():
            _install(staging / element, store / element, trash / element)
        (store / element / _marker(staging)).unlink(missing_ok=True)
    for group, attributes in journal.attributes.items():
        open_group(store, group, "r+").attrs.put(attributes)
    if journal.indexes:
        consolidate(store)
    if "zmetadata" in journal.indexes:
        shutil.copyfile(store / ".zmetadata", work / "zmetadata")
        (work / "zmetadata").replace(store / "zmetadata")
    if ".zmetadata" not in journal.indexes:
        (store / ".zmetadata").unlink(missing_ok=True)
    (work / _JOURNAL).unlink()


def consolidate(store: Path) -> None:
    """Gather the metadata of all groups and arrays at the root."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # parquet files are no part of zarr, and it says so for each
        zarr.consolidate_metadata(store)


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)


def _install(new: Path, target: Path, trash: Path) -> None:
    if not target.exists():
        new.rename(target)
    elif not _exchange(new, target):
        try:
            _move(target, trash)
            new.rename(target)
        finally:
            if not target.exists():
                trash.rename(target)


def _exchange(a: Path, b: Path) -> bool:
    """Swap two folders in one step. False, with nothing done, where the system or the file system cannot."""
    if sys.platform not in ("linux", "darwin"):
        return False
    libc, first, second = ctypes.CDLL(None), os.fsencode(a), os.fsencode(b)
    at_cwd, swap = -100, 2  # Linux's AT_FDCWD; RENAME_EXCHANGE there and RENAME_SWAP on macOS
    if hasattr(libc, "renameat2"):
        return libc.renameat2(at_cwd, first, at_cwd, second, swap) == 0
    return hasattr(libc, "renamex_np") and libc.renamex_np(first, second, swap) == 0
