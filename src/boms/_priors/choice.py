"""Which element or column is the prior, and of what kind."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple, cast

import dask.dataframe as dd
import numpy as np
import shapely
from spatialdata import SpatialData
from spatialdata.models import SpatialElement

from boms._elements.pairing import element_names_of, without_foreign
from boms._elements.points.columns import each_partition
from boms._elements.points.loaders import PartitionLoader, Selection, loaders_of
from boms._elements.rasters.reading import Raster
from boms._elements.runs.lookup import result_names
from boms._elements.transforms import Frame, Placing, frames_of, shared_system, shared_systems
from boms._engine.blocks import Census, RowLoader
from boms._engine.prior import Alternatives, Mosaic, Offered, Owners, Share
from boms._log import logger
from boms._method.geometry.boxes import Box, bounds_of, enclose
from boms._method.network.runtime import Network
from boms._priors.base import Prior
from boms._priors.channels import Channel, channel_names, may_be_flows, stain_channels, stain_images
from boms._priors.column import ColumnPrior, interpret_column, marks_any
from boms._priors.flows import FlowPrior
from boms._priors.labels import LabelsPrior
from boms._priors.placing import box_of, by_place, overlap, owners_of, samples_of
from boms._priors.shapes import ShapesPrior
from boms._priors.stain import StainPrior

_NUCLEI = re.compile(r"nucle(us|i|ar)|(?<![a-z])nucs?(?![a-z])", re.IGNORECASE)
_NOT_OUTLINES = re.compile(r"expan|dilat", re.IGNORECASE)
_NUCLEUS_COLUMN = re.compile(r"((overlaps|in|is)[_ ]?)?nucle(us|i|ar)([_ ]?(id|label)s?)?|cellcomp", re.IGNORECASE)


PriorNames = str | Sequence[str] | None


class _Names(NamedTuple):
    """The elements and columns on offer, the likeliest first."""

    nuclei: tuple[str, ...]
    stains: tuple[str, ...]
    named: tuple[str, ...] = ()

    def among(self, kept: Collection[str]) -> _Names:
        return _Names(*(tuple(name for name in names if name in kept) for names in self))


@dataclass
class Offer:
    """The priors that a run on the points `keys` may use. Each is made only when it is needed."""

    sdata: SpatialData
    keys: Sequence[str]
    channel: Channel = None
    membrane_channel: Channel = "auto"
    coordinate_system: str | None = None
    network: Network | None = None
    made: dict[str, Prior] = field(default_factory=dict)

    def with_loaders(
        self, prior: PriorNames, selection: Selection
    ) -> tuple[list[list[PartitionLoader]], Offered | None, Alternatives]:
        """Each element's loaders, which also read a prior that is a column; the first choice; and the others."""
        elements, named = [self.sdata.points[key] for key in self.keys], self._checked(prior)
        first: Offered | None = None
        others = Alternatives()
        if prior is not None and selection.sample_key is None:
            first, others = self._candidates(self._names(named, self._frames[0]), self._frames[0])
        elif (
            prior is not None
        ):  # the samples are known once the molecules are loaded; a column is best loaded with them
            likeliest = (named or _nucleus_names(self.sdata, elements))[:1]
            first = next((self._make(n, self._frames[0]) for n in likeliest if _element(self.sdata, n) is None), None)

        def loaders_with(column: str) -> list[RowLoader]:
            return list(chain(*loaders_of(elements, selection, self.coordinate_system, self.made[column].column_ids)))

        ids = first.column_ids if isinstance(first, Prior) else None
        loaders = loaders_of(elements, selection, self.coordinate_system, ids)
        if prior is not None and selection.sample_key is not None:
            keys = [key for key, own in zip(self.keys, loaders, strict=True) for _ in own]
            others = replace(others, shares=partial(self._shares, named, keys))
        return loaders, first, replace(others, loaders_with=loaders_with)

    def first_choice(self, prior: PriorNames, box: Box | None = None) -> Prior | None:
        """As yet unchecked. Of several fields, that of the one that has the most of `box`."""
        named, frame = self._checked(prior), self._frames[0]
        first = None if prior is None else self._candidates(self._names(named, frame), frame)[0]
        if not isinstance(first, Mosaic):
            return cast(Prior | None, first)
        if box is None:
            return cast(Prior, _first_with_data(chain(*(priors for _, priors in first.fields)), frame.points[0]))
        shown = [shapely.box(*bounds).intersection(shapely.box(*box)).area for bounds, _ in first.fields]
        return cast(Prior, next(iter(first.fields[int(np.argmax(shown))][1])))

    @cached_property
    def _frames(self) -> list[Frame]:
        return frames_of([self.sdata.points[key] for key in self.keys], self.coordinate_system)

    @property
    def _wants_image(self) -> bool:
        return self.channel is not None or self.membrane_channel not in (None, "auto")

    def _checked(self, prior: PriorNames) -> list[str]:
        """The names that were given, of which "auto" and None have none."""
        names: list[Any] = list(prior) if isinstance(prior, list | tuple | np.ndarray) else [prior]
        if prior is None:
            _refuse_channels(self.channel, self.membrane_channel, "`prior` is None")
        elif not names or not all(isinstance(name, str) for name in names):
            raise TypeError(
                '`prior` must be the name of an element or points column, a list of names, "auto" or None; got '
                f"{type(prior).__name__}."
            )
        if prior is None or (isinstance(prior, str) and prior == "auto"):
            return []
        sdata, columns = self.sdata, list(self.sdata.points[self.keys[0]].columns)
        for name in names:
            if _element(sdata, name) is None and name not in columns:
                raise ValueError(
                    f"`prior`: nothing is named {name!r}. There are the images {list(sdata.images)}, the labels "
                    f"{list(sdata.labels)}, the shapes {list(sdata.shapes)} and the points columns {columns}."
                )
        return list(dict.fromkeys(map(str, names)))

    def _names(self, named: Sequence[str], frame: Frame) -> _Names:
        if not named:  # asking for a channel is asking for an image
            nuclei = [] if self._wants_image else _nucleus_names(self.sdata, frame.points)
            return _Names(self._placed(nuclei, frame), self._stain_names(frame))
        own = [name for name in named if self._is_placed(name, frame)]
        for name in named:
            if name not in own and not any(self._is_placed(name, other) for other in self._frames):
                shared_system([frame.points[0], _element(self.sdata, name)], self.coordinate_system)  # says why
        stains = tuple(name for name in own if name in self.sdata.images and not self._is_flows(name))
        nuclei = [name for name in own if name not in stains]
        if self._wants_image and not any(name in self.sdata.images for name in named):
            stains = self._stain_names(frame)
        return _Names(tuple(nuclei), stains, tuple(own))

    def _candidates(self, names: _Names, frame: Frame) -> tuple[Offered | None, Alternatives]:
        nuclei, stains = self._offered(names.nuclei, frame, False), self._offered(names.stains, frame, True)
        candidates = chain(nuclei, stains)
        is_open = not names.named and len(names.nuclei + names.stains) > 1 and len(frame.points) == 1
        first = _first_with_data(candidates, frame.points[0]) if is_open else next(candidates, None)
        if first is None and not names.named:
            logger.info("Found no nuclei or nuclear stain; using transcripts alone. `prior` can name one.")
        return first, Alternatives(nuclei, stains, names.named)

    def _offered(self, names: Sequence[str], frame: Frame, is_stain: bool) -> Iterator[Offered]:
        """Elements that lie side by side come as one mosaic."""
        make = partial(self._make, frame=frame)
        elements = {name: element for name in names if (element := _element(self.sdata, name)) is not None}
        if len(elements) > 1:
            boxes = {name: box_of(each, _placing(frame, each).matrix) for name, each in elements.items()}
            if len(places := by_place(boxes)) > 1:
                yield Mosaic([(enclose([boxes[name] for name in own]), map(make, own)) for own in places], is_stain)
                names = [name for name in names if name not in elements]
        yield from map(make, names)

    def _shares(self, named: Sequence[str], keys: Sequence[str], census: Census, owners: Owners) -> list[Share]:
        """`keys` names the points element of each block."""
        samples, shares = samples_of(self.sdata, census, keys), []
        frames = {frame: replace(frame, samples=element_names_of(list(samples))) for frame in self._frames}
        self._frames = [frames[frame] for frame in self._frames]
        for frame in frames.values():
            own_keys = {key for key, each in zip(self.keys, self._frames, strict=True) if each is frame}
            own = {name: sample for name, sample in samples.items() if own_keys & set(sample.names[1:])}
            if not own:
                continue
            names = self._names(named, frame)
            elements = {name: _element(self.sdata, name) for name in names.nuclei + names.stains}
            systems = {name: set(shared_systems([each])) for name, each in elements.items() if each is not None}
            serves = owners_of(systems, own)
            for name, claimants in serves.items():
                if overlap([own[each] for each in claimants]):
                    prior = self._make(name, frame)
                    under = [each for each in claimants if prior.overlaps(own[each].box)]
                    if under:
                        is_doubtful = overlap([own[each] for each in under])
                        serves[name] = owners(prior, under, name in named) if is_doubtful else under
            alike: dict[_Names, list[str]] = {}
            for sample in own:
                alike.setdefault(names.among([n for n in elements if sample in serves.get(n, own)]), []).append(sample)
            for offered, members in alike.items():
                if len(alike) > 1 or len(frames) > 1:  # the molecules are loaded with one column for all samples
                    offered = offered.among([*systems, *[name for name in elements if name not in systems][:1]])
                shares.append(Share(members, *self._candidates(offered, frame)))
        return shares

    def _is_placed(self, name: str, frame: Frame) -> bool:
        return (element := _element(self.sdata, name)) is None or frame.reaches(element)

    def _placed(self, names: Sequence[str], frame: Frame) -> tuple[str, ...]:
        for name in names:
            if not any(self._is_placed(name, each) for each in self._frames):
                logger.info("Skipping %r, which is not in a coordinate system with the points.", name)
        return tuple(without_foreign(self.sdata, self.keys, [name for name in names if self._is_placed(name, frame)]))

    def _stain_names(self, frame: Frame) -> tuple[str, ...]:
        names = stain_images(self.sdata, self.channel)
        if self._wants_image and not names:
            offered = {name: channel_names(image) for name, image in self.sdata.images.items()}
            wanted = "a nuclear stain" if self.channel is None else f"the `channel` {self.channel!r}"
            raise ValueError(f"No image has {wanted}. The images and their channels are: {offered}.")
        if self.membrane_channel not in (None, "auto"):
            with_membrane = stain_images(self.sdata, self.membrane_channel)
            names = [name for name in names if name in with_membrane] or names
        return self._placed(names, frame)

    def _is_flows(self, name: str) -> bool:
        return not self._wants_image and may_be_flows(self.sdata.images[name])

    def _make(self, name: str, frame: Frame) -> Prior:
        self.made[name] = self._new(name, frame)
        return self.made[name]

    def _new(self, name: str, frame: Frame) -> Prior:
        if (element := _element(self.sdata, name)) is None:
            return ColumnPrior(name, frame.points[0], interpret_column(frame.points[0], name))
        matrix, system = _placing(frame, element)
        if name in self.sdata.shapes:
            return ShapesPrior(name, element, matrix, system)
        if name in self.sdata.labels:
            return LabelsPrior(name, element, Raster(element, [0], matrix), system)
        if self._is_flows(name):
            x_first = re.search(r"(?<![a-z])d?x$", str(channel_names(element)[0]), re.IGNORECASE)
            return FlowPrior(name, element, Raster(element, [1, 0] if x_first else [0, 1], matrix), system)
        channels = stain_channels(name, element, self.channel, self.membrane_channel)
        return StainPrior(name, element, channels, matrix, system, self.network)


