"""Work that is done before the caller needs it, on threads beside the caller's own."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

from dask.system import CPU_COUNT

_THREADS = min(CPU_COUNT, 8)  # more would only wait for the one that reads or writes the file
_WATCHED_SECONDS = 0.01


def map_ahead[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], n_threads: int = _THREADS
) -> Iterator[Result]:
    """As `map`, with the next `n_threads` results made meanwhile, and no more held than those."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(n_threads, thread_name_prefix="boms") as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def in_spare_time(jobs: Iterable[Callable[[], object]]) -> Iterator[None]:
    """While the block runs, start the next job whenever this process leaves a core idle. Jobs only save later time.

    A low priority would not do: on a busy machine, such a thread can be left waiting with a lock that all others need.
    """
    has_ended = threading.Event()

    def is_busy() -> bool:
        clock, used = time.perf_counter(), time.process_time()
        has_ended.wait(_WATCHED_SECONDS)
        return time.process_time() - used > (CPU_COUNT - 0.5) * (time.perf_counter() - clock)

    def work() -> None:
        with suppress(Exception):  # whoever needs the result meets the same error, and reports it
            for job in jobs:
                while is_busy() and not has_ended.is_set():
                    pass
                if has_ended.is_set():
                    return
                job()

    thread = threading.Thread(target=work, name="boms-spare")
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()
