"""A points column as a prior: nucleus ids, or a flag that marks the molecules inside nuclei."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import dask.dataframe as dd
import numpy as np
import pandas as pd

from boms._codes import as_text, encode_ids

_NUCLEAR = {"1", "true", "yes", "nuclear", "nucleus", "nuclei"}
_NOT_NUCLEAR = {"no", "cytoplasm", "cytoplasmic", "membrane", "extracellular"}
_KNOWN_FLAGS = ("overlaps_nucleus", "cellcomp")
_CELL_IDS = ("cell_id", "cellid")


@dataclass(frozen=True)
class ColumnIds:
    """Turns a partition into int64 values: 0 outside nuclei, otherwise the same for one id in any partition."""

    flag: str | None
    id: str | None

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.flag, self.id) if name is not None]

    def __call__(self, frame: pd.DataFrame) -> np.ndarray:
        values = np.ones(len(frame), np.int64)
        if self.id is not None:
            values *= _by_name(frame[self.id], lambda names: pd.util.hash_array(names).view(np.int64) | 1)
        if self.flag is not None:
            values *= _by_name(frame[self.flag], lambda names: np.array([_word(name) in _NUCLEAR for name in names]))
        return values


def _word(name: str) -> str:
    return name.strip().lower()


def _by_name(column: pd.Series, convert: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    codes, distinct = encode_ids(column)
    names = np.array([as_text(value) for value in distinct], dtype=object)
    return np.r_[0, convert(names).astype(np.int64)][codes]


def partitions(points: dd.DataFrame, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
    """One partition after another, for questions that the first usually answers."""
    for partition in points[list(columns)].to_delayed():
        yield partition.compute(scheduler="synchronous")


def interpret_column(points: dd.DataFrame, name: str) -> ColumnIds:
    """Whether a column holds ids or flags, and for flags which cell id tells the nuclei apart."""
    if not _holds_flags(points, name):
        return ColumnIds(None, name)
    for other in points.columns:
        if str(other).lower() in _CELL_IDS and marks_any(points, ids := ColumnIds(name, other)):
            return ids
    return ColumnIds(name, None)


def marks_any(points: dd.DataFrame, ids: ColumnIds) -> bool:
    return any(ids(frame).any() for frame in partitions(points, ids.columns))


def _holds_flags(points: dd.DataFrame, name: str) -> bool:
    if name.lower() in _KNOWN_FLAGS or pd.api.types.is_bool_dtype(points[name].dtype):
        return True
    for frame in partitions(points, [name]):
        distinct = encode_ids(frame[name])[1]
        if distinct.dtype.kind == "f" and (distinct.astype(float) % 1).any():
            raise ValueError(f"`prior`: the column {name!r} holds fractions, so neither nucleus ids nor flags.")
        if any(_word(as_text(value)) not in _NUCLEAR | _NOT_NUCLEAR for value in distinct):
            return False
    return True
