"""Which rows of a points element count as molecules of which gene."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd
from spatialdata import SpatialData

from boms._codes import Register, as_text, encode, recode
from boms._elements.lookup import find_feature_key, find_points
from boms._elements.points.columns import Partition, about_n_rows, concatenate, partitions
from boms._elements.points.counts import as_counts, find_count_key
from boms._elements.transforms import frames_of, into_first_frame
from boms._engine.ahead import map_ahead
from boms._engine.blocks import Rows
from boms._engine.memory import check_molecules_fit
from boms._method.geometry.boxes import Box
from boms._method.geometry.polygons import apply_matrix
from boms._types import Bools, Floats, Ints, Objects
from boms._vendors import is_control

Exclude = str | Sequence[str] | None

BATCH = 2**20  # rows
_AHEAD = 2  # partitions


@dataclass(frozen=True)
class RowReader:
    """Turns the rows of one points element into arrays."""

    feature_key: str
    count_key: str | None
    min_qv: float | None
    exclude: tuple[str, ...]
    columns: tuple[str, ...]
    matrix: Floats | None

    @classmethod
    def of(
        cls,
        points: dd.DataFrame,
        feature_key: str | None,
        count_key: str | None,
        min_qv: float | None,
        exclude: Exclude,
        matrix: Floats | None,
    ) -> RowReader:
        feature_key = find_feature_key(points, feature_key)
        count_key = find_count_key(points, count_key)
        excluded = excluded_names(exclude)
        optional = ["qv"] * (min_qv is not None) + ["is_gene"] * ("controls" in excluded) + [count_key]
        columns = ("x", "y", feature_key, *(name for name in optional if name and name in points.columns))
        return cls(feature_key, count_key, min_qv, excluded, columns, matrix)

    def __call__(self, frame: pd.DataFrame) -> Rows:
        x, y = as_float(frame["x"]), as_float(frame["y"])
        gene, genes = encode(frame[self.feature_key])
        valid = (gene >= 0) & np.isfinite(x) & np.isfinite(y)
        if self.min_qv is not None and "qv" in self.columns:
            valid &= ~(as_float(frame["qv"]) < self.min_qv)
        count = None if self.count_key is None else as_counts(frame[self.count_key])
        if count is not None:
            valid &= count > 0
        control = pd.Index(genes).isin(self.exclude)
        if "controls" in self.exclude:
            control |= is_control(genes)
        if "is_gene" in self.columns:
            control[gene[(gene >= 0) & ~frame["is_gene"].astype("boolean").to_numpy(bool, na_value=True)]] = True
        if self.matrix is not None:
            with np.errstate(invalid="ignore"):
                x, y = (a * x.astype(float) + b * y.astype(float) + c for a, b, c in self.matrix[:2])
        return Rows(x, y, gene, genes, control, valid, count=count)


def as_float(column: pd.Series) -> Floats:
    """Single precision stays, for memory; everything else becomes double, with NaN for null."""
    return column.to_numpy() if column.dtype == np.float32 else column.to_numpy(np.float64, na_value=np.nan)


def positions(frame: pd.DataFrame, matrix: Floats | None) -> Floats:
    xy = np.column_stack([as_float(frame["x"]), as_float(frame["y"])])
    with np.errstate(invalid="ignore"):  # infinite positions
        return xy if matrix is None else apply_matrix(matrix, xy)


def holds(box: Box, xy: Floats) -> Bools:
    x, y = xy.T
    return (x >= box[0]) & (x <= box[2]) & (y >= box[1]) & (y <= box[3])


def excluded_names(exclude: Exclude) -> tuple[str, ...]:
    """`exclude` as a tuple of gene names, where "controls" stands for all control probes."""
    if exclude is None:
        return ()
    if isinstance(exclude, str):
        return (exclude,)
    try:
        return tuple(as_text(name) for name in exclude)
    except TypeError:
        raise TypeError(f'`exclude` must be "controls", gene names or None, got {exclude!r}.') from None


@dataclass(frozen=True)
class Molecules:
    """Every row of one or more points elements, in memory, in the first element's frame."""

    xy: Floats
    gene: Ints
    genes: Objects
    control: Bools  # per name in `genes`
    valid: Bools  # has a gene, a position and the quality; control probes too
    counted: Bools
    count: Ints | None  # the molecules that each row stands for, if not one
    columns: pd.DataFrame
    points_keys: list[str]
    lengths: list[int]  # rows of each element
    frames: list[int]  # of each element: the first element that it shares a coordinate system with

    @property
    def slices(self) -> list[slice]:
        """The rows of each element."""
        ends = np.cumsum(self.lengths).tolist()
        return [slice(end - n, end) for n, end in zip(self.lengths, ends, strict=True)]

    @cached_property
    def counted_rows(self) -> Ints:
        """The row of each molecule that counts. A row that stands for several comes that often."""
        rows = np.flatnonzero(self.counted)
        if self.count is None:
            return rows
        check_molecules_fit(int(self.count.sum(where=self.counted)))
        return np.repeat(rows, self.count[rows])


