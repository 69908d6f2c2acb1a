"""Time `tl.cluster` on the table of pancreas_slide beside version 0.1.0, each call in a new process.

python benchmarks/cluster.py OLD

The first call is as after an installation, with nothing in numba's cache. Times include the imports that the call
makes. Both sets of clusters are scored by their modularity on the graph of 0.1.0.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import anndata
import common
import numpy as np
from scipy import sparse

import boms

_RUN = """
import sys, time, anndata, boms
table, cluster, start = anndata.read_h5ad(sys.argv[1]), boms.tl.cluster, time.perf_counter()
cluster(table)
print(time.perf_counter() - start)
table.write_h5ad(sys.argv[2])
"""


def modularity(graph, groups):
    members = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    between = (members @ graph @ members.T).toarray() / graph.sum()
    return float(between.trace() - (between.sum(axis=0) ** 2).sum())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", type=Path, help=common.OLD_HELP)
    versions = {"0.1.0": parser.parse_args().old, "this version": Path(boms.__file__).parents[1]}
    common.quiet()
    sdata, graph = boms.io.read(common.DATA / "pancreas_slide" / "molecules.parquet"), None
    boms.tl.segment(sdata)
    common.header("Version", "Cells", "First call, s", "Later call, s", "Clusters", "Modularity")
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder) / "given.h5ad", Path(folder) / "result.h5ad"
        boms.io.export(sdata, given)
        for name, version in versions.items():
            python, environment = common.python_of(version)
            environment["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(dir=folder)
            command = [python, "-c", _RUN, given, result]
            seconds = [f"{float(subprocess.check_output(command, env=environment)):.1f}" for _ in range(2)]
            table = anndata.read_h5ad(result)
            graph, groups = table.obsp["connectivities"] if graph is None else graph, table.obs["leiden"].array
            scores = len(groups.categories), modularity(graph, groups.codes)
            common.row(name, f"{table.n_obs:,}", *seconds, *scores)


if __name__ == "__main__":
    main()
