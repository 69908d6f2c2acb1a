"""Trying parameters on a crop."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import shapely
from spatialdata import SpatialData
from tqdm import tqdm

from boms._checks import check, number
from boms._elements.batches import HELD
from boms._elements.lookup import find_points, sharing_elements
from boms._elements.points.columns import about_n_rows
from boms._elements.points.molecules import molecule_batches
from boms._elements.points.regions import as_box, cropped, typical_square
from boms._elements.results import points_with_columns
from boms._elements.runs.lookup import require_run
from boms._elements.segmentations import label_column
from boms._engine.parameters import Options
from boms._engine.shelf import ShelvedColumn
from boms._log import logger
from boms._method.network.centres import ALL_ALIKE
from boms.tl._compare import compare
from boms.tl._inputs import Inputs, options_of
from boms.tl._segment import segment, with_defaults

Values = float | Sequence[float] | None

SWEPT = ("spatial_bandwidth", "range_bandwidth", "n_neighbors")
_CROP = 100_000
_AUTOMATIC, _TRIAL = "sweep-automatic", "sweep-trial"
_READING = ("feature_key", "count_key", "min_qv", "exclude", "coordinate_system")
_NOT_PASSED_ON = ("key_added", "copy", "overwrite", "sample_key")


def sweep(
    sdata: SpatialData,
    *,
    spatial_bandwidth: Values = None,
    range_bandwidth: Values = None,
    n_neighbors: int | Sequence[int] | None = None,
    region: Sequence[float] | None = None,
    reference: str | None = None,
    b1: int = 30,
    b2: int = 30,
    points_key: str | Sequence[str] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Segment a crop with every combination of some parameters, and score each result.

    :func:`boms.pl.sweep` shows the results as a grid of pictures. Judge by those and by agreement with an independent
    segmentation: the correlation metric can be highest at a wrong bandwidth.

    Parameters
    ----------
    sdata
        The molecules. It is not changed.
    spatial_bandwidth, range_bandwidth, n_neighbors
        The values to try, or one value, or None for the one that :func:`~boms.tl.segment` chooses on the crop. If none
        is a list, the spatial bandwidth is tried at a half, once and twice its value, and the range bandwidth at 0.2,
        once and 1.8 times its value.
    region
        The crop, as ``(x_min, y_min, x_max, y_max)`` in the points' own units. By default a square of about 100,000
        molecules near the middle of the tissue.
    reference
        The segmentation to score against, in any form that :func:`~boms.tl.compare` takes. By default the cells that
        the automatic parameters give, so that the scores show only how much a change matters.
    b1, b2
        As in :func:`~boms.tl.compare`.
    points_key, **options
        Further arguments of :func:`~boms.tl.segment`. With ``prior=None, refine=False`` the parameters act as in the
        paper; nuclei and the network make up for much of a wrong value.

    Returns
    -------
    pandas.DataFrame
        A row for each combination: the three parameters, then the columns of :func:`~boms.tl.compare`. One that finds
        no cell has ``n_cells`` 0 and no scores, and a warning says why. ``attrs`` holds the ``"region"``, the
        ``"reference"``, and the outlines for :func:`boms.pl.sweep`.

    References
    ----------
    Kamboj, Park, Stegle and Hamprecht (2025). From spots to cells: Cell segmentation in spatial transcriptomics with
    BOMS. PLOS ONE. https://doi.org/10.1371/journal.pone.0311458

    Examples
    --------
    >>> scores = boms.tl.sweep(sdata, spatial_bandwidth=[3, 4.5, 6])
    >>> boms.pl.sweep(sdata, scores)
    """
    given: dict[str, Any] = dict(zip(SWEPT, (spatial_bandwidth, range_bandwidth, n_neighbors), strict=True))
    values = {name: _listed(name, value) for name, value in given.items() if value is not None}
    check(b1=(b1, number(0)), b2=(b2, number(0)))
    if refused := [name for name in _NOT_PASSED_ON if name in options]:
        raise ValueError(f"A sweep stores nothing and works on one sample, so it does not take {refused}.")
    points_keys = find_points(sdata, points_key)
    if reference is not None:
        label_column(sdata, reference, points_keys)
    reading = {name: options[name] for name in _READING if name in options}
    box = _usual_crop(sdata, points_keys, reading) if region is None else as_box(region)
    crop = cropped(sdata, points_keys, box, coordinate_system=options.get("coordinate_system"))

    segment(crop, points_keys, key_added=_AUTOMATIC, **options)
    automatic = require_run(crop, _AUTOMATIC).params
    values = {name: values.get(name, [automatic[name]]) for name in SWEPT}
    if all(np.ndim(value) == 0 for value in given.values()):
        [spatial], [alike] = values["spatial_bandwidth"], values["range_bandwidth"]
        values["spatial_bandwidth"] = [spatial * factor for factor in (0.5, 1, 2)]
        values["range_bandwidth"] = [
            alike * factor for factor in ((0.2, 1, 1.8) if alike < ALL_ALIKE else (0.05, 0.25, 1))
        ]
    standard = _AUTOMATIC if reference is None else reference
    compare(crop, [standard], points_key=points_keys, **reading)  # refuses a reference that has no cell here
    options |= {name: automatic[name] for name in ("prior", "channel", "membrane_channel", "min_molecules")}

    settings = [dict(zip(SWEPT, setting, strict=True)) for setting in product(*values.values())]
    trials: dict[str, _Trial] = {}
    is_quiet = not logger.isEnabledFor(logging.INFO)
    for index, setting in enumerate(tqdm(settings, desc="boms: sweep", delay=2, leave=False, disable=is_quiet)):
        with _tried(setting):
            arguments = with_defaults(options | setting | {"points_key": points_keys, "key_added": _TRIAL})
            trials[f"{_TRIAL}-{index}"] = _Trial.of(crop, arguments, setting)
    scores = _scores(crop, trials, standard, points_keys, {"b1": b1, "b2": b2, **reading})
    if not scores:
        raise ValueError("No combination of the parameters found a cell. The warnings above give the reasons.")
    nothing = {"n_cells": 0, "fraction_assigned": 0.0}
    result = pd.DataFrame([each | scores.get(f"{_TRIAL}-{index}", nothing) for index, each in enumerate(settings)])
    outlines = {setting_name(list(trials[name].setting.values())): trials[name].outlines for name in scores}
    result.attrs = {
        "region": [float(edge) for edge in box],
        "reference": reference,
        "points_key": points_keys,
        **{name: automatic[name] for name in ("feature_key", "coordinate_system")},
        "outlines": outlines,  # as text, which pandas copies at no cost and can save
    }
    return result


