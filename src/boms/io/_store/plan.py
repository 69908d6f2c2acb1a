"""Deciding what a save changes in the store that `sdata` came from.

Memory may add anything. Unasked, it replaces only what the store's own records name as results of boms.
"""

from dataclasses import dataclass, field
from pathlib import Path

from anndata import AnnData
from dask.base import tokenize
from spatialdata import SpatialData

from boms._elements.runs.record import Run, runs, user_additions
from boms._keys import INSTANCE, ResultKeys
from boms._log import logger
from boms.io._store.differences import Difference, compare, compare_placement, full_resolution
from boms.io._store.stored_points import ColumnEdit, changed_columns


@dataclass
class Plan:
    """What to do with each element, by name."""

    write: list[str] = field(default_factory=list)
    remove: list[str] = field(default_factory=list)
    edit: dict[str, ColumnEdit] = field(default_factory=dict)
    place: dict[str, list[str]] = field(default_factory=dict)  # coordinate systems to take from memory
    attrs: list[str] = field(default_factory=list)
    rebind: list[str] = field(default_factory=list)  # lazy elements whose values the store will hold

    @property
    def changes_store(self) -> bool:
        """Whether there is anything to save."""
        return any([self.write, self.remove, self.edit, self.place, self.attrs])


def kinds(sdata: SpatialData) -> dict[str, str]:
    """The kind of each element, which is also its folder in a store."""
    return {name: kind for kind, name, _ in sdata.gen_elements()}


def plan_update(sdata: SpatialData, stored: SpatialData, store: Path, overwrite: bool) -> Plan:
    """Compare `sdata` with the contents of its `store`, and refuse if saving would lose something there."""
    _refuse_name_clashes(sdata, stored, store)
    planner = _Planner(sdata, stored, store, overwrite)
    planner.decide()
    if planner.losses and not overwrite:
        also = f" It would also replace {'; '.join(planner.replaced)}." if planner.replaced else ""
        raise ValueError(
            f"Saving into {store} would lose {'; '.join(planner.losses)}. Nothing was changed. Save to a new path or "
            f"under another `key_added`, or give this up with overwrite=True.{also}"
        )
    if overwrite and (planner.losses or planner.replaced):
        logger.info(f"Overwriting {'; '.join(planner.losses + planner.replaced)}")
    elif planner.replaced:
        kept = "; ".join(planner.replaced)
        logger.warning(f"Not saved, as the store has another version: {kept}. To replace it, use overwrite=True.")
    return planner.plan


def _refuse_name_clashes(sdata: SpatialData, stored: SpatialData, store: Path) -> None:
    taken = {name.lower(): (name, kind) for name, kind in kinds(stored).items()}
    for name, kind in kinds(sdata).items():
        other, other_kind = taken.get(name.lower(), (name, kind))
        if (other, other_kind) != (name, kind):
            raise ValueError(
                f"{kind}/{name} cannot be saved, as {store} already holds {other_kind}/{other}. "
                "Choose another name or `key_added`, or save to a new path."
            )


def _listed(parts: list[str], name: str) -> str:
    return f"{', '.join(parts[:8])}{' and more' * (len(parts) > 8)} of {name!r}"


def _same_cells(memory: AnnData, stored: AnnData) -> bool:
    """Whether two tables come from the same segmentation, though either may have been filtered since."""
    if not all({INSTANCE, "n_molecules"} <= set(table.obs) for table in (memory, stored)):
        return memory.obs_names.equals(stored.obs_names)
    ours, theirs = (table.obs[[INSTANCE, "n_molecules"]] for table in (memory, stored))
    both = ours.merge(theirs, on=INSTANCE)
    return bool((both["n_molecules_x"] == both["n_molecules_y"]).all())


