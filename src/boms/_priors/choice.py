"""Which element or column is the prior, and of what kind."""

import re
from collections.abc import Iterator

import dask.dataframe as dd
import numpy as np
from spatialdata import SpatialData
from spatialdata.models import SpatialElement

from boms._elements.points.columns import each_partition
from boms._elements.rasters.reading import Raster
from boms._elements.runs.lookup import result_names
from boms._elements.transforms import matrix_between, shared_system, shared_systems
from boms._log import logger
from boms._method.geometry.boxes import bounds_of
from boms._priors.base import Prior
from boms._priors.channels import Channel, channel_names, may_be_flows, stain_channels, stain_images
from boms._priors.column import ColumnPrior, interpret_column, marks_any
from boms._priors.flows import FlowPrior
from boms._priors.labels import LabelsPrior
from boms._priors.shapes import ShapesPrior
from boms._priors.stain import StainPrior

_NUCLEI = re.compile(r"nucle(us|i|ar)|(?<![a-z])nucs?(?![a-z])", re.IGNORECASE)
_NOT_OUTLINES = re.compile(r"expan|dilat", re.IGNORECASE)
_NUCLEUS_COLUMN = re.compile(r"((overlaps|in|is)[_ ]?)?nucle(us|i|ar)([_ ]?(id|label)s?)?|cellcomp", re.IGNORECASE)


def find_prior(
    sdata: SpatialData,
    points: dd.DataFrame,
    prior: str | None,
    *,
    channel: Channel = None,
    membrane_channel: Channel = "auto",
    coordinate_system: str | None = None,
) -> Prior | None:
    """The prior in the own frame of `points`; None if there is to be none, or if "auto" finds none."""
    if prior is not None and not isinstance(prior, str):
        raise TypeError(
            f'`prior` must be the name of an element or points column, "auto" or None; got {type(prior).__name__}.'
        )
    if prior is None:
        _refuse_channels(channel, membrane_channel, "`prior` is None")
        return None
    if prior != "auto":
        return _named(sdata, points, prior, channel, membrane_channel, coordinate_system)

    # Asking for a channel is asking for an image.
    wants_image = channel is not None or membrane_channel not in (None, "auto")
    names = [*([] if wants_image else _nucleus_names(sdata, points)), *stain_images(sdata, channel)]
    if wants_image and not names:
        offered = {name: channel_names(image) for name, image in sdata.images.items()}
        wanted = "a nuclear stain" if channel is None else f"the `channel` {channel!r}"
        raise ValueError(f"No image has {wanted}. The images and their channels are: {offered}.")
    names = [name for name in names if _is_placed(sdata, points, name, coordinate_system)]
    candidates = (_named(sdata, points, name, channel, membrane_channel, coordinate_system) for name in names)
    chosen = _first_with_data(candidates, points) if len(names) > 1 else next(candidates, None)
    if chosen is None:
        logger.info("Found no nuclei or nuclear stain; using transcripts alone. `prior` can name one.")
    else:
        detail = "" if chosen.channel is None else f", channel {chosen.channel!r}"
        detail += "" if chosen.membrane_channel is None else f" with {chosen.membrane_channel!r}"
        logger.info("Using %r%s as the prior; prior=None uses transcripts alone.", chosen.name, detail)
    return chosen


def _refuse_channels(channel: Channel, membrane_channel: Channel, reason: str) -> None:
    for argument, value in (("channel", channel), ("membrane_channel", membrane_channel)):
        if value not in (None, "auto"):
            raise ValueError(f"`{argument}` chooses a channel of a stain image, but {reason}.")


def _element(sdata: SpatialData, name: str) -> SpatialElement | None:
    return next((kind[name] for kind in (sdata.images, sdata.labels, sdata.shapes) if name in kind), None)


def _named(
    sdata: SpatialData, points: dd.DataFrame, name: str, channel: Channel, membrane: Channel, system: str | None
) -> Prior:
    element = _element(sdata, name)
    if element is None and name not in points.columns:
        raise ValueError(
            f"`prior`: nothing is named {name!r}. There are the images {list(sdata.images)}, the labels "
            f"{list(sdata.labels)}, the shapes {list(sdata.shapes)} and the points columns {list(points.columns)}."
        )
    if name not in sdata.images:
        _refuse_channels(channel, membrane, f"the prior {name!r} is not an image")
    if element is None:
        return ColumnPrior(name, points, interpret_column(points, name))

    system = shared_system([points, element], system)
    matrix = matrix_between(element, points, system)
    if name in sdata.shapes:
        return ShapesPrior(name, element, matrix, system)
    if name in sdata.labels:
        return LabelsPrior(name, element, Raster(element, [0], matrix), system)

    channels = channel_names(element)
    if channel is None and membrane in (None, "auto") and may_be_flows(element):
        x_first = re.search(r"(?<![a-z])d?x$", str(channels[0]), re.IGNORECASE)
        return FlowPrior(name, element, Raster(element, [1, 0] if x_first else [0, 1], matrix), system)
    positions = stain_channels(name, element, channel, membrane)
    stain = StainPrior(name, element, Raster(element, positions, matrix), system)
    stain.channel = channels[positions[0]]
    stain.membrane_channel = channels[positions[1]] if len(positions) > 1 else None
    return stain


def _nucleus_names(sdata: SpatialData, points: dd.DataFrame) -> list[str]:
    """Outlines before masks, which are slower to read, and both before columns, which lack the nuclei's shapes."""
    own = result_names(sdata)
    elements = [name for kind in (sdata.shapes, sdata.labels) for name in sorted(kind)]
    columns = sorted((name for name in points.columns if _NUCLEUS_COLUMN.fullmatch(str(name))), key=_is_flag_name)
    names = [name for name in elements if _NUCLEI.search(name) and not _NOT_OUTLINES.search(name)] + columns
    return [name for name in names if name not in own]


def _is_flag_name(name: str) -> bool:
    return not name.lower().startswith("nucle")


def _is_placed(sdata: SpatialData, points: dd.DataFrame, name: str, system: str | None) -> bool:
    element = _element(sdata, name)
    if element is None:
        return True
    shared = shared_systems([points, element])
    placed = bool(shared) if system is None else system in shared
    if not placed:
        logger.info("Skipping %r, which is not in a coordinate system with the points.", name)
    return placed


def _first_with_data(candidates: Iterator[Prior], points: dd.DataFrame) -> Prior | None:
    """The first that has data among the points, else the very first: it may yet meet other points of the run."""
    first = None
    boxes = None
    for candidate in candidates:
        first = first or candidate
        if candidate.column_ids is not None:
            has_data = marks_any(points, candidate.column_ids)
        elif boxes is not None:
            has_data = any(map(candidate.overlaps, boxes))
        else:
            boxes = []
            for frame in each_partition(points, ["x", "y"]):
                xy = frame.to_numpy(float)
                if len(xy := xy[np.isfinite(xy).all(axis=1)]):
                    boxes.append(bounds_of(xy))
                    if candidate.overlaps(boxes[-1]):
                        return candidate
            has_data = False
        if has_data:
            return candidate
        logger.info("Skipping %r, which has no data where the molecules lie.", candidate.name)
    return first
