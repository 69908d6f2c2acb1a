"""A short digest of each part of an element, so that versions can be compared without keeping copies.

Parts are named as a user would index them. A digest does not change on a round trip through zarr.
"""

import hashlib
from collections.abc import Iterator, Mapping

import dask.dataframe as dd
import numpy as np
import pandas as pd
import shapely
from anndata import AnnData
from geopandas import GeoDataFrame
from geopandas.array import GeometryDtype
from scipy import sparse
from spatialdata import get_pyramid_levels
from spatialdata.transformations import get_transformation
from xarray import DataArray, DataTree

from boms._elements.runs.record import table_slots
from boms._elements.transforms import to_system
from boms._keys import DIGESTS, REPLACED_DIGESTS, UNS

type Element = AnnData | GeoDataFrame | dd.DataFrame | DataArray | DataTree
type Digests = dict[str, str]

AXES = ("obs_names", "var_names", "index")
PIXELS = "pixels"
RECORD = f"uns[{UNS!r}]"
_PLACEMENT = "the transformation to "


def full_resolution(raster: DataArray | DataTree) -> DataArray:
    """The finest level of an image or labels element."""
    return get_pyramid_levels(raster, n=0) if isinstance(raster, DataTree) else raster


def column_part(column: str) -> str:
    return f"column {str(column)!r}"


def placement_part(system: str) -> str:
    return f"{_PLACEMENT}{system!r}"


def is_placement(part: str) -> bool:
    return part.startswith(_PLACEMENT)


def element_digests(element: Element) -> Digests:
    """Lazy values are not read: a raster's pixels are known by their Dask name, and of points only the placement."""
    parts: dict[str, object] = {}
    if isinstance(element, AnnData):
        parts = {"obs_names": element.obs_names, "var_names": element.var_names}
        parts |= {part: getattr(element, slot)[key] for part, (slot, key) in table_slots(element).items()}
        if element.X is not None:
            parts["X"] = element.X
        if element.raw is not None:
            parts["raw"] = element.raw.X
        if isinstance(record := parts.get(RECORD), Mapping):
            parts[RECORD] = {key: value for key, value in record.items() if key not in (DIGESTS, REPLACED_DIGESTS)}
        return {part: digest(value) for part, value in parts.items()}
    if isinstance(element, GeoDataFrame):
        parts = {"index": element.index} | {column_part(name): values for name, values in element.items()}
    elif not isinstance(element, dd.DataFrame):
        level = full_resolution(element)
        parts = {PIXELS: level.data.name, "pyramid levels": len(getattr(element, "children", [level]))}
        if "c" in level.coords:
            parts["channel names"] = level.coords["c"].to_numpy()
    for system in get_transformation(element, get_all=True):
        parts[placement_part(system)] = _effect(element, system)
    return {part: digest(value) for part, value in parts.items()}


def _effect(element: Element, system: str) -> str:
    """What a transformation does in the plane. Storing it may change its class and its last digits."""
    try:
        return " ".join(f"{round(value, 12) + 0.0:.11g}" for value in to_system(element, system).flat)
    except ValueError:  # it mixes x and y with other axes
        return repr(get_transformation(element, system))


def attribute_parts(attrs: Mapping[str, object]) -> dict[str, tuple[tuple[str, ...], object]]:
    """The keys and value of each attribute. Those of boms are split further, as each element has its own entry."""
    found: dict[str, tuple[tuple[str, ...], object]] = {}
    pending: list[tuple[tuple[str, ...], object]] = [((key,), value) for key, value in attrs.items()]
    for keys, value in pending:
        if keys[0] == UNS and isinstance(value, Mapping):
            pending += [((*keys, key), inner) for key, inner in value.items()]
        else:
            found["/".join(map(repr, keys))] = (keys, value)
    return found


def attribute_digests(attrs: Mapping[str, object]) -> Digests:
    return {part: digest(value) for part, (_, value) in attribute_parts(attrs).items()}


def digest(value: object) -> str:
    hashed = hashlib.sha256()
    for piece in _pieces(value):
        hashed.update(piece)
    return hashed.hexdigest()[:16]


def _pieces(value: object) -> Iterator[bytes | memoryview]:
    if isinstance(value, Mapping | pd.DataFrame):
        yield repr(sorted((str(key), digest(inner)) for key, inner in value.items())).encode()
    elif sparse.issparse(value):
        matrix = sparse.csr_array(value)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        for array in (matrix.shape, matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)):
            yield from _pieces(array)
        yield from _pieces(matrix.data)
    elif isinstance(value, pd.Series) and isinstance(value.dtype, GeometryDtype):
        for geometries in np.array_split(value.to_numpy(), len(value) // 2**16 + 1):
            yield b"".join(wkb or b"-" for wkb in shapely.to_wkb(geometries))
    else:
        yield from _array_pieces(value)


def _array_pieces(value: object) -> Iterator[bytes | memoryview]:
    if isinstance(value, list | tuple) and not all(np.isscalar(item) for item in value):
        yield repr([digest(item) for item in value]).encode()
        return
    try:
        array = np.asarray(value)
    except ValueError:  # ragged, as an Awkward array in `obsm` is
        array = np.asarray(repr(value))
    yield repr(array.shape).encode()
    if array.dtype.names:
        yield from _pieces({name: array[name] for name in array.dtype.names})
    elif array.dtype.kind in "biufc":
        yield array.dtype.str.encode()
        yield np.ascontiguousarray(array).ravel().view(np.uint8).data
    else:  # text comes back as objects, pandas strings or categories, and a null as None, NaN or NA
        items = array.astype(object).ravel()
        try:
            codes, distinct = pd.factorize(items)
        except TypeError:  # lists or dictionaries in a column
            codes, distinct = pd.factorize(np.array([digest(item) for item in items], object))
        yield codes.astype(np.int64).data
        yield repr(list(map(str, distinct))).encode()
