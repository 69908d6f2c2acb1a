"""Several segmentations of the same molecules, side by side."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import sparse
from spatialdata import SpatialData

from boms._checks import check, number
from boms._elements.batches import Batches
from boms._elements.points.molecules import Exclude
from boms._elements.runs.views import with_records
from boms._elements.segmentations import label_column, segmented_points
from boms._log import logger
from boms._method import agreement
from boms._method.counts import Crosstab, added

_SMALLEST_MATCHED_CELL = 10
_WAYS = ("as_source", "as_target")


def compare(
    sdata: SpatialData,
    keys: Sequence[str],
    *,
    reference: str | None = None,
    b1: int = 30,
    b2: int = 30,
    points_key: str | Sequence[str] | None = None,
    feature_key: str | None = None,
    count_key: str | None = "auto",
    min_qv: float | None = 20,
    exclude: Exclude = "controls",
    coordinate_system: str | None = None,
    field_key: str | None = None,
) -> pd.DataFrame:
    """Score segmentations against one of them, as in Table 2 of the paper.

    Parameters
    ----------
    sdata
        The molecules and their segmentations. It is not changed.
    keys
        The segmentations. Each is a points column of cell ids, a shapes element, a labels element or the `key_added` of
        :func:`~boms.tl.segment`.
    reference
        The segmentation that the others are scored against; by default the first of `keys`.
    b1, b2
        The smallest cell and the smallest part of one in :func:`boms.metrics.correlation`.
    points_key, feature_key, count_key, min_qv, exclude
        Which molecules count, as in :func:`~boms.tl.segment`. Control probes and poor calls are in no score. With
        ``count_key="auto"``, a run among `keys` decides.
    coordinate_system
        Where points and shapes or labels meet: by default the only one they share, else ``"global"``.
    field_key
        A points column, such as the sample, in each of whose values a label column's ids start again. Ids that repeat
        per ``fov``, per points element, per `sample_key` of a run or per a column such as ``sample`` or ``donor`` are
        recognised without it.

    Returns
    -------
    pandas.DataFrame
        One row per segmentation, indexed by its key:

        ``n_cells``, ``fraction_assigned``, ``median_molecules``
            Cells that hold a molecule, the share of molecules in a cell, and the median cell's molecules.
        ``nmi``, ``f1``
            :func:`boms.metrics.nmi` and :func:`boms.metrics.f1` against the reference.
        ``correlation_as_source``, ``correlation_as_target``
            The median of :func:`boms.metrics.correlation` from this segmentation to the reference, and back.
        ``n_pairs_as_source``, ``n_pairs_as_target``
            How many cells each median rests on. With none, as in the reference's own row, the median is NaN.

        ``attrs["reference"]`` names the reference, and ``attrs["correlations"][key]`` lists each cell's correlation
        under ``"as_source"`` and ``"as_target"``.

    References
    ----------
    Kamboj, Park, Stegle and Hamprecht (2025). From spots to cells: Cell segmentation in spatial transcriptomics with
    BOMS. PLOS ONE. https://doi.org/10.1371/journal.pone.0311458

    Examples
    --------
    >>> sdata = boms.datasets.tissue()
    >>> boms.tl.segment(sdata)
    >>> scores = boms.tl.compare(sdata, ["true_cells", "boms"])
    >>> scores[["n_cells", "fraction_assigned", "f1"]]
    """
    check(b1=(b1, number(0)), b2=(b2, number(0)))
    keys = [keys] if isinstance(keys, str) else list(keys)
    if not keys:
        raise ValueError("`keys` is empty. Name the segmentations to compare.")
    if reference is None:
        reference = keys[0]
    sdata = with_records(sdata, [reference, *keys])
    points_keys = segmented_points(sdata, [reference, *keys], points_key)
    for key in (reference, *keys):
        label_column(sdata, key, points_keys)
    keys = list(dict.fromkeys(keys if reference in keys else [reference, *keys]))

    batches = Batches.counted_as_in_runs(
        sdata,
        keys,
        points_keys,
        field_key,
        feature_key=feature_key,
        count_key=count_key,
        min_qv=min_qv,
        exclude=exclude,
        coordinate_system=coordinate_system,
    )
    tables, n_genes = _contingencies(batches, reference)
    others = {key: table for key, table in tables.items() if key != reference}
    correlations = _correlations(batches, reference, others, n_genes, b1, b2)
    unsplit: dict[str, list[float]] = {way: [] for way in _WAYS}
    rows = {key: _scores(key, table, correlations.get(key, unsplit)) for key, table in tables.items()}
    result = pd.DataFrame.from_dict(rows, orient="index").rename_axis("segmentation")
    result.attrs = {
        "reference": reference,
        "correlations": correlations,
    }
    return result


def _contingencies(batches: Batches, reference: str) -> tuple[dict[str, sparse.csr_matrix], int]:
    """Each segmentation's against the reference, and the number of genes that occur."""
    crosstabs, of_genes = {key: Crosstab() for key in batches.labellers}, np.zeros(0, np.int64)
    for batch in batches:
        of_genes = added(of_genes, np.bincount(batch.gene))
        for key, crosstab in crosstabs.items():
            crosstab.add(batch.pieces[reference], batch.pieces[key])
    if not of_genes.any():
        raise ValueError("No molecule is left to compare. Check `min_qv` and `exclude`.")
    standard, known = batches.cells[reference]
    tables = {
        key: crosstabs[key].take(standard, cell, (len(known) + 1, len(ids) + 1))
        for key, (cell, ids) in batches.cells.items()
    }
    for key in (reference, *tables):
        if not tables[key][:, 1:].nnz:
            raise ValueError(f"No molecule lies in a cell of {key!r}. If it is an element, check its transformation.")
        if not tables[key][1:, 1:].nnz:
            raise ValueError(f"No cell of {key!r} overlaps a cell of {reference!r}: they cover different molecules.")
    return tables, int(np.count_nonzero(of_genes))


