"""Arrays that wait for a later step: in memory up to a budget, and beyond it as Parquet in temporary files."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from boms._engine.scratch import ScratchFile

_IN_MEMORY = 2**29  # bytes, for all arrays of a process together
_FILE_SIZE = 2**29  # some systems free a file only as a whole
_ENTRIES_AT_ONCE = 2**22
_MOST_STEPS = 64  # as each may have to load every run


class _Shelf:
    def __init__(self) -> None:
        self.lock, self.in_memory = threading.RLock(), 0  # the collector may free an array while this is held
        self.on_disk = 0
        self.latest = weakref.WeakValueDictionary[int, ScratchFile]()  # by process

    def reserve(self, size: int) -> bool:
        """Whether that many more bytes may stay in memory. Once more is on disk than that, the table needs the room."""
        with self.lock:
            fits = max(self.in_memory + size, self.on_disk) <= _IN_MEMORY
            self.in_memory += size * fits
        return fits

    def release(self, size: int) -> None:
        with self.lock:
            self.in_memory -= size

    def write(self, data: memoryview) -> tuple[ScratchFile, int, int]:
        try:
            with self.lock:
                file = self.latest.get(os.getpid())
                if file is None or file.size > _FILE_SIZE:
                    file = self.latest[os.getpid()] = ScratchFile()
            start = file.append(data)
        except OSError as error:
            raise OSError(
                error.errno,
                f"The molecules do not fit in memory, and {tempfile.gettempdir()} cannot take them: {error.strerror}. "
                "Nothing was changed. Set the environment variable TMPDIR to a folder with about 30 bytes free for "
                "each molecule, and start Python again",
            ) from error
        with self.lock:
            self.on_disk += len(data)
        return file, start, len(data)

    def erase(self, file: ScratchFile, start: int, size: int) -> None:
        file.free(start, size)
        with self.lock:
            self.on_disk -= size


_shelf = _Shelf()


class Shelved:
    """Flat arrays of numbers, all of one length, or None in place of some. Sent to another process, they go whole."""

    def __init__(self, *arrays: NDArray[Any] | None) -> None:
        present = {str(place): values for place, values in enumerate(arrays) if values is not None}
        self._n_arrays, self._length = len(arrays), len(next(iter(present.values())))
        self._arrays = None
        if _shelf.reserve(size := sum(values.nbytes for values in present.values())):
            self._arrays = arrays
            weakref.finalize(self, _shelf.release, size)
        else:
            sink = pa.BufferOutputStream()
            options = {"compression": None, "use_dictionary": False, "write_statistics": False}
            pq.write_table(pa.table(present), sink, **options)
            self._place = _shelf.write(memoryview(sink.getvalue()))
            weakref.finalize(self, _shelf.erase, *self._place).atexit = False

    def __len__(self) -> int:
        return self._length

    def __reduce__(self) -> tuple[type[Shelved], tuple[Any, ...]]:
        return Shelved, self.load()

    def load(self) -> tuple[Any, ...]:
        """The arrays, which must not be changed."""
        if self._arrays is not None:
            return self._arrays
        file, start, size = self._place
        table = pq.ParquetFile(pa.BufferReader(file.read(start, size))).read(use_threads=False)
        found = {int(name): table[name].to_numpy() for name in table.column_names}
        return tuple(found.get(place) for place in range(self._n_arrays))


@dataclass(frozen=True)
class ShelvedColumn:
    """A value for each row of the input, a run of rows at a time."""

    parts: Sequence[Shelved]
    dtype: DTypeLike
    categories: pd.CategoricalDtype | None = None  # if the values are codes into them

    @classmethod
    def of(cls, values: NDArray[Any], lengths: Sequence[int]) -> ShelvedColumn:
        return cls([Shelved(part) for part in np.split(values, np.cumsum(lengths[:-1], dtype=int))], values.dtype)

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def __getitem__(self, rows: slice) -> ShelvedColumn:
        """A part that is cut is copied."""
        start, stop, _ = rows.indices(len(self))
        parts = []
        for part in self.parts:
            if max(start, 0) < min(stop, len(part)):
                is_whole = start <= 0 and stop >= len(part)
                parts.append(part if is_whole else Shelved(part.load()[0][max(start, 0) : stop].copy()))
            start, stop = start - len(part), stop - len(part)
        return replace(self, parts=parts)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.concatenate(
            [np.empty(0, self.dtype), *(part.load()[0] for part in self.parts)], dtype=dtype, casting="unsafe"
        )

    def load(self) -> NDArray[Any] | pd.Categorical:
        values = np.asarray(self)
        return values if self.categories is None else pd.Categorical.from_codes(values, dtype=self.categories)

    def looked_up(self, table: NDArray[Any]) -> ShelvedColumn:
        """With `table[i]` in place of each value i."""
        return ShelvedColumn([Shelved(table.take(part.load()[0])) for part in self.parts], table.dtype)


@dataclass(frozen=True)
class ShelvedMatrix:
    """A sparse matrix of counts as runs of rows, so that joining them never holds it twice."""

    entries: Sequence[Shelved]  # of each run, the values and their columns
    row_sizes: Sequence[NDArray[np.integer]]
    n_columns: int

    @classmethod
    def of(cls, matrix: sparse.csr_matrix) -> ShelvedMatrix:
        columns = matrix.indices.astype(np.min_scalar_type(matrix.shape[1]))
        values = matrix.data.astype(np.min_scalar_type(matrix.data.max(initial=0)))
        return cls([Shelved(values, columns)], [np.diff(matrix.indptr)], matrix.shape[1])

    @classmethod
    def join(cls, parts: Sequence[ShelvedMatrix]) -> ShelvedMatrix:
        entries = [each for part in parts for each in part.entries]
        return cls(entries, [each for part in parts for each in part.row_sizes], parts[0].n_columns)

    def load(self) -> sparse.csr_matrix:
        starts, end = np.r_[0, np.cumsum(np.concatenate(self.row_sizes), dtype=np.int64)], 0
        index_type = np.int32 if starts[-1] < 2**31 else np.int64
        values, columns = np.empty(starts[-1], np.int32), np.empty(starts[-1], index_type)
        for run in self.entries:
            own, end = slice(end, end + len(run)), end + len(run)
            values[own], columns[own] = run.load()
        return sparse.csr_matrix((values, columns, starts.astype(index_type)), (len(starts) - 1, self.n_columns))

    def left_products(self, factor: sparse.csr_array) -> Iterator[sparse.csr_array]:
        """`factor @ self`, some rows at a time."""
        firsts = np.cumsum([0, *map(len, self.row_sizes)])
        step = max(_ENTRIES_AT_ONCE * int(firsts[-1]) // max(sum(map(len, self.entries)), 1), 1)
        step = max(step, factor.shape[0] // _MOST_STEPS)
        for start in range(0, max(factor.shape[0], 1), step):
            some = factor[start : start + step]
            needed, rows = np.unique(some.indices), [sparse.csr_matrix((0, self.n_columns), dtype=np.int32)]
            for index, own in enumerate(np.split(needed, np.searchsorted(needed, firsts[1:-1]))):
                if len(own):
                    run = ShelvedMatrix([self.entries[index]], [self.row_sizes[index]], self.n_columns)
                    rows.append(run.load()[own - firsts[index]])
            yield some[:, needed] @ sparse.vstack(rows, "csr")
