"""The samples' tables as one file. Only one sample's counts are in memory at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.io import read_elem, sparse_dataset, write_elem
from scipy import sparse
from spatialdata import sanitize_name

from boms._elements.runs.record import recorded_slots, table_slots
from boms._keys import GENE_IDS, INSTANCE, REGION, SOURCE_ID, UNS
from boms._log import logger
from boms._types import Floats
from boms.io._store.journal import open_group

SAMPLE = "sample"


@dataclass(frozen=True)
class Part:
    """A finished sample."""

    name: str
    store: Path
    table: str
    cells: AnnData  # what boms wrote into the table, but for the counts
    layers: list[str]

    @classmethod
    def of(cls, name: str, store: Path, key: str, table: AnnData) -> Part:
        recorded = recorded_slots(table)
        slots = [place for slot, place in table_slots(table).items() if slot in recorded]
        obs, obsm, layers = ([key for slot, key in slots if slot == kind] for kind in ("obs", "obsm", "layers"))
        own = AnnData(
            obs=table.obs[obs].copy(),
            var=table.var.filter([GENE_IDS]),
            obsm={each: table.obsm[each] for each in obsm},
            uns={UNS: table.uns[UNS]},
        )
        return cls(name, store, key, own, layers)

    def counts(self, layer: str | None, genes: pd.Index) -> sparse.csr_matrix:
        """`X` or a layer, with a column for each of `genes`. A layer that the sample lacks is empty."""
        shape = self.cells.n_obs, len(genes)
        if layer is not None and layer not in self.layers:
            return sparse.csr_matrix(shape, dtype=np.int32)
        group = open_group(self.store, f"tables/{self.table}")
        own = sparse.csr_matrix(read_elem(group["X" if layer is None else f"layers/{layer}"]))
        columns = genes.get_indexer(self.cells.var_names).astype(np.int32)[own.indices]
        return sparse.csr_matrix((own.data, columns, own.indptr), shape).sorted_indices()


def write_joined(parts: list[Part], annotations: pd.DataFrame, record: Mapping[str, object], path: Path) -> None:
    obs, var = _obs(parts, annotations), _var(parts)
    keys = dict.fromkeys(key for part in parts for key in part.cells.obsm)
    obsm = {key: _stacked(parts, key, obs.index) for key in keys}
    AnnData(obs=obs, var=var, obsm=obsm, uns={UNS: dict(record)}).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        for layer in [None, *dict.fromkeys(layer for part in parts for layer in part.layers)]:
            group, key = (file, "X") if layer is None else (file.require_group("layers"), layer)
            first, *others = parts
            write_elem(group, key, first.counts(layer, var.index), dataset_kwargs={"indptr_dtype": np.int64})
            for part in others:
                sparse_dataset(group[key]).append(part.counts(layer, var.index))


def _obs(parts: list[Part], annotations: pd.DataFrame) -> pd.DataFrame:
    frames = []
    for part in parts:
        obs, params = part.cells.obs.drop(columns=REGION), part.cells.uns[UNS]["params"]
        obs = obs.rename(columns={name: "subsample" for name in obs if name.lower() == SAMPLE})
        if microns := params.get("microns_per_unit"):
            obs["area_um2"] = obs["area"] * microns**2
        if SOURCE_ID in obs:  # as text, since long ids of different types would meet as floats
            obs[SOURCE_ID] = obs[SOURCE_ID].astype(object).map(str, na_action="ignore")
        frames.append(obs.set_axis(pd.Index([f"{part.name}_{cell}" for cell in obs[INSTANCE]], dtype=object)))
    obs = pd.concat(frames)
    for name in obs.select_dtypes(exclude=["number", "bool"]):
        obs[name] = _categorical(obs[name].map(str, na_action="ignore"))
    names = pd.Index([part.name for part in parts], dtype=object)
    codes = np.repeat(np.arange(len(parts)), [part.cells.n_obs for part in parts])
    obs.insert(0, SAMPLE, pd.Categorical.from_codes(codes, names))
    for column, values in annotations.loc[names].items():
        name = column if "/" not in column and column not in (".", "_index") else sanitize_name(column, True).strip(".")
        while not name or name in obs:
            name = f"{SAMPLE}_{name}"
        if name != column:
            logger.info("The sheet's column %r is %r in the table.", column, name)
        obs[name] = values.array.take(codes)
    return obs.set_axis(obs.index.astype(object))


def _categorical(values: pd.Series) -> pd.Categorical:
    """Its names are objects, as pandas 3's strings get an encoding that older readers lack."""
    codes, names = pd.factorize(values)
    return pd.Categorical.from_codes(codes, pd.Index(list(names), dtype=object))


def _var(parts: list[Part]) -> pd.DataFrame:
    genes = pd.concat([part.cells.var.astype(object) for part in parts]).groupby(level=0)
    var = genes.first()
    for name in var:
        var[name] = _categorical(var[name].fillna(var.index.to_series()))  # a gene without an id keeps its name
    var["n_samples"] = genes.size()
    if n_partial := int((var["n_samples"] < len(parts)).sum()):
        logger.warning(
            f"{n_partial:,} of {len(var):,} genes are not in every sample, and count 0 where they are absent. "
            'If the panels differ, keep those whose var["n_samples"] is the number of samples.'
        )
    return var.set_axis(var.index.astype(object))


def _stacked(parts: list[Part], key: str, index: pd.Index) -> pd.DataFrame | Floats:
    """NaN for the samples and columns that lack it."""
    values = [part.cells.obsm.get(key) for part in parts]
    frames = [pd.DataFrame(own, part.cells.obs_names) for part, own in zip(parts, values, strict=True)]
    joined = pd.concat(frames).set_axis(index)
    return joined if any(isinstance(own, pd.DataFrame) for own in values) else joined.to_numpy()
