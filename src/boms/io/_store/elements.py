"""Deciding what becomes of one element that both memory and the store have."""

from collections.abc import Collection
from dataclasses import dataclass, field

import dask.dataframe as dd
from anndata import AnnData
from geopandas import GeoDataFrame
from spatialdata.transformations import get_transformation

from boms.io._store.differences import Difference, copy_parts, listed, missing_rows, select_like
from boms.io._store.digests import (
    AXES,
    PIXELS,
    Digests,
    Element,
    element_digests,
    full_resolution,
    is_placement,
    placement_part,
)


@dataclass
class Objections:
    """What only `overwrite=True` may do, in words."""

    losses: list[str] = field(default_factory=list)  # stop the whole save
    unsaved: list[str] = field(default_factory=list)  # are left as stored, with a warning

    def conflict(self, parts: list[str], name: str) -> None:
        if parts:
            self.losses.append(f"{listed(parts, name)}, which changed in the store after this object was read")


@dataclass
class Versions:
    """An element in memory and in the store, with their digests and those of what memory last read or saved."""

    name: str
    memory: Element
    stored: Element
    memory_digests: Digests
    stored_digests: Digests
    baseline: Digests

    def difference(self, *, of_placement: bool) -> Difference:
        """In the transformations, or else in all other parts."""
        memory, stored = (
            {part: value for part, value in digests.items() if is_placement(part) == of_placement}
            for digests in (self.memory_digests, self.stored_digests)
        )
        return Difference.between(memory, stored, self.baseline)

    def take(self, parts: Collection[str]) -> None:
        """Note that the store will hold memory's version of `parts`."""
        kept = {part: value for part, value in self.stored_digests.items() if part not in parts}
        self.stored_digests = kept | {part: value for part, value in self.memory_digests.items() if part in parts}

    def next_baseline(self) -> Digests:
        """Where memory and the store still differ after the save, the baseline stays as it was."""
        ours, theirs = self.memory_digests, self.stored_digests
        differing = {part: value for part, value in self.baseline.items() if ours.get(part) != theirs.get(part)}
        return differing | dict(ours.items() & theirs.items())


def new_contents(
    versions: Versions, objections: Objections, *, overwrite: bool, is_result: bool, obsolete: Collection[str] = ()
) -> Element | None:
    """The element to write, if any: the stored one with the changes that memory has made and may save.

    Unasked, only a result's values are replaced, and nothing is dropped but the parts in `obsolete`.
    """
    name, memory, stored = versions.name, versions.memory, versions.stored
    if isinstance(memory, dd.DataFrame):
        return None
    if not is_result:
        _compare_pixels(versions)
    found = versions.difference(of_placement=False)
    if not found.unsaved and not found.dropped:
        return None

    can_merge, lost, before = (
        isinstance(memory, AnnData | GeoDataFrame),
        [],
        (versions.stored_digests, versions.baseline),
    )
    if axes := [part for part in found.unsaved + found.newer if part in AXES]:
        lost = missing_rows(memory, stored)
        selected = select_like(memory, stored) if set(axes) <= set(found.changed) else None
        if can_merge := selected is not None:
            stored = selected
            _rebase(versions, element_digests(selected))
            found = versions.difference(of_placement=False)
    dropped = [part for part in found.dropped if part not in obsolete]
    if not can_merge:  # it is replaced as a whole, or not at all
        found.conflicts += found.newer
        lost, dropped = lost + dropped, []

    objections.conflict(found.conflicts, name)
    blocking = lost if is_result else lost + (found.changed or axes)
    if lost and is_result and found.unsaved:
        objections.losses.append(f"{listed(lost, name)}, which only the store has")
    elif blocking:
        objections.unsaved.append(listed(blocking, name))
    if dropped:
        objections.unsaved.append(f"{listed(dropped, name)}, which only the store has")
    taken = found.unsaved + [part for part in found.dropped if overwrite or part not in dropped]
    if (blocking and not overwrite) or not (taken or axes):
        versions.stored_digests, versions.baseline = before
        return None

    versions.take(taken)
    if can_merge and (found.newer or not set(found.dropped) <= set(taken)):
        copy_parts(memory, stored, taken)
        return stored
    return memory


def _compare_pixels(versions: Versions) -> None:
    """Digests tell that two rasters read the same files, which is the usual case. Otherwise the pixels decide."""
    ours = versions.memory_digests.get(PIXELS)
    if ours is None or ours in (versions.stored_digests[PIXELS], versions.baseline.get(PIXELS)):
        return
    a, b = (full_resolution(raster).data for raster in (versions.memory, versions.stored))
    if a.shape == b.shape and ((a == b) | ((a != a) & (b != b))).all().compute():
        versions.memory_digests[PIXELS] = versions.stored_digests[PIXELS]


def _rebase(versions: Versions, selected: Digests) -> None:
    """Go on as if the store, and what memory read of it, had only the rows that were `selected`."""
    untouched = {part for part, value in versions.stored_digests.items() if versions.baseline.get(part) == value}
    versions.baseline = versions.baseline | {part: value for part, value in selected.items() if part in untouched}
    versions.stored_digests = selected


def new_systems(versions: Versions, objections: Objections, *, overwrite: bool, is_result: bool) -> list[str]:
    """The coordinate systems whose transformation is taken from memory. None is ever removed."""
    found = versions.difference(of_placement=True)
    if not found.unsaved:
        return []
    objections.conflict(found.conflicts, versions.name)
    if found.changed and not is_result:
        objections.unsaved.append(listed(found.changed, versions.name))
    taken = found.unsaved if overwrite or is_result else found.added
    versions.take(taken)
    return [system for system in get_transformation(versions.memory, get_all=True) if placement_part(system) in taken]
