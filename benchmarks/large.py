"""A simulated whole-transcriptome slide, from a store to a saved result: time per molecule and peak memory.

python benchmarks/large.py FOLDER [MILLIONS ...] [--cells cell_id]

The folder and the one for temporary files together need about 45 bytes per molecule.
"""

import argparse
import shutil
import sys
import time
from functools import cache
from pathlib import Path

import common
import dask.dataframe as dd
import numpy as np
import pandas as pd
from spatialdata import SpatialData
from spatialdata.models import PointsModel

import boms

N_GENES, N_TYPES, PER_CELL = 18_000, 12, 1500
CELLS_ACROSS, SPACING = 36, 11.0  # of a field of view, and in micrometres
PER_FIELD = CELLS_ACROSS**2 * PER_CELL
BACKGROUND = 0.03
GENES = pd.CategoricalDtype([f"Gene{number:05}" for number in range(N_GENES)])


@cache
def gene_pools():
    """For each type of cell, genes as often as it expresses them."""
    rng = np.random.default_rng(0)
    levels = rng.lognormal(0, 2, N_GENES) * rng.lognormal(0, 1, (N_TYPES, N_GENES))
    return np.array([rng.choice(N_GENES, 2**19, p=level / level.sum()) for level in levels], np.int16)


def field_of_view(number, fields_across):
    rng, n_cells, side = np.random.default_rng(number), CELLS_ACROSS**2, CELLS_ACROSS * SPACING
    centres = (np.indices((CELLS_ACROSS,) * 2).reshape(2, -1) + rng.uniform(0.35, 0.65, (2, n_cells))) * SPACING
    radius = rng.uniform(4, 5.6, n_cells)
    cell = np.repeat(np.arange(n_cells), rng.multinomial(PER_FIELD, radius**2 / (radius**2).sum()))
    distance, angle, loose = rng.random((3, PER_FIELD), np.float32)
    xy = centres[:, cell] + radius[cell] * distance**0.6 * [np.cos(2 * np.pi * angle), np.sin(2 * np.pi * angle)]
    gene = gene_pools()[rng.integers(N_TYPES, size=n_cells)[cell], rng.integers(2**19, size=PER_FIELD)]
    is_loose = loose < BACKGROUND
    xy[:, is_loose] = rng.uniform(0, side, (2, is_loose.sum()))
    x, y = (xy + side * np.array(divmod(number, fields_across))[::-1, None]).astype(np.float32)
    ids = ((cell + number * n_cells + 1) * ~is_loose).astype(np.uint32)
    frame = pd.DataFrame({"x": x, "y": y, "gene": pd.Categorical.from_codes(gene, dtype=GENES), "cell_id": ids})
    return frame.set_axis(pd.RangeIndex(number * PER_FIELD, (number + 1) * PER_FIELD))


def write_slide(path, millions):
    n_fields = round(millions * 1e6 / PER_FIELD)
    divisions = [*range(0, n_fields * PER_FIELD, PER_FIELD), n_fields * PER_FIELD - 1]
    across = int(np.ceil(np.sqrt(n_fields)))
    points = dd.from_map(field_of_view, range(n_fields), args=[across], divisions=divisions)
    SpatialData(points={"transcripts": PointsModel.parse(points, feature_key="gene")}).write(path)


def whole_job(path, cells):
    """Prints a row of the table."""
    common.quiet()
    sdata, seconds = boms.io.read(path), []
    for step in (
        lambda: boms.tl.segment(sdata, microns_per_unit=1, cells=cells),
        lambda: boms.tl.decontaminate(sdata),
        lambda: boms.io.save(sdata, path),
        lambda: boms.pl.report(sdata, path.with_suffix(".html"), overwrite=True),
    ):
        started = time.perf_counter()
        step()
        seconds.append((time.perf_counter() - started, common.peak_gigabytes()))
        print("step {}: {:.0f} s, {:.2f} GB".format(len(seconds), *seconds[-1]), file=sys.stderr, flush=True)
    table = sdata["boms_table"]
    n_molecules, total = table.uns["boms"]["n_molecules"], sum(each for each, _ in seconds)
    steps = (f"{each:.0f} s, {peak:.1f} GB" for each, peak in seconds)
    per_molecule = (f"{1e6 * each / n_molecules:.2f}" for each in (total, time.process_time()))
    common.row(f"{n_molecules / 1e6:,.0f} million", f"{table.n_obs:,}", *steps, *per_molecule)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("millions", type=float, nargs="*", default=[30, 300])
    parser.add_argument("--cells", choices=["cell_id"], help="start from the slide's own cells")
    arguments = parser.parse_args()
    steps = "`segment`", "`decontaminate`", "`save`", "`report`"
    common.header("Molecules", "Cells", *steps, "µs per molecule", "Of processor time")
    for millions in arguments.millions:
        path = arguments.folder / f"large{millions:g}.zarr"
        write_slide(path, millions)
        try:
            common.apart(whole_job, path, arguments.cells)
        finally:
            shutil.rmtree(path)


if __name__ == "__main__":
    main()
