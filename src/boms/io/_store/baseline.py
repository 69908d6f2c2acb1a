"""What an object last read from its store or saved to it. That tells its own changes from those of others.

`boms.io.read` and `save` remember this for every element. Copies, and objects from `spatialdata.read_zarr`, know it
only for the results of boms: each save writes their digests into the run's table, which carries them into memory.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

from anndata import AnnData
from spatialdata import SpatialData

from boms._elements.runs.record import Run, runs
from boms._keys import DIGESTS, REPLACED_DIGESTS, UNS
from boms.io._store.digests import PIXELS, RECORD, Digests, attribute_digests, digest, element_digests

ATTRS = ""  # stands for `sdata.attrs` among the names of elements

_remembered: WeakKeyDictionary[SpatialData, tuple[Path, dict[str, Digests]]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Stamp:
    """The digests of a run's elements, as kept in its table."""

    saved: dict[str, Digests]
    first: dict[str, Digests]  # of a version that was stored without a stamp, for objects that were read from it

    @classmethod
    def of(cls, table: AnnData, key: str = DIGESTS) -> Stamp | None:
        text = table.uns[UNS].get(key)
        return None if text is None else cls(**json.loads(str(text)))

    @classmethod
    def for_run(cls, run: Run, saved: Mapping[str, Digests], first: Mapping[str, Digests]) -> Stamp:
        """Pixels are left out, as their digest depends on the path by which the store is read."""

        def portable(digests: Digests) -> Digests:
            return {part: value for part, value in digests.items() if part != PIXELS}

        own = {name: portable(saved[name]) for name in run.elements if name in saved}
        return cls(own, {name: portable(digests) for name, digests in first.items()})

    def text(self) -> str:
        return json.dumps(asdict(self))

    def put_in(self, table: AnnData) -> None:
        """The record is replaced and not changed, as slices of the table share it."""
        others = {key: value for key, value in table.uns[UNS].items() if key != REPLACED_DIGESTS}
        table.uns[UNS] = others | {DIGESTS: self.text()}


def stamp_when_read(run: Run, table: AnnData, stored: AnnData) -> Stamp | None:
    """The stamp that `table` was read with, or would have been. None for a run that was never stored."""
    if stamp := Stamp.of(table):
        return stamp
    first = stamp.first if (stamp := Stamp.of(stored)) else {}
    return Stamp(first, {}) if first.get(run.table, {}).get(RECORD) == digest(table.uns[UNS]) else None


def all_digests(sdata: SpatialData) -> dict[str, Digests]:
    elements = {name: element_digests(element) for _, name, element in sdata.gen_elements()}
    return elements | {ATTRS: attribute_digests(sdata.attrs)}


def remember(sdata: SpatialData, store: Path, digests: dict[str, Digests] | None = None) -> None:
    """Note what `sdata` knows of `store`. By default that is all it holds, as it has just been read."""
    if digests is None:
        # A table that was found in an early layout is still to be saved in today's place.
        early = {name for name in sdata.tables if not (store / "tables" / name).exists()}
        digests = {name: found for name, found in all_digests(sdata).items() if name not in early}
    _remembered[sdata] = (store, digests)


class Baseline:
    """The digests that each element of `sdata` had when it was last read from `store` or saved there."""

    def __init__(self, sdata: SpatialData, stored: SpatialData, store: Path) -> None:
        path, known = _remembered.get(sdata, (None, {}))
        self.is_complete = path == store
        self.known = dict(known) if self.is_complete else {}
        self._last_saved: dict[str, Digests] = {}  # of the runs that boms has not saved since they were read
        if not self.is_complete:
            stored_runs = {run.key: run for run in runs(stored)}
            for run in runs(sdata):
                if run.key in stored_runs:
                    self._use_stamps(run, sdata[run.table], stored[run.table], stored_runs[run.key])

    def _use_stamps(self, run: Run, table: AnnData, stored: AnnData, earlier: Run) -> None:
        ours = stamp_when_read(run, table, stored) or Stamp.of(table, REPLACED_DIGESTS)
        theirs = Stamp.of(stored)
        if ours == theirs:
            self._last_saved |= {name: ours.saved.get(name, {}) if ours else {} for name in earlier.elements}
        elif ours:
            self.known |= ours.saved

    def of(self, name: str, memory: Digests, stored: Digests) -> Digests | None:
        """The element's baseline, given its present digests. It is empty if the element is new, and None if unknown."""
        if name in self._last_saved:
            # Another program may have written it since that save, either before or after it was read. What is still
            # as saved is no change of memory's in both cases. The rest is taken for one.
            saved = self._last_saved[name]
            return stored | {part: value for part, value in saved.items() if memory.get(part) == value}
        if self.is_complete:
            return self.known.get(name, {})
        if name in self.known:
            return self.known[name] | ({PIXELS: stored[PIXELS]} if PIXELS in stored else {})
        return None
