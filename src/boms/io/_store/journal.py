"""Changing a zarr store so that an interruption at any moment loses nothing.

New elements are written to a staging store inside the real one. Then a journal lists the steps that put them in place.
Every step can be repeated, so whoever finds a journal carries it out. Replaced elements are deleted last.
"""

import json
import os
import shutil
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

import zarr

from boms._files import StrPath
from boms._log import logger
from boms.io._store.locks import WORK, locked
from boms.io._store.moves import install, move, unshare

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
    with locked(work, wait=wait):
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
    if element != store and element.parent.is_symlink():  # it gives way to a folder of the store's own
        return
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

    def own(group: str) -> None:
        unshare(store / group, work / f"{journal.staging}-links" / group.replace("/", "+"))

    for kind in {path.partition("/")[0] for path in [*journal.remove, *journal.install, *journal.attributes] if path}:
        own(kind)
    for element in journal.remove:
        if os.path.lexists(store / element) and not os.path.lexists(trash / element):
            move(store / element, trash / element)
    for element in journal.install:
        root.require_group(element.partition("/")[0])
        if (staging / element / _marker(staging)).exists():
            install(staging / element, store / element, trash / element)
        (store / element / _marker(staging)).unlink(missing_ok=True)
    for group, attributes in journal.attributes.items():
        if group:
            own(group)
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
