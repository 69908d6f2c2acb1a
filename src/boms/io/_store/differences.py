"""Who changed which part of an element since it was read: the object in memory, someone else in the store, or both."""

from dataclasses import dataclass, field

from anndata import AnnData
from geopandas import GeoDataFrame

from boms._elements.runs.record import table_slots
from boms.io._store.digests import Digests, Element, column_part


@dataclass
class Difference:
    """The parts in which memory and the store differ."""

    added: list[str] = field(default_factory=list)  # by memory
    changed: list[str] = field(default_factory=list)  # by memory
    dropped: list[str] = field(default_factory=list)  # by memory
    newer: list[str] = field(default_factory=list)  # added, changed or dropped in the store, and not by memory
    conflicts: list[str] = field(default_factory=list)  # by both, in different ways

    @classmethod
    def between(cls, memory: Digests, stored: Digests, baseline: Digests) -> Difference:
        """`baseline` is what memory last read or saved."""
        found = cls()
        for part in memory | stored:
            ours, theirs, before = memory.get(part), stored.get(part), baseline.get(part)
            if ours == theirs:
                continue
            if theirs == before:
                (found.added if theirs is None else found.dropped if ours is None else found.changed).append(part)
            else:
                (found.newer if ours in (before, None) else found.conflicts).append(part)
        return found

    @property
    def unsaved(self) -> list[str]:
        """The new values that memory holds."""
        return self.added + self.changed + self.conflicts


def listed(parts: list[str], name: str) -> str:
    return f"{', '.join(parts[:8])}{' and more' * (len(parts) > 8)} of {name!r}"


def missing_rows(memory: Element, stored: Element) -> list[str]:
    """How many cells, genes or shapes the store has more than memory, in words."""
    if isinstance(stored, AnnData):
        counts = {"cells": stored.n_obs - memory.n_obs, "genes": stored.n_vars - memory.n_vars}
    else:
        counts = {"rows": len(stored) - len(memory)}
    return [f"{count:,} {what}" for what, count in counts.items() if count > 0]


def select_like(memory: Element, stored: Element) -> Element | None:
    """The stored table or shapes with the rows and genes of memory, in its order. None if it does not have them all."""
    axes = ("obs_names", "var_names") if isinstance(stored, AnnData) else ("index",)
    positions = []
    for ours, theirs in ((getattr(memory, axis), getattr(stored, axis)) for axis in axes):
        if ours.equals(theirs):
            positions.append(slice(None))
        elif theirs.is_unique and ours.isin(theirs).all():
            positions.append(theirs.get_indexer(ours))
        else:
            return None
    return (stored[tuple(positions)] if isinstance(stored, AnnData) else stored.iloc[positions[0]]).copy()


def copy_parts(memory: AnnData | GeoDataFrame, stored: AnnData | GeoDataFrame, parts: list[str]) -> None:
    """Give `stored` memory's version of `parts`, and delete those that memory lacks. Both have the same rows."""
    if isinstance(stored, GeoDataFrame):
        for name in [name for name in dict.fromkeys([*memory, *stored]) if column_part(name) in parts]:
            if name in memory:
                stored[name] = memory[name].array
            else:
                del stored[name]
        return
    ours, theirs = table_slots(memory), table_slots(stored)
    for part in parts:
        if part == "X":
            stored.X = None  # or AnnData writes into the old matrix, in its type
            stored.X = memory.X
        elif part == "raw":
            stored.raw = None if memory.raw is None else memory.raw.to_adata()
        elif part in ours:
            slot, key = ours[part]
            getattr(stored, slot)[key] = getattr(memory, slot)[key]
        else:
            slot, key = theirs[part]
            del getattr(stored, slot)[key]
