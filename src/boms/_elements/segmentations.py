"""Any segmentation, whatever form it is stored in, as one cell per molecule."""

from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from geopandas import GeoDataFrame
from spatialdata import SpatialData
from spatialdata.models import get_axes_names
from spatialdata.transformations import get_transformation

from boms._codes import as_text, encode, encode_ids, recode
from boms._elements.lookup import find_points, require_column
from boms._elements.points.columns import concatenate, read_columns
from boms._elements.points.molecules import Molecules
from boms._elements.rasters.reading import pyramid
from boms._elements.runs.record import Run, runs
from boms._elements.transforms import shared_system, to_system
from boms._keys import ResultKeys
from boms._log import logger
from boms._method.geometry.containment import containing_shape
from boms._method.geometry.polygons import apply_matrix
from boms._types import Column, Floats, Ints, Numbers

# An id whose molecules spread over this many cell radii names several cells.
_SPREAD_OF_REUSED_ID = 4


def find_run(sdata: SpatialData, key: str) -> Run | None:
    """The run that `key` names, by its `key_added` or by its column of ids."""
    return next((run for run in runs(sdata) if key in (run.key, ResultKeys(run.key).cell)), None)


def segmented_points(sdata: SpatialData, keys: Sequence[str], points_key: str | Sequence[str] | None) -> list[str]:
    """The named points elements, else those that a run among `keys` segmented, else the only one."""
    if points_key is None and isinstance(sdata, SpatialData):
        points_key = next((run.points for key in keys if (run := find_run(sdata, key))), None)
    return find_points(sdata, points_key)


def params_of(sdata: SpatialData, keys: Sequence[str], points_keys: Sequence[str]) -> dict[str, Any]:
    """The parameters of the first run among `keys`, else of the first on these points; empty if there is none."""
    named = (find_run(sdata, key) for key in keys)
    return next((run.params for run in (*named, *runs(sdata)) if run and points_keys[0] in run.points), {})


def count_key_for(sdata: SpatialData, keys: Sequence[str], count_key: str | None) -> str | None:
    """With "auto", rows count as they did in the first run among `keys`."""
    run = next(filter(None, (find_run(sdata, key) for key in keys)), None)
    return run.params.get("count_key", "auto") if run and count_key == "auto" else count_key


def label_column(sdata: SpatialData, key: str, points_keys: Sequence[str]) -> str | None:
    """The points column that holds segmentation `key`; None if it is a shapes or labels element."""
    if not isinstance(key, str):
        raise TypeError(f"A segmentation is given by its name, got {type(key).__name__}.")
    first, *others = (sdata.points[name].columns for name in points_keys)
    columns = [name for name in first if all(name in other for other in others)]
    if key in columns:
        return key
    if key in sdata.shapes or key in sdata.labels:
        return None
    if ResultKeys(key).cell in columns:
        return ResultKeys(key).cell
    raise ValueError(
        f"No segmentation {key!r}. Name a boms run {[run.key for run in runs(sdata)]}, a column of the points "
        f"{columns}, a shapes element {list(sdata.shapes)} or a labels element {list(sdata.labels)}."
    )


def molecule_labels(
    sdata: SpatialData,
    key: str,
    molecules: Molecules,
    *,
    coordinate_system: str | None = None,
    field_key: str | None = None,
) -> tuple[Ints, Column]:
    """The cell of each of `molecules` as int32 codes, 0 for none, and the ids: code i stands for `ids[i - 1]`.

    `key` is a points column, a shapes or labels element, or a run's `key_added`, tried in that order. A column is read
    unless `molecules.columns` has it. The ids of shapes are their whole index, in order, also where no molecule lies
    inside. Ids that start again in each field of view become "<field>_<id>"; `field_key` names the column of fields
    where they are neither separate elements nor in `fov`.
    """
    column = label_column(sdata, key, molecules.points_keys)
    if column is not None:
        codes, ids = encode_ids(_column(sdata, column, molecules))
        if find_run(sdata, column) is not None:
            return codes, ids
        return _separate_fields(sdata, column, molecules, codes, ids, field_key)

    matrix = points_to_element(sdata, key, molecules, coordinate_system)
    with np.errstate(invalid="ignore"):  # infinite positions
        xy = apply_matrix(matrix, molecules.xy)
    if key in sdata.labels:
        if "z" in get_axes_names(sdata.labels[key]):
            raise ValueError(f"{key!r} is a 3-D labels element. Give it as 2-D labels or as a column of the points.")
        raster = pyramid(sdata.labels[key])[0]
        return encode_ids(_read_pixels(raster.transpose("y", "x").data, xy))

    shapes = sdata.shapes[key]
    rows, ids = pd.factorize(shapes.index, use_na_sentinel=False)  # a cell may have an outline in each z plane
    return recode(_shape_at(shapes, xy) - 1, rows + 1, 0), np.asarray(ids)


def points_to_element(sdata: SpatialData, key: str, molecules: Molecules, coordinate_system: str | None) -> Floats:
    """The 3 x 3 matrix from `molecules.xy` to the own frame of a shapes or labels element."""
    points = sdata.points[molecules.points_keys[0]]
    element = pyramid(sdata.labels[key])[0] if key in sdata.labels else sdata.shapes[key]
    if not get_transformation(points, get_all=True).keys() & get_transformation(element, get_all=True).keys():
        raise ValueError(f"{key!r} shares no coordinate system with the points {molecules.points_keys[0]!r}.")
    system = shared_system([points, element], coordinate_system)
    return np.linalg.solve(to_system(element, system), to_system(points, system))