def read_molecules(sdata: SpatialData, points_key: str | Sequence[str] | None = None, **reading: Any) -> Molecules:
    """All rows at once. `reading` are arguments of `molecule_batches`."""
    check_molecules_fit(sum(about_n_rows(sdata.points[key]) for key in find_points(sdata, points_key)))
    [molecules] = molecule_batches(sdata, points_key, **reading, size=math.inf)
    return molecules


def molecule_batches(
    sdata: SpatialData,
    points_key: str | Sequence[str] | None = None,
    *,
    feature_key: str | None = None,
    count_key: str | None = "auto",
    min_qv: float | None = 20,
    exclude: Exclude = "controls",
    columns: Sequence[str] = (),
    masks: Sequence[str | None] = (),
    coordinate_system: str | None = None,
    boxes: Sequence[Box] | None = None,
    size: float | None = None,
) -> Iterator[Molecules]:
    """Positions, genes and further `columns`, in batches of at most `size` rows.

    `counted` marks the rows that belong in a table, and that none of the boolean columns `masks` leaves out. With
    `boxes`, only the rows in one of them are given.
    """
    keys, columns = find_points(sdata, points_key), list(dict.fromkeys(columns))
    elements, jobs, most = [sdata.points[key] for key in keys], [], size or BATCH
    frames = frames_of(elements, coordinate_system if len(keys) > 1 else None)
    for key, points, matrix in zip(keys, elements, into_first_frame(elements, coordinate_system), strict=True):
        reader = RowReader.of(points, feature_key, count_key, min_qv, exclude, matrix)
        own = [name for name in masks if name is not None and name in points.columns]
        jobs += [(key, reader, own, partition) for partition in partitions(points)]

    def read(job: tuple[str, RowReader, list[str], Partition]) -> list[_Part]:
        key, reader, own, partition = job
        frame = partition.load(list(dict.fromkeys([*reader.columns, *columns, *own])))
        if boxes is not None:
            xy = positions(frame, reader.matrix)
            frame = frame[np.any([holds(box, xy) for box in boxes], axis=0)]
        ends = np.linspace(0, len(frame), int(len(frame) // most) + 2).astype(int)
        parts = [_Part(key, reader(each), each[columns]) for each in (frame.iloc[a:b] for a, b in pairwise(ends))]
        for name in own:
            for part, allowed in zip(
                parts, np.split(frame[name].to_numpy(bool, na_value=False), ends[1:-1]), strict=True
            ):
                part.rows.valid[:] &= allowed
        return parts

    held: list[_Part] = []
    n_rows, frame_of = 0, dict(zip(keys, map(frames.index, frames), strict=True))
    for part in chain.from_iterable(map_ahead(read, jobs, _AHEAD)):
        if n_rows and n_rows + len(part.rows.x) > most:
            yield _joined(held, frame_of)
            held, n_rows = [], 0
        held.append(part)
        n_rows += len(part.rows.x)
    yield _joined(held, frame_of)


class _Part(NamedTuple):
    key: str
    rows: Rows
    columns: pd.DataFrame


def _joined(parts: Sequence[_Part], frame_of: Mapping[str, int]) -> Molecules:
    rows, lengths, names = [part.rows for part in parts], Counter[str](), Register()
    for part in parts:
        lengths[part.key] += len(part.rows.x)
    numbers = [names.codes_of(part.genes) for part in rows]
    genes, place = np.unique(names.values, return_inverse=True)
    control = pd.Index(genes).isin(np.concatenate([part.genes[part.control] for part in rows]))
    gene = np.concatenate([recode(part.gene, place[own], -1) for part, own in zip(rows, numbers, strict=True)])
    valid = np.concatenate([part.valid for part in rows])
    counted = valid & ~np.append(control, True)[gene]
    xy = np.concatenate([np.column_stack([part.x, part.y]) for part in rows])
    count = None
    if any(part.count is not None for part in rows):
        count = np.concatenate([np.ones(len(part.x), np.int32) if part.count is None else part.count for part in rows])
    layout = list(lengths), list(lengths.values()), [frame_of[key] for key in lengths]
    return Molecules(xy, gene, genes, control, valid, counted, count, concatenate([p.columns for p in parts]), *layout)
