"""Finding a run among the results in a SpatialData."""

from collections.abc import Sequence
from typing import Any

from spatialdata import SpatialData

from boms._elements.lookup import require_sdata
from boms._elements.runs.record import Run, runs
from boms._keys import ResultKeys


def find_run(sdata: SpatialData, key: str) -> Run | None:
    """The run that `key` names, by its `key_added` or else by its column of ids."""
    found = runs(sdata)
    return ({ResultKeys(run.key).cell: run for run in found} | {run.key: run for run in found}).get(key)


def require_run(sdata: SpatialData, key: str | None, *, default: str | None = None) -> Run:
    """The run that `key` names. Without a key it is the only run, else the one named `default`."""
    require_sdata(sdata)
    found = runs(sdata)
    if not found:
        raise ValueError(
            "`sdata` holds no boms run, so there is no segmentation to export or show. Run `boms.tl.segment` first."
        )
    if key is None and len(found) == 1:
        return found[0]
    wanted, names = default if key is None else key, [run.key for run in found]
    if isinstance(wanted, str) and (run := find_run(sdata, wanted)):
        return run
    if key is None:
        raise ValueError(f"There are several segmentations: {names}. Choose one with `key`.")
    raise ValueError(f"`key`: no segmentation {key!r}. It must name one of the boms runs {names}.")


def first_run(sdata: SpatialData, keys: Sequence[str]) -> Run | None:
    """The first run that one of `keys` names."""
    return next(filter(None, (find_run(sdata, key) for key in keys)), None)


def params_of(sdata: SpatialData, keys: Sequence[str], points_keys: Sequence[str]) -> dict[str, Any]:
    """The parameters of the first run among `keys`, else of the first on these points; empty if there is none."""
    named = (find_run(sdata, key) for key in keys)
    return next((run.params for run in (*named, *runs(sdata)) if run and points_keys[0] in run.points), {})


def result_names(sdata: SpatialData) -> set[str]:
    """The elements and points columns that any run wrote."""
    return {name for run in runs(sdata) for name in (*run.elements, *run.columns)}
