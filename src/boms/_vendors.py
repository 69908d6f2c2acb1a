"""Gene names and cell ids, in the spellings that vendors and users give them."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

GENE_COLUMNS = ("feature_name", "gene", "target", "geneID", "gene_name", "feature", "name")

_CONTROL = re.compile(
    r"NegControl|(antisense|Intergenic|UnassignedCodeword|DeprecatedCodeword)_|BLANK[-_]|NegPrb|FalseCode"
    r"|(Negative|SystemControl)\d",
    re.IGNORECASE,
)
_UNASSIGNED = {"", "0", "-1", "0.0", "-1.0", "unassigned", "background", "nan", "na", "<na>", "none", "null", "false"}


def as_text(value: Any) -> str:
    """The name that a value stands for; whole numbers lose the `.0` that a null elsewhere in the column gave them."""
    if isinstance(value, bytes):
        return value.decode()
    return str(int(value)) if isinstance(value, float | np.floating) and value.is_integer() else str(value)


def _factorize(values: Any) -> tuple[np.ndarray, pd.Index]:
    if isinstance(getattr(values, "dtype", None), pd.CategoricalDtype):
        categorical = pd.Categorical(values)
        return categorical.codes, categorical.categories
    # A plain list of large integers and None would otherwise pass through float.
    series = pd.Series(values, dtype=object) if isinstance(values, list | tuple) else pd.Series(values)
    return pd.factorize(series)


def recode(codes: np.ndarray, table: np.ndarray, null: int) -> np.ndarray:
    """Look `codes` up in `table`; -1 gives `null`."""
    return np.r_[table, [null]].astype(np.int32)[codes]


def encode(values: Any) -> tuple[np.ndarray, np.ndarray]:
    """Codes into the sorted names, -1 for a null or empty value. A categorical keeps its unused names."""
    codes, distinct = _factorize(values)
    texts = np.array([as_text(value) for value in distinct], dtype=object)
    names = np.unique(texts[texts != ""])
    return recode(codes, np.where(texts == "", -1, np.searchsorted(names, texts)), -1), names


def is_control(names: Iterable[str]) -> np.ndarray:
    """Which names are a vendor's control probes or blank codewords."""
    return np.array([_CONTROL.match(name) is not None for name in names], dtype=bool)


def encode_ids(values: Any) -> tuple[np.ndarray, np.ndarray]:
    """Codes 1..n into the sorted distinct ids, and 0 for any spelling of "unassigned"."""
    codes, distinct = _factorize(values)
    distinct = distinct.infer_objects()
    if distinct.dtype.kind in "iufb":
        real = np.asarray((distinct != 0) & (distinct != -1))
    else:
        distinct = pd.Index([as_text(value) for value in distinct], dtype=object)
        real = ~distinct.str.strip().str.lower().isin(_UNASSIGNED) if len(distinct) else np.zeros(0, bool)
    real &= np.bincount(codes.astype(np.intp) + 1, minlength=len(distinct) + 1)[1:] > 0
    ids, position = np.unique(np.asarray(distinct[real]), return_inverse=True)
    table = np.zeros(len(distinct), np.int32)
    table[real] = position + 1
    return recode(codes, table, 0), ids
