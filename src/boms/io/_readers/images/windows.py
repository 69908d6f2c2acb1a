"""Pixels that are read a window at a time, and a scratch file that spares decoding a window twice."""

import math
import os
import shutil
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Protocol

import dask
import dask.array as da
import numpy as np
from numpy.typing import NDArray

from boms._elements._upstream import held_value
from boms._engine.scratch import ScratchFile
from boms._method.geometry.grid import shrink

_SHARE_OF_DISK = 0.1  # of the free space, for one scratch file: the store that is written next needs the rest


class Windows(Protocol):
    """Pixels that are read a window at a time."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, window: tuple[slice, ...]) -> NDArray[np.generic]: ...


class Source(Windows, Protocol):
    """(plane, y, x) pixels in files."""

    def window(self, side: int) -> tuple[int, ...]:
        """Rows and columns of about `side`, in which all pixels can be read with little decoded twice."""


def windowed(pixels: Windows, chunks: tuple[int, ...]) -> da.Array:
    """A lazy array over anything that has a shape and a dtype, and returns windows of itself."""
    meta = np.empty((0,) * len(pixels.shape), pixels.dtype)
    return da.from_array(pixels, chunks, name=False, getitem=_window, meta=meta)


def _window(pixels: Windows, window: tuple[slice, ...]) -> NDArray[np.generic]:
    """Dask fuses later slicing, with steps and integers, into its own getter. This one gets whole chunks only."""
    return pixels[window]


def block_means(pixels: NDArray[np.generic], step: int) -> NDArray[np.generic]:
    """The means of whole squares of `step` pixels, in the pixels' own type."""
    means = shrink(pixels, step, step)  # type: ignore[arg-type]
    if pixels.dtype.kind in "iu":
        means = np.rint(means, out=means)
        if pixels.dtype.itemsize > 2:  # single precision rounds the type's largest values up, beyond its range
            means = means.clip(max=np.nextafter(np.float32(np.iinfo(pixels.dtype.name).max), 0))
    return means.astype(pixels.dtype, copy=False)


@dataclass(frozen=True, eq=False)
class Shrunk:
    """The `block_means` of (plane, y, x) pixels."""

    source: Windows
    step: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape[0], *(side // self.step for side in self.source.shape[1:])

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    def __getitem__(self, window: tuple[slice, ...]) -> NDArray[np.generic]:
        spans = (range(side)[part] for side, part in zip(self.shape[1:], window[1:], strict=True))
        under = (slice(span.start * self.step, span.stop * self.step) for span in spans)
        return block_means(self.source[window[0], *under], self.step)


class Kept:
    """Pixels whose blocks are read from `source` once, and from a scratch file after that.

    That only saves time: where the disk has no room, and in any other process, blocks come from `source` again.
    With `only_early`, it keeps no more than `early_reads` have read.
    """

    def __init__(self, source: Windows, block: tuple[int, ...], folder: Path | None, only_early: bool = False) -> None:
        self.shape, self.dtype, self.ndim = source.shape, source.dtype, len(source.shape)
        self._source, self._block, self._folder, self._process = source, block, folder, os.getpid()
        self._only_early = only_early
        self._file: ScratchFile | None = None
        self._offsets: dict[tuple[int, ...], int] = {}
        self._lock = threading.Lock()
        self._busy: dict[tuple[int, ...], threading.Lock] = defaultdict(threading.Lock)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return _NotKept, (self._source, self._block, None)

    def window(self, side: int) -> tuple[int, ...]:
        return side, side

    def __getitem__(self, window: tuple[slice, ...]) -> NDArray[np.generic]:
        spans = [range(side)[part] for side, part in zip(self.shape, window, strict=True)]
        out = np.empty([len(span) for span in spans], self.dtype)
        starts = (range(s.start // size * size, s.stop, size) for s, size in zip(spans, self._block, strict=True))
        pending = [(corner, False) for corner in product(*starts)]
        for corner, must_wait in pending:
            pixels = self._fetch(corner, must_wait, keep=not self._only_early)
            if pixels is None:  # another thread is at it, so it goes last
                pending.append((corner, True))
                continue
            shifts = [start - span.start for start, span in zip(corner, spans, strict=True)]
            part = pixels[tuple(slice(max(-by, 0), size - by) for by, size in zip(shifts, out.shape, strict=True))]
            if part.shape == pixels.shape == out.shape and pixels.flags.writeable:  # just decoded, and held by no other
                return pixels
            out[tuple(slice(max(by, 0), max(by, 0) + n) for by, n in zip(shifts, part.shape, strict=True))] = part
        return out

    def _fetch(self, corner: tuple[int, ...], must_wait: bool, keep: bool) -> NDArray[np.generic] | None:
        window = tuple(map(slice, corner, np.minimum(np.add(corner, self._block), self.shape).tolist(), strict=True))
        if not self._is_at_home():
            return self._source[window]
        with self._lock:
            busy = self._busy[corner]
        if not busy.acquire(blocking=must_wait):
            return None
        try:
            if corner not in self._offsets:
                pixels = np.ascontiguousarray(self._source[window])
                if keep:
                    with self._lock, suppress(OSError):
                        self._append(corner, pixels)
                return pixels
        finally:
            busy.release()
        assert self._file is not None
        shape = [part.stop - part.start for part in window]
        data = self._file.read(self._offsets[corner], math.prod(shape) * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype).reshape(shape)

    def early_reads(self) -> Iterator[Callable[[], object]]:
        """A call for each block that is not yet kept. They end where one was made in vain."""
        for corner in product(*map(range, (0, 0, 0), self.shape, self._block, strict=True)):
            if corner not in self._busy:
                yield partial(self._fetch, corner, True, True)
                if corner not in self._offsets:
                    return

    def _is_at_home(self) -> bool:
        """A forked process shares the file, but not the record of what lies where in it."""
        return os.getpid() == self._process

    def _append(self, corner: tuple[int, ...], pixels: NDArray[np.generic]) -> None:
        folder = self._folder or dask.config.get("temporary-directory", None) or tempfile.gettempdir()
        if (self._file.size if self._file else 0) + pixels.nbytes <= _SHARE_OF_DISK * shutil.disk_usage(folder).free:
            self._file = self._file or ScratchFile(folder)
            self._offsets[corner] = self._file.append(pixels.data)


class _NotKept(Kept):
    """A copy on a cluster's worker, which lasts for one task."""

    def _is_at_home(self) -> bool:
        return False


def kept_under(pixels: da.Array) -> list[Kept]:
    """Those that a lazy array is made from."""
    return [held for node in pixels.dask.values() if isinstance(held := held_value(node), Kept)]
