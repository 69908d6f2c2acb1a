"""A transcript table of any kind, as a points element."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
from spatialdata.models import PointsModel
from spatialdata.transformations import Identity, set_transformation

from boms._log import logger
from boms._vendors import COUNT_COLUMNS, STEREOSEQ_COUNTS, axis_twin
from boms.io._readers.errors import naming
from boms.io._readers.tables import parquet
from boms.io._readers.tables.conversion import convert
from boms.io._readers.tables.counts import holds_counts, one_row_per_molecule
from boms.io._readers.tables.layout import Layout, TableOptions, recognise
from boms.io._readers.tables.parquet import ParquetData
from boms.io._readers.tables.positions import slide_pair
from boms.io._readers.tables.raw import Batches, RawTable, open_table
from boms.io._readers.tables.units import microns_per_unit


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

    is_grid = layout.gene == "geneID" and layout.count in STEREOSEQ_COUNTS  # Stereo-seq has whole positions
    return convert(
        raw, write, layout.names, layout.numeric, verbatim=[layout.gene], decimal=options.decimal, expect_whole=is_grid
    )


def _with_one_count(layout: Layout, file: ParquetData) -> Layout:
    """Every row is now one molecule, so no other column of numbers may pass for a count later."""
    names = list(layout.names)
    for i, (name, kind) in enumerate(zip(layout.names, file.schema().types, strict=True)):
        if name.lower() in COUNT_COLUMNS and name not in (layout.count, layout.gene) and parquet.is_number(kind):
            while names[i] in layout.names:
                names[i] += "_raw"
    return replace(layout, names=names)


def _on_the_slide(raw: RawTable, layout: Layout, points: dd.DataFrame, options: TableOptions) -> Layout | None:
    """A layout with another pair of coordinates, if x and y stack the fields of view."""
    if options.x or options.y or (pair := slide_pair(points)) is None:
        return None
    written = dict(zip(layout.names, raw.header, strict=True))
    x, y = (written[name] for name in pair)
    logger.info(f"{written['x']} and {written['y']} start again in each field of view, so {x} and {y} are used.")
    z = axis_twin(x, "z", [written[name] for name in layout.names if points[name].dtype.kind in "iuf"])
    return recognise(raw.header, replace(options, x=x, y=y, z=options.z or z))


def read_points(
    table: Path | pd.DataFrame | dd.DataFrame, options: TableOptions, panel: Collection[str] = ()
) -> tuple[dd.DataFrame, float | None]:
    """One row per molecule, in the table's order and units, and the micrometres in a unit if the format tells."""
    with naming(table if isinstance(table, Path) else "the DataFrame"):
        raw = open_table(table, partial(recognise, options=options))
        if raw.text and not raw.text.has_header:
            logger.info(f"{raw.text.path.name} has no header. Its columns are taken as {', '.join(raw.header)}.")
        layout = recognise(raw.header, options)
        if layout.count and options.count_key == "auto" and not holds_counts(raw, layout):
            options = replace(options, count_key=None)
            layout = recognise(raw.header, options)
        if layout.count:
            logger.info(f"Each row stands for {layout.count} molecules. `count_key` changes that.")
        files = _as_parquet(raw, layout, options)
        layout = _with_one_count(layout, files[0])
        points = parquet.lazy_frame(files, layout.names, layout.gene, panel)
        if better := _on_the_slide(raw, layout, points, options):
            layout = _with_one_count(better, files[0])
            points = parquet.lazy_frame(files, layout.names, layout.gene, panel)
        microns = microns_per_unit(table.name if isinstance(table, Path) else "", raw, layout, points)
    # `PointsModel.parse` would rebuild the frame column by column, and partitions would no longer load alone.
    set_transformation(points, {"global": Identity()}, set_all=True)
    points.attrs[PointsModel.ATTRS_KEY] = {PointsModel.FEATURE_KEY: layout.gene}
    used = [raw.header[layout.names.index(name)] for name in ("x", "y", "z", layout.gene) if name in layout.names]
    genes = len(points[layout.gene].cat.categories)
    logger.info(f"Read {points.divisions[-1] + 1:,} molecules of {genes:,} features from columns {', '.join(used)}.")
    return points, microns
