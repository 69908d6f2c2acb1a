"""A column that says how many molecules each row stands for."""

import dask.dataframe as dd
import numpy as np
import pandas as pd

from boms._elements.lookup import require_column
from boms._elements.points.columns import each_partition
from boms._log import logger
from boms._types import Ints
from boms._vendors import COUNT_COLUMNS, STEREOSEQ_COUNTS

_INSPECTED = 10_000
_LARGEST_MEAN = 100


def find_count_key(points: dd.DataFrame, count_key: str | None) -> str | None:
    """The named column; with "auto", one with a usual name that holds numbers, if there is one."""
    if count_key is None:
        return None
    if count_key != "auto":
        require_column(points, count_key, "count_key")
        return count_key
    candidates = (name for usual in COUNT_COLUMNS for name in points.columns if str(name).lower() == usual)
    return next((name for name in candidates if _holds_counts(points, name)), None)


def _holds_counts(points: dd.DataFrame, name: str) -> bool:
    if pd.api.types.is_bool_dtype(points.dtypes[name]):
        return False
    for frame in each_partition(points, [name]):
        if len(values := frame[name].dropna()):
            numbers = pd.to_numeric(values.iloc[:_INSPECTED].astype(object), errors="coerce").dropna()
            return are_counts(numbers, name)
    return False


def are_counts(numbers: pd.Series, name: str) -> bool:
    """Whether a column that is named like a count is one, going by those of its first values that are numbers.

    A "umi" may be a sequence, and "counts" a brightness. Where it is doubtful, the user is asked.
    """
    if name in STEREOSEQ_COUNTS:
        return True
    if numbers.empty:
        return False
    if (numbers % 1 != 0).mean() > 0.5:
        logger.warning("The column %r holds fractions, so it is no count: each row is one molecule.", name)
        return False
    if _LARGEST_MEAN < numbers.mean() < np.inf:
        raise ValueError(
            f"Each row would stand for {numbers.mean():,.0f} molecules on average, by the column {name!r}. "
            f'Pass count_key="{name}" if that is right, or count_key=None if a row is one molecule.'
        )
    return True


def as_counts(column: pd.Series) -> Ints:
    """The column as int32, refusing anything but whole numbers from 0."""
    numbers = column if pd.api.types.is_numeric_dtype(column) else pd.to_numeric(column.astype(object), errors="coerce")
    counts = numbers.to_numpy(np.float64, na_value=np.nan)
    bad = ~((counts >= 0) & (counts < 2**31) & (counts == np.floor(counts)))
    if bad.any():
        raise ValueError(
            f"`count_key`: the column {column.name!r} must hold whole numbers of molecules, 0 or more, but holds "
            f"{column.iloc[bad.argmax()]}. If it is no count, pass count_key=None."
        )
    return counts.astype(np.int32)
