"""What the molecules of each cell add up to."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from boms._engine.blocks import Cloud
from boms._engine.shelf import ShelvedColumn, ShelvedMatrix
from boms._method.counts import count_matrix
from boms._method.model import Model
from boms._method.nuclei.in_cells import CellNuclei
from boms._types import Column, Floats, Ints, Objects


@dataclass(frozen=True)
class Tallies:
    """A row for each of the cells 1..n."""

    counts: ShelvedMatrix
    nuclear: ShelvedMatrix  # the part of `counts` that lies in the cell's own nuclei
    n_molecules: Ints
    n_controls: Ints
    centres: Floats
    mean_confidence: Floats | None

    @classmethod
    def of(
        cls, cloud: Cloud, cell: Ints, n_cells: int, confidence: Floats | None, nuclei: CellNuclei, model: Model
    ) -> Tallies:
        column, gene_cell = np.r_[model.columns, [-1]].take(cloud.gene), cell * (cloud.gene < model.n_genes)
        inner = np.flatnonzero(nuclei.of_molecule)
        inner = inner[nuclei.cell.take(nuclei.of_molecule.take(inner) - 1) == cell.take(inner)]
        sizes, mean_confidence = np.bincount(gene_cell, minlength=n_cells + 1)[1:], None
        if confidence is not None:
            with np.errstate(invalid="ignore"):  # a cell that was given may be empty
                mean_confidence = np.bincount(gene_cell, confidence, n_cells + 1)[1:] / sizes
        return cls(
            counts=ShelvedMatrix.of(count_matrix(cell, column, n_cells, model.n_columns)),
            nuclear=ShelvedMatrix.of(count_matrix(cell.take(inner), column.take(inner), n_cells, model.n_columns)),
            n_molecules=sizes,
            n_controls=np.bincount(cell - gene_cell, minlength=n_cells + 1)[1:],
            centres=cell_centres(cloud, cell, n_cells, model.n_genes),
            mean_confidence=mean_confidence,
        )

    @classmethod
    def join(cls, parts: list[Tallies]) -> Tallies:
        means = [part.mean_confidence for part in parts if part.mean_confidence is not None]
        return cls(
            counts=ShelvedMatrix.join([part.counts for part in parts]),
            nuclear=ShelvedMatrix.join([part.nuclear for part in parts]),
            n_molecules=np.concatenate([part.n_molecules for part in parts]),
            n_controls=np.concatenate([part.n_controls for part in parts]),
            centres=np.concatenate([part.centres for part in parts]),
            mean_confidence=np.concatenate(means) if means else None,
        )


@dataclass(frozen=True)
class Cells:
    """All that is known of each of the cells 1..n."""

    sample: Objects
    tallies: Tallies
    polygons: Objects
    nuclei: CellNuclei  # in the order of their cells
    source_id: Column | None = None  # where cells were given: the ids of the first ones

    def __len__(self) -> int:
        return len(self.sample)


class Found(NamedTuple):
    """For every input row its cell, confidence and, if it was asked for, nucleus; and the cells."""

    cell: ShelvedColumn
    confidence: ShelvedColumn | None
    nucleus: ShelvedColumn | None
    cells: Cells


def cell_centres(cloud: Cloud, cell: Ints, n_cells: int, n_genes: int) -> Floats:
    """The mean position of each cell's gene molecules; NaN for a cell that has none."""
    cell = np.multiply(cell, cloud.gene < n_genes, dtype=np.intp)
    sums = [np.bincount(cell, values, n_cells + 1)[1:] for values in (cloud.x, cloud.y, cloud.z) if values is not None]
    with np.errstate(invalid="ignore"):
        return np.column_stack(sums) / np.bincount(cell, minlength=n_cells + 1)[1:, None]
