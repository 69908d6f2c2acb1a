"""Any segmentation, whatever form it is stored in, as one cell per molecule."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import pandas as pd
from geopandas import GeoDataFrame
from spatialdata import SpatialData
from spatialdata.models import get_axes_names

from boms._codes import Register, encode_ids
from boms._elements.lookup import find_points, require_column, require_sdata
from boms._elements.pieces import Grouping, Pieces
from boms._elements.points.columns import concatenate, read_columns
from boms._elements.points.ids import GroupKind, field_columns, sample_columns
from boms._elements.points.molecules import Molecules
from boms._elements.points.scope import row_polygons
from boms._elements.rasters.reading import pyramid
from boms._elements.runs.lookup import find_run, first_run
from boms._elements.runs.record import runs
from boms._elements.transforms import frames_of, matrix_between, shared_systems
from boms._keys import ResultKeys
from boms._method.geometry.containment import containing_shape
from boms._method.geometry.polygons import apply_matrix, united
from boms._types import Column, Floats, Ints, Numbers, Objects


def segmented_points(sdata: SpatialData, keys: Sequence[str], points_key: str | Sequence[str] | None) -> list[str]:
    """The named points elements, else those that a run among `keys` segmented, else the only one."""
    require_sdata(sdata)
    if points_key is None and (run := first_run(sdata, keys)):
        if not run.points:
            raise ValueError(
                f"Joining the tables has lost which molecules are of which sample of the run {run.key!r}. Concatenate "
                "with concatenate_tables=False."
            )
        if run.points[0] not in sdata.points:
            raise ValueError(f"The points {run.points} of the run {run.key!r} are no longer in `sdata`.")
        points_key = run.points
    return find_points(sdata, points_key)


def label_column(sdata: SpatialData, key: str, points_keys: Sequence[str]) -> str | None:
    """The points column that holds segmentation `key`; None if it is a shapes or labels element."""
    if not isinstance(key, str):
        raise TypeError(f"A segmentation is given by its name, got {type(key).__name__}.")
    columns = _shared_columns(sdata, points_keys)
    if key in columns:
        return key
    if key in sdata.shapes or key in sdata.labels:
        return None
    if (column := (run.keys if (run := find_run(sdata, key)) else ResultKeys(key)).cell) in columns:
        return column
    raise ValueError(
        f"No segmentation {key!r}. Name a boms run {[run.key for run in runs(sdata)]}, a column of the points "
        f"{columns}, a shapes element {list(sdata.shapes)} or a labels element {list(sdata.labels)}."
    )


def molecule_labels(sdata: SpatialData, key: str, molecules: Molecules) -> Ints:
    """The cell 1..n of each of `molecules`, 0 for none. A column is read unless `molecules.columns` has it."""
    labeller = Labeller(sdata, key, molecules.points_keys, None, None)
    if missing := [name for name in labeller.columns if name not in molecules.columns]:
        read = concatenate([read_columns(sdata.points[name], missing) for name in molecules.points_keys])
        molecules = replace(molecules, columns=pd.DataFrame({**molecules.columns, **read}, copy=False))
    pieces = labeller.pieces(molecules, True)
    return labeller.cells()[0].take(pieces)


class Labeller:
    """Gives molecules the pieces of cells that they lie in, a batch at a time. See `Pieces`.

    `key` is a points column, a shapes or labels element, or a run's `key_added`, tried in that order. The ids of shapes
    are their whole index, in order, also where no molecule lies inside. Ids that start again in each sample or field of
    view become "<group>_<id>". `field_key` names a column of such groups that `grouping_columns` does not find.
    """

    def __init__(
        self, sdata: SpatialData, key: str, points_keys: Sequence[str], system: str | None, field_key: str | None
    ) -> None:
        self.sdata, self.key, self.columns = sdata, key, list[str]()
        self._pieces, self._values = None, Register()
        if (column := label_column(sdata, key, points_keys)) is not None:
            is_own = any(column == run.keys.cell for run in runs(sdata))
            groupings = (
                _runs(sdata, column, points_keys) if is_own else _groupings(sdata, column, points_keys, field_key)
            )
            self._pieces = Pieces(column, groupings, is_own)
            self.columns = [column, *filter(None, (each.column for each in groupings))]
            return
        if key in sdata.labels and "z" in get_axes_names(sdata.labels[key]):
            raise ValueError(f"{key!r} is a 3-D labels element. Give it as 2-D labels or as a column of the points.")
        self._matrix, self._frame = (
            points_to_element(sdata, key, points_keys, system),
            _frame_under(sdata, key, points_keys),
        )

    def pieces(self, molecules: Molecules, is_first_time: bool) -> Ints:
        """Of each row, 0 for none."""
        if self._pieces is not None:
            groups = [
                molecules.columns[each.column] if each.of_element is None else _by_element(each.of_element, molecules)
                for each in self._pieces.groupings
            ]
            return self._pieces.of(molecules.columns[self.columns[0]], groups, molecules.xy if is_first_time else None)
        with np.errstate(invalid="ignore"):  # infinite positions
            xy = apply_matrix(self._matrix, molecules.xy)
        for rows, frame in zip(molecules.slices, molecules.frames, strict=True):
            if frame != self._frame:  # another sample, with coordinates of its own
                xy[rows] = np.nan
        if self.key in self.sdata.shapes:
            return _shape_at(self.sdata.shapes[self.key], xy)
        codes, values = encode_ids(_read_pixels(pyramid(self.sdata.labels[self.key])[0].transpose("y", "x").data, xy))
        return np.r_[0, self._values.codes_of(values) + 1].astype(np.int32).take(codes)

    def cells(self) -> tuple[Ints, Column]:
        """The cell of each piece, and the ids."""
        if self._pieces is not None:
            return self._pieces.cells()
        if self.key in self.sdata.labels:
            codes, ids = encode_ids(self._values.values)
            return np.r_[0, codes].astype(np.int32), ids
        # A cell may have an outline in each z plane.
        rows, index = pd.factorize(self.sdata.shapes[self.key].index, use_na_sentinel=False)
        return np.r_[0, rows + 1].astype(np.int32), np.asarray(index)


def _by_element(groups: Mapping[str, str], molecules: Molecules) -> pd.Categorical:
    codes, names = pd.factorize(pd.Index([groups[key] for key in molecules.points_keys]))
    return pd.Categorical.from_codes(np.repeat(codes.astype(np.int32), molecules.lengths), names)


def points_to_element(
    sdata: SpatialData, key: str, points_keys: Sequence[str], coordinate_system: str | None
) -> Floats:
    """The 3 x 3 matrix from the molecules' positions to the own frame of a shapes or labels element."""
    name = points_keys[_frame_under(sdata, key, points_keys)]
    if not shared_systems([sdata.points[name], sdata[key]]):
        raise ValueError(f"{key!r} shares no coordinate system with the points {name!r}.")
    return matrix_between(sdata.points[name], sdata[key], coordinate_system)


