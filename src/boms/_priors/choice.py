"""Which element or column is the prior, and of what kind."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import dask.dataframe as dd
import numpy as np
from spatialdata import SpatialData
from spatialdata.models import SpatialElement

from boms._elements.points.columns import each_partition
from boms._elements.points.loaders import PartitionLoader, Selection, loaders_of
from boms._elements.rasters.reading import Raster
from boms._elements.runs.lookup import result_names
from boms._elements.transforms import matrix_between, shared_system, shared_systems
from boms._engine.blocks import RowLoader
from boms._engine.prior import Alternatives
from boms._log import logger
from boms._method.geometry.boxes import bounds_of
from boms._method.network.runtime import Network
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


@dataclass
class Offer:
    """The priors that a run may use, in the own frame of `points`. Each is made only when it is needed."""

    sdata: SpatialData
    points: dd.DataFrame
    channel: Channel = None
    membrane_channel: Channel = "auto"
    coordinate_system: str | None = None
    network: Network | None = None
    made: dict[str, Prior] = field(default_factory=dict)

    def candidates(self, prior: str | None) -> tuple[Prior | None, Alternatives]:
        """The first choice, None if there is to be no prior or "auto" finds none; and the others."""
        if prior is not None and not isinstance(prior, str):
            raise TypeError(
                f'`prior` must be the name of an element or points column, "auto" or None; got {type(prior).__name__}.'
            )
        if prior is None:
            _refuse_channels(self.channel, self.membrane_channel, "`prior` is None")
            return None, Alternatives()
        wants_image = self.channel is not None or self.membrane_channel not in (None, "auto")
        if prior != "auto":
            named = self._make(prior)
            beside = self._stain_names(True) if wants_image and prior not in self.sdata.images else []
            return named, Alternatives(stains=map(self._make, beside))

        # Asking for a channel is asking for an image.
        nuclei = [] if wants_image else self._placed(_nucleus_names(self.sdata, self.points))
        stains = self._stain_names(wants_image)
        candidates = map(self._make, names := [*nuclei, *stains])
        first = _first_with_data(candidates, self.points) if len(names) > 1 else next(candidates, None)
        if first is None:
            logger.info("Found no nuclei or nuclear stain; using transcripts alone. `prior` can name one.")
            return None, Alternatives()
        later = names[names.index(first.name) + 1 :]
        return first, Alternatives(
            (self._make(name) for name in later if name in nuclei),
            (self._make(name) for name in later if name in stains),
        )

    def with_loaders(
        self, prior: str | None, elements: Sequence[dd.DataFrame], selection: Selection
    ) -> tuple[list[list[PartitionLoader]], Prior | None, Alternatives]:
        """Each element's loaders, which also read a prior that is a column; and the `candidates`."""
        first, others = self.candidates(prior)

        def loaders_with(column: str) -> list[RowLoader]:
            return list(chain(*loaders_of(elements, selection, self.coordinate_system, self.made[column].column_ids)))

        loaders = loaders_of(elements, selection, self.coordinate_system, first.column_ids if first else None)
        return loaders, first, replace(others, loaders_with=loaders_with)

    def _placed(self, names: list[str]) -> list[str]:
        return [name for name in names if _is_placed(self.sdata, self.points, name, self.coordinate_system)]

    def _stain_names(self, is_wanted: bool) -> list[str]:
        names = stain_images(self.sdata, self.channel)
        if is_wanted and not names:
            offered = {name: channel_names(image) for name, image in self.sdata.images.items()}
            wanted = "a nuclear stain" if self.channel is None else f"the `channel` {self.channel!r}"
            raise ValueError(f"No image has {wanted}. The images and their channels are: {offered}.")
        if self.membrane_channel not in (None, "auto"):
            with_membrane = stain_images(self.sdata, self.membrane_channel)
            names = [name for name in names if name in with_membrane] or names
        return self._placed(names)

    def _make(self, name: str) -> Prior:
        self.made[name] = self._new(name)
        return self.made[name]

    def _new(self, name: str) -> Prior:
        sdata, points, channel, membrane = self.sdata, self.points, self.channel, self.membrane_channel
        element = _element(sdata, name)
        if element is None and name not in points.columns:
            raise ValueError(
                f"`prior`: nothing is named {name!r}. There are the images {list(sdata.images)}, the labels "
                f"{list(sdata.labels)}, the shapes {list(sdata.shapes)} and the points columns {list(points.columns)}."
            )
        if element is None:
            return ColumnPrior(name, points, interpret_column(points, name))

        system = shared_system([points, element], self.coordinate_system)
        matrix = matrix_between(element, points, system)
        if name in sdata.shapes:
            return ShapesPrior(name, element, matrix, system)
        if name in sdata.labels:
            return LabelsPrior(name, element, Raster(element, [0], matrix), system)
        if channel is None and membrane in (None, "auto") and may_be_flows(element):
            x_first = re.search(r"(?<![a-z])d?x$", str(channel_names(element)[0]), re.IGNORECASE)
            return FlowPrior(name, element, Raster(element, [1, 0] if x_first else [0, 1], matrix), system)
        return StainPrior(name, element, stain_channels(name, element, channel, membrane), matrix, system, self.network)


def find_prior(
    sdata: SpatialData,
    points: dd.DataFrame,
    prior: str | None,
    *,
    channel: Channel = None,
    membrane_channel: Channel = "auto",
    coordinate_system: str | None = None,
) -> Prior | None:
    """The first choice alone, as yet unchecked."""
    return Offer(sdata, points, channel, membrane_channel, coordinate_system).candidates(prior)[0]


def _refuse_channels(channel: Channel, membrane_channel: Channel, reason: str) -> None:
    for argument, value in (("channel", channel), ("membrane_channel", membrane_channel)):
        if value not in (None, "auto"):
            raise ValueError(f"`{argument}` chooses a channel of a stain image, but {reason}.")


def _element(sdata: SpatialData, name: str) -> SpatialElement | None:
    return next((kind[name] for kind in (sdata.images, sdata.labels, sdata.shapes) if name in kind), None)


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
