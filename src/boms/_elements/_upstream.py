"""Every use of another library's private API. Each has a test, which tells when a new release has changed it."""

from collections.abc import Callable, Mapping
from typing import Any

import dask.dataframe as dd
from spatialdata import SpatialData
from spatialdata._io.format import SpatialDataContainerFormatV01


def has_no_inputs(frame: dd.DataFrame) -> bool:
    """Whether the frame is read or made directly, and not computed from other frames."""
    return not frame.expr.dependencies()


def mapped_iterables(frame: dd.DataFrame, function: Callable[..., Any]) -> list[list[Any]] | None:
    """The iterables of `dd.from_map(function, *iterables)`, if the frame is just that."""
    if getattr(frame.expr, "func", None) is function and has_no_inputs(frame):
        return [list(iterable) for iterable in frame.expr.iterables]
    return None


def parquet_piece(file: str) -> dict[str, Any]:
    """The first argument by which SpatialData recognises that a task named "read_parquet" reads `file`."""
    return {"piece": (file, None, None)}


def held_value(node: object) -> object:
    """The data that a node of a Dask graph holds, or else the node itself."""
    return getattr(node, "value", node)


def put_unvalidated(sdata: SpatialData, kind: str, elements: Mapping[str, object]) -> None:
    """Set elements of a kind, such as "points", without validating them again. A replaced one keeps its position."""
    getattr(sdata, kind).data.update(elements)


def zarr_v2_format() -> SpatialDataContainerFormatV01:
    """The `sdata_formats` with which `SpatialData.write` makes a zarr v2 store."""
    return SpatialDataContainerFormatV01()
