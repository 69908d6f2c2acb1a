"""Putting folders in place inside a store. Links are moved as links: what they point to is never changed."""

import ctypes
import os
import shutil
import sys
from pathlib import Path

_METADATA = ("zarr.json", ".zgroup", ".zattrs")


def unshare(folder: Path, scratch: Path) -> None:
    """If `folder` is a link, replace it with a real folder of links to its members. Can be repeated after a kill."""
    replica = scratch / "new"
    if folder.is_symlink():
        shutil.rmtree(scratch, ignore_errors=True)
        replica.mkdir(parents=True)
        target, is_relative = folder.resolve(), not folder.readlink().is_absolute()
        for member in target.iterdir() if target.is_dir() else []:
            if member.name in _METADATA:
                shutil.copyfile(member, replica / member.name)
            else:
                link = os.path.relpath(member, folder.parent.resolve() / folder.name) if is_relative else member
                (replica / member.name).symlink_to(link, target_is_directory=member.is_dir())
        install(replica, folder, scratch / "old")
    elif not folder.exists() and replica.exists():
        replica.rename(folder)


def move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.rename(target)


def install(new: Path, target: Path, trash: Path) -> None:
    """Put `new` at `target`. What was there ends up in the place of `new`, or at `trash`."""
    if not os.path.lexists(target):
        new.rename(target)
    elif not _exchange(new, target):
        try:
            move(target, trash)
            new.rename(target)
        finally:
            if not os.path.lexists(target):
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
