"""A temporary file that has no name, so the system frees it when it is dropped or the process is killed."""

import mmap
import os
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path

_UNSHARED = weakref.WeakSet["ScratchFile"]()  # those that no forked process may still read
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_UNSHARED.clear)


class ScratchFile:
    """Any thread may append and read. A forked process may only read."""

    def __init__(self, folder: Path | str | None = None) -> None:
        self._handle = tempfile.TemporaryFile(buffering=0, prefix=".boms-", dir=folder)  # noqa: SIM115
        self.size, self._lock = 0, threading.Lock()
        weakref.finalize(self, self._handle.close)
        _UNSHARED.add(self)

    def append(self, data: memoryview) -> int:
        """Where it starts."""
        with self._lock:
            start, left = self._handle.seek(self.size), data.cast("B")
            while left:  # one write may take only a part
                left = left[self._handle.write(left) :]
            self.size += data.nbytes
        return start

    def read(self, start: int, size: int) -> memoryview:
        """By a mapping, which leaves the position alone that threads and forked processes share."""
        before = start % mmap.ALLOCATIONGRANULARITY
        mapped = mmap.mmap(self._handle.fileno(), before + size, offset=start - before, access=mmap.ACCESS_READ)
        return memoryview(mapped)[before:]

    def free(self, start: int, size: int) -> None:
        """Give the disk back the whole pages of a range that will not be read again, where the system can."""
        first, end = -(-start // mmap.PAGESIZE) * mmap.PAGESIZE, (start + size) // mmap.PAGESIZE * mmap.PAGESIZE
        if first < end and self in _UNSHARED and hasattr(mmap, "MADV_REMOVE"):
            with suppress(OSError), mmap.mmap(self._handle.fileno(), end - first, offset=first) as mapped:
                mapped.madvise(mmap.MADV_REMOVE)
