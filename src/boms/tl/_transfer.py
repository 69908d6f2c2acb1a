"""Cell types from an annotated reference."""

from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from spatialdata import SpatialData

from boms._checks import check, integer, one_of
from boms._elements.tables import (
    FILTERED,
    are_counts,
    check_new_column,
    find_table,
    read_counts,
    read_groups,
    read_matrix,
    shared_genes,
    spread_groups,
)
from boms._log import logger
from boms._optional import require
from boms.tl import _recipe

_LARGEST_LOGARITHM = 20  # log1p of counts per million stays below 14


def transfer_labels(
    data: SpatialData | AnnData,
    reference: AnnData,
    label_key: str = "cell_type",
    *,
    table_key: str | None = None,
    layer: str | None = None,
    reference_layer: str | None = None,
    gene_symbols: str | None = None,
    min_counts: int = _recipe.MIN_COUNTS,
    n_pcs: int = _recipe.N_PCS,
    n_neighbors: int = _recipe.N_NEIGHBORS,
    method: Literal["exact", "ingest"] = "exact",
    key_added: str | None = None,
    random_state: int = 0,
    copy: bool = False,
) -> AnnData | None:
    """Give each cell the commonest label among its nearest cells in an annotated reference.

    Both are cut to the genes that they share and normalised alike, on copies. Then, as in :func:`scanpy.tl.ingest`, the
    cells are projected on the reference's principal components, where their neighbours vote. Every cell gets one of the
    reference's labels, even if its own type is not there.

    Parameters
    ----------
    data
        A SpatialData, or a table of raw counts.
    reference
        Annotated cells: single-cell data or another segmentation's table, as counts or normalised, with or without
        log1p. If its ``X`` is scaled, ``raw`` is used. It is not changed.
    label_key
        The column of ``reference.obs`` to transfer. Cells without a label are left out.
    table_key
        Which table of a SpatialData; by default that of its only boms run, else its only table.
    layer, reference_layer
        Layers to use in place of ``X``, such as ``"clean"`` from :func:`~boms.tl.decontaminate`.
    gene_symbols
        The column of ``reference.var`` with the genes' names, if ``var_names`` holds other ids. Letter case may differ.
    min_counts
        Cells with fewer molecules of the shared genes get no label.
    n_pcs, n_neighbors
        The most principal components, and the number of reference cells that vote.
    method
        How the neighbours are found: ``"exact"`` by cosine distance, or by :func:`scanpy.tl.ingest` as in the paper.
        Its approximate search can miss whole types when they are well separated.
    key_added
        The column of ``obs`` for the labels; by default `label_key`.
    random_state
        Seed of every step.
    copy
        Whether to return an annotated copy of the table and leave `data` alone.

    Returns
    -------
    anndata.AnnData or None
        The copy, with ``copy=True``. Sets ``obs[key_added]``: the labels, and ``"filtered"`` below `min_counts`.

    References
    ----------
    Kamboj, Park, Stegle and Hamprecht (2025). From spots to cells: Cell segmentation in spatial transcriptomics with
    BOMS. PLOS ONE. https://doi.org/10.1371/journal.pone.0311458

    Examples
    --------
    >>> sdata = boms.datasets.tissue()
    >>> boms.tl.segment(sdata)
    >>> boms.tl.transfer_labels(sdata, boms.datasets.reference(), "cell_type")
    >>> sdata["boms_table"].obs["cell_type"].value_counts()
    """
    if not isinstance(reference, AnnData):
        raise TypeError(f"`reference` must be an AnnData, got {type(reference).__name__}.")
    check(
        method=(method, one_of("exact", "ingest")),
        min_counts=(min_counts, integer(0)),
        n_pcs=(n_pcs, integer(1)),
        n_neighbors=(n_neighbors, integer(1)),
    )
    table = find_table(data, table_key)
    labels = read_groups(reference, label_key, "The reference", "Name its annotation with `label_key`.")
    key_added = label_key if key_added is None else key_added
    check_new_column(table, key_added)
    known, known_genes = _reference_expression(reference, reference_layer, gene_symbols)
    in_table, in_reference = shared_genes([table.var_names, known_genes])
    counts, known, genes = read_counts(table, layer)[:, in_table], known[:, in_reference], table.var_names[in_table]
    if len(genes) < 2:
        raise ValueError(f"The table and the reference share only the gene {genes[0]!r}; at least two are needed.")
    logger.info("The reference has %d of the table's %d genes.", len(genes), table.n_vars)

    totals = _recipe.totals(counts)
    kept, usable = totals >= max(min_counts, 1), ~labels.isna() & (_recipe.totals(known) > 0)
    if not kept.any():
        raise ValueError(f"No cell has {min_counts} molecules of the {len(genes)} shared genes. Lower `min_counts`.")
    if not usable.any():
        raise ValueError(f"No cell of the reference has both a label in {label_key!r} and one of the shared genes.")

    depth = float(np.median(totals[kept]))
    fitted = _recipe.log_normalised(known[usable], genes, depth)
    fitted.obs["label"] = labels[usable].remove_unused_categories()
    _recipe.fit_pca(fitted, None, n_pcs, random_state)
    query = _recipe.log_normalised(counts[kept], genes, depth)
    # About the reference's mean, for both methods: the query's own would skew a sample of few types.
    query.obsm["X_pca"] = _recipe.project(query.X, fitted)
    voters = min(n_neighbors, fitted.n_obs - 1)
    found = _vote(query, fitted, voters) if method == "exact" else _ingest(query, fitted, voters, random_state)

    table = table.copy() if copy else table
    table.obs[key_added] = spread_groups(found.remove_unused_categories(), kept)
    table.uns.pop(f"{key_added}_colors", None)
    logger.info("Labelled %d cells; %d more are %r.", kept.sum(), (~kept).sum(), FILTERED)
    return table if copy else None


