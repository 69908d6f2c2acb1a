"""The quality report on one run."""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import style
from spatialdata import SpatialData

from boms._checks import check, integer
from boms._elements.runs.checks import findings
from boms._elements.runs.record import Run
from boms._elements.runs.summary import summarise
from boms._elements.runs.views import open_run
from boms._engine.memory import return_freed_memory
from boms._files import StrPath, refuse_existing
from boms._keys import INSTANCE, REGION, UNS
from boms.pl._report.cells import cleaning_section, distributions, loose_genes, stains_section
from boms.pl._report.comparison import comparison_section, scored
from boms.pl._report.page import write_page
from boms.pl._report.tissue import samples_with_fields, tissue_section
from boms.pl._scene import Scene


def report(
    sdata: SpatialData,
    path: StrPath,
    *,
    key: str | None = None,
    reference: str | None = "auto",
    n_fields: int = 3,
    image: str | None = "auto",
    channel: str | int | None = None,
    unit: str | None = None,
    title: str = "Segmentation report",
    overwrite: bool = False,
) -> Path:
    """Write a quality report on a run, as one HTML file that works offline.

    It opens with a verdict for each automatic check. Then come the counts, the distributions over cells, the tissue
    with outlines, what :func:`~boms.tl.decontaminate` and :func:`~boms.tl.measure` found, a comparison with the
    vendor's cells, the genes that are most often left outside cells, and the parameters.

    Parameters
    ----------
    sdata
        The result of :func:`~boms.tl.segment`.
    path
        The file to write. It appears whole or not at all.
    key
        The run's ``key_added``; by default the only run, else ``"boms"``.
    reference
        A segmentation to compare with, in any form that :func:`~boms.tl.compare` takes, or None. ``"auto"`` takes the
        first that exists of ``cell_id``, ``cell_ID``, ``cell_boundaries`` and ``cell_labels``.
    n_fields
        Fields of view. They range from sparse to crowded tissue.
    image, channel, unit
        As in :func:`cells`.
    title
        The page's heading.
    overwrite
        Whether to replace an existing file.

    Returns
    -------
    pathlib.Path
        The file.

    Examples
    --------
    >>> boms.tl.segment(sdata)
    >>> boms.pl.report(sdata, "report.html")
    """
    sdata, run = open_run(sdata, key, default="boms")
    refuse_existing(path, overwrite=overwrite)
    check(n_fields=(n_fields, integer(0)))
    table = sdata.tables[run.table]
    scores, note = scored(sdata, run, reference)
    return_freed_memory()
    keys = [run.key] if scores is None else [run.key, scores.attrs["reference"]]
    if reference == "auto" and scores is not None and "cell_boundaries" in sdata.shapes:
        keys[1] = "cell_boundaries"  # the vendor's own outlines are fairer than hulls of its ids
    confidence = [name for name in run.columns if name == run.keys.confidence]
    scene = Scene.read(sdata, keys, columns=confidence, masked=True, thinned=True)
    n_molecules, in_cells = int(scene.totals.of_genes.sum()), _in_cells(scene, run, table)

    with style.context("default"):
        tissues = [
            tissue_section(*each, keys, image, channel, unit)
            for each in samples_with_fields(scene, run, keys, table, n_fields)
        ]
        content = {
            "title": title,
            "key": run.key,
            "version": table.uns[UNS]["version"],
            "findings": findings(table, n_molecules),
            "is_part": _is_part(table, n_molecules, in_cells),
            "cleaning": cleaning_section(table, scene, run),
            "stains": stains_section(table),
            "counts": summarise(run, table.obs, n_molecules, in_cells)
            | {"Genes detected": f"{np.count_nonzero(scene.totals.of_genes):,}"},
            "distributions": distributions(scene, table.obs, confidence, unit),
            "tissues": tissues,
            "n_samples": len(run.shapes),
            "note": note,
            "comparison": None if scores is None else comparison_section(scores),
            "genes": loose_genes(scene, run),
            "params": {name: _shown(value) for name, value in run.params.items()},
        }
    write_page("run.html", content, path, overwrite=overwrite)
    return Path(path).expanduser()


def _in_cells(scene: Scene, run: Run, table: AnnData) -> int:
    """The molecules in the table's cells. Either may have been cropped or filtered since the run."""
    ids = table.obs[INSTANCE].astype(str)
    if scene.ids[run.key].dtype == object:  # of joined tables, each with its sample's name
        samples = {part.shapes: name for name, part in run.samples.items()}
        ids = table.obs[REGION].astype(str).map(samples) + "_" + ids
    is_in_table = pd.Index(ids).unique().get_indexer(pd.Index(scene.ids[run.key]).astype(str)) >= 0
    return int(scene.totals.of_cells[run.key][1:][is_in_table].sum())


def _is_part(table: AnnData, n_molecules: int, in_cells: int) -> bool:
    """Whether the run had other molecules or cells when it was checked."""
    record = table.uns[UNS]
    if (assigned := record.get("checks", {}).get("assigned")) is None:
        return False
    return bool(n_molecules != record["n_molecules"] or in_cells != round(assigned["value"] * n_molecules))


def _shown(value: Any) -> str:
    if isinstance(value, str):
        return textwrap.shorten(value, 300) if value.startswith(("POLYGON", "MULTIPOLYGON")) else value
    if isinstance(value, list | np.ndarray):
        return ", ".join(map(str, value))
    return f"{value:.6g}" if isinstance(value, float) else str(value)