@dataclass(frozen=True)
class _Trial:
    """As much of a run as is scored and shown. Building its elements would take half as long again."""

    setting: dict[str, Any]
    cell: ShelvedColumn
    n_partitions: dict[str, int]
    lengths: list[int]
    outlines: str

    @classmethod
    def of(cls, crop: SpatialData, arguments: Mapping[str, Any], setting: dict[str, Any]) -> _Trial:
        inputs = Inputs.of(crop, arguments, options_of(arguments))
        found = inputs.segmented(arguments["cells"])
        outlines = shapely.to_wkb(shapely.geometrycollections(found.cells.polygons), hex=True)
        return cls(setting, found.cell, inputs.n_partitions, found.census.lengths, outlines)


def _scores(
    crop: SpatialData, trials: dict[str, _Trial], reference: str, points_keys: list[str], options: dict[str, Any]
) -> dict[str, dict[str, Any]]:
    """All trials in one reading of the molecules; one by one if any of them misses the reference."""

    def of(names: list[str]) -> dict[str, dict[str, Any]]:
        first = trials[names[0]]
        points = points_with_columns(crop, first.n_partitions, first.lengths, {n: trials[n].cell for n in names})
        view = sharing_elements(crop, points=points)
        # The automatic run among the keys says which molecules count.
        scores = compare(view, [_AUTOMATIC, *names], reference=reference, points_key=points_keys, **options)
        return scores.loc[names].to_dict("index")

    with suppress(ValueError), _quiet():
        return of(list(trials)) if trials else {}
    scores: dict[str, dict[str, Any]] = {}
    for name, trial in trials.items():
        with _tried(trial.setting):
            scores |= of([name])
    return scores


def setting_name(setting: Sequence[float]) -> str:
    """The key of a combination in `attrs["outlines"]`. It survives sorting and filtering the rows."""
    return " ".join(repr(float(value)) for value in setting)


def _listed(name: str, value: Any) -> list[Any]:
    values = [value] if np.ndim(value) == 0 else list(value)
    if not values or any(each is None for each in values):
        raise ValueError(f"`{name}` must be a number, a list of numbers or None, got {value!r}.")
    for each in values:
        Options(**{name: each})
    return list(dict.fromkeys(values))


def _usual_crop(sdata: SpatialData, points_keys: list[str], reading: dict[str, Any]) -> Any:
    step = sum(about_n_rows(sdata.points[key]) for key in points_keys) // HELD + 1
    batches = molecule_batches(sdata, points_keys, **reading)
    xy = np.concatenate([each.xy.take(each.counted_rows[::step], axis=0) for each in batches])
    if not len(xy):
        raise ValueError("No molecule is left to segment. Check `min_qv` and `exclude`.")
    return typical_square(xy, _CROP / step)


@contextmanager
def _tried(setting: dict[str, Any]) -> Iterator[None]:
    try:
        with _quiet():
            yield
    except ValueError as error:
        logger.warning("No result for %s: %s", setting, error)


@contextmanager
def _quiet() -> Iterator[None]:
    """Each trial would log several lines."""
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
