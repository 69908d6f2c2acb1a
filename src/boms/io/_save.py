"""Saving a SpatialData object without risk to what is stored."""

import time
from pathlib import Path

from spatialdata import SpatialData, get_dask_backing_files

from boms._files import StrPath, is_taken
from boms._log import logger
from boms.io._store.journal import WORK, Changes, apply_changes, consolidate, is_unfinished, open_group, workspace
from boms.io._store.plan import Plan, kinds, plan_update
from boms.io._store.staging import read_quietly, rebind, write_elements, write_plan


def save(sdata: SpatialData, path: StrPath | None = None, *, overwrite: bool = False) -> None:
    """Write the results, and whatever else is new, into a zarr store.

    Unlike ``sdata.write``, this works on the store that `sdata` is read from, any number of times. It writes only what
    the store lacks, and replaces the results of an earlier run with the same `key_added`. If it is killed or the disk
    fills up, the store is as it was, or the next :func:`boms.io.read` or save finishes the job.

    Parameters
    ----------
    sdata
        The object to save.
    path
        The store. By default, the one that `sdata` was read from or last saved to. A new path gets every element.
    overwrite
        Let memory win over the store: annotations of replaced results are given up, and other elements and columns
        that differ are replaced. The molecules of the store that `sdata` came from are kept even so. An unrelated
        store at `path` is replaced as a whole; a folder that is no store never is.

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
    is_own = not is_new and _backs(store, sdata)
    if not is_new:
        _refuse_foreign(store, is_own or overwrite)
    try:
        if is_new:
            plan = _create(sdata, store)
        else:
            plan = _update(sdata, store, overwrite) if is_own else _replace(sdata, store)
    except OSError as error:
        if isinstance(error, FileExistsError):
            raise
        state = "The next read or save will finish the job" if is_unfinished(store) else "Nothing was changed"
        message = f"Could not save to {store}: {error}. {state}. Make room, get write access, or save to another path."
        raise (type(error)(message) if error.errno is None else OSError(error.errno, message)) from error
    sdata.path = store
    saved = ", ".join(dict.fromkeys([*plan.edit, *plan.write, *plan.place, *["attrs"] * bool(plan.attrs)]))
    done = f"Saved {saved or 'changes'} to {store} in {time.perf_counter() - started:.1f} s"
    logger.info(done if plan.changes_store or is_new else f"Nothing new to save to {store}")


def _find_store(sdata: SpatialData, path: StrPath | None) -> Path:
    if not isinstance(sdata, SpatialData):
        raise TypeError(f"Expected a SpatialData as the first argument, got {type(sdata).__name__}.")
    if path is None and sdata.path is None:
        raise ValueError('`sdata` is not backed by a zarr store yet. Give a `path`, such as "results.zarr".')
    path = sdata.path if path is None else path
    if "://" in str(path):
        raise ValueError(f"`path` must be on a mounted file system, got {path}. Save locally, then upload the store.")
    store = Path(path).expanduser().resolve()
    if sdata.path is not None and Path(sdata.path).resolve() in store.parents:
        raise ValueError(f"{store} is inside the store {sdata.path}. Choose a path outside it.")
    return store


def _backs(store: Path, sdata: SpatialData) -> bool:
    """Whether `sdata` came from `store`. Copies and subsets have no path, but still read their molecules from it."""
    if sdata.path is not None and Path(sdata.path).resolve() == store:
        return True
    files = (Path(file) for points in sdata.points.values() for file in get_dask_backing_files(points))
    return any(file.is_relative_to(store / "points") for file in files)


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


def _create(sdata: SpatialData, store: Path) -> Plan:
    plan = Plan(write=list(kinds(sdata)))
    store.parent.mkdir(parents=True, exist_ok=True)
    with workspace(store.with_name(f".{store.name}{WORK}")) as staging:
        if is_taken(store):
            raise FileExistsError(f"{store} was created by another save in the meantime. Choose another path.")
        write_elements(sdata, plan.write, staging)
        consolidate(staging)
        if store.exists():
            store.rmdir()
        staging.rename(store)
        rebind(sdata, store, plan.write)
    return plan


def _update(sdata: SpatialData, store: Path, overwrite: bool) -> Plan:
    with workspace(store / WORK) as staging:
        stored = read_quietly(Path(sdata.path) if sdata.path and Path(sdata.path).resolve() == store else store)
        plan = plan_update(sdata, stored, store, overwrite)
        if plan.changes_store:
            apply_changes(staging, write_plan(sdata, stored, store, staging, plan))
        rebind(sdata, store, plan.rebind)
    return plan


def _replace(sdata: SpatialData, store: Path) -> Plan:
    """Replace every element, without reading any: the old store may be damaged."""
    plan = Plan(write=list(kinds(sdata)))
    with workspace(store / WORK) as staging:
        write_elements(sdata, plan.write, staging, open_group(store).metadata.zarr_format)
        install = [f"{kind}/{name}" for name, kind in kinds(sdata).items()]
        folders = [kind for kind in ("images", "labels", "points", "shapes", "tables") if (store / kind).is_dir()]
        old = [f"{kind}/{element.name}" for kind in folders for element in (store / kind).iterdir() if element.is_dir()]
        attributes = {"": open_group(staging).attrs.asdict()}
        if sdata.labels or "labels" in folders:
            attributes["labels"] = open_group(staging, "labels").attrs.asdict() if sdata.labels else {}
        apply_changes(staging, Changes(install, [name for name in old if name not in install], attributes))
        rebind(sdata, store, plan.write)
    return plan
