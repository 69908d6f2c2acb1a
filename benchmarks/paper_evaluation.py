"""The paper's evaluation on the real tissue in the shared data folder, printed as Markdown tables.

    python benchmarks/paper_evaluation.py [--sets NAME ...] [--figures FOLDER] [--slide]

Every segmentation is scored against the one published with the data.
"""

import argparse
import json
import time
from pathlib import Path

import matplotlib.pyplot as plt
import metric_pitfall
import pandas as pd
from common import DATA, peak_gigabytes, quiet, tool

import boms
from boms._elements.points.columns import with_columns
from boms.tl._cell_types import cells_per_type, joint_umap

PUBLISHED = "published"
# Cells of 25 to 55 molecules cannot be cut into two parts of 30; the paper lowers both limits for osmFISH too.
SMALL_CELLS = 100
FEWEST_TO_CLUSTER = 100


def segmented(name):
    """The data set with every segmentation in it, and the seconds that each of ours took."""
    sdata, molecules = tool("load").load(name, images=True)
    runs = {"mean_shift": {"prior": None, "refine": False}, "boms": {"prior": None}}
    if "morphology" in sdata.images:
        runs["boms_dapi"] = {"prior": "morphology"}
    seconds = {}
    for key, arguments in runs.items():
        start = time.perf_counter()
        boms.tl.segment(sdata, key_added=key, **arguments)
        seconds[key] = time.perf_counter() - start
    given = {
        key: molecules[column].to_numpy()
        for key, column in ((PUBLISHED, "cell"), ("original", "original"))
        if column in molecules
    }
    sdata["transcripts"] = with_columns(sdata["transcripts"], given)
    return sdata, [*given, *runs], seconds


def agreement(sdata, keys, seconds):
    """Table 2 and Fig. 4."""
    typical = boms.tl.compare(sdata, [PUBLISHED])["median_molecules"].item()
    limit = 15 if typical < SMALL_CELLS else 30
    scores = boms.tl.compare(sdata, keys, b1=limit, b2=limit)

    def correlation(way):
        values = zip(scores[f"correlation_{way}"], scores[f"n_pairs_{way}"], strict=True)
        return [f"{median:.2f} ({n})" if n else None for median, n in values]

    columns = {
        "Cells": scores["n_cells"],
        "Assigned": scores["fraction_assigned"],
        "NMI": scores["nmi"].drop(PUBLISHED),
        "F1": scores["f1"].drop(PUBLISHED),
        "r as source": correlation("as_source"),
        "r as target": correlation("as_target"),
        "b": limit,
        "Seconds": pd.Series(seconds).map("{:.1f}".format),
    }
    return pd.DataFrame(columns, index=scores.index), scores


def downstream(sdata, keys):
    """Figs. 9 to 11. No set comes with cell types, so the published cells' clusters stand in for them."""
    tables = {key: boms.tl.aggregate(sdata, key) for key in keys}
    standard = tables[PUBLISHED]
    if standard.obs["n_molecules"].between(10, 900).sum() < FEWEST_TO_CLUSTER:
        return None, {}
    for table in tables.values():
        boms.tl.cluster(table, preset="paper")
    standard.obs["cell_type"] = standard.obs["leiden"]
    for key in keys[1:]:
        boms.tl.transfer_labels(tables[key], standard, min_counts=10)
    per_type = cells_per_type(tables)
    shares = per_type / per_type.sum()
    columns = {
        "Clusters": cells_per_type(tables, label_key="leiden").gt(0).sum(),
        "Marker Jaccard": {key: boms.tl.marker_overlap(standard, tables[key]).max(axis=1).mean() for key in keys[1:]},
        "Typed cells": per_type.sum(),
        "Shift in composition": shares.sub(shares[PUBLISHED], axis=0).abs().sum().drop(PUBLISHED) / 2,
    }
    return pd.DataFrame(columns, index=keys), tables


