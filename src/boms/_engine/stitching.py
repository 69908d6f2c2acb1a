"""From overlapping tiles to whole cells, each counted once.

A tile claims the cells whose centres lie in it or just outside, with all their molecules. Where two tiles claim a
molecule, the earlier has it. Only then are cells counted and outlined, so every output agrees with the final ids.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from boms._engine.blocks import Cloud
from boms._engine.prior import PriorWindow
from boms._engine.tiling import Tile
from boms._kernels.strips import LATTICE
from boms._method.counts import count_matrix
from boms._method.geometry.boxes import padded, within
from boms._method.geometry.frame import Frame
from boms._method.geometry.outlines import outlines
from boms._method.meanshift.modes import TALLEST_STRIP
from boms._method.model import Model
from boms._method.tile import Labels, Modes, TilePrior, label_tile
from boms._types import Bools, Floats, Ints, Objects

_CLAIM_MARGIN = 0.25  # in bandwidths; two tiles may differ this much on a centre without losing the cell


@dataclass(frozen=True)
class Claims:
    """A tile's molecules with the cells that it claims, numbered 1..n from top to bottom."""

    cloud: Cloud
    cell: Ints
    confidence: Floats | None
    in_core: Bools
    has_nucleus: Bools
    contested: Ints  # claimed rows that other tiles see too
    modes: Modes | None


@dataclass(frozen=True)
class TileCells:
    """A tile's final cells."""

    rows: Ints
    cell: Ints  # of each row, 1..n
    confidence: Floats | None
    free_rows: Ints  # the other rows in the tile's core
    free_confidence: Floats | None
    counts: sparse.csr_matrix
    n_controls: Ints
    centres: Floats
    has_nucleus: Bools
    mean_confidence: Floats | None
    polygons: Objects | None
    modes: Modes | None


def claim_cells(
    pieces: Sequence[Cloud], tile: Tile, model: Model, window: PriorWindow | None, keep_modes: bool
) -> Claims:
    """Segment a tile with its halo. `window` is the prior's share of it, or None."""
    cloud, settings = Cloud.join(pieces).with_depth(), model.settings
    bandwidth, step = settings.spatial_bandwidth, TALLEST_STRIP * settings.spatial_bandwidth
    x, y = model.origin + step * np.round((np.array(tile.core[:2]) - model.origin) / step)
    frame = Frame((x, y, 0.0), bandwidth, settings.z_scale or 1.0, LATTICE)
    prior = None
    if window is not None:
        asked = cloud.xy, cloud.nucleus
        prior = TilePrior(
            partial(window.evidence, *asked), partial(window.nuclei, *asked), partial(window.flows, *asked)
        )
    found = label_tile(frame.enter(cloud.x, cloud.y, cloud.z), cloud.gene, frame, model, prior)
    found = _one_label_per_row(found, cloud.row)

    x, y = _centres(cloud, found.cell, len(found.has_nucleus), model.n_genes)[:, :2].T
    own = np.flatnonzero(within(x, y, padded(tile.core, _CLAIM_MARGIN * bandwidth)))
    own = own[np.lexsort((x[own], y[own]))]
    cell = _renumber(found.cell, own, len(x))
    confidence = found.confidence
    if confidence is not None:  # a molecule of a cell that no tile claims becomes background, so its odds turn
        confidence = np.where((cell == 0) & (found.cell > 0), 1 - confidence, confidence)
    in_core = cloud.within(tile.core)
    contested = cloud.row[(cell > 0) & ~cloud.within(padded(tile.core, -model.halo))]
    modes = found.modes.of_rows(in_core, cloud.row) if keep_modes and found.modes is not None else None
    return Claims(cloud, cell, confidence, in_core, found.has_nucleus[own], contested, modes)


def _one_label_per_row(found: Labels, row: Ints) -> Labels:
    """The molecules of a row that stands for several lie next to each other. All get the label of the first."""
    is_first = np.r_[True, row[1:] != row[:-1]]
    if is_first.all():
        return found
    first = np.flatnonzero(is_first)[np.cumsum(is_first) - 1]
    return replace(
        found, cell=found.cell[first], confidence=None if found.confidence is None else found.confidence[first]
    )


def contested_rows(claims: Claims) -> Ints:
    return claims.contested


def settle_cells(claims: Claims, earlier: Sequence[Ints], model: Model) -> TileCells:
    """Give up what earlier tiles claim, then count and outline."""
    cloud, cell, n_claimed, settings = claims.cloud, claims.cell, len(claims.has_nucleus), model.settings
    is_gene = cloud.gene < model.n_genes
    before = after = np.bincount(cell * is_gene, minlength=n_claimed + 1)[1:]
    if earlier:
        taken = np.sort(np.concatenate(earlier))
        lost = claims.contested[
            np.searchsorted(taken, claims.contested, "right") > np.searchsorted(taken, claims.contested)
        ]
        cell = np.where(np.isin(cloud.row, lost), 0, cell) if len(lost) else cell
        after = np.bincount(cell * is_gene, minlength=n_claimed + 1)[1:]
    kept = np.flatnonzero((after >= settings.min_molecules) & (2 * after > before))
    cell, n_cells = _renumber(cell, kept, n_claimed), len(kept)

    assigned, free = np.flatnonzero(cell), np.flatnonzero(claims.in_core & (cell == 0))
    members, member_cell, gene_cell = cloud.take(assigned), cell[assigned], (cell * is_gene)[assigned]
    polygons = None
    if settings.outline_threshold is not None:
        polygons = outlines(members.xy, gene_cell, settings.spatial_bandwidth, settings.outline_threshold)
    confidence = free_confidence = mean_confidence = None
    if claims.confidence is not None:
        confidence = claims.confidence[assigned]
        free_confidence = np.where(claims.cell[free] > 0, 1 - claims.confidence[free], claims.confidence[free])
        mean_confidence = np.bincount(gene_cell, confidence, n_cells + 1)[1:] / after[kept]
    return TileCells(
        rows=members.row,
        cell=member_cell.astype(np.min_scalar_type(n_cells)),
        confidence=confidence,
        free_rows=cloud.row[free],
        free_confidence=free_confidence,
        counts=count_matrix(member_cell, np.r_[model.columns, [-1]].take(members.gene), n_cells, model.n_columns),
        n_controls=np.bincount(member_cell - gene_cell, minlength=n_cells + 1)[1:],
        centres=_centres(members, member_cell, n_cells, model.n_genes),
        has_nucleus=claims.has_nucleus[kept],
        mean_confidence=mean_confidence,
        polygons=polygons,
        modes=claims.modes,
    )


def _renumber(cell: Ints, kept: Ints, n_cells: int) -> Ints:
    number = np.zeros(n_cells + 1, np.int32)
    number[kept + 1] = np.arange(1, len(kept) + 1)
    return number.take(cell)


def _centres(cloud: Cloud, cell: Ints, n_cells: int, n_genes: int) -> Floats:
    """The mean position of each cell's gene molecules."""
    cell = np.multiply(cell, cloud.gene < n_genes, dtype=np.intp)
    sums = [np.bincount(cell, values, n_cells + 1)[1:] for values in (cloud.x, cloud.y, cloud.z) if values is not None]
    return np.column_stack(sums) / np.maximum(np.bincount(cell, minlength=n_cells + 1)[1:, None], 1)
