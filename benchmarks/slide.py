"""Time inside default `segment`, and peak memory of the whole process, on slides read from a zarr store.

python benchmarks/slide.py [ORIGINAL_PYTHON]

Each case runs in a process of its own. The stores take about 4 GB of temporary space.
"""

import argparse
import tempfile
import time
from pathlib import Path

import common
import dask.array as da
import dask.dataframe as dd
import numpy as np
import spatialdata as sd
from spatialdata.models import Image2DModel, PointsModel
from spatialdata.transformations import get_transformation

import boms

PARTITION = 1_000_000


def shifted(piece, molecules):
    start, dx, dy = piece
    part = molecules.iloc[start : start + PARTITION]
    return part.assign(x=part["x"] + np.float32(dx), y=part["y"] + np.float32(dy))


def write_copies(path, name, rows, columns, with_dapi=False):
    """A data set repeated side by side."""
    molecules = common.molecules_of(name)[["x", "y", "gene"]]
    width, height = np.ptp(molecules[["x", "y"]].to_numpy(), axis=0) + 1
    images = {}
    if with_dapi:
        image = common.tool("load").load(name, images=True)[0]["morphology"]
        placed = get_transformation(image)
        width, height = np.diag(placed.matrix)[:2] * image.shape[:0:-1]
        pixels = da.tile(image.data.rechunk(-1), (1, rows, columns)).rechunk((1, 2048, 2048))
        images["morphology"] = Image2DModel.parse(pixels, c_coords=["DAPI"], transformations={"global": placed})
    starts = range(0, len(molecules), PARTITION)
    pieces = [(start, c * width, r * height) for r in range(rows) for c in range(columns) for start in starts]
    points = dd.from_map(lambda piece: shifted(piece, molecules), pieces, meta=molecules.iloc[:0])
    sd.SpatialData(images=images, points={"transcripts": PointsModel.parse(points, feature_key="gene")}).write(path)
    return len(molecules) * rows * columns


def measure(path, n_jobs, save):
    common.quiet()
    boms.tl.segment(boms.datasets.tissue(50))  # imports
    sdata, start = sd.read_zarr(path), time.perf_counter()
    boms.tl.segment(sdata, n_jobs=n_jobs)
    segmented, peak = time.perf_counter(), common.peak_gigabytes()
    if save:
        boms.io.save(sdata)
    return sdata["boms_table"].n_obs, segmented - start, peak, time.perf_counter() - segmented if save else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("original", nargs="?", help=common.ORIGINAL_HELP)
    python, original_rate = parser.parse_args().original, None
    if python:
        molecules = common.molecules_of("pancreas_acinar")
        labels, seconds = common.run_original(python, molecules, common.original_settings("pancreas_acinar"))
        original_rate = len(labels) / seconds
        print(f"The original, on pancreas_acinar: {original_rate:,.0f} molecules per second.")

    common.header(
        "Input", "Threads", "Molecules", "Cells", "Seconds", "Rate over the original's", "Peak GB", "Saving, s"
    )
    cases = [
        ("pancreas_slide", 1, 1, [(1, False), (2, True)]),
        ("pancreas_slide", 5, 2, [(2, False)]),
        ("pancreas_acinar", 4, 6, [(2, False)]),
        ("pancreas_acinar", 15, 16, [(2, False)]),
    ]
    for name, rows, columns, runs in cases:
        with tempfile.TemporaryDirectory() as folder:
            path, with_dapi = Path(folder) / "slide.zarr", name != "pancreas_slide"
            n = common.apart(write_copies, path, name, rows, columns, with_dapi)
            for n_jobs, save in runs:
                cells, seconds, peak, saving = common.apart(measure, path, n_jobs, save)
                label = f"{rows * columns} x {name}" + " with DAPI" * with_dapi
                rate = f"{n / seconds / original_rate:.0f}x" if original_rate else ""
                common.row(
                    label,
                    n_jobs,
                    f"{n:,}",
                    f"{cells:,}",
                    f"{seconds:.1f}",
                    rate,
                    f"{peak:.2f}",
                    f"{saving:.1f}" if save else "",
                )


if __name__ == "__main__":
    main()