def _correlations(
    batches: Batches, reference: str, tables: Mapping[str, sparse.csr_matrix], n_genes: int, b1: int, b2: int
) -> dict[str, dict[str, list[float]]]:
    """By segmentation and way. Which cells are split is known only now, so the molecules are gone through again."""
    splits = {
        (key, way): (agreement.Splits.of(own, b1, b2), pair, Crosstab())
        for key, table in tables.items()
        for way, own, pair in zip(_WAYS, (table.T.tocsr(), table), ((key, reference), (reference, key)), strict=True)
    }
    for batch in batches if any(each.n_parts for each, *_ in splits.values()) else ():
        cells = {key: cell.take(batch.pieces[key]) for key, (cell, _) in batches.cells.items()}
        for each, (source, target), counts in splits.values():
            rows, part = each.parts(cells[source], cells[target])
            counts.add(part, batch.gene.take(rows))
    found: dict[str, dict[str, list[float]]] = {key: {} for key in tables}
    for (key, way), (each, _, counts) in splits.items():
        found[key][way] = each.correlations(counts.whole((each.n_parts, batches.n_genes)), n_genes).tolist()
        if not found[key][way]:
            logger.warning(
                "No correlation_%s for %r: no cell is split into two parts of b2=%s molecules or more.", way, key, b2
            )
    return found


def _scores(key: str, table: sparse.csr_matrix, both_ways: Mapping[str, list[float]]) -> dict[str, float]:
    sizes = np.asarray(table.sum(axis=0, dtype=np.int64)).ravel()
    n_molecules, sizes = sizes.sum(), sizes[1:]
    sizes = sizes[sizes > 0]
    f1 = agreement.matched_f1(table, _SMALLEST_MATCHED_CELL, 0.5, complete=False)
    if f1 is None:
        logger.warning("No F1 for %r: no cell has %d molecules.", key, _SMALLEST_MATCHED_CELL)
    return {
        "n_cells": len(sizes),
        "fraction_assigned": sizes.sum() / n_molecules,
        "median_molecules": np.median(sizes),
        "nmi": agreement.normalised_mutual_information(table),
        "f1": np.nan if f1 is None else f1,
        **{f"correlation_{way}": np.median(values) if values else np.nan for way, values in both_ways.items()},
        **{f"n_pairs_{way}": len(values) for way, values in both_ways.items()},
    }
