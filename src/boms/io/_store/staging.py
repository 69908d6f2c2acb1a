"""Writing elements into a staging store, and pointing `sdata` at them once they are in place."""

import copy
import math
import shutil
import warnings
from collections.abc import Generator, Iterable, Mapping
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import pandas as pd
import zarr
from anndata import AnnData
from anndata.io import write_elem
from dask.base import tokenize
from dask.system import CPU_COUNT
from geopandas import GeoDataFrame
from spatialdata import SpatialData
from spatialdata.transformations import get_transformation, set_transformation

from boms._elements._upstream import zarr_v2_format
from boms._engine.memory import return_freed_memory
from boms._keys import DIGESTS, REPLACED_DIGESTS, UNS
from boms.io._store.digests import Element, attribute_parts, full_resolution
from boms.io._store.journal import Changes, open_group
from boms.io._store.opening import read_quietly
from boms.io._store.plan import Plan, kinds
from boms.io._store.stored_points import write_edited

_SHARD_BYTES = 2**26  # each is held in memory while it is written, and anndata's own are a gigabyte


class _RastersLast(SpatialData):
    """Tables and shapes take one core to write. They go first, when the command line's report has use for another."""

    def gen_elements(self) -> Generator[tuple[str, str, Element]]:
        elements = list(super().gen_elements())
        for kind in ("tables", "shapes", "points", "labels", "images"):
            return_freed_memory()  # each writer's leavings would add to the next's
            yield from (each for each in elements if each[0] == kind)


def write_elements(sdata: SpatialData, plan: Plan, staging: Path, zarr_format: int | None = None) -> None:
    """Create the store `staging` with the elements that `plan` writes, and the attributes of `sdata`."""
    chosen = _RastersLast(attrs=sdata.attrs)
    kind_of = kinds(sdata)
    for name, element in plan.write.items():
        getattr(chosen, kind_of[name])[name] = _detached(element)
    formats = zarr_v2_format() if zarr_format == 2 else None
    with (
        warnings.catch_warnings(),
        zarr.config.set({"array.target_shard_size_bytes": _SHARD_BYTES}),
        dask.config.set(num_workers=dask.config.get("num_workers", None) or CPU_COUNT + 1),  # one waits for the disk
    ):
        warnings.filterwarnings("ignore", "Writing to zarr v2")  # the store's version, and not the user's choice
        chosen.write(staging, consolidate_metadata=False, sdata_formats=formats, **_quick_codec(chosen))
    for name, stamp in plan.stamps.items():
        record = open_group(staging, f"tables/{name}/uns/{UNS}", "r+")
        write_elem(record, DIGESTS, stamp.text())
        if REPLACED_DIGESTS in record:
            del record[REPLACED_DIGESTS]


def _quick_codec(sdata: SpatialData) -> dict[str, Any]:
    """Zarr's default takes four times as long over a stain, for a tenth less space."""
    arrays = [da.asarray(full_resolution(raster).data) for raster in (*sdata.images.values(), *sdata.labels.values())]
    fits = all(math.prod(array.chunksize) * array.itemsize < 2**30 for array in arrays)  # Blosc takes under 2 GB
    return {"raster_compressor": {"lz4": 5}} if fits else {}


def refuse_unreadable(shapes: Mapping[str, GeoDataFrame], tables: Mapping[str, AnnData]) -> None:
    """SpatialData writes a table beside shapes with another kind of ids, and then cannot open the store."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # about tables of elements that are not shapes
            SpatialData(shapes=dict(shapes), tables=dict(tables))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The store could not be opened after this save, so nothing was changed. {error} If another tool has "
            "replaced the index of some shapes, restore it, and give that tool a copy of them."
        ) from error


def _detached(element: Element) -> Element:
    """A shallow copy, as the writers change frames in place; one that fails leaves shapes without transformations."""
    if isinstance(element, dd.DataFrame):
        return element.copy()
    return element if isinstance(element, AnnData) else element.copy(deep=False)


def write_plan(sdata: SpatialData, stored: SpatialData, store: Path, staging: Path, plan: Plan) -> Changes:
    """Write all that `plan` asks for into `staging`, and return the changes that put it into `store`."""
    root = open_group(store)
    for name, systems in plan.place.items():
        for system in systems:
            set_transformation(stored[name], get_transformation(sdata[name], system), system)
        if name in plan.write:
            placement, plan.write[name] = get_transformation(stored[name], get_all=True), _detached(plan.write[name])
            set_transformation(plan.write[name], dict(placement), set_all=True)
    if any(name in sdata.shapes or name in sdata.tables for name in plan.write):
        refuse_unreadable(*(_after(plan, getattr(sdata, kind), getattr(stored, kind)) for kind in ("shapes", "tables")))
    write_elements(sdata, plan, staging, root.metadata.zarr_format)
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
    for name in plan.place.keys() - plan.write.keys():  # metadata only: the pixels of an image are not written again
        path = copy_group(name)
        placed = SpatialData.init_from_elements({name: stored[name]})
        placed.path = staging
        placed.write_transformations(name)
        attributes[path] = open_group(staging, path).attrs.asdict()
    if plan.attrs:
        attributes[""] = _with_attributes(root.attrs.asdict(), sdata.attrs, plan.attrs)
    remove = [f"{stored_kind_of[name]}/{name}" for name in plan.remove]
    labels = [name for name in stored.labels if name not in plan.remove]
    labels += [name for name in plan.write if name in sdata.labels and name not in labels]
    if labels != list(stored.labels):
        attributes["labels"] = _listing(
            open_group(store if stored.labels else staging, "labels").attrs.asdict(), labels
        )
    return Changes(install, remove, attributes)


def _after(plan: Plan, memory: Mapping[str, Element], stored: Mapping[str, Element]) -> dict[str, Element]:
    """The elements of one kind that the store will hold."""
    kept = {name: element for name, element in stored.items() if name not in plan.remove}
    return kept | {name: element for name, element in plan.write.items() if name in memory}


def _with_attributes(stored: dict[str, object], memory: Mapping[str, object], parts: list[str]) -> dict[str, object]:
    merged, available = copy.deepcopy(stored), attribute_parts(memory)
    for keys, value in (available[part] for part in parts):
        level = merged
        for key in keys[:-1]:
            found = level.get(key)
            inner: dict[str, object] = found if isinstance(found, dict) else {}
            level[key] = inner
            level = inner
        level[keys[-1]] = value
    return merged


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
