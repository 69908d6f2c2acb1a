"""How many micrometres one unit of a points element's own coordinates is. SpatialData records no units."""

from collections.abc import Mapping

import dask.dataframe as dd
from spatialdata import SpatialData

from boms._checks import POSITIVE, check
from boms._elements.points.columns import each_partition
from boms._keys import UNS

# A CosMx instrument's pixel, and the side of its square fields in pixels. The prototype's were 5,472 x 3,648.
_COSMX_MICRONS, _COSMX_FIELD = 0.12028, 4256
_EARLY_COSMX_MICRONS = 0.18


def find_microns_per_unit(sdata: SpatialData, points_key: str, given: float | None = None) -> float | None:
    """The given value, else the one that the reader recorded, else what a vendor's columns imply; None if unknown."""
    if given is not None:
        check(microns_per_unit=(given, POSITIVE))
        return float(given)
    record = sdata.attrs.get(UNS)
    by_element = record.get("microns_per_unit") if isinstance(record, Mapping) else None
    if by_element is None:
        return _implied(sdata.points[points_key])
    where = f"sdata.attrs[{UNS!r}]['microns_per_unit']"
    if not isinstance(by_element, Mapping):
        raise ValueError(f"`{where}` must map the names of points elements to numbers, got {by_element!r}.")
    if (recorded := by_element.get(points_key)) is None:
        return _implied(sdata.points[points_key])
    check(**{f"{where}[{points_key!r}]": (recorded, POSITIVE)})
    return float(recorded)


def _implied(points: dd.DataFrame) -> float | None:
    """Readers rename a vendor's positions to x and y. If those columns are still there, x and y are something else."""
    columns = {str(name).lower() for name in points.columns}
    is_xenium = len(columns & {"feature_name", "qv", "overlaps_nucleus"}) > 1 and "x_location" not in columns
    is_merscope = {"barcode_id", "fov"} <= columns and "global_x" not in columns
    if is_xenium or is_merscope:
        return 1.0
    if "target" in columns and len(columns & {"x_local_px", "x_global_px"}) == 1:
        return _cosmx_pixel(points)
    return None


def _cosmx_pixel(points: dd.DataFrame) -> float:
    """Early data have larger pixels, and are known by their wider fields."""
    local = next((name for name in points.columns if str(name).lower() == "x_local_px"), "x")
    widest = next((frame[local].max() for frame in each_partition(points, [local]) if len(frame)), 0)
    return _EARLY_COSMX_MICRONS if widest > 1.05 * _COSMX_FIELD else _COSMX_MICRONS
