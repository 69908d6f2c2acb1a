"""A SpatialData store. The command line imports this, so heavy packages load only on a call."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from boms.io._readers.errors import naming

if TYPE_CHECKING:
    from spatialdata import SpatialData


def is_store(path: Path) -> bool:
    return (path / "zarr.json").exists() or (path / ".zgroup").exists()


def _add_early_tables(sdata: SpatialData, path: Path) -> None:
    """Stores from before SpatialData 0.1 keep their table in `table/table`, where `read_zarr` no longer looks."""
    from anndata import read_zarr
    from spatialdata.models import TableModel

    for group in sorted(path.glob("table/[!.]*")):
        if is_store(group) and group.name not in sdata.tables:  # else it has since been saved in today's place
            table = read_zarr(group)
            link = table.uns.pop(TableModel.ATTRS_KEY, {})
            if (region := link.get(TableModel.REGION_KEY)) is not None:
                link[TableModel.REGION_KEY] = region if isinstance(region, str) else list(region)
                table.uns[TableModel.ATTRS_KEY] = dict(link)
            sdata.tables[group.name] = table


def read_store(path: Path, feature_key: str | None) -> SpatialData:
    from boms.io._store.baseline import remember
    from boms.io._store.journal import recover
    from boms.io._store.opening import read_elements

    path = path.resolve()  # the working folder may change
    recover(path)
    with naming(f"the store {path}"):
        sdata = read_elements(path)
        _add_early_tables(sdata, path)
    if next(sdata.gen_elements(), None) is None:
        raise ValueError(f"{path} is a zarr store without SpatialData elements.")
    if feature_key is not None:
        holders = [points for points in sdata.points.values() if feature_key in points.columns]
        if not holders:
            raise ValueError(f"`feature_key`: no points in {path} have a column {feature_key!r}.")
        for points in holders:
            points.attrs.setdefault("spatialdata_attrs", {})["feature_key"] = feature_key
    remember(sdata, path)
    return sdata
