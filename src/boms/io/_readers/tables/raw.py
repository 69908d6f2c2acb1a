"""Text, parquet and DataFrames behind one interface: a header, and rows in batches."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa

from boms._codes import as_text
from boms.io._readers.errors import naming
from boms.io._readers.tables.parquet import ParquetData, is_parquet
from boms.io._readers.tables.text import HeaderCheck, TextTable, find_table

BATCH_ROWS = 250_000

Batches = Iterator[pa.RecordBatch]


@dataclass(frozen=True)
class RawTable:
    """A table as its author left it. `batches` starts from the first row at each call."""

    header: list[str]
    batches: Callable[[], Batches]
    parquet: list[ParquetData] = field(default_factory=list)
    text: TextTable | None = None


def open_table(table: Path | pd.DataFrame | dd.DataFrame, check: HeaderCheck) -> RawTable:
    """Open a table whose header passes `check`, which raises `UnknownColumnsError` otherwise."""
    if isinstance(table, Path) and not is_parquet(table):
        text = find_table(table, check)
        return RawTable(text.header, text.batches, text=text)
    raw = _open_parquet(table) if isinstance(table, Path) else _open_frame(table)
    check(raw.header)
    return raw


def _open_parquet(path: Path) -> RawTable:
    parts = [path] if path.is_file() else [part for part in path.iterdir() if not part.name.startswith((".", "_"))]
    if not parts or not all(part.is_file() and is_parquet(part) for part in parts):
        raise ValueError("A parquet folder must hold parquet files, and nothing else.")
    parts.sort(key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), part.name))  # part.2, part.10
    files = [ParquetData.at(part) for part in parts]
    for file in files:
        with naming(file):
            if file.schema().names != files[0].schema().names:
                raise ValueError(f"Its columns differ from those of {files[0]}.")
    return RawTable(
        files[0].schema().names, lambda: (batch for file in files for batch in file.batches(BATCH_ROWS)), files
    )


def _arrow(column: pd.Series) -> pa.Array:
    try:
        values = pa.array(column, from_pandas=True)
    except pa.ArrowException, OverflowError:  # mixed, as in ids that are numbers or "UNASSIGNED"
        values = pa.array([None if pd.isna(value) else as_text(value) for value in column], pa.string())
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _open_frame(frame: pd.DataFrame | dd.DataFrame) -> RawTable:
    if frame.index.name is not None and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    header = [str(name) for name in frame.columns]

    def batches() -> Batches:
        parts = [frame] if isinstance(frame, pd.DataFrame) else (part.compute() for part in frame.partitions)
        for part in parts:
            whole = pa.record_batch([_arrow(column) for _, column in part.items()], names=header)
            yield from (whole[start : start + BATCH_ROWS] for start in range(0, len(whole), BATCH_ROWS))

    return RawTable(header, batches)
