"""What a reader recorded of the genes."""

from collections.abc import Iterable

import pandas as pd
from spatialdata import SpatialData

from boms._keys import GENE_IDS, UNS


def describe_genes(var: pd.DataFrame, sdata: SpatialData, points_keys: Iterable[str]) -> None:
    """Give `var` the column `gene_ids`, if the vendor's folder had Ensembl ids. A gene without one keeps its name."""
    recorded = sdata.attrs.get(UNS, {}).get(GENE_IDS, {})
    ids = {gene: gene_id for key in points_keys for gene, gene_id in recorded.get(key, {}).items()}
    if var.index.isin(list(ids)).any():
        var[GENE_IDS] = [ids.get(gene, gene) for gene in var.index]
