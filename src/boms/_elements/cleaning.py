"""What a decontamination starts from, and its results as parts of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from boms._elements.points.loaders import PartitionLoader, Selection, loaders_of
from boms._engine.blocks import Rows
from boms._engine.cleaning import Cleaned
from boms._engine.memory import return_freed_memory
from boms._engine.shelf import ShelvedMatrix
from boms._keys import CLEAN, CONTAMINATION
from boms._method.counts import matching
from boms._types import Floats, Ints
from boms._version import __version__

SLOTS = {
    f"{slot}[{key!r}]": (slot, key) for slot, key in [("layers", CLEAN), ("obs", CONTAMINATION), ("var", CONTAMINATION)]
}


@dataclass(frozen=True)
class _CellIds:
    columns: list[str]

    def __call__(self, frame: pd.DataFrame) -> Ints:
        return frame[self.columns[0]].to_numpy(np.uint32, na_value=0)


@dataclass(frozen=True)
class _Loader:
    """What a table counts is a gene, though an earlier version may have known fewer control probes."""

    loader: PartitionLoader
    genes: pd.Index

    def __call__(self) -> Rows:
        rows = self.loader()
        control = rows.control.copy()
        control[control] = ~pd.Index(rows.genes[control], object).isin(self.genes) if control.any() else False
        return replace(rows, control=control)


def cell_loaders(
    elements: Sequence[dd.DataFrame], column: str, params: Mapping[str, Any], genes: pd.Index
) -> list[list[_Loader]]:
    """For each element, loaders of the molecules that count under a run's `params`, with the cells 1..n of `column`."""
    names = ("feature_key", "count_key", "min_qv", "exclude", "mask_key", "sample_key", "counted_key")
    z_scale = 1.0 if all("z" in points.columns for points in elements) else None  # z helps in thin sections too
    selection = Selection(**{name: params.get(name) for name in names}, z_scale=z_scale)
    loaders = loaders_of(elements, selection, params.get("coordinate_system"), _CellIds([column]))
    return [[_Loader(loader, genes) for loader in own] for own in loaders]


def cleaned_slots(table: AnnData, name: str, codes: Ints, cleaned: Cleaned) -> dict[tuple[str, str], Any]:
    """The values of `SLOTS` for a table whose rows are the cells `codes`. It may have been filtered or reordered."""
    tally = cleaned.tally
    rows = matching(codes, tally.ids)
    held, left = (rows @ tally.of_cells).T
    if "n_molecules" in table.obs and (n_other := np.count_nonzero(held != table.obs["n_molecules"].to_numpy())):
        raise ValueError(
            f"The molecules of {n_other:,} cells are no longer those that {name!r} counted: the points were cropped, "
            "filtered or replaced since. Decontaminate before cropping, or segment these points again."
        )
    genes = matching(table.var_names, cleaned.panel)
    unknown = genes.sum(axis=1) == 0
    if table.X is not None and unknown.any() and sparse.csr_array(table.X)[:, unknown].count_nonzero():
        raise ValueError(
            f"The points have no genes named {list(table.var_names[unknown][:3])}, as {name!r} has. "
            "Decontaminate before renaming genes."
        )
    runs = (sparse.csr_matrix(part @ genes.T).sorted_indices() for part in tally.counts.left_products(rows))
    counts = ShelvedMatrix.join(list(map(ShelvedMatrix.of, runs)))
    return_freed_memory()
    of_gene, left_gene = (genes @ each for each in tally.of_genes.load())
    values = counts.load(), _share(left, held), _share(left_gene, of_gene)
    return dict(zip(SLOTS.values(), values, strict=True))


def summary(cleaned: Cleaned) -> dict[str, int | bool | str]:
    """What goes into `uns["boms"]["cleaning"]`."""
    model, moves = cleaned.cleaner.model, cleaned.tally.moves.tolist()
    return {
        "n_molecules": int(cleaned.tally.of_cells[:, 0].sum()),
        **dict(zip(("n_to_neighbours", "n_to_none", "n_taken_in"), moves, strict=True)),
        "n_types": 0 if model is None else len(model.types.totals),
        "used_z": cleaned.cleaner.z_scale is not None,
        "version": __version__,
    }


def _share(part: Ints, whole: Ints) -> Floats:
    return (part / np.maximum(whole, 1)).astype(np.float32)
