"""A transcript table of any kind, as a points element."""

import re
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
from spatialdata.models import PointsModel
from spatialdata.transformations import Identity, set_transformation

from boms._log import logger
from boms.io._readers.errors import naming
from boms.io._readers.tables import parquet
from boms.io._readers.tables.conversion import convert
from boms.io._readers.tables.counts import one_row_per_molecule
from boms.io._readers.tables.layout import Layout, TableOptions, recognise
from boms.io._readers.tables.parquet import ParquetData
from boms.io._readers.tables.raw import Batches, RawTable, open_table


def is_transcript_table(path: Path, options: TableOptions) -> bool:
    """Whether `path` is named like a table and has the columns of one."""
    if not (parquet.is_parquet(path) or re.search(r"\.(csv|tsv|txt|gem)(\.gz)?$", path.name, re.IGNORECASE)):
        return False
    try:
        with naming(path):
            open_table(path, partial(recognise, options=options))
    except ValueError:
        return False
    return True


def _can_stay_in_place(raw: RawTable, layout: Layout) -> bool:
    if not raw.parquet or layout.count:
        return False
    types = dict(zip(layout.names, raw.parquet[0].schema().types, strict=True))
    # A row group can only be decoded from its start, so a huge one is no use to parallel readers.
    largest = max((size for file in raw.parquet for size in file.group_sizes()), default=0)
    return all(parquet.is_number(types[name]) for name in layout.numeric) and largest <= 2 * parquet.PARTITION_ROWS


def _as_parquet(raw: RawTable, layout: Layout, options: TableOptions) -> list[ParquetData]:
    """Parquet with a row per molecule: the table's own files where they are that already."""
    if _can_stay_in_place(raw, layout):
        return raw.parquet

    def write(batches: Batches) -> list[ParquetData]:
        molecules = one_row_per_molecule(batches, layout.count) if layout.count else batches
        return [parquet.write_temporary(molecules, options.scratch)]

    is_grid = layout.count is not None
    return convert(
        raw, write, layout.names, layout.numeric, verbatim=[layout.gene], decimal=options.decimal, expect_whole=is_grid
    )


def read_points(table: Path | pd.DataFrame | dd.DataFrame, options: TableOptions) -> dd.DataFrame:
    """One row per molecule, in the table's order, with "global" in the table's own units."""
    with naming(table if isinstance(table, Path) else "the DataFrame"):
        raw = open_table(table, partial(recognise, options=options))
        if raw.text and not raw.text.has_header:
            logger.info(f"{raw.text.path.name} has no header. Its columns are taken as {', '.join(raw.header)}.")
        layout = recognise(raw.header, options)
        points = parquet.lazy_frame(_as_parquet(raw, layout, options), layout.names, layout.gene)
    # `PointsModel.parse` would rebuild the frame column by column, and partitions would no longer load alone.
    set_transformation(points, {"global": Identity()}, set_all=True)
    points.attrs[PointsModel.ATTRS_KEY] = {PointsModel.FEATURE_KEY: layout.gene}
    used = [raw.header[layout.names.index(name)] for name in ("x", "y", "z", layout.gene) if name in layout.names]
    genes = len(points[layout.gene].cat.categories)
    logger.info(f"Read {points.divisions[-1] + 1:,} molecules of {genes:,} features from columns {', '.join(used)}.")
    return points
