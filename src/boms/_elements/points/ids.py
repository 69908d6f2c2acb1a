"""A points column of cell ids as one code per cell, also where ids start at 0 or start again in each sample."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import dask.dataframe as dd
import numpy as np
import pandas as pd

from boms._codes import as_text, encode_ids
from boms._elements.points.columns import each_partition, read_columns
from boms._method.counts import added
from boms._types import Column, Floats, Ints

_SAMPLE_COLUMNS = {
    "sample",
    "sample_id",
    "sample_name",
    "library_id",
    "donor",
    "donor_id",
    "patient",
    "patient_id",
    "slide",
    "slide_id",
}
_SPREAD_OF_REUSED_ID = 4  # an id whose molecules spread over this many cell radii names several cells
_LARGEST_CELL_ZERO = 2  # in molecules and in radius, over the largest of the other cells

# "separate" groups are known to share no cell. The others are guessed from a column's name, and checked.
GroupKind = Literal["separate", "sample", "field"]


def sample_columns(columns: Iterable[str]) -> list[str]:
    """The columns whose names say that they tell samples apart."""
    return [name for name in columns if str(name).lower() in _SAMPLE_COLUMNS]


def field_columns(columns: Iterable[str]) -> list[str]:
    """The columns whose names say that they tell fields of view apart."""
    return [name for name in columns if str(name).lower() == "fov"]


@dataclass(frozen=True)
class Moments:
    """Where the molecules of each code lie."""

    sums: Floats  # for each code: its rows, those with a position, and their sums of x, y and squared distance
    origin: Floats | None  # among the molecules, so that squares keep their precision

    @classmethod
    def none(cls) -> Moments:
        return cls(np.zeros((1, 5)), None)

    def with_rows(self, xy: Floats, codes: Ints, count: Ints | None = None) -> Moments:
        """Each row may stand for `count` molecules."""
        n_rows = np.bincount(codes, minlength=1)
        rows = np.flatnonzero((codes > 0) & np.isfinite(xy[:, 0]) & np.isfinite(xy[:, 1]))
        origin = self.origin
        if origin is None and len(rows):
            origin = np.median(xy[rows[:: len(rows) // 1000 + 1]], axis=0).astype(float)
        x, y = (xy[:, axis].take(rows).astype(float) - (0 if origin is None else origin[axis]) for axis in (0, 1))
        codes, weight = codes.take(rows).astype(np.intp), None if count is None else count.take(rows)
        terms = (each if weight is None else each * weight for each in (x, y, x * x + y * y))
        sums = [np.bincount(codes, each, len(n_rows)) for each in (weight, *terms)]
        return Moments(added(np.column_stack([n_rows, *sums]).astype(float), self.sums.copy()), origin)

    def gathered(self, cell: Ints, n_cells: int) -> Moments:
        """With code i as a part of `cell[i]`."""
        cell = cell[: len(self.sums)]
        return replace(self, sums=np.column_stack([np.bincount(cell, each, n_cells + 1) for each in self.sums.T]))

    @property
    def n_rows(self) -> Floats:
        """Like all that follows, of the codes from 1."""
        return self.sums[1:, 0]

    @property
    def centres(self) -> Floats:
        """NaN for a code that has no position."""
        with np.errstate(invalid="ignore"):
            return self.sums[1:, 2:4] / self.sums[1:, 1:2] + (0 if self.origin is None else self.origin)

    @property
    def radii(self) -> Floats:
        """The root-mean-square distance from the centre."""
        x, y, squares = self.sums[1:, 2:].T / self.sums[1:, 1].clip(1)
        return np.sqrt(np.maximum(squares - x * x - y * y, 0))


def cell_codes(codes: Ints, ids: Column, moments: Moments) -> tuple[Ints, Column]:
    """The `codes` of pieces, into `ids` that may hold 0, as codes of cells; and their ids.

    The id 0 usually means none. It is a cell if another mark, such as null or -1, means none, and its molecules look
    like one cell's.
    """
    if (zero := _place_of_zero(ids)) is None:
        return codes, ids
    cells = moments.gathered(codes, len(ids))
    if cells.sums[0, 0] and _fits_in(cells.n_rows, zero) and _fits_in(cells.radii, zero):
        return codes, ids
    number, ids = encode_ids(ids)
    return np.r_[0, number].take(codes), ids


def zero_is_a_cell(points: dd.DataFrame, name: str) -> bool:
    """What `cell_codes` finds for a column. Where 0 means none, the first partition usually shows it."""
    for frame in each_partition(points, [name]):
        codes, ids = encode_ids(frame[name], keep_zero=True)
        if (zero := _place_of_zero(ids)) is not None:
            if len(ids) > 100 and not _fits_in(_sizes(codes), zero):
                return False
            whole = read_columns(points, [name, "x", "y"])
            codes, ids = encode_ids(whole[name], keep_zero=True)
            moments = Moments.none().with_rows(whole[["x", "y"]].to_numpy(float), codes)
            return _place_of_zero(cell_codes(np.arange(len(ids) + 1), ids, moments)[1]) is not None
    return False


def _place_of_zero(ids: Column) -> int | None:
    is_zero = pd.Index(ids).isin(["0", "0.0"] if ids.dtype == object else [0])
    return int(is_zero.argmax()) if is_zero.any() else None


def _sizes(codes: Ints) -> Floats:
    return np.bincount(codes)[1:].astype(float)


def _fits_in(measures: Floats, place: int) -> bool:
    return len(measures) > 1 and bool(measures[place] <= _LARGEST_CELL_ZERO * np.delete(measures, place).max())


def split_by_group(
    codes: Ints, ids: Column, group: Ints, names: Column, moments: Moments, kind: GroupKind
) -> tuple[Ints, Column]:
    """A cell "<group>_<id>" for each id in each group, if the ids start again in each; else the same codes and ids.

    `codes`, `group` and `moments` are those of pieces.
    """
    piece, pairs = encode_ids(np.where(codes > 0, group.astype(np.int64) * len(ids) + codes, 0))
    if len(pairs) == len(ids):
        return codes, ids
    group_of_piece, id_of_piece = np.divmod(pairs.astype(np.int64) - 1, len(ids))
    if kind == "sample":
        # Most ids outside the largest sample must be repeats, and not just those of a few cells on a border.
        if 2 * (len(pairs) - len(ids)) <= len(pairs) - np.bincount(group_of_piece).max():
            return codes, ids
    elif kind == "field":
        # CosMx numbers cells per field. MERSCOPE has fields too, but one id for a cell that crosses their border.
        together = moments.gathered(codes, len(ids)).radii[np.bincount(id_of_piece) > 1]
        if np.median(together) <= _SPREAD_OF_REUSED_ID * np.quantile(moments.gathered(piece, len(pairs)).radii, 0.75):
            return codes, ids
    joined = [f"{name}_{as_text(id_)}" for name, id_ in zip(names[group_of_piece], ids[id_of_piece], strict=True)]
    return piece, np.array(joined, dtype=object)
