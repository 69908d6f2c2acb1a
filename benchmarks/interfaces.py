"""The time of every public function and command, on a strip of pancreas_slide and on all of it, as Xenium folders.

python benchmarks/interfaces.py [--folders KEEP_HERE] [--parts 24 1] [--skip umap train]

The functions first run once on the strip, so imports and numba's compilation are not counted. Commands run in
processes of their own, imports included. `pp.cellpose` is left out: its time is Cellpose's.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import common
import numpy as np
import whole_job
from matplotlib import pyplot

import boms

FORMATS = ("h5ad", "10x", "geojson", "parquet", "csv", "xeniumranger", "explorer")
TRAINING_STEPS = 20


def on_molecules(folder, out, made):
    """Pairs of a name and a call, each of which may use what the earlier ones made."""
    yield "io.read (folder)", partial(boms.io.read, folder)
    sdata = made["io.read (folder)"]
    yield "tl.segment (no stain)", partial(boms.tl.segment, sdata, prior=None)
    yield "tl.segment (cells=)", partial(boms.tl.segment, sdata, cells="cell_boundaries")
    yield "tl.segment", partial(boms.tl.segment, sdata)
    yield "tl.decontaminate", partial(boms.tl.decontaminate, sdata)
    yield "tl.decontaminate (vendor's)", partial(boms.tl.decontaminate, boms.io.read(folder), "cell_id")
    yield "tl.measure", partial(boms.tl.measure, sdata)
    yield "pp.filter_background", partial(boms.pp.filter_background, sdata, copy=True)
    yield "io.save", partial(boms.io.save, sdata, out / "cells.zarr")
    yield "io.save (no change)", partial(boms.io.save, sdata)
    yield "io.read (store)", partial(boms.io.read, out / "cells.zarr")
    for name in FORMATS:
        yield f"io.export ({name})", partial(boms.io.export, sdata, out / f"out.{name}", format=name)
    yield "io.read (CSV)", partial(boms.io.read, out / "out.csv")
    yield "tl.compare", partial(boms.tl.compare, sdata, ["cell_id", "boms"])
    yield "tl.aggregate (column)", partial(boms.tl.aggregate, sdata, "cell_id")
    yield "tl.aggregate (shapes)", partial(boms.tl.aggregate, sdata, "cell_boundaries")
    yield "tl.aggregate (labels)", partial(boms.tl.aggregate, sdata, "boms_labels")
    yield "tl.sweep", partial(boms.tl.sweep, sdata)
    yield "tl.train", partial(boms.tl.train, sdata, "cell_boundaries", out / "model.npz", n_steps=TRAINING_STEPS)
    x, y = sdata["boms_table"].obsm["spatial"][sdata["boms_table"].n_obs // 2]
    region = x - 50, y - 50, x + 50, y + 50
    yield "pl.molecules", partial(boms.pl.molecules, sdata)
    yield "pl.molecules (genes)", partial(boms.pl.molecules, sdata, ["INS", "GCG"])
    yield "pl.cells", partial(boms.pl.cells, sdata)
    yield "pl.cells (region)", partial(boms.pl.cells, sdata, region=region)
    yield "pl.segmentations", partial(boms.pl.segmentations, sdata, ["cell_boundaries", "boms"], region=region)
    yield "pl.flows", partial(boms.pl.flows, sdata, region=region)
    yield "pl.trajectories", partial(boms.pl.trajectories, sdata, region=region)
    yield "pl.compare", partial(boms.pl.compare, made["tl.compare"])
    yield "pl.sweep", partial(boms.pl.sweep, sdata, made["tl.sweep"])
    yield "pl.report", partial(boms.pl.report, sdata, out / "report.html")


def on_arrays(made):
    frame = made["io.read (folder)"]["transcripts"].compute()
    x, y, gene, vendor, ours = (frame[name] for name in ("x", "y", "feature_name", "cell_id", "boms_cell"))
    yield "run_boms", lambda: boms.run_boms(x, y, gene, 30, 5, 0.5)[1]
    yield "smooth_ge", partial(boms.smooth_ge, x, y, gene)
    yield "seg_for_polygons", partial(boms.seg_for_polygons, x, y, made["run_boms"], 5)
    yield "plot_fish_data", partial(boms.plot_fish_data, made.pop("smooth_ge"), x, y)
    yield "plot_fish_with_labels", partial(boms.plot_fish_with_labels, made["run_boms"], x, y, seg=made["run_boms"])
    yield "metrics.nmi", partial(boms.metrics.nmi, vendor, ours)
    yield "metrics.f1", partial(boms.metrics.f1, vendor, ours)
    yield "metrics.correlation", partial(boms.metrics.correlation, vendor, ours, gene)


def on_tables(made):
    table, vendor = made["io.read (folder)"]["boms_table"], made["tl.aggregate (column)"]
    yield "datasets.tissue", boms.datasets.tissue
    yield "datasets.reference", boms.datasets.reference
    markers = {str(i): list(genes) for i, genes in enumerate(np.split(table.var_names[:18].to_numpy(), 6))}
    yield "metrics.coexpression", partial(boms.metrics.coexpression, table, markers)
    yield "metrics.mecr", partial(boms.metrics.mecr, table, markers)
    yield "tl.cluster", partial(boms.tl.cluster, table)
    reference = table[:: table.n_obs // 20_000 + 1].copy()
    yield "tl.transfer_labels", partial(boms.tl.transfer_labels, vendor, reference, "leiden")
    tables = {"boms": table, "vendor": vendor}
    yield "tl.marker_overlap", partial(boms.tl.marker_overlap, table, vendor)
    yield "tl.cells_per_type", partial(boms.tl.cells_per_type, tables, label_key="leiden")
    yield "tl.joint_umap", partial(boms.tl.joint_umap, tables, label_key="leiden")
    for name in ("marker_overlap", "cells_per_type", "joint_umap"):
        yield f"pl.{name}", partial(getattr(boms.pl, name), made.get(f"tl.{name}"))


def commands(folder, out):
    (out / "samples.csv").write_text(f"sample,path\none,{folder}\n")
    for arguments in (
        ["--help"],
        ["demo"],
        ["segment", folder, "-o", "cli.zarr", "--no-copy-images"],
        ["compare", "cli.zarr", "cell_id", "boms"],
        ["export", "cli.zarr", "-o", "cli.h5ad"],
        ["cohort", "samples.csv", "-o", "study", "--no-copy-images"],
        ["train", "cells.zarr", "--cells", "cell_boundaries", "-o", "cli.npz", "--n-steps", TRAINING_STEPS],
    ):
        command = [sys.executable, "-m", "boms", *map(str, arguments)]
        yield f"boms {arguments[0]}", partial(subprocess.run, command, check=True, capture_output=True, cwd=out)


def timed(folder, skipped):
    """Each call's name, and its seconds by the clock and on the processor."""
    made = {}
    with tempfile.TemporaryDirectory(dir=folder.parent) as out:
        groups = on_molecules(folder, Path(out), made), on_arrays(made), on_tables(made), commands(folder, Path(out))
        for name, call in (pair for group in groups for pair in group):
            if any(word in name for word in skipped):
                continue
            wall, cpu = time.perf_counter(), sum(os.times()[:4])
            made[name] = call()
            for number in pyplot.get_fignums():  # pictures are lazy until they are saved
                pyplot.figure(number).savefig(io.BytesIO(), format="png")
            pyplot.close("all")
            yield name, time.perf_counter() - wall, sum(os.times()[:4]) - cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folders", type=Path, help="where the Xenium folders are kept between runs")
    parser.add_argument("--parts", type=int, nargs="+", default=[24, 1], help="use one of this many strips")
    parser.add_argument("--skip", nargs="+", default=[], help="leave out the calls whose names have these words")
    given = parser.parse_args()
    common.quiet()
    warnings.simplefilter("ignore")
    pyplot.switch_backend("agg")
    with tempfile.TemporaryDirectory() as temporary:
        root = (given.folders or Path(temporary)).absolute()
        list(timed(whole_job.folder_of("xenium", root, 24), [*given.skip, "boms "]))
        for parts in given.parts:
            common.header(f"Call, on 1/{parts} of the slide", "Seconds", "CPU seconds")
            for name, *seconds in timed(whole_job.folder_of("xenium", root, parts), given.skip):
                common.row(f"`{name}`", *(f"{each:.2f}" for each in seconds))


if __name__ == "__main__":
    main()
