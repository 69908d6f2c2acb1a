"""Runs Dask graphs on this machine's threads, or on the cluster whose Client is active."""

import logging
import sys
import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any

from dask.local import get_async
from dask.system import CPU_COUNT
from dask.task_spec import DataNode, Task, TaskRef
from tqdm import tqdm

from boms._log import logger

if TYPE_CHECKING:
    from distributed import Client

Handle = object  # stands for a result that `Executor.keep` holds, as an argument in later graphs


class Graph:
    """Tasks that run together. Arguments are plain values, or results of `add` and of `Executor.keep`."""

    def __init__(self) -> None:
        self.tasks: dict[Hashable, Any] = {}
        self.weights: dict[Hashable, int] = {}
        self._token = uuid.uuid4().hex

    def add(self, function: Callable, *arguments: Any, weight: int = 0) -> TaskRef:
        """Add a call. `weight` is its share of the progress bar."""
        key = (f"boms-{function.__name__.strip('_')}-{self._token}", len(self.tasks))
        self.tasks[key] = Task(key, function, *arguments)
        if weight:
            self.weights[key] = weight
        return TaskRef(key)


class Executor:
    """Threads. Kernels release the GIL, so they run side by side."""

    on_cluster = False

    def __init__(self, n_jobs: int | None) -> None:
        self.n_threads = CPU_COUNT if n_jobs is None else n_jobs if n_jobs > 0 else max(CPU_COUNT + 1 + n_jobs, 1)

    def keep(
        self, graph: Graph, kept: Sequence[TaskRef], fetched: Sequence[TaskRef], stage: str
    ) -> tuple[list[Handle], list[Any]]:
        """Run the graph. Gives handles to `kept`, for use in later graphs, and the values of `fetched`."""
        pool = ThreadPoolExecutor(self.n_threads, thread_name_prefix="boms")
        scheduler = ThreadPoolExecutor(1)  # so that this thread only waits, in short spells that an interrupt can end
        with _progress(stage, graph.weights) as bar:
            hooks = (None, None, None, lambda key, *_: bar.update(graph.weights.get(key, 0)), None)
            try:
                keys = [ref.key for ref in (*kept, *fetched)]
                running = scheduler.submit(get_async, pool.submit, self.n_threads, graph.tasks, keys, callbacks=[hooks])
                while wait([running], timeout=0.1).not_done:
                    pass
                values = running.result()
            finally:
                scheduler.shutdown(wait=False)
                pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C must not wait for the tiles in flight
        return [DataNode(None, value) for value in values[: len(kept)]], list(values[len(kept) :])

    def run(self, graph: Graph, fetched: Sequence[TaskRef], stage: str) -> list[Any]:
        """The values of `fetched`."""
        return self.keep(graph, [], fetched, stage)[1]


class ClusterExecutor(Executor):
    """Kept results stay on the workers. The scheduler remembers how they were made, and remakes a lost worker's."""

    on_cluster = True

    def __init__(self, client: Client) -> None:
        self.client = client

    def keep(
        self, graph: Graph, kept: Sequence[TaskRef], fetched: Sequence[TaskRef], stage: str
    ) -> tuple[list[Handle], list[Any]]:
        from distributed import as_completed

        keys = [ref.key for ref in (*kept, *fetched)]
        futures = self.client.get(graph.tasks, keys, sync=False)
        values = {}
        try:
            with _progress(stage, graph.weights) as bar:
                wanted = {ref.key for ref in fetched}
                for future in as_completed(futures, loop=self.client.loop):
                    if future.key in wanted or future.status != "finished":
                        values[future.key] = future.result()
                    bar.update(graph.weights.get(future.key, 0))
        except BaseException:
            self.client.cancel(futures)
            raise
        return list(futures[: len(kept)]), [values[ref.key] for ref in fetched]


def active_executor(n_jobs: int | None) -> Executor:
    """The cluster if a Client is active, else `n_jobs` threads."""
    if "distributed" in sys.modules:
        try:
            return ClusterExecutor(sys.modules["distributed"].default_client())
        except ValueError:  # there is none
            pass
    return Executor(n_jobs)


def _progress(stage: str, weights: Mapping[Hashable, int]) -> tqdm:
    return tqdm(
        desc=f"boms: {stage}",
        total=sum(weights.values()),
        bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} remaining",
        delay=0.5,
        smoothing=0,
        disable=not weights or not logger.isEnabledFor(logging.INFO),
    )