class _Planner:
    def __init__(self, sdata: SpatialData, stored: SpatialData, store: Path, overwrite: bool) -> None:
        self.sdata, self.stored, self.store, self.overwrite = sdata, stored, store, overwrite
        self.plan = Plan()
        self.losses: list[str] = []  # what the results cannot be saved without destroying
        self.replaced: list[str] = []  # what is left as it is stored, unless overwriting
        self.settled: set[str] = set()
        self.changed = {name: self._changed_columns(name) for name in sdata.points if name in stored.points}
        self.own_columns: dict[str, set[str]] = {name: set() for name in stored.points}
        self.stale_columns: dict[str, set[str]] = {name: set() for name in stored.points}

    def _changed_columns(self, name: str) -> list[str] | None:
        memory, stored = self.sdata.points[name], self.stored.points[name]
        if tokenize(memory) == tokenize(stored):  # the same files, unchanged and read in the same way
            return []
        shared = [column for column in memory.columns if column in stored.columns]
        return changed_columns(memory, self.store / "points" / name, shared)

    def decide(self) -> None:
        earlier = {run.key: run for run in runs(self.stored)}
        for run in runs(self.sdata):
            self._run(run, earlier.get(run.key))
        for name, kind in kinds(self.sdata).items():
            if name in self.settled:
                continue
            if name not in self.stored:
                self._write(name)
            elif kind == "points":
                self._points(name)
            else:
                self._other_element(name)
        for name, stale in self.stale_columns.items():
            if stale and self.changed.get(name) is None:  # points that an earlier run used, and memory does not have
                self.plan.edit[name] = ColumnEdit([], sorted(stale))
        attrs = Difference.between(self.sdata.attrs, self.stored.attrs)
        self.plan.attrs = attrs.added + self._if_overwriting(attrs.changed, "attrs", "{!r}")

    def _write(self, name: str) -> None:
        self.plan.write.append(name)
        self.plan.rebind.append(name)

    def _if_overwriting(self, parts: list[str], name: str, label: str = "{}") -> list[str]:
        if parts:
            self.replaced.append(_listed([label.format(part) for part in parts], name))
        return parts if self.overwrite else []

    def _run(self, run: Run, earlier: Run | None) -> None:
        self.settled.update(run.elements)
        cell = ResultKeys(run.key).cell
        compared = [self.changed[name] for name in run.points if name in self.changed]
        same_cells = earlier is not None and _same_cells(self.sdata[run.table], self.stored[run.table])
        new_ids = any(changed and cell in changed for changed in compared)
        if earlier and not same_cells and self._shows_stored_ids(run):
            return self._superseded(run)
        is_new = new_ids or not same_cells
        for name in run.points:
            if is_new and name in self.changed and self.changed[name] is None:
                raise ValueError(
                    f"The points {name!r} are not the molecules in {self.store}: they were filtered, reordered or "
                    "moved, and saving them would lose the stored ones. Nothing was changed. Save to a new path, or "
                    "segment all molecules and leave some out with `mask_key`."
                )
            if name in self.changed:
                recorded = earlier.columns if earlier and name in earlier.points else []
                taken = [c for c in run.columns if c in (self.changed[name] or []) and c not in recorded]
                self.losses += [f"the column {column!r} of {name!r}, which boms did not write" for column in taken]
                self.own_columns[name].update(run.columns)
        for name in run.elements:
            if name in self.sdata:
                self._result(name, earlier, is_new)
        if earlier:
            self._retire(earlier, run, is_new)

    def _shows_stored_ids(self, run: Run) -> bool:
        cell = ResultKeys(run.key).cell
        return all(
            (changed := self.changed.get(name)) is not None
            and cell not in changed
            and all(cell in source.points[name].columns for source in (self.sdata, self.stored))
            for name in run.points
        )

    def _superseded(self, run: Run) -> None:
        """The lazy ids and raster now read another save's results, which no longer fit the table in memory."""
        problem = f"The results {run.key!r} in {self.store} were replaced after this object was read"
        if additions := user_additions(self.sdata[run.table]):
            raise ValueError(
                f"{problem}, so {_listed(additions, run.table)} cannot be saved there. Nothing was changed. "
                "Keep the table with `boms.io.export`, and read the store again."
            )
        logger.warning(f"{problem}, and are left as they are. Read the store again to use them.")

    def _result(self, name: str, earlier: Run | None, is_new: bool) -> None:
        if name not in self.stored:
            return self._write(name)
        memory, stored = self.sdata[name], self.stored[name]
        is_own = earlier is not None and name in earlier.elements
        if is_own and name in self.sdata.labels:  # comparing pixels would cost as much as writing them
            is_same = full_resolution(memory).data.name == full_resolution(stored).data.name
            contents = Difference(changed=[] if is_same else ["pixels"])
        else:
            contents = compare(memory, stored)
        placement = Difference() if isinstance(memory, AnnData) else compare_placement(memory, stored)
        lost = [*contents.lacking, *(f"the transformation to {system!r}" for system in placement.lacking)]
        if is_own and isinstance(stored, AnnData):
            additions = user_additions(stored)
            lost = [part for part in lost if part in additions]
            if redone := [part for part in contents.changed if part in additions]:
                logger.info(f"Replacing the stored {_listed(redone, name)}")
        if not contents.unsaved and not placement.unsaved:
            if lost and is_own and self._if_overwriting(lost, name):
                self._write(name)
            return
        if not is_own:
            self.losses.append(f"the element {name!r}, which is not recorded as a result of boms")
        elif lost:
            self.losses.append(f"{_listed(lost, name)}, which only the store has")
        self._write(name)

    def _retire(self, earlier: Run, run: Run, is_new: bool) -> None:
        """Remove what the stored run wrote and this one does not replace."""
        for name in earlier.elements:
            if name in self.stored and name not in self.sdata and (is_new or name not in run.elements):
                self.plan.remove.append(name)
                if name in self.stored.shapes and (notes := list(self.stored[name].columns.drop("geometry"))):
                    self.losses.append(_listed([f"column {column!r}" for column in notes], name))
        for name in earlier.points:
            if name in self.stored.points:
                current = set(run.columns) if name in run.points else set()
                if is_new:
                    current &= set(self.sdata.points[name].columns) if name in self.sdata.points else set()
                self.stale_columns[name] |= (set(earlier.columns) - current) & set(self.stored.points[name].columns)
        for name, table in self.stored.tables.items():
            if is_new and name not in self.sdata and set(_regions(table)) & set(earlier.elements):
                self.losses.append(f"the cells that the stored table {name!r} describes")

    def _points(self, name: str) -> None:
        memory, stored, changed = self.sdata.points[name], self.stored.points[name], self.changed[name]
        if changed is None:
            logger.warning(f"Not saved: {name!r} has other rows than in the store, whose molecules are never replaced.")
            return
        own, stale = self.own_columns[name], self.stale_columns[name]
        added = [column for column in memory.columns if column not in stored.columns]
        others = [column for column in changed if column not in own | stale]
        write = [c for c in changed if c not in others] + added + self._if_overwriting(others, name, "column {!r}")
        drop = sorted(stale - set(write))
        if write or drop:
            self.plan.edit[name] = ColumnEdit(write, drop)
        if self.overwrite or not others:
            self.plan.rebind.append(name)
        self._place(name)

    def _other_element(self, name: str) -> None:
        memory, stored = self.sdata[name], self.stored[name]
        contents = compare(memory, stored)
        placement = Difference() if isinstance(memory, AnnData) else compare_placement(memory, stored)
        if contents.unsaved:
            at_stake = contents.changed + contents.lacking
            at_stake += [f"the transformation to {system!r}" for system in placement.changed + placement.lacking]
            if not at_stake or self._if_overwriting(at_stake, name):
                self._write(name)
        elif not isinstance(memory, AnnData):
            self.plan.rebind.append(name)
            self._place(name)

    def _place(self, name: str) -> None:
        placement = compare_placement(self.sdata[name], self.stored[name])
        if systems := placement.added + self._if_overwriting(placement.changed, name, "the transformation to {!r}"):
            self.plan.place[name] = systems


def _regions(table: AnnData) -> list[str | None]:
    region = table.uns.get("spatialdata_attrs", {}).get("region")
    return region if isinstance(region, list) else [region]
