"""Writing elements into a staging store, and pointing `sdata` at them once they are in place."""

import copy
import logging
import shutil
import warnings
from collections.abc import Iterable
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
from dask.base import tokenize
from geopandas import GeoDataFrame
from spatialdata import SpatialData, read_zarr
from spatialdata.transformations import get_transformation, set_transformation

from boms._elements._upstream import zarr_v2_format
from boms.io._store.differences import Element, full_resolution
from boms.io._store.journal import Changes, open_group
from boms.io._store.plan import Plan, kinds
from boms.io._store.stored_points import write_edited


def read_quietly(store: Path, selection: Iterable[str] = ()) -> SpatialData:
    """`read_zarr`, without repeating the warnings that the user saw on opening the store."""
    reader_log = logging.getLogger("ome_zarr.reader")  # remarks on each labels element that it has no parent image
    level = reader_log.level
    reader_log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            return read_zarr(store, selection=tuple(selection) or None)
    finally:
        reader_log.setLevel(level)


def write_elements(sdata: SpatialData, names: list[str], staging: Path, zarr_format: int | None = None) -> None:
    """Create the store `staging` with the named elements and the attributes of `sdata`."""
    chosen = SpatialData(attrs=sdata.attrs)
    kind_of = kinds(sdata)
    for name in names:
        getattr(chosen, kind_of[name])[name] = _detached(sdata[name])
    formats = zarr_v2_format() if zarr_format == 2 else None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Writing to zarr v2")  # the store's version, and not the user's choice
        chosen.write(staging, consolidate_metadata=False, sdata_formats=formats)


def _detached(element: Element) -> Element:
    """A shallow copy, as the writers change frames in place; one that fails leaves shapes without transformations."""
    if isinstance(element, GeoDataFrame):
        return element.copy(deep=False)
    return element.copy() if isinstance(element, dd.DataFrame) else element


def write_plan(sdata: SpatialData, stored: SpatialData, store: Path, staging: Path, plan: Plan) -> Changes:
    """Write all that `plan` asks for into `staging`, and return the changes that put it into `store`."""
    root = open_group(store)
    write_elements(sdata, plan.write, staging, root.metadata.zarr_format)
    staged_root, kind_of, stored_kind_of = open_group(staging, mode="r+"), kinds(sdata), kinds(stored)

    def copy_group(name: str) -> str:
        path = f"{stored_kind_of[name]}/{name}"
        staged_root.require_group(path).attrs.put(root[path].attrs.asdict())
        return path

    install = [f"{kind_of[name]}/{name}" for name in plan.write]
    for name, edit in plan.edit.items():
        install.append(path := copy_group(name))
        shutil.copytree(
            store / path,
            staging / path,
            ignore=shutil.ignore_patterns("points.parquet"),
            copy_function=shutil.copyfile,
            dirs_exist_ok=True,
        )
        (staging / path).chmod(staging.stat().st_mode)
        write_edited(sdata.points.get(name, stored.points[name]), store / path, staging / path, edit)

    attributes = {}
    for name, systems in plan.place.items():  # metadata only: the pixels of an image are not written again
        path = copy_group(name)
        for system in systems:
            set_transformation(stored[name], get_transformation(sdata[name], system), system)
        placed = SpatialData.init_from_elements({name: stored[name]})
        placed.path = staging
        placed.write_transformations(name)
        attributes[path] = open_group(staging, path).attrs.asdict()
    if plan.attrs:
        attributes[""] = root.attrs.asdict() | {key: sdata.attrs[key] for key in plan.attrs}
    remove = [f"{stored_kind_of[name]}/{name}" for name in plan.remove]
    labels = [name for name in stored.labels if name not in plan.remove]
    labels += [name for name in plan.write if name in sdata.labels and name not in labels]
    if labels != list(stored.labels):
        attributes["labels"] = _listing(
            open_group(store if stored.labels else staging, "labels").attrs.asdict(), labels
        )
    return Changes(install, remove, attributes)


def _listing(attributes: dict[str, object], labels: list[str]) -> dict[str, object]:
    """The attributes of the `labels` group, which names its members; under "ome" since OME-NGFF 0.5."""
    if isinstance(ome := attributes.get("ome"), dict):
        return attributes | {"ome": ome | {"labels": labels}}
    return attributes | {"labels": labels}


def rebind(sdata: SpatialData, store: Path, names: Iterable[str]) -> None:
    """Let lazy elements read from `store`. That frees their inputs, and spares the next save a comparison."""
    kind_of = kinds(sdata)
    lazy = [name for name in names if kind_of[name] in ("images", "labels", "points")]
    if not lazy:
        return
    stored = read_quietly(store, {kind_of[name] for name in lazy})
    for name in lazy:
        old, new = sdata[name], stored[name]
        if isinstance(old, dd.DataFrame):
            if tokenize(old) == tokenize(new):
                continue
            new = _with_known_categories(new, old)
            new.attrs.update(copy.deepcopy(dict(old.attrs)))
        elif full_resolution(old).data.name == full_resolution(new).data.name:
            continue
        else:
            set_transformation(new, dict(get_transformation(old, get_all=True)), set_all=True)
        getattr(sdata, kind_of[name])[name] = new


def _with_known_categories(new: dd.DataFrame, old: dd.DataFrame) -> dd.DataFrame:
    """Categories are unknown after reading, and code that relied on them before the save must still work."""
    for name, dtype in old.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) and old[name].cat.known:
            new = new.assign(**{name: new[name].astype("category").cat.set_categories(dtype.categories, dtype.ordered)})
    return new
