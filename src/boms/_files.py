"""Output that appears whole or not at all, and never over something else unasked."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

StrPath = str | os.PathLike[str]


def is_taken(path: Path) -> bool:
    """Whether there is anything at `path` to lose. An empty folder is not."""
    return any(path.iterdir()) if path.is_dir() else path.exists()


def refuse_existing(path: StrPath, *, overwrite: bool = False) -> None:
    """Raise FileExistsError if `path` is taken. Call it before long work that ends in `atomic_output`."""
    if not overwrite and is_taken(Path(path).expanduser()):
        raise FileExistsError(f"{path} already exists. Choose another path, or replace it with overwrite=True.")


def existing_parent(path: Path) -> Path:
    """The nearest of the folders above `path` that exists."""
    return next(parent for parent in path.absolute().parents if parent.exists())


def require_writable(path: Path, *, overwrite: bool = False) -> None:
    """As `refuse_existing`, and raise PermissionError if nothing can be created at `path`."""
    refuse_existing(path, overwrite=overwrite)
    folder = existing_parent(path)
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise PermissionError(f"Cannot write {path}: {folder} is not a folder that can be written to.")


@contextmanager
def atomic_output(path: StrPath, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path at which to create a file or folder; it becomes `path` if the block succeeds.

    The temporary path has the same name, so writers that look at the suffix work. Missing parents are created.
    Even with `overwrite`, a folder is replaced only by one that has a successor for each of its files.
    """
    refuse_existing(path, overwrite=overwrite)
    target = Path(path).expanduser().resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".boms-", ignore_cleanup_errors=True) as scratch:
        draft = Path(scratch) / target.name
        yield draft
        refuse_existing(path, overwrite=overwrite)
        if draft.is_dir() and target.is_dir():
            _replace_folder(draft, target)
        elif target.is_dir():
            raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
        elif draft.is_dir() and target.exists():
            raise NotADirectoryError(f"{path} is a file. Give the name of a folder.")
        else:
            draft.replace(target)


def _replace_folder(draft: Path, target: Path) -> None:
    others = sorted(old.name for old in target.iterdir() if old.is_dir() or not (draft / old.name).exists())
    others = [name for name in others if name != ".DS_Store"]
    if others:
        raise FileExistsError(
            f"{target} also holds {', '.join(others[:5])}, which would be lost. Choose a new or empty folder."
        )
    previous = draft.with_name(f"{draft.name}.old")
    try:
        target.rename(previous)
        draft.rename(target)
    finally:
        if not target.exists():
            previous.rename(target)