def _vote(query: AnnData, fitted: AnnData, n_neighbors: int) -> pd.Categorical:
    labels = fitted.obs["label"].array
    # By angle: shallow cells project short of the reference's, and by distance would all join the most central type.
    # Distances between unit vectors rank as angles do, and scikit-learn finds them several times faster.
    normalize = require("sklearn.preprocessing", extra="analysis").normalize
    known, asked = (normalize(each.obsm["X_pca"]) for each in (fitted, query))
    classifier = require("sklearn.neighbors", extra="analysis").KNeighborsClassifier(n_neighbors, algorithm="brute")
    codes = classifier.fit(known, labels.codes).predict(asked)
    return pd.Categorical.from_codes(codes, labels.categories)


def _ingest(query: AnnData, fitted: AnnData, n_neighbors: int, random_state: int) -> pd.Categorical:
    scanpy = _recipe.scanpy()
    _recipe.link_neighbors(fitted, max(n_neighbors, 2), random_state)
    scanpy.tl.ingest(query, fitted, obs="label", embedding_method=(), k=n_neighbors, random_state=random_state)
    return query.obs["label"].array


def _reference_expression(
    reference: AnnData, layer: str | None, gene_symbols: str | None
) -> tuple[sparse.csr_matrix, pd.Index]:
    """The reference's expression on a linear scale, and its genes' names."""
    matrix, var = read_matrix(reference, layer), reference.var
    if matrix.min() < 0 and layer is None and reference.raw is not None:
        logger.info("The reference's X is scaled; using its `raw`.")
        matrix, var = read_matrix(reference.raw.to_adata(), None), reference.raw.var
    if matrix.min() < 0:
        raise ValueError("The reference holds scaled values, some negative. Name its counts with `reference_layer`.")
    if not are_counts(matrix) and matrix.max() < _LARGEST_LOGARITHM:
        logger.info("The reference holds logarithms; undoing log1p.")
        matrix = (matrix * np.log(reference.uns.get("log1p", {}).get("base") or np.e)).expm1()
    if gene_symbols is not None and gene_symbols not in var:
        raise ValueError(f"`gene_symbols`: the reference has no column {gene_symbols!r} in `var`: {list(var.columns)}.")
    return matrix, pd.Index(var.index if gene_symbols is None else var[gene_symbols]).astype(str)
