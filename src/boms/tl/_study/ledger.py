"""What a study's folder holds, so that a rerun skips what is finished and replaces only what it wrote."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from dask.base import tokenize
from spatialdata import SpatialData, get_dask_backing_files

from boms._files import atomic_output
from boms.io._store.baseline import all_digests
from boms.io._store.digests import digest
from boms.tl._study.sharing import Estimate, Shared

LEDGER = "study.json"
_FORMAT = 1
_PASSING = (".boms-", ".DS_Store", "._", "Thumbs.db")  # files that come and go when a folder is only looked at


def state_of(path: Path, without: Path | None = None) -> str:
    """A digest of the names, sizes and times of the file or all files at `path`. It survives a move."""
    return digest(repr(sorted(_files(path, without))))


def _files(path: Path, without: Path | None) -> Iterator[tuple[str, int, int]]:
    if path.is_file():
        yield "", (stat := path.stat()).st_size, int(stat.st_mtime_ns)
    seen = {without}
    for folder, folders, files in os.walk(path, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(_PASSING))
        for file in (Path(folder, name) for name in files if not name.startswith(_PASSING)):
            if file.exists():  # a link may be broken
                yield file.relative_to(path).as_posix(), (stat := file.stat()).st_size, stat.st_mtime_ns


def fingerprint(source: Path | SpatialData, arguments: Mapping[str, Any], output: Path) -> str:
    """A digest of all that a sample's own estimate and results depend on."""

    def known_by(value: object) -> str:
        if isinstance(value, Path):
            return state_of(value.parent if value.name == "experiment.xenium" else value, without=output)
        return repr(value) if isinstance(value, str | int | float | None) else tokenize(value)

    if isinstance(source, Path):
        return digest([known_by(source), {name: known_by(value) for name, value in arguments.items()}])
    files = [
        Path(file)
        for element in (*source.images.values(), *source.labels.values())
        for file in get_dask_backing_files(element)
    ]
    contents = [all_digests(source), tokenize(dict(source.points)), repr(list(map(known_by, files)))]
    return digest([*contents, {name: known_by(value) for name, value in arguments.items()}])


@dataclass(frozen=True)
class Saved:
    """A sample's store."""

    made_from: str  # the digest of its input and parameters
    files: str  # their state when it was saved
    counts: str  # the digest of its cells, genes and `X`


@dataclass
class Ledger:
    path: Path
    estimates: dict[str, Estimate] = field(default_factory=dict)  # by fingerprint
    shared: Shared | None = None
    voters: list[str] = field(default_factory=list)  # the fingerprints that `shared` came from
    stores: dict[str, Saved | None] = field(default_factory=dict)  # by stem; None while one is being written
    tables: list[str] = field(default_factory=list)  # the states of the joint table, before and after its replacement

    @classmethod
    def of(cls, folder: Path, *, overwrite: bool) -> Ledger:
        """The folder's ledger, or a new one."""
        path = folder / LEDGER
        if not path.exists():
            return cls(path)
        try:
            stored = json.loads(path.read_text(encoding="utf-8"))
            if stored["format"] != _FORMAT:
                raise ValueError("a newer boms wrote it")
            return cls(
                path,
                {token: Estimate(**each) for token, each in stored["estimates"].items()},
                stored["shared"] and Shared(**stored["shared"]),
                stored["voters"],
                {stem: each and Saved(**each) for stem, each in stored["stores"].items()},
                stored["tables"],
            )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            if overwrite:
                return cls(path)
            raise FileExistsError(
                f"{path} cannot be read as the record of a study ({error}). Choose another folder, or start anew "
                "with overwrite=True."
            ) from error

    def write(self) -> None:
        contents = {name: value for name, value in asdict(self).items() if name != "path"}
        with atomic_output(self.path, overwrite=True) as draft:
            draft.write_text(json.dumps({"format": _FORMAT, **contents}, indent=1), encoding="utf-8")

    def share(self, fingerprints: list[str]) -> Shared:
        """The earlier parameters stay while a sample that set them does, so that a new sample changes no other."""
        if self.shared is None or not set(self.voters) & set(fingerprints):
            self.shared, self.voters = Shared.among([self.estimates[each] for each in fingerprints]), fingerprints
            self.write()
        return self.shared
