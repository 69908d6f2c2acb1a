"""Xenium Explorer's image file, written a band at a time on all cores. Sopa's writer reads and encodes tile by tile."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import tifffile
from dask.system import CPU_COUNT

from boms._engine.shelf import Shelved
from boms._types import Ints
from boms.io._readers.images.windows import block_means

N_LEVELS = 6
TILE = 1024


def write_pyramid(path: Path, pixels: da.Array, microns_per_pixel: float, metadata: dict[str, Any]) -> None:
    """Of (channel, y, x) bytes, which are computed once. Each level has the means of the one before."""
    n_planes, height, width = pixels.shape
    planes: Iterable[Iterable[Ints]] = map(_computed_bands, pixels)
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for level in range(N_LEVELS):
            halved: list[list[Shelved]] = []
            file.write(
                _tiles(planes, width >> level, halved),
                shape=(n_planes, height >> level, width >> level),
                dtype=np.uint8,
                photometric="minisblack",
                tile=(TILE, TILE),
                compression="jpeg2000",
                resolution=(1e4 / (microns_per_pixel * 2**level),) * 2,
                resolutionunit="CENTIMETER",
                metadata=metadata,
                subifds=None if level else N_LEVELS - 1,
                subfiletype=int(level > 0),
                maxworkers=CPU_COUNT,
                buffersize=16 * CPU_COUNT * TILE**2,
            )
            planes = ((band.load()[0] for band in bands) for bands in halved)


def _computed_bands(plane: da.Array) -> Iterator[Ints]:
    return (plane.blocks[row].compute(scheduler="threads") for row in range(plane.numblocks[0]))


def _tiles(planes: Iterable[Iterable[Ints]], width: int, halved: list[list[Shelved]]) -> Iterator[Ints]:
    """From each plane's bands of rows. `halved` gains those of the next level."""
    for bands in planes:
        halved.append([])
        for band in _a_tile_high(bands, width):
            halved[-1].append(Shelved(block_means(band, 2).ravel()))
            yield from (band[:, left : left + TILE] for left in range(0, width, TILE))


def _a_tile_high(bands: Iterable[Ints], width: int) -> Iterator[Ints]:
    left = np.empty((0, width), np.uint8)
    for band in bands:
        rows = np.vstack([left, band.reshape(-1, width)])
        *whole, left = np.split(rows, range(TILE, len(rows) + 1, TILE))
        yield from whole
    if len(left):
        yield left
