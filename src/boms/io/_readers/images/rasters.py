"""Placing stains and masks in the molecules' frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
from numpy.typing import NDArray
from spatialdata.models import Image2DModel, Labels2DModel
from spatialdata.transformations import Affine
from xarray import DataArray, DataTree

from boms._elements.rasters.multiscale import in_chunks, multiscale
from boms._log import logger
from boms.io._readers.images.files import JPEG, ImageFile, open_image
from boms.io._readers.images.projection import ids_of
from boms.io._readers.images.pyramids import stain_levels
from boms.io._readers.images.tiff import CHUNK

type Raster = DataArray | DataTree

STAIN = "morphology"
DAPI = "DAPI"


def pixel_matrix(width: float, height: float, left: float = 0, top: float = 0) -> NDArray[np.float64]:
    """The matrix from pixels to molecules, for pixels of that size with the first one's corner at (left, top)."""
    return np.array([[width, 0, left], [0, height, top], [0, 0, 1]], dtype=float)


def to_global(matrix: NDArray[np.float64]) -> dict[str, Affine]:
    return {"global": Affine(matrix, ("x", "y"), ("x", "y"))}


def stain(levels: Sequence[da.Array], channels: Sequence[str], matrix: NDArray[np.float64]) -> Raster:
    if len(levels) > 1:
        return multiscale(levels, to_global(matrix), channels)
    return Image2DModel.parse(
        levels[0], dims=("c", "y", "x"), c_coords=list(channels), transformations=to_global(matrix), rgb=None
    )


def labels(levels: Sequence[da.Array], matrix: NDArray[np.float64]) -> Raster:
    if len(levels) > 1:
        return multiscale(levels, to_global(matrix))
    return Labels2DModel.parse(levels[0], dims=("y", "x"), transformations=to_global(matrix))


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


@dataclass(frozen=True)
class Placing:
    """What is known of where the user's images lie."""

    points: dd.DataFrame
    microns_per_unit: float | None
    pixel_size: float | None
    origin: Sequence[float]

    def matrix(self, image: ImageFile) -> NDArray[np.float64]:
        """From the image's pixels to the molecules."""
        xy = sample_positions(self.points) - self.origin
        extent = np.array(image.planes.shape[:0:-1], float)
        size = np.full(2, self.pixel_size, float) if self.pixel_size else self._fitting_size(image, extent, xy)
        if not _share_inside(xy, extent * size):
            raise ValueError(f"{image.path} covers none of the molecules. Check `pixel_size` and `origin`.")
        return pixel_matrix(*size, *self.origin)

    def _fitting_size(
        self, image: ImageFile, extent: NDArray[np.float64], xy: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """The pixel size that the file records, or else 1, if the image then frames the molecules."""
        low, high = np.quantile(xy, [0.001, 0.999], axis=0)

        def filled(size: NDArray[np.float64]) -> float:
            return ((high - low) / (extent * size)).max() if _share_inside(xy, extent * size) >= 0.95 else 0

        pixels, size = np.ones(2), None
        if image.microns_per_pixel:
            recorded = np.array(image.microns_per_pixel) / (self.microns_per_unit or 1)
            if self.microns_per_unit and (recorded != 1).any():  # the molecules may then be any part of the image
                size = recorded if filled(recorded) else None
            # Molecules in pixels may also fit the recorded size, but they fill the image better at 1.
            elif filled(recorded) >= 0.8 and filled(pixels) <= max(filled(recorded), 0.97):
                size = recorded
        if size is None and filled(pixels) >= 0.8:
            size = pixels
        if size is None:
            said = f" The file records {image.microns_per_pixel[0]:g} um per pixel." if image.microns_per_pixel else ""
            raise ValueError(
                f"Cannot tell where {image.path} lies: it is {extent[0]:.0f} x {extent[1]:.0f} pixels, and the "
                f"molecules span x {low[0]:.5g} to {high[0]:.5g}, y {low[1]:.5g} to {high[1]:.5g} from its corner."
                f"{said} Give `pixel_size` in the molecules' units, and `origin` if the image does not start at 0, 0."
            )
        logger.info(f"Placed {image.path.name} at {size[0]:g} units per pixel. `pixel_size` changes that.")
        return size


def _share_inside(xy: NDArray[np.float64], corner: NDArray[np.float64]) -> float:
    return float(((xy >= 0) & (xy <= corner)).all(axis=1).mean())


def read_image(path: Path, placing: Placing, scratch: Path | None) -> Raster:
    """The user's stain. A lone channel is taken for DAPI."""
    image = open_image(path)
    levels = [each.astype(np.uint8) if each.dtype == bool else each for each in stain_levels([image], scratch)]
    channels = [name for name in dict.fromkeys(image.channel_names) if name]
    if len(levels[0]) == 1:
        channels = [DAPI]
    elif len(channels) != len(levels[0]):
        channels = [str(i) for i in range(len(levels[0]))]
        logger.warning(
            f'The channels of {path.name} are unnamed. Segment with prior="{STAIN}" and a `channel` of {channels}.'
        )
    return stain(levels, channels, placing.matrix(image))


def read_mask(path: Path, placing: Placing) -> Raster:
    """The user's nuclei: one id for each, and 0 between them."""
    if path.suffix.lower() in JPEG:
        raise ValueError(f"The mask {path} is a JPEG, which blurs ids. Save the original as PNG or TIFF.")
    mask = open_image(path, is_mask=True)
    ids = ids_of(mask)
    matrix = placing.matrix(mask)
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
    return labels([in_chunks(ids, CHUNK)], matrix)
