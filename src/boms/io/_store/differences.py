"""How an element in memory differs from its namesake in a store. Parts are named as a user would index them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from anndata import AnnData
from geopandas import GeoDataFrame
from scipy import sparse
from spatialdata import get_pyramid_levels
from spatialdata.transformations import get_transformation
from xarray import DataArray, DataTree

from boms._elements.transforms import to_system

Element: TypeAlias = AnnData | GeoDataFrame | dd.DataFrame | DataArray | DataTree

_TABLE_SLOTS = ("obs", "var", "obsm", "varm", "obsp", "varp", "layers", "uns")


@dataclass(frozen=True)
class Difference:
    """The parts that only memory has, that both have with other values, and that only the store has."""

    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    lacking: list[str] = field(default_factory=list)

    @classmethod
    def between(cls, memory: Mapping[str, Any], stored: Mapping[str, Any]) -> "Difference":
        """Compare two sets of named parts."""
        return cls(
            [name for name in memory if name not in stored],
            [name for name in memory if name in stored and not same(memory[name], stored[name])],
            [name for name in stored if name not in memory],
        )

    @property
    def unsaved(self) -> list[str]:
        """What memory has and the store does not."""
        return self.added + self.changed


def compare(memory: Element, stored: Element) -> Difference:
    """Compare the contents of two tables, shapes or rasters."""
    return Difference.between(_parts(memory), _parts(stored))


def compare_placement(memory: Element, stored: Element) -> Difference:
    """Compare transformations, by coordinate system. Storing may change their class, so only their effect counts."""
    ours, theirs = (list(get_transformation(element, get_all=True)) for element in (memory, stored))
    return Difference(
        [system for system in ours if system not in theirs],
        [s for s in ours if s in theirs and not np.allclose(to_system(memory, s), to_system(stored, s), 1e-12, 1e-12)],
        [system for system in theirs if system not in ours],
    )


def full_resolution(raster: DataArray | DataTree) -> DataArray:
    """The finest level of an image or labels element."""
    return get_pyramid_levels(raster, n=0) if isinstance(raster, DataTree) else raster


def _parts(element: Element) -> dict[str, Any]:
    if isinstance(element, AnnData):
        parts = {"obs_names": element.obs_names, "var_names": element.var_names, "X": element.X}
        for slot in _TABLE_SLOTS:
            parts |= {f"{slot}[{name!r}]": value for name, value in getattr(element, slot).items() if name is not None}
        return parts if element.raw is None else parts | {"raw": element.raw.X}
    if isinstance(element, GeoDataFrame):
        columns = pd.DataFrame(element.to_wkb())
        return {"index": element.index} | {f"column {name!r}": values for name, values in columns.items()}
    level = full_resolution(element)
    parts = {"pixels": level.data, "pyramid levels": len(element.children) if isinstance(element, DataTree) else 1}
    return parts | ({"channel names": level.coords["c"].to_numpy()} if "c" in level.coords else {})


def same(a: Any, b: Any) -> bool:
    """Equality of values, whatever containers and types a round trip through zarr has put them in."""
    if isinstance(a, Mapping) or isinstance(b, Mapping):
        both = isinstance(a, Mapping) and isinstance(b, Mapping)
        return both and a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if isinstance(a, pd.DataFrame) and isinstance(b, pd.DataFrame):
        return same(dict(a.items()), dict(b.items()))
    if sparse.issparse(a) or sparse.issparse(b):
        return np.shape(a) == np.shape(b) and not (sparse.csr_array(a) != sparse.csr_array(b)).nnz
    if isinstance(a, da.Array) and isinstance(b, da.Array):
        # Equal names mean the same files, read in the same way: the usual case, which costs nothing.
        return a.name == b.name or (a.shape == b.shape and bool(((a == b) | ((a != a) & (b != b))).all().compute()))
    a, b = (np.asarray(value, dtype=object if isinstance(value, list | tuple) else None) for value in (a, b))
    if a.shape != b.shape:
        return False
    if a.dtype.names or b.dtype.names:
        return a.dtype.names == b.dtype.names and all(same(a[name], b[name]) for name in a.dtype.names or ())
    known = np.logical_not(pd.isna(a))
    return np.array_equal(known, np.logical_not(pd.isna(b))) and np.array_equal(a[known], b[known])
