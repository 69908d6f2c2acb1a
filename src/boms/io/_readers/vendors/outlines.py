"""Vendors' cell and nucleus outlines as shapes elements."""

from collections.abc import Sequence
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import shapely
from spatialdata.models import ShapesModel

from boms._log import logger
from boms.io._readers.tables.layout import UnknownColumnsError, plain
from boms.io._readers.tables.parquet import is_bytes
from boms.io._readers.tables.table import is_parquet
from boms.io._readers.tables.text import find_header, text_batches
from boms.io._readers.vendors.cells import Typer


def read_vertices(path: Path, x: str, y: str) -> pd.DataFrame:
    """A table with a row per vertex, under plain column names."""

    def check(header: Sequence[str]) -> None:
        if not {x, y} <= set(map(plain, header)):
            raise UnknownColumnsError(f"It has no vertex positions among {list(header)}.")

    if is_parquet(path):
        with pq.ParquetFile(path) as file:
            table = file.read()
        check(table.column_names)
        columns = [column.cast(pa.string()) if is_bytes(column.type) else column for column in table.columns]
        return pa.table(columns, names=[plain(name) for name in table.column_names]).to_pandas()
    header, skipped, _ = find_header(path, check)
    names = [plain(name) for name in header]
    text = pa.Table.from_batches(text_batches(path, names, skipped), pa.schema([(name, pa.string()) for name in names]))
    whole = pa.record_batch([column.combine_chunks() for column in text.columns], names=names)
    return Typer([x, y], [], None).convert(whole, 0).to_pandas()


def polygons_of(vertices: pd.DataFrame, keys: list[str], x: str, y: str) -> tuple[np.ndarray, pd.DataFrame]:
    """A polygon for each value of `keys`, and its first row. Fewer than three vertices give none."""
    vertices = vertices.dropna(subset=[*keys, x, y])
    vertices = vertices[vertices.groupby(keys)[x].transform("size") >= 3]
    ring = vertices.groupby(keys, sort=False).ngroup().to_numpy()
    order = np.argsort(ring, kind="stable")
    rings = shapely.linearrings(vertices[[x, y]].to_numpy(float)[order], indices=ring[order])
    return shapely.polygons(rings), vertices.drop_duplicates(keys)


def shapes(polygons: np.ndarray, ids: Sequence[object], path: Path, **columns: np.ndarray) -> gpd.GeoDataFrame | None:
    """Valid outlines in the molecules' frame, or None if there are none."""
    polygons = polygons.copy()
    broken = ~shapely.is_valid(polygons)
    polygons[broken] = shapely.make_valid(polygons[broken], method="structure", keep_collapsed=False)
    usable = shapely.area(polygons) > 0
    if not usable.all():
        logger.info(f"Skipped {(~usable).sum():,} outlines without area in {path.name}.")
    if not usable.any():
        return None
    return ShapesModel.parse(gpd.GeoDataFrame(columns, geometry=polygons, index=pd.Index(list(ids)))[usable])
