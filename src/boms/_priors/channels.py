"""Which images and channels hold a nuclear stain, going by their names."""

import re

import numpy as np
from spatialdata import SpatialData
from xarray import DataArray, DataTree

from boms._checks import is_integer
from boms._elements.rasters.reading import pyramid

Channel = str | int | None

_STAIN = re.compile(r"dapi|hoechst|nucle(us|i|ar)", re.IGNORECASE)
_OTHER_STAIN = re.compile(r"poly[-_ (]*(a|d?t)|^dna", re.IGNORECASE)
# The best first: the kits of Xenium, CosMx and MERSCOPE, then plain words, then markers of some cell types only.
_MEMBRANES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        "ATP1A1|CD298|B2M",
        "cellbound[-_ ]?3",
        "cellbound[-_ ]?2",
        "cellbound|membrane|boundary",
        r"(?<![a-z])WGA|Na.?K.?ATPase",
        r"cadherin|catenin|(?<![a-z])e-?cad",
    )
]
_HISTOLOGY = re.compile(r"(?<![a-z])(h&e|hne|he|h_e|h_and_e)(?![a-z])", re.IGNORECASE)
_XENIUM_DAPI = ("morphology_focus", "morphology_mip")  # early readers left their only channel unnamed


def channel_names(image: DataArray | DataTree) -> list[str | int]:
    return pyramid(image)[0].coords["c"].to_numpy().tolist()


def stain_images(sdata: SpatialData, channel: Channel = None) -> list[str]:
    """The images with this channel or, without one, with a channel named as a nuclear stain; the likeliest first."""
    ranks = {}
    planes = {name: int(plane[1]) for name in sdata.images if (plane := re.search(r"_z(\d+)$", name))}  # MERSCOPE
    for name, image in sdata.images.items():
        channels = channel_names(image)
        named = any(_STAIN.search(str(each)) for each in channels)
        unnamed = len(channels) == 1 and str(channels[0]).isdigit()
        is_stain = named or (len(channels) == 1 and bool(_STAIN.search(name))) or (unnamed and name in _XENIUM_DAPI)
        histology = _HISTOLOGY.search(name) and not named
        if is_stain if channel is None else _position(channels, channel) is not None and not histology:
            off_middle = abs(planes[name] - np.median(list(planes.values()))) if name in planes else 0
            ranks[name] = (not is_stain, "z" in pyramid(image)[0].dims, name != _XENIUM_DAPI[0], off_middle, name)
    return sorted(ranks, key=ranks.__getitem__)


def stain_channels(name: str, image: DataArray | DataTree, channel: Channel, membrane_channel: Channel) -> list[int]:
    """The positions of the stain and, if one is named or, under "auto", known by its name, of the membrane stain."""
    channels = channel_names(image)
    if channel is None:
        likely = [each for pattern in (_STAIN, _OTHER_STAIN) for each in channels if pattern.search(str(each))]
        if not likely and len(channels) > 1:
            raise ValueError(f"Name the nuclear stain of {name!r} with `channel`. Its channels are: {channels}.")
        channel = (likely or channels)[0]
    if membrane_channel == "auto":
        membrane_channel = _likeliest_membrane(channels, _position(channels, channel))
    positions = []
    for argument, wanted in (("channel", channel), ("membrane_channel", membrane_channel)):
        if wanted is not None:
            position = _position(channels, wanted)
            if position is None:
                raise ValueError(f"`{argument}`: {name!r} has no channel {wanted!r}. It has: {channels}.")
            positions.append(position)
    if len(set(positions)) < len(positions):
        raise ValueError(f"`membrane_channel` must differ from the nuclear stain, {channels[positions[0]]!r}.")
    return positions


def _likeliest_membrane(channels: list[str | int], nuclear: int | None) -> Channel:
    others = [each for i, each in enumerate(channels) if i != nuclear and not _STAIN.search(str(each))]
    return next((each for pattern in _MEMBRANES for each in others if pattern.search(str(each))), None)


def _position(channels: list[str | int], wanted: str | int) -> int | None:
    """By name, then by name in any letter case, then by number."""
    for spelling in (str, lambda name: str(name).lower()):
        if spelling(wanted) in (names := [spelling(each) for each in channels]):
            return names.index(spelling(wanted))
    is_index = is_integer(wanted) and 0 <= int(wanted) < len(channels)
    return int(wanted) if is_index else None


def may_be_flows(image: DataArray | DataTree) -> bool:
    channels = channel_names(image)
    stained = any(pattern.search(str(each)) for pattern in (_STAIN, _OTHER_STAIN) for each in channels)
    return len(channels) == 2 and pyramid(image)[0].dtype.kind in "fi" and not stained
