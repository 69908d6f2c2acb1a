"""Reading and adding columns of a points element, by row position.

Dask's optimiser regroups parquet partitions differently for each column selection, and an index may repeat between
partitions. So partitions are pinned down here, once, and both reading and writing go through them.
"""

import copy
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.utils import make_meta
from dask.optimization import cull
from spatialdata import get_dask_backing_files

from boms._elements import _upstream
from boms._engine.ahead import map_ahead
from boms._engine.shelf import ShelvedColumn
from boms._types import Column

Added = Column | ShelvedColumn

_READERS = 4


@dataclass(frozen=True, eq=False)
class Partition:
    """One partition, with the same rows whichever columns are asked for. Pickles, and loads on any worker."""

    source: Any  # a one-partition Dask frame, or a (graph, key) pair
    added: Mapping[str, Added] = field(default_factory=dict)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> str:
        return self.token

    def load(self, columns: Sequence[str]) -> pd.DataFrame:
        stored = [name for name in columns if name not in self.added]
        if isinstance(self.source, tuple):
            frame = dask.get(*self.source)[stored]
        else:
            frame = self.source[stored or ["x"]].compute(scheduler=dask.get)
        frame = frame.copy(deep=False)
        frame.attrs = {}  # pandas deep-copies attrs in every operation
        for name in self.added.keys() & set(columns):
            if len(self.added[name]) != len(frame):
                raise RuntimeError(f"The points changed on disk after {name!r} was computed. Read them again.")
            frame[name] = _in_memory(self.added[name])
        return frame[list(columns)]


def _in_memory(values: Added) -> Column | pd.Categorical:
    return values.load() if isinstance(values, ShelvedColumn) else values


def _load(_backing: dict, partition: Partition, all_columns: list[str], columns: list[str] | None = None) -> Any:
    return partition.load(all_columns if columns is None else columns)


def partitions(points: dd.DataFrame) -> list[Partition]:
    """The element's partitions, in order."""
    if iterables := _upstream.mapped_iterables(points, _load):
        return iterables[1]  # so that repeated runs do not pile up their columns
    if _upstream.has_no_inputs(points):
        return [Partition(points.partitions[i]) for i in range(points.npartitions)]
    pieces = points.to_delayed()
    graph = dict(pieces[0].dask)
    return [Partition((cull(graph, [piece.key])[0], piece.key)) for piece in pieces]


def map_partitions[Result](function: Callable[[Partition], Result], points: dd.DataFrame) -> Iterator[Result]:
    """In order, with a few partitions in memory at once."""
    return map_ahead(function, partitions(points), _READERS)


def partition_lengths(points: dd.DataFrame) -> list[int]:
    return list(map_partitions(lambda part: len(part.load(["x"])), points))


def about_n_rows(points: dd.DataFrame) -> int:
    """If each partition were as short as the shortest of three. Of a few partitions, 0: they are soon read."""
    parts = partitions(points)
    n = len(parts)
    return n * min(len(parts[n * quarter // 4].load(["x"])) for quarter in (1, 2, 3)) if n > 8 else 0


def each_partition(points: dd.DataFrame, names: Sequence[str]) -> Iterator[pd.DataFrame]:
    """The named columns of one partition after another, for questions that the first usually answers."""
    for partition in partitions(points):
        yield partition.load(names)


def concatenate(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Stack frames under a fresh index, uniting categories by name."""
    filled = [frame for frame in frames if len(frame)] or frames[:1]
    stacked = {}
    for name in filled[0].columns:
        columns = [frame[name] for frame in filled]
        if all(isinstance(column.dtype, pd.CategoricalDtype) for column in columns):
            categories = pd.Index(pd.concat([c.cat.categories.to_series() for c in columns]).unique())
            columns = [column.cat.set_categories(categories) for column in columns]
        stacked[name] = pd.concat(columns, ignore_index=True)
    return pd.DataFrame(stacked, copy=False)


def read_columns(points: dd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Every row of the named columns, in order, in memory."""
    return concatenate(list(map_partitions(lambda part: part.load(list(dict.fromkeys(names))), points)))


def some_rows(points: dd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The named columns of the first, the middle and the last partition."""
    parts = partitions(points)
    return concatenate([parts[i].load(list(names)) for i in sorted({0, len(parts) // 2, len(parts) - 1})])


def with_columns(
    points: dd.DataFrame,
    columns: Mapping[str, Added],
    *,
    without: Sequence[str] = (),
    lengths: Sequence[int] | None = None,
) -> dd.DataFrame:
    """A lazy copy of `points` with `columns` set by position and `without` dropped.

    `lengths` are those of `partitions(points)`, where the caller knows them.
    """
    parts = partitions(points)
    if lengths is None:
        lengths = partition_lengths(points)
    for name, values in columns.items():
        if len(values) != sum(lengths):
            raise ValueError(f"{name!r} has {len(values)} values for {sum(lengths)} points.")
    ends = np.cumsum(lengths)
    extended = [
        replace(
            part,
            added={**part.added, **{name: values[end - n : end] for name, values in columns.items()}},
            token=uuid.uuid4().hex,
        )
        for part, n, end in zip(parts, lengths, ends, strict=True)
    ]
    meta = (
        make_meta(points)
        .drop(columns=list(without))
        .assign(**{name: _in_memory(values[:0]) for name, values in columns.items()})
    )

    # SpatialData refuses to delete files that a graph still reads. It knows them by this task name and first argument.
    try:
        files = sorted(get_dask_backing_files(points))
    except ValueError:  # a file read by row group, as a vendor's may be and a store's never is
        files = []
    backing = [_upstream.parquet_piece(files[i % len(files)]) if files else {} for i in range(len(parts))]
    with dask.config.set({"dataframe.convert-string": False}):
        result = dd.from_map(
            _load,
            backing,
            extended,
            args=[list(meta.columns)],
            meta=meta,
            divisions=points.divisions if points.known_divisions and points.npartitions == len(parts) else None,
            label="read_parquet" if files else "points",
            enforce_metadata=False,
        )
    result.attrs.update(copy.deepcopy(dict(points.attrs)))
    return result
