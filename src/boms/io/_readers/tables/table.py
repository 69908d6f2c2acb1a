"""A transcript table of any kind, as a points element."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from spatialdata.transformations import Identity

from boms._codes import as_text
from boms._log import logger
from boms.io._readers.errors import naming
from boms.io._readers.tables import parquet
from boms.io._readers.tables.layout import Layout, TableOptions, recognise
from boms.io._readers.tables.parquet import Source
from boms.io._readers.tables.text import BATCH_ROWS, find_header, text_batches
from boms.io._readers.vendors.cells import Typer, WidenedTypeError

Batches = Iterator[pa.RecordBatch]


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".parq", ".pq")


def _parquet_sources(path: Path) -> list[Source]:
    if path.is_file():
        return [Source.at(path)]
    parts = [part for part in path.iterdir() if not part.name.startswith((".", "_"))]
    if not parts or not all(part.is_file() and is_parquet(part) for part in parts):
        raise ValueError("A parquet folder must hold parquet files, and nothing else.")
    parts.sort(key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), part.name))  # part.2, part.10
    sources = [Source.at(part) for part in parts]
    for source in sources:
        with naming(source):
            if source.schema().names != sources[0].schema().names:
                raise ValueError(f"Its columns differ from those of {sources[0]}.")
    return sources


def _one_row_per_molecule(batch: pa.RecordBatch, count: str) -> Batches:
    counts = batch[count].to_numpy(zero_copy_only=False)
    if len(bad := counts[~((counts >= 0) & (counts < 2**31) & (counts == np.floor(counts)))]):
        raise ValueError(f"{count} must be a whole number of molecules, got {bad[0]}.")
    ends = np.cumsum(counts, dtype=np.int64)
    for start in range(0, ends[-1], BATCH_ROWS):
        molecule = np.arange(start, min(start + BATCH_ROWS, ends[-1]))
        row = np.searchsorted(ends, molecule, side="right")
        repeated = batch.take(row)
        # Counts then describe the single molecule, so that sums hold and a second reading repeats nothing.
        shares = {count: np.ones(len(row), np.uint8)}
        if "ExonCount" in batch.schema.names and pa.types.is_integer(batch["ExonCount"].type):
            shares["ExonCount"] = pc.greater_equal(repeated["ExonCount"], ends[row] - molecule).cast(pa.uint8())
        yield pa.record_batch({name: shares.get(name, repeated[name]) for name in batch.schema.names})


def _converted(batches: Iterable[pa.RecordBatch], layout: Layout, typer: Typer) -> Batches:
    rows = 0
    for batch in filter(len, batches):
        batch = typer.convert(batch, rows)
        rows += len(batch)
        yield from _one_row_per_molecule(batch, layout.count) if layout.count else [batch]


def _staged(batches: Callable[[], Batches], layout: Layout, options: TableOptions, texts: list[str]) -> dd.DataFrame:
    typer = Typer(layout.measures, texts, options.decimal, expect_whole=layout.count is not None)
    while True:
        try:
            source = parquet.stage(_converted(batches(), layout, typer), options.scratch)
        except WidenedTypeError:
            continue
        return parquet.lazy_frame([source], layout.names, layout.gene)


def _alike(batches: Iterable[pa.RecordBatch], layout: Layout) -> Batches:
    """Already typed batches under one schema, with measures as numbers or plain text."""
    schema = None
    for batch in filter(len, batches):
        if schema is None:
            kinds = []
            for name, kind in zip(layout.names, batch.schema.types, strict=True):
                if name in layout.measures and not _is_number(kind):
                    kind = pa.string()
                elif pa.types.is_dictionary(kind):
                    kind = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
                kinds.append((name, kind))
            schema = pa.schema(kinds)
        yield batch.rename_columns(layout.names).cast(schema)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def _from_text(path: Path, options: TableOptions) -> tuple[dd.DataFrame, Layout, list[str]]:
    header, skipped, is_written = find_header(path, lambda header: recognise(header, options))
    if not is_written:
        logger.info(f"{path.name} has no header. Its columns are taken as {', '.join(header)}.")
    layout = recognise(header, options)
    return _staged(lambda: text_batches(path, layout.names, skipped), layout, options, [layout.gene]), layout, header


def _from_parquet(path: Path, options: TableOptions) -> tuple[dd.DataFrame, Layout, list[str]]:
    sources = _parquet_sources(path)
    schema = sources[0].schema()
    layout = recognise(schema.names, options)
    has_numbers = all(_is_number(schema.types[layout.names.index(name)]) for name in layout.measures)
    # A row group can only be decoded from its start, so a huge one is no use to parallel readers.
    largest = max((size for source in sources for size in source.group_sizes()), default=0)
    if has_numbers and layout.count is None and largest <= 2 * parquet.PARTITION_ROWS:
        return parquet.lazy_frame(sources, layout.names, layout.gene), layout, schema.names

    def batches() -> Batches:
        return _alike((batch for source in sources for batch in source.batches(BATCH_ROWS)), layout)

    return _staged(batches, layout, options, layout.names), layout, schema.names


def _arrow(column: pd.Series) -> pa.Array:
    try:
        values = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed, as in ids that are numbers or "UNASSIGNED"
        values = pa.array([None if pd.isna(value) else as_text(value) for value in column], pa.string())
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _from_frame(frame: pd.DataFrame | dd.DataFrame, options: TableOptions) -> tuple[dd.DataFrame, Layout, list[str]]:
    if frame.index.name is not None and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    header = [str(name) for name in frame.columns]
    layout = recognise(header, options)

    def batches() -> Batches:
        parts = [frame] if isinstance(frame, pd.DataFrame) else (part.compute() for part in frame.partitions)
        for part in parts:
            whole = pa.record_batch([_arrow(column) for _, column in part.items()], names=header)
            yield from (whole[start : start + BATCH_ROWS] for start in range(0, len(whole), BATCH_ROWS))

    return _staged(lambda: _alike(batches(), layout), layout, options, layout.names), layout, header


def is_transcript_table(path: Path, options: TableOptions) -> bool:
    """Whether `path` is named like a table and has the columns of one."""
    try:
        if is_parquet(path):
            recognise(_parquet_sources(path)[0].schema().names, options)
        elif re.search(r"\.(csv|tsv|txt|gem)(\.gz)?$", path.name, re.IGNORECASE):
            find_header(path, lambda header: recognise(header, options))
        else:
            return False
    except (ValueError, OSError):
        return False
    return True


def read_points(table: Path | pd.DataFrame | dd.DataFrame, options: TableOptions) -> dd.DataFrame:
    """One row per molecule, in the table's order, with "global" in the table's own units."""
    with naming(table if isinstance(table, Path) else "the DataFrame"):
        if isinstance(table, Path):
            points, layout, header = (_from_parquet if is_parquet(table) else _from_text)(table, options)
        else:
            points, layout, header = _from_frame(table, options)
    # `PointsModel.parse` would rebuild the frame column by column, and partitions would no longer load alone.
    points.attrs["transform"] = {"global": Identity()}
    points.attrs["spatialdata_attrs"] = {"feature_key": layout.gene}
    used = [header[layout.names.index(name)] for name in ("x", "y", "z", layout.gene) if name in layout.names]
    genes = len(points[layout.gene].cat.categories)
    logger.info(f"Read {points.divisions[-1] + 1:,} molecules of {genes:,} features from columns {', '.join(used)}.")
    return points
