"""The square pixel grid on which priors are worked out, in the frame of the molecules."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from boms._method.geometry.boxes import Box
from boms._types import Bools, Floats, Ints, Numbers

# A typical nucleus is this many working pixels in radius, whatever the units and the image's own grid.
RADIUS = 6
# Grids start at multiples of this many pixels, so that their coarser copies line up too.
ALIGNMENT = 12
_STEPS_PER_OCTAVE = 4


NEXT_ROW = 1 << 32  # from a square's key to that of the square below


@dataclass(frozen=True)
class Grid:
    """A rectangle of the endless lattice that has a pixel corner at `anchor`."""

    anchor: tuple[float, float]
    pixel: float
    start: tuple[int, int] = (0, 0)  # column and row, in the lattice, of pixel (0, 0)
    shape: tuple[int, int] = (0, 0)  # rows and columns

    def over(self, box: Box) -> Grid:
        """The rectangle of the same lattice that covers `box`."""
        first, last = np.floor((np.reshape(box, (2, 2)) - self.anchor) / self.pixel / ALIGNMENT)
        columns, rows = np.maximum(last - first + 1, 0) * ALIGNMENT
        start = int(first[0]) * ALIGNMENT, int(first[1]) * ALIGNMENT
        return replace(self, start=start, shape=(int(rows), int(columns)))

    def grown(self, pixels: int) -> Grid:
        (column, row), (rows, columns) = self.start, self.shape
        return replace(self, start=(column - pixels, row - pixels), shape=(rows + 2 * pixels, columns + 2 * pixels))

    def scaled(self, factor: int) -> Grid:
        """The same rectangle, with `factor` pixels along each of these."""
        (column, row), (rows, columns) = self.start, self.shape
        return Grid(
            self.anchor, self.pixel / factor, (column * factor, row * factor), (rows * factor, columns * factor)
        )

    def within(self, other: Grid) -> Grid:
        """The part that also lies in `other`."""
        first = np.maximum(self.start, other.start)
        end = np.minimum(np.add(self.start, self.shape[::-1]), np.add(other.start, other.shape[::-1]))
        columns, rows = np.maximum(end - first, 0).tolist()
        return replace(self, start=(int(first[0]), int(first[1])), shape=(rows, columns))

    def slices_in(self, other: Grid) -> tuple[slice, slice]:
        column, row = np.subtract(self.start, other.start)
        return slice(row, row + self.shape[0]), slice(column, column + self.shape[1])

    @property
    def empty(self) -> bool:
        return 0 in self.shape

    @property
    def box(self) -> Box:
        (x0, y0), (x1, y1) = self.to_frame(np.array([(0, 0), self.shape[::-1]]) - 0.5).tolist()
        return x0, y0, x1, y1

    def to_frame(self, positions: Numbers) -> Floats:
        """Positions given as (column, row), with whole numbers at pixel centres, as x and y."""
        return (positions + self.start + 0.5) * self.pixel + self.anchor

    def pixel_of(self, xy: Floats) -> tuple[Ints, Ints]:
        """The row and column under each position; they may lie outside the rectangle."""
        column, row = (
            np.floor((xy[:, axis] - self.anchor[axis]) / self.pixel).astype(np.int64) - self.start[axis]
            for axis in (0, 1)
        )
        return row, column

    def holds(self, xy: Floats) -> Bools:
        return is_inside(self.shape, *self.pixel_of(xy))


def lattice_for(tissue: Box, radius: float) -> Grid:
    """A lattice on which `radius` is about `RADIUS` pixels.

    It is tied to the tissue's bounds, and its pixel moves in steps. So the same tissue gets the very same lattice in
    other units, at an offset, or under an image on another grid, where the estimate of `radius` differs a little.
    """
    span = max(tissue[2] - tissue[0], tissue[3] - tissue[1]) or radius
    steps = np.round(_STEPS_PER_OCTAVE * np.log2(radius / RADIUS / span))
    return Grid((float(tissue[0]), float(tissue[1])), float(span * 2 ** (steps / _STEPS_PER_OCTAVE)))


def is_inside(shape: tuple[int, ...], row: Ints, column: Ints) -> Bools:
    return (row >= 0) & (row < shape[0]) & (column >= 0) & (column < shape[1])


def values_at[Pixel: np.generic](image: NDArray[Pixel], row: Ints, column: Ints) -> NDArray[Pixel]:
    """The image's pixels, and zero outside it."""
    inside = is_inside(image.shape, row, column)
    values = np.zeros(len(row), image.dtype)
    values[inside] = image[row[inside], column[inside]]
    return values


def shrink(image: Numbers | Bools, down: int, across: int) -> Floats:
    """Float32 means of blocks of pixels over the last two axes; incomplete blocks are left out."""
    rows, columns = image.shape[-2] // down, image.shape[-1] // across
    if down == across == 1:
        return image.astype(np.float32)
    strips = image[..., : rows * down : down, :].astype(np.float32)
    for offset in range(1, down):
        strips += image[..., offset : rows * down : down, :]
    total = strips[..., : columns * across : across].copy()
    for offset in range(1, across):
        total += strips[..., offset : columns * across : across]
    total /= down * across
    return total


def square_keys(position: Floats, side: float) -> Ints:
    """One integer for each square of this `side`, row by row. `position` has x and y in its first two rows."""
    column, row = np.floor(position[:2] / side).clip(-(2**30), 2**30).astype(np.int64)
    return row * NEXT_ROW + column
