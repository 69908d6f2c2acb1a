"""Placing stains and masks in the molecules' frame."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import dask.array as da
import dask.dataframe as dd
import numpy as np
from numpy.typing import NDArray
from spatialdata.models import Image2DModel, Labels2DModel
from spatialdata.transformations import Affine
from xarray import DataArray, DataTree

from boms._log import logger
from boms.io._readers.images.tiff import CHUNK, Tiff

Raster: TypeAlias = DataArray | DataTree

STAIN = "morphology"
DAPI = "DAPI"


def pixel_matrix(width: float, height: float, left: float = 0, top: float = 0) -> NDArray[np.float64]:
    """The matrix from pixels to molecules, for pixels of that size with the first one's corner at (left, top)."""
    return np.array([[width, 0, left], [0, height, top], [0, 0, 1]], dtype=float)


def to_global(matrix: NDArray[np.float64]) -> dict[str, Affine]:
    return {"global": Affine(matrix, ("x", "y"), ("x", "y"))}


def _pyramid(pixels: da.Array) -> list[int] | None:
    """Steps down to a level that a viewer can show whole."""
    steps = math.ceil(math.log(max(pixels.shape[-2:]) / (2 * CHUNK), 4))
    return [4] * min(steps, int(math.log(min(pixels.shape[-2:]), 4)) - 1) or None


def stain(pixels: da.Array, channels: Sequence[str], matrix: NDArray[np.float64]) -> Raster:
    return Image2DModel.parse(
        pixels,
        dims=("c", "y", "x"),
        c_coords=list(channels),
        transformations=to_global(matrix),
        scale_factors=_pyramid(pixels),
        chunks=(1, CHUNK, CHUNK),
        rgb=None,
    )


def sample_positions(points: dd.DataFrame) -> NDArray[np.float64]:
    """Finite x and y of up to about 100,000 molecules from all over the table."""
    step = points.divisions[-1] // 100_000 + 1
    xy = (
        points[["x", "y"]]
        .map_partitions(lambda part: part.iloc[::step].copy())
        .compute(scheduler="threads")
        .to_numpy(float)
    )
    return xy[np.isfinite(xy).all(axis=1)]


def _pixel_size(tiff: Tiff, shape: tuple[int, ...], xy: NDArray[np.float64]) -> float:
    """One, or the size that the file records, if the image then frames the molecules."""
    extent = np.array(shape[-2:][::-1], float)
    low, high = np.quantile(xy, [0.001, 0.999], axis=0)
    fills = {}
    for size in (1.0, tiff.microns_per_pixel or 1.0):
        if ((xy >= 0) & (xy <= extent * size)).all(axis=1).mean() >= 0.95:
            fills[size] = ((high - low) / (extent * size)).max()
    best = max(fills, key=fills.__getitem__, default=None)
    if best is None or fills[best] < 0.8:
        recorded = f" The file records {tiff.microns_per_pixel:g} um per pixel." if tiff.microns_per_pixel else ""
        raise ValueError(
            f"Cannot tell where {tiff.path} lies: it is {extent[0]:.0f} x {extent[1]:.0f} pixels, and the molecules "
            f"span x {low[0]:.5g} to {high[0]:.5g}, y {low[1]:.5g} to {high[1]:.5g} from its corner.{recorded} "
            "Give `pixel_size` in the molecules' units, and `origin` if the image does not start at 0, 0."
        )
    logger.info(f"Placed {tiff.path.name} at {best:g} units per pixel. `pixel_size` changes that.")
    return best


def _place(
    tiff: Tiff, pixels: da.Array, points: dd.DataFrame, pixel_size: float | None, origin: Sequence[float]
) -> NDArray[np.float64]:
    xy = sample_positions(points) - origin
    size = pixel_size or _pixel_size(tiff, pixels.shape, xy)
    if not ((xy >= 0) & (xy <= np.array(pixels.shape[:0:-1]) * size)).all(axis=1).any():
        raise ValueError(f"{tiff.path} covers none of the molecules. Check `pixel_size` and `origin`.")
    return pixel_matrix(size, size, *origin)


def read_image(path: Path, points: dd.DataFrame, pixel_size: float | None, origin: Sequence[float]) -> Raster:
    """The user's stain. A lone channel is taken for DAPI."""
    tiff = Tiff.open(path)
    pixels = tiff.planes()
    channels = [name for name in dict.fromkeys(tiff.channel_names) if name]
    if len(pixels) == 1:
        channels = [DAPI]
    elif len(channels) != len(pixels):
        channels = [str(i) for i in range(len(pixels))]
        logger.warning(
            f'The channels of {path.name} are unnamed. Segment with prior="{STAIN}" and a `channel` of {channels}.'
        )
    return stain(pixels, channels, _place(tiff, pixels, points, pixel_size, origin))


def read_mask(path: Path, points: dd.DataFrame, pixel_size: float | None, origin: Sequence[float]) -> Raster:
    """The user's nuclei: one id for each, and 0 between them."""
    tiff = Tiff.open(path)
    pixels = tiff.planes()
    if len(pixels) > 1:
        raise ValueError(f"The mask {path} has {len(pixels)} channels or planes. It must have one.")
    ids = pixels[0]
    matrix = _place(tiff, pixels, points, pixel_size, origin)
    largest, smallest, is_whole = da.compute(
        ids.max(), da.where(ids > 0, ids, np.inf).min(), (ids == da.floor(ids)).all(), scheduler="threads"
    )
    if not is_whole or largest <= 0:
        raise ValueError(f"The mask {path} must hold a positive whole number for each nucleus. Is it a stain?")
    if smallest == largest:  # black and white, as thresholding leaves it
        from dask_image.ndmeasure import label

        logger.info(f"{path.name} has one value for all nuclei, so each connected patch is taken for one.")
        ids = label(ids > 0)[0]
    if ids.dtype.kind != "u":
        ids = da.maximum(ids, 0).astype(np.uint32 if largest < 2**32 else np.uint64)
    return Labels2DModel.parse(ids, dims=("y", "x"), transformations=to_global(matrix))
