"""Parquet as a lazy points element. Every other kind of table is first written as parquet."""

import atexit
import re
import shutil
import tempfile
import unicodedata
import uuid
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import ArrayLike, NDArray

from boms._codes import encode, recode
from boms._vendors import plain
from boms.io._readers.errors import naming

type _Dtype = np.dtype | pd.api.extensions.ExtensionDtype

PARTITION_ROWS = 1_000_000
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".parq", ".pq")


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


@dataclass(frozen=True)
class ParquetData:
    """A parquet file, or the bytes of a small one."""

    content: Path | bytes
    stamp: tuple[int, int] | None = None

    @classmethod
    def at(cls, path: Path) -> ParquetData:
        return cls(path.absolute(), _stamp(path))

    def __str__(self) -> str:
        return str(self.content) if isinstance(self.content, Path) else "the table"

    def open(self, read_dictionary: list[str] | None = None) -> pq.ParquetFile:
        if isinstance(self.content, bytes):
            return pq.ParquetFile(pa.BufferReader(self.content), read_dictionary=read_dictionary)
        if _stamp(self.content) != self.stamp:
            raise ValueError("It has changed since `boms.io.read` opened it. Read it again.")
        return pq.ParquetFile(self.content, pre_buffer=False, buffer_size=1 << 20, read_dictionary=read_dictionary)

    def schema(self) -> pa.Schema:
        with self.open() as file:
            return pa.schema([column for column in file.schema_arrow if not _PANDAS_INDEX.fullmatch(column.name)])

    def group_sizes(self) -> list[int]:
        with self.open() as file:
            return [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]

    def batches(self, rows: int) -> Iterator[pa.RecordBatch]:
        with self.open() as file:
            yield from file.iter_batches(rows, columns=self.schema().names)

    def may_have_nulls(self) -> set[str]:
        with self.open() as file:
            groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
        chunks = [group.column(i) for group in groups if group.num_rows for i in range(group.num_columns)]
        return {chunk.path_in_schema for chunk in chunks if not chunk.statistics or chunk.statistics.null_count != 0}


def write_temporary(batches: Iterator[pa.RecordBatch], scratch: Path | None) -> ParquetData:
    """Write `batches` as parquet: in memory if they make one partition, else to a file that lasts until exit."""
    head: deque[pa.RecordBatch] = deque()
    rows = 0
    while rows <= PARTITION_ROWS and (batch := next(batches, None)) is not None:
        head.append(batch)
        rows += len(batch)
    if not rows:
        raise ValueError("The table has no rows, so no molecules.")

    def write(sink: Path | pa.NativeFile) -> None:
        schema = head[0].schema
        repetitive = [column.name for column in schema if not pa.types.is_primitive(column.type)]
        with pq.ParquetWriter(sink, schema, use_dictionary=repetitive, compression="lz4") as writer:
            while (batch := head.popleft() if head else next(batches, None)) is not None:
                writer.write_batch(batch, row_group_size=PARTITION_ROWS)

    if rows <= PARTITION_ROWS:
        write(buffer := pa.BufferOutputStream())
        return ParquetData(buffer.getvalue().to_pybytes())
    folder = Path(tempfile.mkdtemp(prefix=".boms-", dir=scratch or dask.config.get("temporary-directory", None)))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    try:
        write(folder / "table.parquet")
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return ParquetData.at(folder / "table.parquet")


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind)


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def is_bytes(kind: pa.DataType) -> bool:
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_binary_view(kind)


def _encode_genes(values: pa.ChunkedArray) -> tuple[NDArray[np.int32], NDArray[np.object_]]:
    """As `encode`, with one spelling of each accented letter."""
    codes, names = encode(values.to_pandas())
    merged, genes = encode([unicodedata.normalize("NFC", name) for name in names])
    return recode(codes, merged, -1), genes


@dataclass(frozen=True, eq=False)
class _Conversion:
    """How each column of the element comes from the files, alike in every partition."""

    stored_as: dict[str, str]
    dtypes: dict[str, _Dtype]
    gene: str
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> str:
        return self.token

    def convert(self, name: str, values: pa.ChunkedArray) -> ArrayLike:
        dtype = self.dtypes[name]
        if name == self.gene and isinstance(dtype, pd.CategoricalDtype):
            codes, genes = _encode_genes(values)
            return pd.Categorical.from_codes(recode(codes, dtype.categories.get_indexer(genes), -1), dtype=dtype)
        if isinstance(dtype, pd.CategoricalDtype):
            return values.to_pandas().array.set_categories(dtype.categories, ordered=dtype.ordered)
        if isinstance(dtype, pd.StringDtype):
            values = values.cast(pa.large_string())
        if hasattr(dtype, "__from_arrow__"):
            return dtype.__from_arrow__(values)
        return values.to_pandas().to_numpy(dtype)


