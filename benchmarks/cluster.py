"""Time `tl.cluster` on the table of pancreas_slide beside version 0.1.0, imports and numba's compilation included.

python benchmarks/cluster.py OLD

Both sets of clusters are scored by their modularity on the graph of 0.1.0.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import anndata
import common
import numpy as np
from scipy import sparse

import boms

_RUN = """
import sys, anndata, boms
table = anndata.read_h5ad(sys.argv[1])
boms.tl.cluster(table)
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
    common.header("Version", "Cells", "Seconds", "Clusters", "Modularity")
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder) / "given.h5ad", Path(folder) / "result.h5ad"
        boms.io.export(sdata, given)
        for name, version in versions.items():
            (python, environment), start = common.python_of(version), time.perf_counter()
            subprocess.run([python, "-c", _RUN, given, result], env=environment, check=True, capture_output=True)
            seconds, table = time.perf_counter() - start, anndata.read_h5ad(result)
            graph, groups = table.obsp["connectivities"] if graph is None else graph, table.obs["leiden"].array
            scores = len(groups.categories), modularity(graph, groups.codes)
            common.row(name, f"{table.n_obs:,}", f"{seconds:.1f}", *scores)


if __name__ == "__main__":
    main()
