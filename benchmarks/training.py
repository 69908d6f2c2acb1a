"""Train on the pancreas slide outside its three crops, then score `segment` on the crops.

python benchmarks/training.py [--n-steps N] [--n-jobs N] [--output MODEL.npz]
"""

import argparse
import tempfile
import time
from pathlib import Path

import common
import geopandas
import numpy as np
import pandas as pd
import shapely
from accuracy import scored
from spatialdata.models import ShapesModel

import boms

CROPS = ("pancreas_acinar", "pancreas_tumour", "pancreas_stroma")
STAINS = {"Neither": {}, "DAPI": {"images": True}, "DAPI and membrane": {"images": True, "membrane": True}}
MARGIN = 10  # micrometres round each crop that are left out with it


def slide_outside_the_crops():
    sdata, molecules = common.tool("load").load("pancreas_slide", images=True, membrane=True)
    cells = shapely.from_wkb(pd.read_parquet(common.DATA / "pancreas_slide" / "cells.parquet")["geometry"].to_numpy())
    for name in CROPS:
        xy = pd.read_parquet(common.DATA / name / "molecules.parquet", columns=["x", "y"])
        (x0, y0), (x1, y1) = xy.min() - MARGIN, xy.max() + MARGIN
        molecules = molecules[~(molecules["x"].between(x0, x1) & molecules["y"].between(y0, y1))]
        cells = cells[~shapely.intersects(cells, shapely.box(x0, y0, x1, y1))]
    sdata["transcripts"] = common.tool("load").from_table(molecules)["transcripts"]
    sdata["cells"] = ShapesModel.parse(geopandas.GeoDataFrame(geometry=cells))
    return sdata


def score_crops(models):
    common.header("Stains", "Network", *CROPS, "Mean")
    for stains, loading in STAINS.items():
        crops = [common.tool("load").load(name, **loading) for name in CROPS]
        for network, model in models.items():
            scores = [scored(*crop, model=model)["f1"] for crop in crops]
            common.row(stains, network, *scores, float(np.mean(scores)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--n-steps", type=int)
    parser.add_argument("--learning-rate", type=float)
    parser.add_argument("--n-jobs", type=int)
    parser.add_argument("--output", type=Path, help="keep the model here")
    options = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as folder:
        path = options.pop("output", Path(folder) / "pancreas.npz")
        slide = slide_outside_the_crops()
        started, on_processor = time.perf_counter(), time.process_time()
        held_out = boms.tl.train(slide, "cells", path, microns_per_unit=1, **options)
        minutes, core_minutes = (time.perf_counter() - started) / 60, (time.process_time() - on_processor) / 60
        print(f"\n`train`: {minutes:.1f} minutes, {core_minutes:.1f} core-minutes, {common.peak_gigabytes():.1f} GB.")
        del slide
        common.header("Stains, on held-out tissue", "Before", "After", "Cells")
        for row in held_out.itertuples():
            common.row(*row)
        common.quiet()
        score_crops({"bundled": None, "trained": path})


if __name__ == "__main__":
    main()