@dataclass(frozen=True, eq=False)
class _Partition:
    """The row groups of one partition."""

    file: ParquetData
    groups: list[int]
    rows: range
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> str:
        return self.token

    def read(self, stored: Sequence[str], gene: str) -> pa.Table:
        with naming(self.file), self.file.open(read_dictionary=[gene]) as opened:
            return opened.read_row_groups(self.groups, columns=stored, use_threads=False)


def _partitions(files: Sequence[ParquetData]) -> list[_Partition]:
    partitions, start = [], 0
    for file in files:
        bundles: list[list[int]] = []
        sizes = file.group_sizes()
        held = PARTITION_ROWS
        for group in np.flatnonzero(sizes).tolist():
            if held >= PARTITION_ROWS or held + sizes[group] > 2 * PARTITION_ROWS:
                bundles.append([])
                held = 0
            bundles[-1].append(group)
            held += sizes[group]
        for groups in bundles:
            partitions.append(_Partition(file, groups, range(start, start + sum(sizes[group] for group in groups))))
            start = partitions[-1].rows.stop
    if not partitions:
        raise ValueError("The table has no rows, so no molecules.")
    return partitions


def _load(partition: _Partition, conversion: _Conversion, columns: list[str] | None = None) -> pd.DataFrame:
    names = list(conversion.dtypes) if columns is None else columns
    table = partition.read([conversion.stored_as[name] for name in names], conversion.stored_as[conversion.gene])
    with naming(partition.file):
        converted = {name: conversion.convert(name, table[conversion.stored_as[name]]) for name in names}
    return pd.DataFrame(converted, index=pd.RangeIndex.from_range(partition.rows), copy=False)


def _decodes(values: pa.ChunkedArray) -> bool:
    try:
        values.cast(pa.large_string())
    except pa.ArrowInvalid:
        return False
    return True


def _dtype(name: str, column: pa.Field, partitions: Sequence[_Partition], stored_gene: str, has_nulls: bool) -> _Dtype:
    kind = column.type
    values = (partition.read([column.name], stored_gene)[0] for partition in partitions)
    if column.name == stored_gene:
        genes = sorted({gene for part in values for gene in _encode_genes(part)[1]})
        if not genes:
            raise ValueError(f"The gene column {name!r} is empty.")
        return pd.CategoricalDtype(genes)
    if name in ("x", "y", "z"):
        return np.dtype(np.float32 if kind == pa.float32() else np.float64)
    if pa.types.is_dictionary(kind):
        categories = dict.fromkeys(value for part in values for value in part.to_pandas().cat.categories)
        return pd.CategoricalDtype(list(categories), ordered=bool(kind.ordered))
    if is_text(kind) or (is_bytes(kind) and _decodes(next(values))):
        return pd.StringDtype("pyarrow")
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):  # NumPy would hold their nulls as floats or objects
        empty = np.empty(0, kind.to_pandas_dtype())
        return pd.array(empty).dtype if has_nulls else empty.dtype
    return np.dtype(kind.to_pandas_dtype()) if pa.types.is_floating(kind) else pd.ArrowDtype(kind)


def lazy_frame(files: Sequence[ParquetData], names: Sequence[str], gene: str, panel: Collection[str]) -> dd.DataFrame:
    """The rows of `files` in order, under `names`, with a 0..n index. The genes' categories include all of `panel`."""
    schema = files[0].schema()
    stored_as = dict(zip(names, schema.names, strict=True))
    partitions = _partitions(files)
    nullable = set().union(*(file.may_have_nulls() for file in files))
    dtypes = {
        name: _dtype(name, column, partitions, stored_as[gene], column.name in nullable)
        for name, column in zip(names, schema, strict=True)
    }
    if isinstance(seen := dtypes[gene], pd.CategoricalDtype):
        # A list that has been through R has HLA.A for HLA-A.
        respelled = {plain(name) for name in seen.categories if name not in panel}
        listed = (name for name in panel if name and plain(name) not in respelled)
        dtypes[gene] = pd.CategoricalDtype(sorted({*seen.categories, *listed}))
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(
            _load,
            partitions,
            args=[_Conversion(stored_as, dtypes, gene)],
            meta=pd.DataFrame({name: pd.Series(dtype=dtype) for name, dtype in dtypes.items()}),
            divisions=(*(partition.rows.start for partition in partitions), partitions[-1].rows.stop - 1),
            label="molecules",
            enforce_metadata=False,
        )
