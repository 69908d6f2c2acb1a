"""The molecules of a picture, taken from batches. Of very many a share is kept, and the totals of all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from boms._elements.batches import Batches
from boms._elements.points.columns import concatenate
from boms._method.counts import added
from boms._types import Floats, Ints

_FEWER = 4  # once molecules must be left out, this many times fewer still fill a picture


@dataclass(frozen=True)
class Totals:
    """Numbers of molecules that count. All but the first are by segmentation."""

    of_genes: Ints
    of_genes_in_pieces: Mapping[str, Ints]  # for a run, those are the ones in cells
    of_cells: Mapping[str, Ints]  # the first is of no cell


class Gathered(NamedTuple):
    """An entry for each molecule that is kept."""

    xy: Floats
    gene: Ints
    columns: dict[str, pd.Series]
    cells: dict[str, Ints]
    totals: Totals
    share: float  # that is kept
    n_rows: int  # that were read


class _Kept(NamedTuple):
    xy: Floats
    gene: Ints
    columns: pd.DataFrame
    pieces: dict[str, Ints]

    def take(self, rows: Ints) -> _Kept:
        pieces = {key: own[rows] for key, own in self.pieces.items()}
        return _Kept(
            self.xy[rows], self.gene[rows], self.columns.iloc[rows] if self.columns.shape[1] else self.columns, pieces
        )


def gather(batches: Batches, columns: Sequence[str], most: float) -> Gathered:
    """Of more than `most` molecules, a random share is kept."""
    kept: list[_Kept] = []
    share, n_rows, rng, of_genes = 1.0, 0, np.random.default_rng(0), np.zeros(0, np.int64)
    in_pieces, of_pieces = ({key: of_genes.copy() for key in batches.labellers} for _ in range(2))

    def some(part: _Kept, chance: float) -> _Kept:
        return part if chance == 1 else part.take(np.flatnonzero(rng.random(len(part.gene), np.float32) < chance))

    for molecules, gene, pieces in batches.rows():
        part, n_rows = _Kept(molecules.xy, gene, molecules.columns[list(columns)], pieces), n_rows + len(gene)
        if molecules.count is not None or not molecules.counted.all():
            part = part.take(molecules.counted_rows)
        of_genes = added(of_genes, np.bincount(part.gene, minlength=batches.n_genes))
        for key, piece in part.pieces.items():
            in_pieces[key] = added(in_pieces[key], np.bincount(part.gene[piece > 0], minlength=batches.n_genes))
            of_pieces[key] = added(of_pieces[key], np.bincount(piece, minlength=1))
        kept.append(some(part, share))
        while sum(len(each.gene) for each in kept) > (most if share == 1 else most / _FEWER):
            share, kept = share / 2, [some(each, 0.5) for each in kept]

    place, cells, of_cells = batches.genes[1], {}, {}
    for key, (cell, ids) in batches.cells.items():
        cells[key] = cell.take(np.concatenate([each.pieces.pop(key) for each in kept]))
        of_cells[key] = np.bincount(cell[: len(of_pieces[key])], of_pieces[key], len(ids) + 1).astype(np.int64)
    by_name = np.argsort(place)
    totals = Totals(of_genes[by_name], {key: own[by_name] for key, own in in_pieces.items()}, of_cells)
    xy, gene = np.concatenate([each.xy for each in kept]), place.take(np.concatenate([each.gene for each in kept]))
    return Gathered(xy, gene, dict(concatenate([each.columns for each in kept]).items()), cells, totals, share, n_rows)
