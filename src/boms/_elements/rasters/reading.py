"""Images and labels as seen from the points' frame, read one piece at a time."""

import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import dask
import dask.array as da
import dask.threaded
import numpy as np
import shapely
from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef
from numpy.typing import NDArray
from scipy import ndimage
from xarray import DataArray, DataTree

from boms._elements._upstream import held_value
from boms._kernels.resample import averaged
from boms._method.geometry.boxes import Box, bounds_of
from boms._method.geometry.grid import Grid, is_inside, shrink
from boms._method.geometry.polygons import apply_matrix
from boms._types import Bools, Floats, Ints, Numbers

# Up to this many pixels the finest level is cheap, and free of the rounding in the coarser ones.
_SMALL_RASTER = 2**25
_SLACK = 2**0.5  # of levels that halve, this takes the nearest; the next finer has four times the pixels to decode
_RECENT_CHUNKS = 4


def pyramid(element: DataArray | DataTree) -> list[DataArray]:
    """The element's levels, finest first."""
    if isinstance(element, DataArray):
        return [element]
    levels = (next(iter(node.data_vars.values())) for node in element.children.values())
    return sorted(levels, key=lambda level: -level.size)


def flat_pixels(level: DataArray) -> da.Array:
    """Lazy pixels with y and x last. A z-stack is seen as its maximum projection."""
    return da.asarray((level.max("z") if "z" in level.dims else level).transpose(..., "y", "x").data)


