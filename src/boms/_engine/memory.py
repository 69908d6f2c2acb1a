"""Refusing at once a job that would be killed for memory later."""

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil
import pyarrow as pa

from boms._engine.executor import Executor

# Measured peaks, in bytes.
_PER_MOLECULE_IN_TABLE = 5
_PER_MOLECULE_READ = 50
_PER_MOLECULE_IN_FLIGHT = 1500  # most of it for the network's images

_CROWDED = 1e9  # bytes in use, below which keeping freed memory only saves time
_OVERRIDE = "BOMS_MEMORY_GB"


def available_memory() -> int:
    """Free memory, within any limit that a container, SLURM or `ulimit -v` has set on this process."""
    if given := os.environ.get(_OVERRIDE):
        if not re.fullmatch(r"\s*\d+(\.\d+)?\s*", given):
            raise ValueError(f"{_OVERRIDE} must be a number of gigabytes, such as 16 or 7.5, but is {given!r}.")
        return int(float(given) * 1e9)
    process = psutil.Process()
    used = process.memory_info()
    left = [limit - used.rss for limit in (*_control_group_limits(), _slurm_limit()) if limit]
    if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        left.append(limit - used.vms)
    return max(min([psutil.virtual_memory().available, *left]), 0)


def _control_group_limits() -> Iterator[int]:
    groups = Path("/proc/self/cgroup")
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controller, group = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
        for folder in (Path(group), *Path(group).parents) if name else ():
            file = Path(f"/sys/fs/cgroup/{controller}/{folder}/{name}")
            if file.exists() and (limit := file.read_text().strip()).isdigit():
                yield int(limit)


def _slurm_limit() -> int:
    """What the job asked for, or 0. Some sites enforce it by watching the job, and set no control group."""
    names = "MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE"
    per_node, per_cpu, n_cpus = (int(os.environ.get(f"SLURM_{name}") or 0) for name in names)
    return (per_node or per_cpu * n_cpus) * 2**20


def return_freed_memory() -> None:
    """Glibc and Arrow keep what threads have freed, so the next stage's arrays would come on top of it."""
    if psutil.Process().memory_info().rss < _CROWDED:
        return
    pa.default_memory_pool().release_unused()
    if sys.platform == "linux" and hasattr(library := ctypes.CDLL(None), "malloc_trim"):
        library.malloc_trim(0)


def check_job_fits(n_molecules: int, largest_partition: int, available: int, executor: Executor) -> None:
    """The molecules may wait on disk. Their table cannot, and nor can the partition that is being read."""
    remedy = "Use a machine with more memory, or segment one region at a time."
    _require(n_molecules * _PER_MOLECULE_IN_TABLE, available, f"The cells of about {n_molecules:,} molecules", remedy)
    if not executor.on_cluster:
        remedy = "Give the points more partitions, use a machine with more memory, or move the work to a Dask cluster."
        what = f"The {largest_partition:,} molecules of one partition"
        _require(largest_partition * _PER_MOLECULE_READ, available, what, remedy)


def check_molecules_fit(n_molecules: int) -> None:
    """For a step that holds all molecules at once."""
    remedy = "Use a machine with more memory, or work on one region at a time."
    _require(n_molecules * _PER_MOLECULE_READ, available_memory(), f"About {n_molecules:,} molecules", remedy)


def _require(needed: int, available: int, what: str, remedy: str) -> None:
    if needed > available:
        raise MemoryError(
            f"{what} need {needed / 1e9:.1f} GB, but {available / 1e9:.1f} GB is free. {remedy} If more is free than "
            f"that, set the environment variable {_OVERRIDE}."
        )


def limit_threads(largest_tile: int, executor: Executor) -> None:
    """Run no more tiles at once than fit. Labels do not depend on it."""
    if executor.on_cluster:
        return
    available, needed = available_memory(), largest_tile * _PER_MOLECULE_IN_FLIGHT
    remedy = "Set a smaller `tile_size` or `spatial_bandwidth`."
    _require(needed, available, f"The {largest_tile:,} molecules of the largest tile", remedy)
    executor.n_threads = min(executor.n_threads, max(available // (2 * needed), 1))
