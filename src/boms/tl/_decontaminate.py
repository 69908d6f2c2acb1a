"""Giving molecules back to the cells that they came from."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from anndata import AnnData
from spatialdata import SpatialData

from boms._checks import NAME, check
from boms._codes import as_text
from boms._elements._upstream import put_unvalidated
from boms._elements.batches import Batches
from boms._elements.cleaning import SLOTS, cell_loaders, cleaned_slots, summary
from boms._elements.lookup import element_names, find_points, require_sdata
from boms._elements.points.columns import with_columns
from boms._elements.results import points_with_columns
from boms._elements.runs.checks import contamination_check
from boms._elements.runs.lookup import require_run
from boms._elements.runs.record import Run, amend_record, runs, table_slots
from boms._elements.runs.views import with_records
from boms._elements.segmentations import grouping_columns, label_column
from boms._elements.transforms import frames_of
from boms._engine.cleaning import FEWEST_CELLS, clean
from boms._engine.executor import active_executor
from boms._engine.parameters import Options
from boms._engine.shelf import Shelved, ShelvedColumn
from boms._keys import CLEANING, INSTANCE, UNS, ResultKeys
from boms._log import logger
from boms._types import Column, Ints
from boms.tl._aggregate import CellTally

_DEFAULTS = {"count_key": "auto", "min_qv": 20, "exclude": "controls"}


@dataclass(frozen=True)
class _Cells:
    """A segmentation to start from."""

    keys: ResultKeys
    name: str  # of the table
    table: AnnData
    codes: Ints  # of the table's rows
    points: dict[str, dd.DataFrame]  # with the codes in the column `keys.cell`
    params: Mapping[str, Any]  # which molecules count
    ids: Column | None = None  # what the codes stand for, unless for themselves


def decontaminate(
    sdata: SpatialData,
    key: str | None = None,
    *,
    points_key: str | Sequence[str] | None = None,
    overwrite: bool = False,
    n_jobs: int | None = None,
) -> None:
    """Give each molecule back to the cell that it most likely came from, or to none.

    Cells overlap in depth and molecules drift, so even a perfect outline holds some of the neighbours' RNA. This learns
    each cell type's pure profile and how far molecules spill from the tissue itself, with no reference or markers, and
    uses z if the points have it. The work runs on this machine's cores or on the active cluster. On any error or
    interrupt, `sdata` stays as it was.

    Parameters
    ----------
    sdata
        The molecules and their cells.
    key
        A run's ``key_added``; by default the only run, else ``"boms"``. Or any other segmentation, such as the
        vendor's: a points column, shapes or labels, which is first counted as by :func:`aggregate`.
    points_key
        For a segmentation that is no run: its points element or elements, if there are several.
    overwrite
        Replace a column or layer of these names that this function did not write.
    n_jobs
        Threads; all cores by default. The result does not depend on it.

    Returns
    -------
    Nothing. ``X``, the ids and the outlines stay as they are. With ``key="boms"``, and likewise with any other:

    ``sdata[points_key]["boms_clean"]``
        The cell that each molecule most likely came from, 0 for none. Control probes stay where they are. Where a
        vendor's ids are text or include 0, this is categorical text, and null means none.
    ``sdata["boms_table"].layers["clean"]``
        The counts by that column.
    ``sdata["boms_table"].obs["contamination"]``, ``.var["contamination"]``
        The share of each cell's and each gene's molecules in ``X`` that was taken away.
    ``sdata["boms_table"].uns["boms"]["cleaning"]``
        Of the ``n_molecules`` in cells, ``n_to_neighbours`` and ``n_to_none`` left; ``n_taken_in`` had no cell and
        got one. Also ``n_types`` and ``used_z``.

    Examples
    --------
    >>> boms.tl.segment(sdata)
    >>> boms.tl.decontaminate(sdata)
    >>> boms.tl.cluster(sdata, layer="clean")
    """
    started = time.perf_counter()
    require_sdata(sdata)
    check(key=(key, NAME.or_none))
    executor = active_executor(Options(n_jobs=n_jobs).n_jobs)
    if key is None or any(key in (run.key, run.keys.prefix, run.keys.cell) for run in runs(with_records(sdata, [key]))):
        cells = _of_run(sdata, require_run(sdata, key, default="boms"), points_key)
    else:
        cells = _of_others(sdata, key, find_points(sdata, points_key))
    _refuse_losses(sdata, cells, overwrite)

    loaders = cell_loaders(list(cells.points.values()), cells.keys.cell, cells.params, cells.table.var_names)
    cleaned = clean(executor, list(chain(*loaders)))
    slots, figures = cleaned_slots(cells.table, cells.name, cells.codes, cleaned), summary(cleaned)
    column = {cells.keys.clean: cleaned.cell if cells.ids is None else _as_ids(cleaned.cell, cells.ids)}
    n_partitions = {name: len(own) for name, own in zip(cells.points, loaders, strict=True)}
    points = points_with_columns(sdata, n_partitions, cleaned.lengths, column)

    if cells.name not in sdata.tables:
        sdata.tables[cells.name] = cells.table
    put_unvalidated(sdata, "points", points)
    for (slot, name), values in slots.items():
        getattr(cells.table, slot)[name] = values
    if cells.ids is None:
        amend_record(
            cells.table, slots=SLOTS, columns=column, checks=contamination_check(figures), **{CLEANING: figures}
        )
    else:
        cells.table.uns[UNS] = {CLEANING: figures}
    _report(figures, time.perf_counter() - started)


def _of_run(sdata: SpatialData, run: Run, points_key: str | Sequence[str] | None) -> _Cells:
    keys, table = run.keys, sdata.tables[run.table]
    if points_key is not None and find_points(sdata, points_key) != run.points:
        raise ValueError(f"The run {run.key!r} is of the points {run.points}. Leave `points_key` out.")
    for name in run.points:
        if name not in sdata.points or keys.cell not in sdata.points[name].columns:
            raise ValueError(f"The points {name!r} with the column {keys.cell!r} are no longer in `sdata`.")
    points = {name: sdata.points[name] for name in run.points}
    params = run.params | {"counted_key": run.counted_key}
    return _Cells(keys, run.table, table, table.obs[INSTANCE].to_numpy().astype(np.int64), points, params)


def _of_others(sdata: SpatialData, key: str, points_keys: list[str]) -> _Cells:
    keys = ResultKeys(key)
    label_column(sdata, key, points_keys)
    table = sdata.tables.get(keys.table)
    is_usable = table is not None and {INSTANCE, "n_molecules"} <= set(table.obs) and Run.of(table) is None
    if not is_usable and keys.table.lower() in map(str.lower, element_names(sdata)):
        raise ValueError(f"The counts of {key!r} would replace the element {keys.table!r}. Rename that first.")

    samples = (name for name, kind in grouping_columns(sdata, points_keys).items() if kind != "field" and name != key)
    params = _DEFAULTS | {"sample_key": next(samples, None), "counted_key": keys.counted}
    if len(set(frames_of([sdata.points[name] for name in points_keys]))) > 1 and params["sample_key"] is None:
        raise ValueError(f"The points {points_keys} share no coordinate system. Decontaminate each sample by itself.")

    batches, tally = Batches.counted_as_in_runs(sdata, [key], points_keys, None), CellTally()
    pieces, counted = ({name: list[Shelved]() for name in points_keys} for _ in range(2))
    for molecules, gene, found in batches.rows():
        if table is None:
            tally.add(molecules, gene, found[key])
        takes_part = molecules.counted | molecules.control.take(molecules.gene, mode="clip")
        for name, own in zip(molecules.points_keys, molecules.slices, strict=True):
            pieces[name].append(Shelved(found[key][own]))
            counted[name].append(Shelved(takes_part[own]))
    table, (cell, ids) = tally.table(batches, key, None) if table is None else table, batches.cells[key]
    rows = pd.Index(list(map(as_text, ids))).get_indexer(list(map(as_text, table.obs[INSTANCE]))) + 1
    points = {}
    for name in points_keys:
        codes = ShelvedColumn(pieces.pop(name), np.int32).looked_up(cell)
        columns = {keys.cell: codes, keys.counted: ShelvedColumn(counted.pop(name), bool)}
        points[name] = with_columns(sdata.points[name], columns)
    return _Cells(keys, keys.table, table, rows, points, params, ids)


def _refuse_losses(sdata: SpatialData, cells: _Cells, overwrite: bool) -> None:
    """Names that differ from ours only by letter case cannot be stored beside them."""
    is_ours = overwrite or CLEANING in cells.table.uns.get(UNS, {})
    places = [(cells.name, list(SLOTS), table_slots(cells.table))]
    places += [(name, [cells.keys.clean], sdata.points[name].columns) for name in cells.points]
    for element, wanted, present in places:
        for name in map(str, present):
            if name.lower() in map(str.lower, wanted) and not (is_ours and name in wanted):
                remedy = "Rename it" + ", or pass overwrite=True" * (name in wanted)
                raise ValueError(f"{element!r} already has {name}, which boms did not write. {remedy}.")


def _as_ids(codes: ShelvedColumn, ids: Column) -> ShelvedColumn:
    if ids.dtype.kind in "iu" and ids.all():
        return codes.looked_up(np.r_[np.zeros(1, ids.dtype), ids])
    places = codes.looked_up(np.arange(-1, len(ids), dtype=np.int32))
    return replace(places, categories=pd.CategoricalDtype(list(map(as_text, ids))))


def _report(figures: Mapping[str, Any], seconds: float) -> None:
    if not figures["n_types"]:
        logger.warning(f"No molecule was moved: it takes {FEWEST_CELLS} cells to learn their types from.")
        return
    neighbours, none = (figures[name] / figures["n_molecules"] for name in ("n_to_neighbours", "n_to_none"))
    logger.info(
        f"Of the molecules in cells, {neighbours:.1%} went to a neighbour and {none:.1%} to no cell; "
        f"{figures['n_taken_in']:,} others joined a cell ({seconds:.1f} s)."
    )
