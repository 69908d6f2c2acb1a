"""Saving a SpatialData object without risk to what is stored."""

import time
import uuid
from contextlib import ExitStack
from pathlib import Path

from spatialdata import SpatialData

from boms._elements.runs.record import runs
from boms._engine.memory import return_freed_memory
from boms._files import StrPath, is_taken
from boms._log import logger
from boms.io._store.baseline import Stamp, all_digests, remember
from boms.io._store.digests import PIXELS, element_digests, is_placement
from boms.io._store.journal import Changes, apply_changes, consolidate, is_unfinished, open_group, workspace
from boms.io._store.location import has_lost_its_files, own_store, reads_molecules_of
from boms.io._store.locks import WORK
from boms.io._store.opening import read_quietly
from boms.io._store.outdated import refuse_outdated
from boms.io._store.plan import Plan, kinds
from boms.io._store.staging import rebind, refuse_unreadable, write_elements, write_plan
from boms.io._store.update import plan_update


def save(sdata: SpatialData, path: StrPath | None = None, *, overwrite: bool = False) -> None:
    """Write the results, and whatever else is new, into a zarr store.

    Unlike ``sdata.write``, this works on the store that `sdata` is read from, any number of times. It writes only what
    `sdata` has gained or changed, and replaces the results of an earlier run with the same `key_added`. What others
    have saved in the meantime stays. If it is killed or the disk fills up, the store is as it was, or the next
    :func:`boms.io.read` or save finishes the job.

    Parameters
    ----------
    sdata
        The object to save.
    path
        The store. By default, the one that `sdata` was read from or last saved to. A new path gets every element.
    overwrite
        Let the changes in `sdata` win over the store: cells, genes and annotations that it has dropped are given up,
        and other elements and columns that it has changed are replaced. The molecules of the store that `sdata` came
        from are kept even so. An unrelated store at `path` is replaced as a whole; a folder that is no store never is.

    Returns
    -------
    Nothing. ``sdata.path`` becomes the store, and the saved points, images and labels are read from it from then on.

    Examples
    --------
    >>> sdata = boms.io.read("slide.zarr")
    >>> boms.tl.segment(sdata)
    >>> boms.io.save(sdata)
    """
    started = time.perf_counter()
    store = _find_store(sdata, path)
    is_new = not is_taken(store)
    is_own = not is_new and (_has_path(sdata, store) or reads_molecules_of(sdata, store))
    if not is_new:
        _refuse_foreign(store, is_own or overwrite)
    try:
        if is_new:
            plan = _create(sdata, store)
        else:
            plan = _update(sdata, store, overwrite) if is_own else _replace(sdata, store)
    except FileExistsError, TimeoutError:
        raise
    except OSError as error:
        state = "The next read or save will finish the job" if is_unfinished(store) else "Nothing was changed"
        message = f"Could not save to {store}: {error}. {state}. Make room, get write access, or save to another path."
        raise (type(error)(message) if error.errno is None else OSError(error.errno, message)) from error
    _note_saved(sdata, store, plan)
    return_freed_memory()
    saved = ", ".join(dict.fromkeys([*plan.edit, *plan.write, *plan.place, *["attrs"] * bool(plan.attrs)]))
    done = f"Saved {saved or 'changes'} to {store} in {time.perf_counter() - started:.1f} s"
    logger.info(done if plan.changes_store or is_new else f"Nothing new to save to {store}")


def _find_store(sdata: SpatialData, path: StrPath | None) -> Path:
    if not isinstance(sdata, SpatialData):
        raise TypeError(f"Expected a SpatialData as the first argument, got {type(sdata).__name__}.")
    if path is None and sdata.path is None:
        raise ValueError('`sdata` is not backed by a zarr store yet. Give a `path`, such as "results.zarr".')
    if "://" in str(named := sdata.path if path is None else path):
        raise ValueError(f"`path` must be on a mounted file system, got {named}. Save locally, then upload the store.")
    store = own_store(sdata) if path is None else Path(path).expanduser().resolve()
    if any(_has_path(sdata, parent) for parent in store.parents):
        raise ValueError(f"{store} is inside the store {sdata.path}. Choose a path outside it.")
    return store


def _has_path(sdata: SpatialData, store: Path) -> bool:
    return sdata.path is not None and Path(sdata.path).resolve() == store


