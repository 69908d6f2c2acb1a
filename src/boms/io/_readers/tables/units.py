"""The size of a table's unit of length, where its format tells."""

import re

import dask.dataframe as dd
import numpy as np

from boms import _vendors
from boms._elements.points.columns import some_rows
from boms._elements.units import cosmx_pixel
from boms._vendors import plain
from boms.io._readers.tables.layout import Layout
from boms.io._readers.tables.raw import RawTable


def _is_on_a_grid(points: dd.DataFrame) -> bool:
    xy = some_rows(points, ["x", "y"]).to_numpy()
    return not (xy[np.isfinite(xy)] % 1).any()


def microns_per_unit(name: str, raw: RawTable, layout: Layout, points: dd.DataFrame) -> float | None:
    """Micrometres in one unit of x and y of the file `name`, or None if nothing says."""
    x = raw.header[layout.names.index("x")]
    header = set(map(plain, raw.header))
    if plain(x) == plain(_vendors.XENIUM_POSITION[0]) and "featurename" in header:
        return 1.0
    is_merscope = name.startswith(_vendors.MERSCOPE_TABLE) or header & set(map(plain, _vendors.MERSCOPE_COLUMNS))
    if plain(x) == plain(_vendors.MERSCOPE_POSITION[0]) and is_merscope:
        return 1.0
    if plain(x) in (plain(_vendors.COSMX_POSITION[0]), plain(_vendors.COSMX_LOCAL_POSITION[0])) and "target" in header:
        return cosmx_pixel(points)
    if plain(x) == "x" and header & {"geneid", "genename"} and header & set(map(plain, _vendors.STEREOSEQ_COUNTS)):
        is_binned = raw.text and any(re.match(r"#BinSize=(?!1\b)", line) for line in raw.text.above)
        return _vendors.STEREOSEQ_MICRONS if not is_binned and _is_on_a_grid(points) else None
    if x == "x" and raw.text and not raw.text.has_header and raw.text.delimiter == "\t":
        return _vendors.MOLECULAR_CARTOGRAPHY_MICRONS if _is_on_a_grid(points) else None
    return _vendors.microns_in_name(x)