def wrong_bandwidths(name):
    """Fig. 5, in brief."""
    scores = metric_pitfall.pitfall(name)[1]
    lead = scores["correlation_as_source"] - scores["correlation_as_target"]
    return pd.DataFrame({"F1": scores["f1"], "NMI": scores["nmi"], "r as source minus r as target": lead})


def save_figures(prefix, scores, tables):
    def save(name):
        plt.savefig(f"{prefix}_{name}.png", dpi=120, bbox_inches="tight")
        plt.close()

    boms.pl.compare(scores)
    save("agreement")
    if tables:
        ours = list(tables)[-1]
        boms.pl.marker_overlap(boms.tl.marker_overlap(tables[PUBLISHED], tables[ours]), names=(PUBLISHED, ours))
        save("markers")
        boms.pl.cells_per_type(cells_per_type(tables))
        save("types")
        boms.pl.joint_umap(joint_umap(tables, [PUBLISHED, ours], min_counts=10, n_epochs=1000))
        save("umap")


def slide_costs():
    """Seconds for two runs on the whole slide and for comparing them, and the process's peak memory."""
    sdata = boms.io.read(DATA / "pancreas_slide" / "molecules.parquet")
    calls = {
        "segment": lambda: boms.tl.segment(sdata),
        "segment, refine=False": lambda: boms.tl.segment(sdata, refine=False, key_added="mean_shift"),
        "compare the two runs": lambda: boms.tl.compare(sdata, ["boms", "mean_shift"]),
        "compare a run with its outlines": lambda: boms.tl.compare(sdata, ["boms", "boms_boundaries"]),
        "aggregate": lambda: boms.tl.aggregate(sdata, "boms"),
    }
    rows = {}
    for name, call in calls.items():
        start = time.perf_counter()
        call()
        peak = peak_gigabytes()
        rows[name] = {"Seconds": time.perf_counter() - start, "Peak GB so far": peak}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Call")


def print_table(title, table):
    def text(value):
        return "" if pd.isna(value) else f"{value:.2f}" if isinstance(value, float) else str(value)

    table = table.reset_index()
    rows = [table.columns, ["---"] * table.shape[1], *(map(text, row) for row in table.itertuples(index=False))]
    print(f"### {title}\n", *(f"| {' | '.join(row)} |" for row in rows), "", sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sets", nargs="+", help="default: every set with a published segmentation")
    parser.add_argument("--figures", type=Path, help="a folder for the charts, heatmaps and UMAPs of each set")
    parser.add_argument("--slide", action="store_true", help="only time `compare` against `segment` on the whole slide")
    arguments = parser.parse_args()
    if not DATA.is_dir():
        parser.error(f"{DATA} is missing; set BOMS_SHARED to the folder that holds `data` and `tools`")
    quiet()
    if arguments.slide:
        print_table("Cost on the whole slide", slide_costs())
        return

    meta = {path.parent.name: json.loads(path.read_text()) for path in sorted(DATA.glob("*/meta.json"))}
    names = arguments.sets or [name for name in meta if meta[name]["reference"]]
    agreements, analyses = {}, {}
    for name in names:
        sdata, keys, seconds = segmented(name)
        agreements[name], scores = agreement(sdata, keys, seconds)
        analyses[name], tables = downstream(sdata, keys)
        if arguments.figures:
            arguments.figures.mkdir(parents=True, exist_ok=True)
            save_figures(arguments.figures / name, scores, tables)
    for title, results in (("Agreement with the published cells", agreements), ("Clusters and types", analyses)):
        if any(result is not None for result in results.values()):
            print_table(title, pd.concat(results, names=["Set", "Method"]))
    print_table("Data", pd.DataFrame({"Credit": {name: meta[name]["credit"] for name in names}}).rename_axis("Set"))
    if tuned := [name for name in names if name in metric_pitfall.SETS]:
        print_table(
            "Wrong bandwidths", pd.concat({name: wrong_bandwidths(name) for name in tuned}, names=["Set", "Setting"])
        )


if __name__ == "__main__":
    main()
