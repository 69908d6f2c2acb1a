"""Rasters that are made tile by tile: objects joined across tiles, and chunks kept compressed in memory."""

import zlib

import dask
import dask.array as da
import numpy as np

from boms._types import Ints, Numbers

Region = tuple[slice, slice]


class CompressedChunks:
    """Collects the chunks of a raster, and gives a lazy array that needs no file and travels chunk by chunk."""

    def __init__(self, stored: type, dtype: type) -> None:
        self._stored, self._dtype = stored, dtype
        self._rows: dict[int, list[da.Array]] = {}

    def add(self, row: int, chunk: Numbers) -> None:
        """Append a chunk to a row of chunks."""
        packed = zlib.compress(chunk.astype(self._stored).tobytes(), 1)
        lazy = dask.delayed(_unpack)(packed, self._stored, self._dtype, chunk.shape)
        self._rows.setdefault(row, []).append(da.from_delayed(lazy, chunk.shape, self._dtype))

    def array(self) -> da.Array:
        return da.block(list(self._rows.values()))


def _unpack(packed: bytes, stored: type, dtype: type, shape: tuple[int, ...]) -> Numbers:
    return np.frombuffer(zlib.decompress(packed), stored).astype(dtype).reshape(shape)


class Stitcher:
    """Gives one id to an object that overlapping tiles each found. Tiles must come row by row."""

    def __init__(self) -> None:
        self.n_objects = 0
        self._earlier: list[tuple[Region, Ints]] = []

    def renumber(self, mask: Ints, region: Region, core: Region) -> Ints:
        """The `core` of a tile's mask with ids that hold across tiles. Both regions are in the whole image."""
        self._earlier = [(other, done) for other, done in self._earlier if other[0].stop > region[0].start]
        ids = np.zeros(int(mask.max()) + 1, np.uint32)
        for other, done in self._earlier:
            rows, columns = (
                slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(region, other, strict=True)
            )
            if columns.start < columns.stop:
                here, there = mask[relative((rows, columns), region)], done[relative((rows, columns), other)]
                both = (here > 0) & (there > 0)
                (own, theirs), shared = np.unique([here[both], there[both]], axis=1, return_counts=True)
                sizes = np.bincount(here.ravel())[own] + np.bincount(there.ravel())[theirs]
                same = 3 * shared > sizes  # intersection over union above a half
                ids[own[same]] = theirs[same]
        inner = mask[relative(core, region)]
        new = np.setdiff1d(inner[inner > 0], np.flatnonzero(ids))
        ids[new] = self.n_objects + 1 + np.arange(len(new))
        self.n_objects += len(new)
        self._earlier.append((region, ids[mask]))
        return ids[inner]


def relative(part: Region, whole: Region) -> Region:
    rows, columns = (slice(a.start - b.start, a.stop - b.start) for a, b in zip(part, whole, strict=True))
    return rows, columns
