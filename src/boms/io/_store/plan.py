"""What a save will do, and how that is decided for elements and attributes that are no results of boms."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from dask.base import tokenize
from spatialdata import SpatialData

from boms._log import logger
from boms.io._store.baseline import ATTRS, Baseline, Stamp
from boms.io._store.differences import listed
from boms.io._store.digests import (
    PIXELS,
    Digests,
    Element,
    attribute_digests,
    column_part,
    element_digests,
)
from boms.io._store.elements import Objections, Versions, new_contents, new_systems
from boms.io._store.location import has_lost_its_files
from boms.io._store.stored_points import ColumnEdit, changed_columns


@dataclass
class Plan:
    """What to do with each element, by name."""

    write: dict[str, Element] = field(default_factory=dict)
    remove: list[str] = field(default_factory=list)
    edit: dict[str, ColumnEdit] = field(default_factory=dict)
    # Stored elements that keep their transformations, but for these coordinate systems. They may be written as well.
    place: dict[str, list[str]] = field(default_factory=dict)
    attrs: list[str] = field(default_factory=list)
    stamps: dict[str, Stamp] = field(default_factory=dict)  # by table
    rebind: list[str] = field(default_factory=list)  # lazy elements whose values the store will hold
    baseline: dict[str, Digests] = field(default_factory=dict)  # of `sdata`, once it is saved

    @property
    def changes_store(self) -> bool:
        """Whether there is anything to save."""
        return any([self.write, self.remove, self.edit, self.place, self.attrs])


def kinds(sdata: SpatialData) -> dict[str, str]:
    """The kind of each element, which is also its folder in a store."""
    return {name: kind for kind, name, _ in sdata.gen_elements()}


class ElementPlanner:
    """Memory may add anything. What it has not changed since it was read stays as stored."""

    def __init__(self, sdata: SpatialData, stored: SpatialData, store: Path, overwrite: bool) -> None:
        self.sdata, self.stored, self.store, self.overwrite = sdata, stored, store, overwrite
        self.baseline, self.objections = Baseline(sdata, stored, store), Objections()
        self.plan = Plan(baseline=dict(self.baseline.known))
        self.before: dict[str, Digests] = {}  # of what the store holds
        self.after: dict[str, Digests] = {}  # of what it will hold
        self.changed = {name: self._changed_columns(name) for name in sdata.points if name in stored.points}
        self.own_columns: dict[str, set[str]] = {name: set() for name in stored.points}
        self.retired_columns: dict[str, set[str]] = {name: set() for name in stored.points}
        self.outdated_columns: set[str] = set()

    def _changed_columns(self, name: str) -> list[str] | None:
        memory, stored = self.sdata.points[name], self.stored.points[name]
        if tokenize(memory) == tokenize(stored):  # the same files, unchanged and read in the same way
            return []
        shared = [column for column in memory.columns if column in stored.columns]
        return changed_columns(memory, self.store / "points" / name, shared)

    def _stored_digests(self, name: str) -> Digests:
        if name not in self.before:
            self.before[name] = element_digests(self.stored[name])
        return self.before[name]

    def _versions(self, name: str, *, assume_current: bool) -> Versions:
        """Where the baseline is unknown, memory is taken to have read what is stored, or else none of it."""
        memory, stored = element_digests(self.sdata[name]), self._stored_digests(name)
        baseline = self.baseline.of(name, memory, stored)
        if baseline is None:
            baseline = stored if assume_current else {part: stored[part] for part in stored if part == PIXELS}
        return Versions(name, self.sdata[name], self.stored[name], memory, stored, baseline)

    def _write_whole(self, name: str) -> None:
        self.plan.write[name] = self.sdata[name]
        self.plan.rebind.append(name)
        self.plan.baseline[name] = self.after[name] = element_digests(self.sdata[name])

    def _is_readable(self, name: str) -> bool:
        if is_lost := has_lost_its_files(self.sdata, self.sdata[name]):
            logger.warning(f"Not saved: {name!r}, whose files are no longer where it was read from. Read it again.")
        return not is_lost

    def _add(self, name: str, *, is_new: bool = False) -> None:
        known = self.baseline.known.get(name)
        if known and not is_new and known == element_digests(self.sdata[name]):
            self.objections.unsaved.append(f"the removal of {name!r} from the store")
            if not self.overwrite:
                return
        if self._is_readable(name):
            self._write_whole(name)

    def _element(self, name: str, *, is_result: bool = False, obsolete: Collection[str] = ()) -> None:
        if name not in self.stored:
            return self._add(name)
        versions = self._versions(name, assume_current=not is_result)
        self.plan.baseline[name] = versions.baseline
        if versions.memory_digests.get(PIXELS) != versions.stored_digests.get(PIXELS) and not self._is_readable(name):
            return
        if name in self.sdata.points and not self._points(name):
            return
        contents = new_contents(
            versions, self.objections, overwrite=self.overwrite, is_result=is_result, obsolete=obsolete
        )
        systems = new_systems(versions, self.objections, overwrite=self.overwrite, is_result=is_result)
        if contents is not None:
            self.plan.write[name] = contents
        if systems or (contents is not None and name not in self.sdata.tables):
            self.plan.place[name] = systems
        if PIXELS in versions.memory_digests and not versions.difference(of_placement=False).unsaved:
            self.plan.rebind.append(name)
        self.plan.baseline[name], self.after[name] = versions.next_baseline(), versions.stored_digests

    def _points(self, name: str) -> bool:
        """Plan the columns. False if memory has other molecules than the store."""
        memory, stored, changed = self.sdata.points[name], self.stored.points[name], self.changed[name]
        if changed is None:
            logger.warning(f"Not saved: {name!r} has other rows than in the store, whose molecules are never replaced.")
            return False
        own, retired = self.own_columns[name], self.retired_columns[name]
        added = [c for c in memory.columns if c not in stored.columns and c not in self.outdated_columns]
        others = [column for column in changed if column not in own | retired]
        if others:
            self.objections.unsaved.append(listed(list(map(column_part, others)), name))
        write = [column for column in changed if self.overwrite or column not in others] + added
        drop = sorted(retired - set(write))
        if write or drop:
            self.plan.edit[name] = ColumnEdit(write, drop)
        if self.overwrite or not others:
            self.plan.rebind.append(name)
        return True

    def _attrs(self) -> None:
        memory, stored = attribute_digests(self.sdata.attrs), attribute_digests(self.stored.attrs)
        baseline = self.baseline.of(ATTRS, memory, stored)
        versions = Versions("attrs", None, None, memory, stored, stored if baseline is None else baseline)
        found = versions.difference(of_placement=False)
        self.objections.conflict(found.conflicts, "attrs")
        if found.changed:
            self.objections.unsaved.append(listed(found.changed, "attrs"))
        self.plan.attrs = found.unsaved if self.overwrite else found.added
        versions.take(self.plan.attrs)
        self.plan.baseline[ATTRS] = versions.next_baseline()