@dataclass(frozen=True)
class Placement:
    """Where a rectangle of pixels lies. Pixel (r, c) covers [c, c + 1) x [r, r + 1) before `matrix`."""

    matrix: Floats
    shape: tuple[int, int]

    @property
    def pixel(self) -> float:
        return float(np.sqrt(abs(np.linalg.det(self.matrix[:2, :2]))))

    @property
    def corners(self) -> Floats:
        rows, columns = self.shape
        return apply_matrix(self.matrix, np.array([(0, 0), (columns, 0), (columns, rows), (0, rows)]))

    def overlaps(self, box: Box) -> bool:
        return bool(shapely.Polygon(self.corners).intersects(shapely.box(*box)))

    def to_pixels(self, xy: Floats) -> Floats:
        return apply_matrix(np.linalg.inv(self.matrix), xy)

    def to_frame(self, positions: Floats) -> Floats:
        return apply_matrix(self.matrix, positions)

    def holds(self, xy: Floats) -> Bools:
        column, row = self.to_pixels(xy).T
        return is_inside(self.shape, row, column)

    def covers(self, grid: Grid) -> Bools:
        """Which of the grid's pixel centres lie on the rectangle."""
        if self.holds(np.array(list(product(grid.box[::2], grid.box[1::2])))).all():
            return np.ones(grid.shape, bool)
        return _nearest(np.ones((1, 1), np.uint8), self.matrix @ np.diag([*self.shape[::-1], 1]), grid) > 0

    def nearest[Pixel: np.generic](self, plane: NDArray[Pixel], corner: tuple[int, int], grid: Grid) -> NDArray[Pixel]:
        """The value under each of the grid's pixel centres, of a piece that starts at the column and row `corner`."""
        return _nearest(plane, self.matrix @ np.array([[1, 0, corner[0]], [0, 1, corner[1]], [0, 0, 1]]), grid)

    def span(self, box: Box, block: Sequence[int]) -> tuple[range, range]:
        """The rows and columns under `box`, in whole blocks and with four to spare for interpolation."""
        x0, y0, x1, y1 = bounds_of(self.to_pixels(np.array(list(product(box[::2], box[1::2])))))
        rows, columns = (
            range(max(int(low // step) - 4, 0) * step, min((int(high // step) + 5) * step, size))
            for low, high, step, size in zip((y0, x0), (y1, x1), block, self.shape, strict=True)
        )
        return rows, columns

    def block_for(self, pixel: float) -> tuple[int, int]:
        """How many rows and columns fit into half a working pixel, and so may be averaged before resampling."""
        across, down = pixel / 2 / np.hypot(*self.matrix[:2, :2]) + 1e-6
        return int(np.clip(down, 1, self.shape[0])), int(np.clip(across, 1, self.shape[1]))


@dataclass(frozen=True)
class _Chunk:
    """One plane's share of a chunk: pixels in memory, or the tasks that load them."""

    plane: int
    rows: range
    columns: range
    source: Any  # an array of just this share, or (graph, key, the share's index in the result)


def _share(chunk: Numbers, index: tuple[int | slice, ...]) -> Numbers:
    return np.array(chunk[index])


def _shares(chunks: Sequence[_Chunk], recent: dict | None = None) -> list[Numbers]:
    """The chunks' pixels. `recent` keeps the last few whole chunks, as decoding one can take longer than using it."""
    graph: dict[Hashable, object] = {}
    lazy, whole = {}, []
    for number, chunk in enumerate(chunks):
        if not isinstance(chunk.source, np.ndarray):
            tasks, key, index = chunk.source
            lazy[number] = ("boms-share", number)
            graph |= tasks | {lazy[number]: Task(lazy[number], _share, TaskRef(key), index)}
            whole.append(key)
    if not lazy:
        return [chunk.source for chunk in chunks]
    recent, whole = ({}, []) if recent is None else (recent, whole[-_RECENT_CHUNKS:])
    graph |= {key: DataNode(key, value) for key, value in recent.items()}
    # Any other thread is one of a pool, which has the cores already.
    get = dask.threaded.get if threading.current_thread() is threading.main_thread() else dask.get
    shares, kept = get(graph, [list(lazy.values()), whole])
    recent.update(zip(whole, kept, strict=True))
    for key in list(recent)[:-_RECENT_CHUNKS]:
        del recent[key]
    loaded = dict(zip(lazy, shares, strict=True))
    return [loaded.get(number, chunk.source) for number, chunk in enumerate(chunks)]


class Cutout:
    """The chunks of a raster under a box. It pickles without the rest of the raster, and reads only when asked."""

    def __init__(self, placement: Placement, chunks: list[_Chunk], n_planes: int, dtype: np.dtype) -> None:
        self.placement, self._chunks, self._n_planes, self._dtype = placement, chunks, n_planes, dtype

    def loaded(self, recent: dict) -> Cutout:
        shares = _shares(self._chunks, recent)
        chunks = [replace(chunk, source=share) for chunk, share in zip(self._chunks, shares, strict=True)]
        return Cutout(self.placement, chunks, self._n_planes, self._dtype)

    def read(self, box: Box, block: Sequence[int] = (1, 1)) -> tuple[Numbers, tuple[int, int]]:
        """The (planes, rows, columns) pixels under `box`, and the column and row of the first."""
        rows, columns = self.placement.span(box, block)
        if self._chunks:
            first, last = self._chunks[0], self._chunks[-1]
            rows = _common(rows, range(-(-first.rows.start // block[0]) * block[0], last.rows.stop))
            columns = _common(columns, range(-(-first.columns.start // block[1]) * block[1], last.columns.stop))
        pixels = np.zeros((self._n_planes, len(rows), len(columns)), self._dtype)
        under = [chunk for chunk in self._chunks if _common(rows, chunk.rows) and _common(columns, chunk.columns)]
        for chunk, share in zip(under, _shares(under), strict=True):
            down, across = _common(rows, chunk.rows), _common(columns, chunk.columns)
            share = share[_within(down, chunk.rows), _within(across, chunk.columns)]
            pixels[chunk.plane, _within(down, rows), _within(across, columns)] = share
        return pixels, (columns.start, rows.start)

    def resample(self, grid: Grid) -> Floats:
        """Float32 (planes, rows, columns) on `grid`, averaged where it is coarser. The image's edge is continued."""
        down, across = block = self.placement.block_for(grid.pixel)
        pixels, (column, row) = self.read(grid.box, block)
        if pixels.dtype.kind == "f":
            np.nan_to_num(pixels, copy=False, posinf=0, neginf=0)
        pixels = shrink(pixels, down, across)
        corner = np.array([[across, 0, column], [0, down, row], [0, 0, 1]])
        matrix = _grid_to_plane(grid, self.placement.matrix @ corner)
        samples = int(np.clip(np.ceil(np.hypot(*matrix[:, :2]).max() - 0.5), 1, 4))
        return np.stack([averaged(np.ascontiguousarray(plane), matrix, *grid.shape, samples) for plane in pixels])


def _nearest[Pixel: np.generic](plane: NDArray[Pixel], matrix: Floats, grid: Grid) -> NDArray[Pixel]:
    """The value of a plane that `matrix` places, under each of the grid's pixel centres; zero outside it."""
    if not plane.size:
        return np.zeros(grid.shape, plane.dtype)
    to_plane = _grid_to_plane(grid, matrix)[::-1]
    offset = to_plane[:, 2] + 1e-7  # ties fall the same way in any tile
    return ndimage.affine_transform(plane, to_plane[:, 1::-1], offset, grid.shape, order=0, mode="grid-constant")


def _grid_to_plane(grid: Grid, matrix: Floats) -> Floats:
    """The 2 x 3 matrix between the pixel centres of a grid and of the plane that `matrix` places."""
    inverse = np.linalg.inv(matrix)
    offset = apply_matrix(inverse, grid.to_frame(np.zeros((1, 2))))[0] - 0.5
    return np.column_stack([inverse[:2, :2] * grid.pixel, offset])


def _common(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def _within(part: range, whole: range) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)


class Level:
    """Some channels of one level of a pyramid."""

    def __init__(self, level: DataArray, channels: Sequence[int], matrix: Floats) -> None:
        self._array = flat_pixels(level)
        self._channels = channels
        self.recent: dict = {}  # for `Cutout.loaded`, where one place is read several times
        self.placement = Placement(matrix, self._array.shape[-2:])

    @cached_property
    def _graph(self) -> dict:
        # Slicing a Dask array would carry the whole graph, and an image held in memory, into every task.
        return dict(self._array.__dask_graph__())

    @cached_property
    def _edges(self) -> list[Ints]:
        return [np.cumsum((0, *sizes)) for sizes in self._array.chunks]

    def cut(self, box: Box, pixel: float) -> Cutout:
        """What resampling `box` at `pixel` needs."""
        rows, columns = self.placement.span(box, self.placement.block_for(pixel))
        chunks = []
        for plane, channel in enumerate(self._channels):
            wanted = [range(channel, channel + 1), rows, columns][-self._array.ndim :]
            for parts in product(*map(_split, wanted, self._edges, strict=True)):
                numbers, shares, slices = zip(*parts, strict=True)
                index = (*(part.start for part in slices[:-2]), *slices[-2:])
                key = (self._array.name, *numbers)
                held = held_value(self._graph[key])
                source = held[index] if isinstance(held, np.ndarray) else (cull(self._graph, [key])[0], key, index)
                chunks.append(_Chunk(plane, *shares[-2:], source))  # type: ignore[call-arg]
        return Cutout(self.placement, chunks, len(self._channels), self._array.dtype)


def _split(wanted: range, edges: Ints) -> list[tuple[int, range, slice]]:
    """For each chunk that holds some of `wanted`: its number, that part, and where the part lies in the chunk."""
    if not wanted:
        return []
    first, last = np.searchsorted(edges, (wanted.start, wanted.stop - 1), side="right") - 1
    chunks = {number: range(edges[number], edges[number + 1]) for number in range(first, last + 1)}
    return [(n, _common(wanted, chunk), _within(_common(wanted, chunk), chunk)) for n, chunk in chunks.items()]


def level_scale(finest: DataArray, level: DataArray) -> Floats:
    """The 3 x 3 matrix from a level's pixels to the finest level's.

    An image's levels are made from whole blocks of pixels, so sides that do not divide evenly are no stretch.
    """
    ratios = np.array([finest.sizes[axis] / level.sizes[axis] for axis in "xy"])
    step = round(ratios[np.argmax([finest.sizes[axis] for axis in "xy"])])
    is_whole = "c" in level.dims and all(abs(finest.sizes[axis] / step - level.sizes[axis]) < 1 for axis in "xy")
    return np.diag([step, step, 1.0] if is_whole else [*ratios, 1])


def coarsest_level(levels: Sequence[DataArray], step: float) -> int:
    """Which is the last level whose pixels are at most `step` of the finest; of a small raster, the finest."""
    if levels[0].sizes["x"] * levels[0].sizes["y"] <= _SMALL_RASTER:
        return 0
    return sum(bool(np.linalg.det(level_scale(levels[0], level)) <= step**2) for level in levels[1:])


class Raster:
    """An image or labels element in the frame of a points element."""

    def __init__(self, element: DataArray | DataTree, channels: Sequence[int], matrix: Floats) -> None:
        finest, *_ = self._pyramid = pyramid(element)
        self._levels = [Level(level, channels, matrix @ level_scale(finest, level)) for level in self._pyramid]
        self.placement = self._levels[0].placement
        self.bounds = bounds_of(self.placement.corners)

    def level_for(self, pixel: float) -> Level:
        """The coarsest level that is about as fine as `pixel`. Labels cannot be interpolated, and are no coarser."""
        slack = _SLACK if "c" in self._pyramid[0].dims else 1
        return self._levels[coarsest_level(self._pyramid, slack * pixel / self.placement.pixel)]