def _frame_under(sdata: SpatialData, key: str, points_keys: Sequence[str]) -> int:
    """The first points element of the frame that an element lies in."""
    frames = frames_of([sdata.points[name] for name in points_keys])
    return next((i for i, frame in enumerate(frames) if shared_systems([frame.points[0], sdata[key]])), 0)


def _runs(sdata: SpatialData, column: str, points_keys: Sequence[str]) -> list[Grouping]:
    """Concatenated runs share a column, in which each starts at 1."""
    owners: dict[str, str] = {}
    for run in (run for run in runs(sdata) if run.keys.cell == column):
        parts = (
            {run.suffix[1:] or run.key: run.points}
            if run.is_recorded
            else {n: p.points for n, p in run.samples.items()}
        )
        owners |= {key: name for name, own in parts.items() for key in own}
    groups = {key: owners.get(key, key) for key in points_keys}
    return [Grouping("run", "separate", of_element=groups)] if len(set(groups.values())) > 1 else []


def grouping_columns(sdata: SpatialData, points_keys: Sequence[str]) -> dict[str, GroupKind]:
    """The points columns in each of whose values cell ids may start again: samples first, then fields of view."""
    columns = _shared_columns(sdata, points_keys)
    of_runs = {run.params.get("sample_key") for run in runs(sdata) if points_keys[0] in run.points}
    kinds: dict[str, GroupKind] = {name: "separate" for name in columns if name in of_runs}
    kinds.update({name: "sample" for name in sample_columns(columns) if name not in kinds})
    kinds.update({name: "field" for name in field_columns(columns) if name not in kinds})
    return kinds


def _shared_columns(sdata: SpatialData, points_keys: Sequence[str]) -> list[str]:
    first, *others = (sdata.points[name].columns for name in points_keys)
    return [name for name in first if all(name in other for other in others)]


def _groupings(sdata: SpatialData, column: str, keys: Sequence[str], field_key: str | None) -> list[Grouping]:
    kinds, groupings = grouping_columns(sdata, keys), []
    if field_key is not None:
        for key in keys:
            require_column(sdata.points[key], field_key, "field_key")
        kinds = {field_key: "separate", **{name: kind for name, kind in kinds.items() if name != field_key}}
    elif len(keys) > 1:
        are_samples = len(set(frames_of([sdata.points[key] for key in keys]))) == len(keys)
        groupings.append(Grouping("points element", "separate" if are_samples else "field", None, {k: k for k in keys}))
    return [*groupings, *(Grouping(name, kind, name) for name, kind in kinds.items() if name != column)]


def shape_polygons(shapes: GeoDataFrame, to_points: Floats) -> Objects:
    """One for each distinct id, as a cell may have an outline in each z plane; None for one that has no area."""
    owner, ids = pd.factorize(shapes.index, use_na_sentinel=False)
    return united(row_polygons(shapes, to_points), owner, len(ids))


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
