"""Wall time beside the original BOMS: all cores, after imports, median of three.

python benchmarks/speed.py ORIGINAL_PYTHON
"""

import argparse
import statistics
import time

import common

import boms

SETS = ["pancreas_acinar", "merscope_brain", "brain", "merfish"]
CROPS = [150_000, 50_000]  # molecules, in a corner of the first set


def median_seconds(call, prepare=lambda: None):
    seconds = []
    for _ in range(3):
        prepared, start = prepare(), time.perf_counter()
        call(prepared)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def segment_seconds(molecules, **options):
    return median_seconds(
        lambda sdata: boms.tl.segment(sdata, **options), lambda: common.tool("load").from_table(molecules)
    )


def beside_the_original(name, python, crop=None):
    molecules, settings = common.molecules_of(name), common.original_settings(name)
    if crop:
        xy = molecules[["x", "y"]]
        molecules = molecules[(xy - xy.min()).max(axis=1).rank(method="first") <= crop]
    x, y, gene, h_s, h_r, k = common.array_arguments(molecules, settings)
    original = statistics.median(common.run_original(python, molecules, settings)[1] for _ in range(3))
    ours = [
        median_seconds(lambda _: boms.run_boms(x, y, gene, 30, h_s, h_r, K=k)),
        segment_seconds(molecules, refine=False, **settings),
        segment_seconds(molecules),
    ]
    if not crop and (common.DATA / name / "dapi.tif").exists():
        ours.append(median_seconds(boms.tl.segment, lambda: common.tool("load").load(name, images=True)[0]))
    cells = [f"{seconds:#.2g} s, **{original / seconds:.0f}x**" for seconds in ours]
    common.row(name, f"{len(molecules):,}", f"{original:.1f} s", *cells, *[""] * (4 - len(cells)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("original", help=common.ORIGINAL_HELP)
    python = parser.parse_args().original
    common.quiet()
    boms.tl.segment(boms.datasets.tissue(50))  # imports
    common.header(
        "Input", "Molecules", "Original", "`run_boms`", "`segment(refine=False)`", "Default `segment`", "With DAPI"
    )
    for name in SETS:
        beside_the_original(name, python)
    for crop in CROPS:
        beside_the_original(SETS[0], python, crop)

    common.header("Genes", "Molecules", "`refine=False`, µs per molecule", "Default, µs per molecule")
    for n_genes in (140, 5000):
        molecules = common.simulated("merfish", 2550, n_genes=n_genes)
        seconds = (
            segment_seconds(molecules, refine=False, **common.original_settings("merfish")),
            segment_seconds(molecules),
        )
        common.row(n_genes, f"{len(molecules):,}", *(f"{1e6 * each / len(molecules):.2f}" for each in seconds))


if __name__ == "__main__":
    main()
