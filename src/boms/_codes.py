"""Integer codes for columns of gene names and cell ids."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from boms._vendors import UNASSIGNED_MARKS

type Values = ArrayLike | pd.Series | pd.Index | pd.Categorical


def as_text(value: object) -> str:
    """The name that a value stands for; whole numbers lose the `.0` that a null elsewhere in the column gave them."""
    if isinstance(value, bytes):
        return value.decode()
    return str(int(value)) if isinstance(value, float | np.floating) and value.is_integer() else str(value)


def _factorize(values: Values) -> tuple[NDArray[np.signedinteger], pd.Index]:
    if isinstance(getattr(values, "dtype", None), pd.CategoricalDtype):
        categorical = pd.Categorical(values)
        return categorical.codes, categorical.categories
    # A plain list of large integers and None would otherwise pass through float.
    series = pd.Series(values, dtype=object) if isinstance(values, list | tuple) else pd.Series(values)
    return pd.factorize(series)


def recode(codes: NDArray[np.integer], table: NDArray[np.integer], null: int) -> NDArray[np.int32]:
    """Look `codes` up in `table`; -1 gives `null`."""
    return np.r_[table, [null]].astype(np.int32).take(codes)


def encode(values: Values) -> tuple[NDArray[np.int32], NDArray[np.object_]]:
    """Codes into the sorted names, -1 for a null or empty value. A categorical keeps its unused names."""
    codes, distinct = _factorize(values)
    texts = np.array([as_text(value) for value in distinct], dtype=object)
    names = np.unique(texts[texts != ""])
    return recode(codes, np.where(texts == "", -1, np.searchsorted(names, texts)), -1), names


def encode_ids(
    values: Values, *, keep_zero: bool = False
) -> tuple[NDArray[np.int32], NDArray[np.integer | np.floating | np.bool_ | np.object_]]:
    """Codes 1..n into the sorted distinct ids, and 0 for any spelling of "unassigned", such as 0 unless it is kept."""
    codes, distinct = _factorize(values)
    distinct = distinct.infer_objects()
    if distinct.dtype.kind in "iufb":
        real = np.asarray(
            ((distinct != 0) | (keep_zero and distinct.dtype.kind != "b")) & ~distinct.isin([-1, 2**32 - 1])
        )
    else:
        is_text = isinstance(distinct.dtype, pd.StringDtype)
        distinct = pd.Index(distinct if is_text else [as_text(value) for value in distinct], dtype="string[pyarrow]")
        marks = UNASSIGNED_MARKS - {"0", "0.0"} if keep_zero else UNASSIGNED_MARKS
        real = ~distinct.str.strip().str.lower().isin(marks)
    real &= np.bincount(codes.astype(np.intp) + 1, minlength=len(distinct) + 1)[1:] > 0
    position, ids = distinct[real].factorize(sort=True)
    table = np.zeros(len(distinct), np.int32)
    table[real] = position + 1
    return recode(codes, table, 0), np.asarray(ids)


class Register:
    """Numbers values from 0 in the order in which they turn up."""

    def __init__(self) -> None:
        self._index = pd.Index([], dtype=object)

    def __len__(self) -> int:
        return len(self._index)

    @property
    def values(self) -> NDArray[Any]:
        return self._index.to_numpy()

    def recoded(self, codes: NDArray[np.integer], distinct: NDArray[Any]) -> NDArray[np.int32]:
        """`codes` into `distinct` as lasting numbers. -1 stays."""
        return recode(codes, self.codes_of(distinct), -1)

    def codes_of(self, distinct: NDArray[Any]) -> NDArray[np.intp]:
        values = pd.Index(distinct, dtype=distinct.dtype)
        if not len(self._index):
            self._index = values
            return np.arange(len(values))
        if len(values) and values.dtype != self._index.dtype:  # long integers must not meet as floats
            values, self._index = values.astype(object), self._index.astype(object)
        codes = self._index.get_indexer(values)
        if (is_new := codes < 0).any():
            codes[is_new] = len(self._index) + np.arange(np.count_nonzero(is_new))
            self._index = pd.Index(np.concatenate([self.values, values.to_numpy()[is_new]]), dtype=values.dtype)
        return codes
