"""What the benchmarks share: the data beside the checkout, the original package, and Markdown tables."""

import json
import logging
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from shared_data import DATA, tool

__all__ = ["DATA", "tool"]

ORIGINAL_HELP = 'a Python 3.10 in whose environment you ran: pip install boms==1.1.0 "numpy<2"'
OLD_HELP = "a Python that has boms 0.1.0, or its built src folder"
_ARGUMENTS = ("spatial_bandwidth", "range_bandwidth", "n_neighbors", "min_molecules")
_SIMULATED = {"brain": (6, 0.3, 50, 30), "merfish": (5, 0.5, 50, 30), "tumour": (5, 0.5, 30, 30)}
_RUN_ORIGINAL = """
import sys, time, numpy as np, boms
given = np.load(sys.argv[1])
x, y, gene, (h_s, h_r, k) = (given[name] for name in ("x", "y", "gene", "settings"))
start = time.perf_counter()
labels = boms.run_boms(x, y, gene, 30, float(h_s), float(h_r), K=int(k))[1]
np.savez(sys.argv[2], labels=labels, seconds=time.perf_counter() - start)
"""


def quiet():
    logging.getLogger("boms").setLevel(logging.ERROR)


def simulated(preset, n_cells=700, seed=0, **changes):
    return tool("simulate").simulate(n_cells, seed=seed, **tool("simulate").PRESETS[preset] | changes)


def molecules_of(name):
    return simulated(name) if name in tool("simulate").PRESETS else pd.read_parquet(DATA / name / "molecules.parquet")


def original_settings(name):
    """The original's tuned parameters for a data set or preset, as arguments of `segment`."""
    if name in _SIMULATED:
        return dict(zip(_ARGUMENTS, _SIMULATED[name], strict=True))
    return json.loads((DATA / name / "meta.json").read_text())["original"]


def array_arguments(molecules, settings):
    """x, y, gene codes, h_s, h_r and K, without control probes."""
    molecules = molecules[tool("score").is_gene(molecules["gene"])]
    gene = np.unique(molecules["gene"].astype("category").cat.codes, return_inverse=True)[1]
    return molecules["x"].to_numpy(), molecules["y"].to_numpy(), gene, *(settings[name] for name in _ARGUMENTS[:3])


def run_original(python, molecules, settings):
    """The original's labels for the gene molecules, and the seconds inside its call."""
    x, y, gene, *values = array_arguments(molecules, settings)
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder) / "given.npz", Path(folder) / "result.npz"
        np.savez(given, x=x, y=y, gene=gene, settings=values)
        subprocess.run([python, "-c", _RUN_ORIGINAL, given, result], check=True, cwd=folder, stdout=subprocess.DEVNULL)
        with np.load(result) as found:
            labels, seconds = found["labels"], float(found["seconds"])
    return labels * (np.bincount(labels)[labels] >= settings["min_molecules"]), seconds


def python_of(version):
    """The program and environment for a Python or a src folder."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if version.is_dir():
        return sys.executable, environment | {"PYTHONPATH": str(version.absolute())}
    return version, environment


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_gigabytes(usage=None):
    """Peak resident memory in a process's `usage`, by default this one's."""
    return (
        (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*values):
    print(
        "|", " | ".join(f"{value:.3f}" if isinstance(value, float) else str(value) for value in values), "|", flush=True
    )
