"""Comparing and extending the parquet files of a stored points element.

New columns are added to the store's own files, never the other way round. So no stored row or column can be lost,
and as file names and row groups stay, lazy frames that were opened before a save still read the right rows after it.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from dask.dataframe.utils import make_meta
from dask.utils import natural_sort_key

from boms.io._batches import decoded, frames, repetitive_columns, to_arrow

_PARQUET = "points.parquet"


class _Rows:
    """Hands out the rows of a points element in runs of any length, whatever its partitions."""

    def __init__(self, points: dd.DataFrame, columns: Sequence[str]) -> None:
        self._tables = map(to_arrow, frames(points, columns))
        self._ready = next(self._tables, None) or to_arrow(make_meta(points)[list(columns)])

    def take(self, n: int) -> pa.Table:
        """The next `n` rows, or as many as are left."""
        while len(self._ready) < n and (table := next(self._tables, None)) is not None:
            self._ready = pa.concat_tables([self._ready, table.cast(self._ready.schema)])
        taken, self._ready = self._ready.slice(0, n), self._ready.slice(min(n, len(self._ready)))
        return taken


def _files(element: Path) -> list[Path]:
    """In the order in which Dask reads them."""
    folder = element / _PARQUET
    if folder.is_file():
        return [folder]
    return sorted(folder.rglob("*.parquet"), key=lambda file: natural_sort_key(str(file)))


def stored_columns(element: Path) -> list[str]:
    """Empty if there is no such element."""
    return next((pq.read_schema(file).names for file in _files(element)), [])


def changed_columns(points: dd.DataFrame, element: Path, columns: list[str]) -> list[str] | None:
    """Which of the shared `columns` differ from the stored `element`; None if the rows are not the same molecules."""
    rows, changed = _Rows(points, columns), set[str]()
    for file in _files(element):
        with pq.ParquetFile(file) as source:
            for group in range(source.num_row_groups):
                stored = source.read_row_group(group, columns)
                memory = rows.take(len(stored))
                changed |= {name for name in set(columns) - changed if not _equal(memory[name], stored[name])}
                if changed & {"x", "y"}:
                    return None
    return None if len(rows.take(1)) else [name for name in columns if name in changed]


def _equal(memory: pa.ChunkedArray, stored: pa.ChunkedArray) -> bool:
    if len(memory) != len(stored):
        return False
    if not len(memory) or memory.equals(stored):
        return True
    memory, stored = decoded(memory), decoded(stored)
    if pa.types.is_floating(memory.type) and pa.types.is_floating(stored.type):  # null and NaN are one to pandas
        return np.array_equal(memory.to_numpy(), stored.to_numpy(), equal_nan=True)
    try:
        return memory.cast(stored.type).equals(stored)
    except pa.ArrowException:
        return False


@dataclass(frozen=True)
class ColumnEdit:
    """Columns to take from memory, and columns of an earlier run to drop."""

    write: list[str]
    drop: list[str]


def write_edited(points: dd.DataFrame, element: Path, target: Path, edit: ColumnEdit) -> None:
    """Copy the parquet files of the stored `element` into `target`, with `edit` made."""
    rows = _Rows(points, edit.write or ["x"])
    for file in _files(element):
        copy = target / file.relative_to(element)
        copy.parent.mkdir(parents=True, exist_ok=True)
        with pq.ParquetFile(file) as source:
            schema = _edited_schema(source.schema_arrow, rows.take(0).schema, edit)
            kept = [name for name in schema.names if name not in edit.write]
            with pq.ParquetWriter(copy, schema, use_dictionary=repetitive_columns(schema)) as writer:
                for group in range(source.num_row_groups):
                    stored = source.read_row_group(group, kept)
                    memory = rows.take(len(stored)).unify_dictionaries()
                    columns = [(stored if name in kept else memory)[name] for name in schema.names]
                    writer.write_table(pa.table(columns, schema=schema), row_group_size=max(len(stored), 1))


def _edited_schema(stored: pa.Schema, memory: pa.Schema, edit: ColumnEdit) -> pa.Schema:
    fields = {field.name: field for field in stored if field.name not in edit.drop}
    fields |= {name: memory.field(name) for name in edit.write}
    metadata = dict(stored.metadata or {})
    if b"pandas" in metadata:  # says which column is the index, and which pandas types the others have
        described = {column["field_name"]: column for column in stored.pandas_metadata["columns"]}
        described |= {c["field_name"]: c for c in memory.pandas_metadata["columns"] if c["field_name"] in edit.write}
        columns = [described[name] for name in fields if name in described]
        metadata[b"pandas"] = json.dumps(stored.pandas_metadata | {"columns": columns}).encode()
    return pa.schema(fields.values(), metadata)
