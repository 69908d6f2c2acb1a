"""The correlation metric rewards wrong bandwidths (Fig. 5 of the paper), on real tissue in the shared data folder.

python benchmarks/metric_pitfall.py [--sets NAME ...] [--figures FOLDER]

The published algorithm runs with each set's tuned parameters, then with one bandwidth far too high or too low. Every
result is scored against the cells that were published with the data.
"""

import argparse
import json
from pathlib import Path

import pandas as pd
from common import DATA, quiet, tool

import boms
from boms._elements.points.columns import with_columns

SETS = ("pancreas_acinar", "pancreas_tumour", "pancreas_stroma", "merscope_brain")
# The paper's changes: h_s from 17.5 to 30 and to 10, and h_r to 0.9 and to 0.08.
HIGH, LOW, HIGH_RANGE, LOW_RANGE = 30 / 17.5, 10 / 17.5, 0.9, 0.08
SMALLEST_PART = 15  # these cells are too small to be cut into two parts of 30


def meta(name):
    return json.loads((DATA / name / "meta.json").read_text())


def pitfall(name):
    """The data set, and the sweep's rows for the five settings."""
    sdata, molecules = tool("load").load(name, images=True)
    sdata["transcripts"] = with_columns(sdata["transcripts"], {"published": molecules["cell"].to_numpy()})
    tuned = meta(name)["original"]
    h_s, h_r = tuned["spatial_bandwidth"], tuned["range_bandwidth"]
    settings = {
        "tuned": (h_s, h_r),
        "h_s high": (HIGH * h_s, h_r),
        "h_r high": (h_s, HIGH_RANGE),
        "h_s low": (LOW * h_s, h_r),
        "h_r low": (h_s, LOW_RANGE),
    }
    scores = boms.tl.sweep(
        sdata,
        **tuned | {"spatial_bandwidth": [h_s, HIGH * h_s, LOW * h_s], "range_bandwidth": [h_r, HIGH_RANGE, LOW_RANGE]},
        region=(*molecules[["x", "y"]].min(), *molecules[["x", "y"]].max()),
        reference="published",
        b1=SMALLEST_PART,
        b2=SMALLEST_PART,
        prior=None,
        refine=False,
        z_scale=None,
    )
    rows = pd.MultiIndex.from_frame(scores[["spatial_bandwidth", "range_bandwidth"]]).get_indexer([*settings.values()])
    return sdata, scores.iloc[rows].set_axis(list(settings))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--figures", type=Path, help="a folder for each set's grid of pictures")
    arguments = parser.parse_args()
    if not DATA.is_dir():
        parser.error(f"{DATA} is missing; set BOMS_SHARED to the folder that holds `data` and `tools`")
    quiet()
    print("| Set | Setting | h_s | h_r | Cells | F1 | NMI | r as source | r as target | Difference |")
    print("| --- " * 10 + "|")
    for name in arguments.sets:
        sdata, scores = pitfall(name)
        for row in scores.itertuples():
            source, target = row.correlation_as_source, row.correlation_as_target
            print(
                f"| {name} | {row.Index} | {row.spatial_bandwidth:.1f} | {row.range_bandwidth:g} | {row.n_cells:,} "
                f"| {row.f1:.2f} | {row.nmi:.2f} | {source:.2f} | {target:.2f} | {source - target:+.2f} |"
            )
        if arguments.figures:
            arguments.figures.mkdir(parents=True, exist_ok=True)
            figure = boms.pl.sweep(sdata, scores, ncols=5, show_reference=True)[0].figure
            figure.supxlabel(f"Data: {meta(name)['credit']}", fontsize="small")
            figure.savefig(arguments.figures / f"metric_pitfall_{name}.png", dpi=130)
    print("", *(f"Data of {name}: {meta(name)['credit']}" for name in arguments.sets), sep="\n")


if __name__ == "__main__":
    main()
