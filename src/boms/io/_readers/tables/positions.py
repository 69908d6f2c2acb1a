"""Choosing the slide's pair of coordinates, where a table also has a pair that starts again in each field of view."""

import dask.dataframe as dd
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from boms._elements.points.columns import some_rows
from boms._vendors import is_position_of_another_thing, position_pairs

_SAMPLE_SIZES = (2_000, 100_000)  # neighbours in the first outlast rounding; in the second, thousands of fields
_N_PROBES = 5_000


def _stretch(near: NDArray[np.float64], other: NDArray[np.float64]) -> NDArray[np.float64]:
    """For molecules that are neighbours in `near`: their distance in `other` over that in `near`."""
    distance, neighbour = (found[:, 0] for found in KDTree(near).query(near[:_N_PROBES], [3]))
    apart = distance > 0
    return np.hypot(*(other[:_N_PROBES] - other[neighbour])[apart].T) / distance[apart]


def _is_folded(local: NDArray[np.float64], slide: NDArray[np.float64]) -> bool:
    """Whether `local` is `slide` cut into pieces that are laid on top of each other.

    Neighbours on the slide then keep their distance, up to one scale, while local neighbours may be far apart on it.
    """
    there, back = _stretch(slide, local), _stretch(local, slide)
    if min(len(there), len(back)) < 10 or not (scale := np.median(there)):
        return False
    is_rigid = np.mean((there > scale / 1.25) & (there < scale * 1.25)) > 0.5
    return bool(is_rigid and np.mean(back * scale > 3) > 1.5 * np.mean(there / scale > 3) + 0.005)


def slide_pair(points: dd.DataFrame) -> tuple[str, str] | None:
    """The columns of positions on the slide, if x and y turn out to stack fields of view."""
    numeric = [name for name, dtype in points.dtypes.items() if dtype.kind in "iuf"]
    for pair in position_pairs(numeric):
        if pair == ("x", "y") or is_position_of_another_thing(pair[0]):
            continue
        rows = some_rows(points, ["x", "y", *pair])
        chosen = np.random.default_rng(0).choice(len(rows), min(len(rows), _SAMPLE_SIZES[-1]), replace=False)
        both = rows.iloc[chosen].drop_duplicates().to_numpy(float, na_value=np.nan)
        both = both[np.isfinite(both).all(axis=1)]
        if len(both) >= 10 and any(_is_folded(both[:n, :2], both[:n, 2:]) for n in _SAMPLE_SIZES):
            return pair
    return None
