"""Molecules with their cells, a batch at a time, so that memory follows the cells and not the molecules."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from spatialdata import SpatialData

from boms._codes import Register
from boms._elements.lookup import sharing_elements
from boms._elements.points.columns import with_columns
from boms._elements.points.molecules import Molecules, molecule_batches
from boms._elements.points.repeats import Repeats
from boms._elements.runs.lookup import run_on
from boms._elements.segmentations import Labeller, grouping_columns
from boms._types import Bools, Column, Ints, Objects

HELD = 2**23  # molecules. Up to this many are read only once
_ONCE = "boms counted once"  # a column that no store can hold, and so none of the user's


@dataclass(frozen=True)
class Batch:
    """An entry for each molecule that counts. Genes and pieces have the same numbers in all batches."""

    gene: Ints
    pieces: dict[str, Ints]  # by segmentation


class Batches:
    """The molecules of some points, with the pieces of cells of the segmentations `keys` that they lie in.

    Which cell a piece is of, and the order of the genes, are known once all batches have been seen.
    """

    def __init__(
        self,
        sdata: SpatialData,
        keys: Sequence[str],
        points_keys: Sequence[str],
        field_key: str | None = None,
        **reading: Any,
    ) -> None:
        """`reading` are arguments of `molecule_batches`."""
        self.sdata, self.points_keys = sdata, list(points_keys)
        system = reading.get("coordinate_system")
        self.labellers = {key: Labeller(sdata, key, points_keys, system, field_key) for key in keys}
        columns = [*reading.get("columns", ()), *(name for each in self.labellers.values() for name in each.columns)]
        self._reading: dict[str, Any] = reading | {"columns": list(dict.fromkeys(columns))}
        self._source = sdata
        self._genes, self._controls = Register(), set[str]()
        self._held: list[Batch] | None = None
        self._is_read = False

    @classmethod
    def counted_as_in_runs(
        cls, sdata: SpatialData, keys: Sequence[str], points_keys: Sequence[str], field_key: str | None, **reading: Any
    ) -> Batches:
        """Rows count as in the first run among `keys`. Without one, what fields have imaged twice counts once."""
        if run := run_on(sdata, keys, points_keys):
            if reading.get("count_key", "auto") == "auto":
                reading["count_key"] = run.params.get("count_key", "auto")
            return cls(sdata, keys, points_keys, field_key, **reading, masks=[run.counted_key])
        batches = cls(sdata, keys, points_keys, field_key, **reading, masks=[_ONCE])
        if len(points_keys) > 1:
            batches._source = _with_repeats_marked(sdata, points_keys, reading)
        return batches

    def rows(self) -> Iterator[tuple[Molecules, Ints, dict[str, Ints]]]:
        """Every row as it was read, its gene's lasting number, and its piece in each segmentation."""
        for molecules in molecule_batches(self._source, self.points_keys, **self._reading):
            self._controls.update(molecules.genes[molecules.control])
            gene = self._genes.recoded(molecules.gene, molecules.genes)
            yield (
                molecules,
                gene,
                {key: each.pieces(molecules, not self._is_read) for key, each in self.labellers.items()},
            )
        self._is_read = True

    def __iter__(self) -> Iterator[Batch]:
        if self._held is not None:
            yield from self._held
            return
        held, n_molecules = [], 0
        for molecules, gene, pieces in self.rows():
            rows = molecules.counted_rows
            held.append(Batch(gene.take(rows), {key: own.take(rows) for key, own in pieces.items()}))
            yield held[-1]
            if (n_molecules := n_molecules + len(rows)) > HELD:
                held.clear()
        self._held = held if n_molecules <= HELD else None

    @property
    def n_genes(self) -> int:
        """So far."""
        return len(self._genes)

    @cached_property
    def genes(self) -> tuple[Objects, Ints, Bools]:
        """The sorted names; the place among them of each gene's number; and which of them are controls."""
        names, place = np.unique(self._genes.values.astype(object), return_inverse=True)
        return names, place.astype(np.int32), pd.Index(names).isin(list(self._controls))

    @property
    def counted_genes(self) -> tuple[Objects, Ints]:
        """The sorted names that are no controls, and the place among them of each gene's number, or -1."""
        names, place, control = self.genes
        return names[~control], np.where(control, -1, np.cumsum(~control) - 1).take(place)

    @cached_property
    def cells(self) -> Mapping[str, tuple[Ints, Column]]:
        """By segmentation: the cell of each piece, 0 for none, and the ids."""
        return {key: each.cells() for key, each in self.labellers.items()}


def _with_repeats_marked(sdata: SpatialData, points_keys: Sequence[str], reading: Mapping[str, Any]) -> SpatialData:
    """Elements that show different tissue are samples, and keep all they have."""
    samples = [name for name, kind in grouping_columns(sdata, points_keys).items() if kind != "field"][:1]
    batches = molecule_batches(sdata, points_keys, **reading, columns=samples)
    repeats = Repeats.among(batches, next(iter(samples), None), lambda batch: batch.valid, {})
    if repeats.unrelated or not repeats.n_twice:
        return sdata
    points = {key: with_columns(sdata.points[key], {_ONCE: once}) for key, once in repeats.counted.items()}
    return sharing_elements(sdata, points=points)
