"""Fields of view whose coordinates each start again, so that they lie on top of each other."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from boms._elements.points.columns import some_rows
from boms._vendors import FIELD_COLUMNS, plain

_N_FIELDS = 50
_PER_FIELD = 100  # few enough that a molecule's nearest neighbour is seldom of its own cell


def _are_stacked(rows: pd.DataFrame, field: str) -> bool:
    """Whether a molecule's nearest neighbour is of another field over half as often as if all were mixed."""
    rows = rows[np.isfinite(rows[["x", "y"]].to_numpy(float, na_value=np.nan)).all(axis=1)]
    groups = [members for members in rows.groupby(field, observed=True).indices.values() if len(members) >= _PER_FIELD]
    groups = sorted(groups, key=len)[-_N_FIELDS:]
    if len(groups) < 2:
        return False
    rng = np.random.default_rng(0)
    xy = rows[["x", "y"]].iloc[np.concatenate([rng.choice(g, _PER_FIELD, replace=False) for g in groups])]
    owner = np.repeat(np.arange(len(groups)), _PER_FIELD)
    neighbour = KDTree(xy).query(xy, [2])[1][:, 0]
    return bool(np.mean(owner[neighbour] != owner) > 0.5 * (1 - 1 / len(groups)))


def refuse_stacked_fields(points: dd.DataFrame) -> None:
    """Cells found among stacked fields would mix molecules that are far apart on the slide."""
    for field in (name for name in points.columns if plain(str(name)) in FIELD_COLUMNS):
        if _are_stacked(some_rows(points, ["x", "y", field]), field):
            raise ValueError(
                f"The fields of view in the column {field!r} lie on top of each other, as if x and y started again "
                f'in each. Use the positions on the slide, or segment each field by itself with sample_key="{field}".'
            )