def centres(xy: Floats, codes: Ints, n_cells: int, count: Ints | None = None) -> Floats:
    """The (n_cells, 2) mean position of each cell's molecules; NaN for a cell that has none with a position."""
    codes = np.where(np.isfinite(xy).all(axis=1), codes, 0)
    sums = np.column_stack(
        [np.bincount(codes, axis if count is None else axis * count, n_cells + 1)[1:] for axis in xy.T]
    )
    with np.errstate(invalid="ignore"):
        return sums / np.bincount(codes, count, n_cells + 1)[1:, None]


def _column(sdata: SpatialData, name: str, molecules: Molecules) -> pd.Series:
    if name in molecules.columns:
        return molecules.columns[name]
    return concatenate([read_columns(sdata.points[key], [name]) for key in molecules.points_keys])[name]


def _fields(sdata: SpatialData, molecules: Molecules, field_key: str | None) -> tuple[Ints, Column] | None:
    """Each molecule's field of view as codes, and the fields' names."""
    elements = [sdata.points[key] for key in molecules.points_keys]
    if field_key is None:
        if len(elements) > 1:
            return np.repeat(np.arange(len(elements), dtype=np.int32), molecules.lengths), np.array(
                molecules.points_keys
            )
        field_key = next((name for name in elements[0].columns if str(name).lower() == "fov"), None)
        if field_key is None:
            return None
    for points in elements:
        require_column(points, field_key, "field_key")
    codes, names = encode(_column(sdata, field_key, molecules))
    return np.where(codes < 0, len(names), codes), np.append(names, "unknown")


def _separate_fields(
    sdata: SpatialData, column: str, molecules: Molecules, codes: Ints, ids: Column, field_key: str | None
) -> tuple[Ints, Column]:
    fields = _fields(sdata, molecules, field_key)
    if fields is None:
        return codes, ids
    field, names = fields
    piece, pairs = encode_ids(np.where(codes > 0, field.astype(np.int64) * len(ids) + codes, 0))
    if len(pairs) == len(ids):
        return codes, ids
    field_of_piece, id_of_piece = np.divmod(pairs - 1, len(ids))

    # CosMx numbers cells per field, whereas MERSCOPE has a `fov` column too, but one id for a cell across a border.
    if field_key is None:
        in_several = np.bincount(id_of_piece) > 1
        together = _radii(molecules.xy, codes, len(ids))[in_several]
        apart = _radii(molecules.xy, piece, len(pairs))
        if np.median(together) <= _SPREAD_OF_REUSED_ID * np.quantile(apart, 0.75):
            return codes, ids
    logger.info("The ids in %r start again in each %s, whose name now precedes them.", column, field_key or "field")
    joined = [f"{name}_{as_text(id_)}" for name, id_ in zip(names[field_of_piece], ids[id_of_piece], strict=True)]
    return piece, np.array(joined, dtype=object)


def _radii(xy: Floats, codes: Ints, n_cells: int) -> Floats:
    """The root-mean-square distance of each cell's molecules from their centre."""
    placed = (codes > 0) & np.isfinite(xy).all(axis=1)
    xy, codes = xy[placed], codes[placed]
    squares = ((xy - centres(xy, codes, n_cells)[codes - 1]) ** 2).sum(axis=1)
    return np.sqrt(np.bincount(codes - 1, squares, n_cells) / np.bincount(codes - 1, minlength=n_cells).clip(1))


def _shape_at(shapes: GeoDataFrame, xy: Floats) -> Ints:
    radius = shapes["radius"].to_numpy(float) if "radius" in shapes else np.zeros(len(shapes))
    return containing_shape(xy, shapes.geometry.to_numpy(), radius)


def _read_pixels(raster: da.Array, xy: Floats) -> Numbers:
    """The raster's value under each position, 0 outside it. Only chunks that hold a position are loaded."""
    raster = da.asarray(raster)
    x, y = xy.T
    inside = np.flatnonzero((x >= 0) & (x < raster.shape[1]) & (y >= 0) & (y < raster.shape[0]))
    row, column = y[inside].astype(np.int32), x[inside].astype(np.int32)
    tops, lefts = (np.cumsum((0, *sizes[:-1])) for sizes in raster.chunks)
    chunk = (np.searchsorted(tops, row, "right") - 1) * len(lefts) + np.searchsorted(lefts, column, "right") - 1
    order = np.argsort(chunk)
    values = np.zeros(len(xy), raster.dtype)

    def read(block: Numbers, index: int) -> None:
        here = order[starts[index] : starts[index + 1]]
        top, left = tops[index // len(lefts)], lefts[index % len(lefts)]
        values[inside[here]] = block[row[here] - top, column[here] - left]

    sizes = np.bincount(chunk)
    starts = np.r_[0, np.cumsum(sizes)]
    blocks = raster.to_delayed().ravel()
    reader = dask.delayed(read, name="read-pixels", pure=False)
    dask.compute(*(reader(blocks[index], int(index)) for index in np.flatnonzero(sizes)), scheduler="threads")
    return values