def _refuse_foreign(store: Path, may_write: bool) -> None:
    is_zarr = (store / "zarr.json").exists() or (store / ".zgroup").exists()
    holds_elements = any((store / kind).is_dir() for kind in ("images", "points", "shapes", "tables"))
    if not is_zarr or not (holds_elements or "spatialdata_attrs" in open_group(store).attrs):
        raise FileExistsError(f"{store} exists and is not a SpatialData store. Choose another path.")
    if not may_write:
        raise FileExistsError(
            f"{store} already exists, and `sdata` was not read from it. Choose another path, or replace everything "
            "in it with overwrite=True."
        )


def _write_everything(sdata: SpatialData, staging: Path, zarr_format: int | None = None) -> Plan:
    elements = {name: element for _, name, element in sdata.gen_elements()}
    if lost := [name for name, element in elements.items() if has_lost_its_files(sdata, element)]:
        raise ValueError(
            f"The files of {', '.join(map(repr, lost))} are no longer where they were read from, so nothing was saved. "
            "If the working folder has changed, go back to it; otherwise read them again, or delete them from `sdata`."
        )
    refuse_unreadable(sdata.shapes, sdata.tables)
    for run in runs(sdata):
        refuse_outdated(sdata, run)
    plan = Plan(write=elements, rebind=list(elements), baseline=all_digests(sdata))
    plan.stamps = {run.table: Stamp.for_run(run, plan.baseline, {}) for run in runs(sdata)}
    write_elements(sdata, plan, staging, zarr_format)
    for run in runs(sdata):  # again, as a large copy takes minutes
        refuse_outdated(sdata, run)
    return plan


def _create(sdata: SpatialData, store: Path) -> Plan:
    store.parent.mkdir(parents=True, exist_ok=True)
    work = store.with_name(f".{store.name}{WORK}")
    with ExitStack() as stack:
        try:
            staging = stack.enter_context(workspace(work, wait=False))
        except TimeoutError:  # The lock only serves to clear away what a killed save left. The last step is atomic.
            staging = stack.enter_context(workspace(work.with_name(f"{work.name}-{uuid.uuid4().hex[:8]}")))
        plan = _write_everything(sdata, staging)
        consolidate(staging)
        if is_taken(store):
            raise FileExistsError(f"{store} was created by another save in the meantime. Choose another path.")
        if store.exists():
            store.rmdir()
        staging.rename(store)
        rebind(sdata, store, plan.rebind)
    return plan


def _update(sdata: SpatialData, store: Path, overwrite: bool) -> Plan:
    with workspace(store / WORK) as staging:
        # Read by the same path as `sdata`, so that unchanged lazy elements are known by their Dask names.
        stored = read_quietly(Path(sdata.path) if _has_path(sdata, store) else store)
        plan = plan_update(sdata, stored, store, overwrite)
        if plan.changes_store:
            apply_changes(staging, write_plan(sdata, stored, store, staging, plan))
        rebind(sdata, store, plan.rebind)
    return plan


def _replace(sdata: SpatialData, store: Path) -> Plan:
    """Replace every element, without reading any: the old store may be damaged."""
    with workspace(store / WORK) as staging:
        plan = _write_everything(sdata, staging, open_group(store).metadata.zarr_format)
        install = [f"{kind}/{name}" for name, kind in kinds(sdata).items()]
        folders = [kind for kind in ("images", "labels", "points", "shapes", "tables") if (store / kind).is_dir()]
        old = [f"{kind}/{element.name}" for kind in folders for element in (store / kind).iterdir() if element.is_dir()]
        attributes = {"": open_group(staging).attrs.asdict()}
        if sdata.labels or "labels" in folders:
            attributes["labels"] = open_group(staging, "labels").attrs.asdict() if sdata.labels else {}
        apply_changes(staging, Changes(install, [name for name in old if name not in install], attributes))
        rebind(sdata, store, plan.rebind)
    return plan


def _note_saved(sdata: SpatialData, store: Path, plan: Plan) -> None:
    for name in plan.rebind:
        if PIXELS in plan.baseline.get(name, {}):  # rasters now go by the Dask names of the stored ones
            now = element_digests(sdata[name])
            plan.baseline[name] = plan.baseline[name] | {part: now[part] for part in now if not is_placement(part)}
    for run in runs(sdata):
        if stamp := plan.stamps.get(run.table):
            Stamp.for_run(run, plan.baseline, stamp.first).put_in(sdata.tables[run.table])
    sdata.path = store
    remember(sdata, store, plan.baseline)
