"""Random images with a molecule on some of their pixels, to check where a reader puts an image."""

import numpy as np
import pandas as pd
from spatialdata import get_pyramid_levels
from spatialdata.transformations import get_transformation

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(1, 60_000, (3, 150, 210), dtype="uint16")
ROWS, COLUMNS = np.r_[0, 149, RANDOM.integers(0, 150, 60)], np.r_[0, 209, RANDOM.integers(0, 210, 60)]


def spots(size=1, left=0, top=0):
    return pd.DataFrame({"x": (COLUMNS + 0.5) * size + left, "y": (ROWS + 0.5) * size + top, "gene": "A"})


def under_molecules(sdata, name, channel=None):
    raster = sdata[name]
    to_raster = np.linalg.inv(get_transformation(raster).to_affine_matrix(("x", "y"), ("x", "y")))
    points = sdata["transcripts"]
    to_raster = to_raster @ get_transformation(points).to_affine_matrix(("x", "y"), ("x", "y"))
    frame = points.compute()
    columns, rows, _ = np.floor(to_raster @ [frame["x"], frame["y"], np.ones(len(frame))]).astype(int)
    raster = get_pyramid_levels(raster, n=0) if hasattr(raster, "children") else raster
    assert raster.chunks is not None
    return (raster if channel is None else raster.sel(c=channel)).to_numpy()[rows, columns]


def assert_shows(sdata, name, channel, plane):
    np.testing.assert_array_equal(under_molecules(sdata, name, channel), plane[ROWS, COLUMNS])
