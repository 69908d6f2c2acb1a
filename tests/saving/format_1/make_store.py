"""Writes `store.zip`: a store of simulated tissue as boms 0.1.0 saves it, and that version's exports of it.

Run it with boms 0.1.0 (commit 35b617d) and the lowest dependencies, so that every supported version can read the
result. Later formats get fixtures of their own: this one is never made again with a newer boms.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

import boms


def finest(raster):
    return raster if hasattr(raster, "dtype") else raster["scale0"]["image"]


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    sdata = boms.datasets.tissue(16)
    boms.tl.segment(sdata)
    table = sdata["boms_table"]
    table.obs["cell_type"] = np.resize(["T cell", "B cell"], table.n_obs)
    sdata.attrs["donor"] = "D1"
    boms.io.save(sdata, folder / "tissue.zarr")

    for export in ("molecules.parquet", "cells.h5ad", "cells.geojson"):
        boms.io.export(sdata, folder / export)
    sums = {name: int(finest(sdata[name]).to_numpy().sum()) for name in ("dapi", "boms_labels")}
    elements = sorted(name for _, name, _ in sdata.gen_elements())
    (folder / "facts.json").write_text(json.dumps({"elements": elements, "pixel_sums": sums}))
    shutil.make_archive(str(Path(__file__).with_name("store")), "zip", folder)
