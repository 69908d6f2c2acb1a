"""The levels of a stain or a mask.

A stain's second level has about the pixels that `segment` and `measure` need. It is the file's own where there is one,
which spares decoding the first, and it is kept once read. All coarser levels are made from it. Of a smaller or coarser
image they read the first level, so that is kept as well; of a large one, only what idle cores have read early.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
from xarray import DataArray, DataTree

from boms._elements.rasters.multiscale import in_chunks, sampled
from boms._elements.rasters.reading import coarsest_level, pyramid
from boms.io._readers.images.files import ImageFile
from boms.io._readers.images.projection import flattening
from boms.io._readers.images.tiff import CHUNK, Tiff
from boms.io._readers.images.windows import Kept, Shrunk, block_means, kept_under, windowed

_STEP = 4
_LARGEST_KEPT = 2**27  # pixels in a plane of the first level


def _is_last(level: da.Array) -> bool:
    """Whether a viewer can show the level whole, or another step would leave next to nothing."""
    return max(level.shape[-2:]) <= 2 * CHUNK or min(level.shape[-2:]) < _STEP**2


def _continued(levels: list[da.Array], coarser: Callable[[da.Array], da.Array]) -> list[da.Array]:
    """A chunk of each new level covers the same tissue, so that a crop reads little beyond itself."""
    side = CHUNK
    while not _is_last(levels[-1]):
        side = max(side // _STEP, _STEP)
        levels.append(in_chunks(coarser(levels[-1]), side))
    return levels


def _averaged(pixels: da.Array, step: int = _STEP) -> da.Array:
    rows, columns = (side // step * step for side in pixels.shape[1:])
    pixels = pixels[:, :rows, :columns]
    if any(size % step for sizes in pixels.chunks[1:] for size in sizes):
        pixels = in_chunks(pixels, CHUNK)
    chunks = (pixels.chunks[0], *(tuple(size // step for size in sizes) for sizes in pixels.chunks[1:]))
    return pixels.map_blocks(block_means, step, chunks=chunks, meta=np.empty((0, 0, 0), pixels.dtype))


def _with_first_level_kept(image: ImageFile, scratch: Path | None) -> ImageFile:
    source = image.source
    if source is None or (isinstance(source, Tiff) and source.is_plain):
        return image
    if math.prod(source.shape[1:]) > _LARGEST_KEPT:
        block = (1, *source.window(CHUNK))
        planes = windowed(Kept(source, block, scratch, only_early=True), block)
        return replace(image, planes=planes if planes.chunks == image.planes.chunks else in_chunks(planes, CHUNK))
    kept = Kept(source, (1, *source.window(CHUNK // 2)), scratch)
    return replace(image, planes=windowed(kept, (1, CHUNK, CHUNK)), source=kept)


def _second_level(image: ImageFile, stored: Tiff | None, step: int, scratch: Path | None) -> da.Array:
    chunks = (1, CHUNK // 2, CHUNK // 2)  # small, as checks and pictures read patches here and there
    if stored is not None:
        return windowed(Kept(stored, (1, *stored.window(CHUNK // 2)), scratch), chunks)
    if image.source is None:
        return in_chunks(_averaged(image.planes, step), CHUNK // 2)
    block = (max(side // step, 1) for side in image.source.window(CHUNK))
    return windowed(Kept(Shrunk(image.source, step), (1, *block), scratch), chunks)


def stain_levels(images: Sequence[ImageFile], scratch: Path | None, step: int = 2) -> list[da.Array]:
    """The images as (channel, y, x), finest level first. A second level not stored is `step` coarser."""
    sources, images = [image.source for image in images], [_with_first_level_kept(each, scratch) for each in images]
    flattened = [flattening(image) for image in images]

    def joined(planes: Sequence[da.Array]) -> da.Array:
        return da.concatenate([flatten(each) for flatten, each in zip(flattened, planes, strict=True)])

    finest = joined([image.planes for image in images])
    if _is_last(finest):
        return [finest]
    stored = [source.second_level() if isinstance(source, Tiff) else None for source in sources]
    if len({level and level.shape[1:] for level in stored}) > 1:
        stored = [None] * len(images)
    second = joined([_second_level(*pair, step, scratch) for pair in zip(images, stored, strict=True)])
    return _continued([finest, second], _averaged)


def early_reads(images: Iterable[DataArray | DataTree], with_finest: bool = False) -> Iterator[Callable[[], object]]:
    """Calls that each decode and keep a block of these stains: on the level that is usually read, then the finest."""
    pyramids = list(map(pyramid, images))
    usual = [levels[coarsest_level(levels[:2], math.inf)] for levels in pyramids]
    for level in [*usual, *(levels[0] for levels in pyramids if with_finest)]:
        for kept in kept_under(da.asarray(level.data)):
            yield from kept.early_reads()


def mask_levels(ids: da.Array) -> list[da.Array]:
    """A mask's levels, finest first."""
    return _continued([ids], partial(sampled, step=_STEP))