def _placing(frame: Frame, element: SpatialElement) -> Placing:
    placing = frame.place(element)
    assert placing is not None  # only what the frame reaches is on offer
    return placing


def _refuse_channels(channel: Channel, membrane_channel: Channel, reason: str) -> None:
    for argument, value in (("channel", channel), ("membrane_channel", membrane_channel)):
        if value not in (None, "auto"):
            raise ValueError(f"`{argument}` chooses a channel of a stain image, but {reason}.")


def _element(sdata: SpatialData, name: str) -> SpatialElement | None:
    return next((kind[name] for kind in (sdata.images, sdata.labels, sdata.shapes) if name in kind), None)


def _nucleus_names(sdata: SpatialData, points: Sequence[dd.DataFrame]) -> list[str]:
    """Outlines before masks, which are slower to read, and both before columns, which lack the nuclei's shapes."""
    own = result_names(sdata)
    elements = [name for kind in (sdata.shapes, sdata.labels) for name in sorted(kind)]
    shared = [name for name in points[0].columns if all(name in each.columns for each in points)]
    columns = sorted((name for name in shared if _NUCLEUS_COLUMN.fullmatch(str(name))), key=_is_flag_name)
    names = [name for name in elements if _NUCLEI.search(name) and not _NOT_OUTLINES.search(name)] + columns
    return [name for name in names if name not in own]


def _is_flag_name(name: str) -> bool:
    return not name.lower().startswith("nucle")


def _first_with_data(candidates: Iterator[Offered], points: dd.DataFrame) -> Offered | None:
    """The first that has data among the points, else the very first: it may yet meet other points of the run."""
    first = None
    boxes = None
    for candidate in candidates:
        first = first or candidate
        if not isinstance(candidate, Prior):
            return candidate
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
