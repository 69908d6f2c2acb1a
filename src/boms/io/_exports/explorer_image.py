"""The image under an export for Xenium Explorer, which also sets the frame of everything else."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import shapely
from spatialdata import SpatialData
from xarray import DataArray

from boms._elements.pairing import without_foreign
from boms._elements.points.regions import longest_side
from boms._elements.rasters.means import covered_shares
from boms._elements.rasters.reading import Raster, flat_pixels, pyramid
from boms._elements.runs.record import Run
from boms._elements.transforms import Frame
from boms._engine.checks import is_misfit, onto_prior
from boms._log import logger
from boms._method.geometry.boxes import Box, enclose
from boms._method.geometry.grid import Grid
from boms._method.geometry.polygons import transformed_bounds
from boms._priors.channels import channel_names, stain_images
from boms._priors.placing import box_of, by_place
from boms._types import Floats
from boms.io._exports.cells import microns_per_unit
from boms.io._exports.explorer_tiff import N_LEVELS

_LEAST_SIDE = 2**N_LEVELS
_BLANK_SIDE = 2048
_SAMPLED_CHUNKS = 9
_CHUNK = 2048


def backdrop(sdata: SpatialData, run: Run, image_key: str | None, box: Box) -> tuple[DataArray, Floats, float]:
    """An 8-bit image, the matrix from the points' frame into its micrometres, and the micrometres in its pixel.

    Explorer has no negative positions, so the image is extended to hold `box`. Without one it is blank.
    """
    if (microns := microns_per_unit(run)) is None:
        logger.warning("The units are unknown, so Xenium Explorer will show them as micrometres.")
    if found := _find_image(sdata, run, image_key, box):
        pixels, channels, to_pixels = _stitched(sdata, found)
        pixels = _as_bytes(pixels)
    else:
        scale = _BLANK_SIDE / longest_side(box)
        to_pixels = np.array([[scale, 0, -scale * box[0]], [0, scale, -scale * box[1]], [0, 0, 1]])
        pixels, channels = da.zeros((1, _LEAST_SIDE, _LEAST_SIDE), dtype=np.uint8), ["No image"]

    low, high = transformed_bounds(to_pixels, np.array([box])).reshape(2, 2)
    before = np.ceil(-low).clip(0).astype(int)
    after = (np.ceil(high).clip(_LEAST_SIDE) - pixels.shape[:0:-1]).clip(0).astype(int)
    pixels = da.pad(pixels, [(0, 0), (before[1], after[1]), (before[0], after[0])])
    pixel = (microns or 1) / float(np.sqrt(abs(np.linalg.det(to_pixels))))
    to_microns = np.array([[pixel, 0, pixel * before[0]], [0, pixel, pixel * before[1]], [0, 0, 1]]) @ to_pixels
    return DataArray(pixels, {"c": channels}, ("c", "y", "x"), name="image"), to_microns, pixel


def _find_image(sdata: SpatialData, run: Run, image_key: str | None, box: Box) -> dict[str, Floats]:
    """The named image, else the run's stain or those of its fields, else another; with the matrix into its pixels."""
    frame = Frame([sdata.points[name] for name in run.points], run.params.get("coordinate_system"))
    matrices, tissue = {}, np.array([shapely.box(*box)])
    for name, image in sdata.images.items():
        check = run.prior_check(sdata.tables[run.table], name)
        with suppress(ValueError):  # it is not placed against the points
            if (placed := frame.place(image)) is None:
                continue
            matrix = np.linalg.inv(placed.matrix) @ onto_prior(check)
            if covered_shares(tissue, image, matrix)[0] and (image_key is not None or not is_misfit(check)):
                matrices[name] = matrix
    if image_key is not None and image_key not in matrices:
        raise ValueError(f"`image_key` must name an image that lies under the cells, one of {list(matrices)}.")
    priors = run.priors if run.params.get("channel") is not None else []
    stains = without_foreign(sdata, run.points, stain_images(sdata))
    preferred = [image_key] if image_key else [*priors, *stains, *(matrices if len(matrices) == 1 else [])]
    shown = {name: matrices[name] for name in preferred if name in matrices}
    boxes = {name: box_of(sdata.images[name], np.linalg.inv(matrix)) for name, matrix in shown.items()}
    return {names[0]: shown[names[0]] for names in by_place(boxes)} if shown else {}


def _stitched(sdata: SpatialData, matrices: Mapping[str, Floats]) -> tuple[da.Array, list[str], Floats]:
    """The channels that all images have, on the first one's pixels; their names; and the matrix into those pixels."""
    images = [sdata.images[name] for name in matrices]
    first, *others = ([str(channel) for channel in channel_names(image)] for image in images)
    to_first = next(iter(matrices.values()))
    if not others or not (channels := [name for name in first if all(name in other for other in others)]):
        return flat_pixels(pyramid(images[0])[0]), first, to_first
    rasters = [
        Raster(image, list(map(own.index, channels)), to_first @ np.linalg.inv(matrix))
        for image, own, matrix in zip(images, [first, *others], matrices.values(), strict=True)
    ]
    whole = Grid((0.0, 0.0), 1.0).over(enclose([raster.bounds for raster in rasters]))
    rows = []
    for top in range(whole.start[1], whole.start[1] + whole.shape[0], _CHUNK):
        lefts = range(whole.start[0], whole.start[0] + whole.shape[1], _CHUNK)
        grids = (replace(whole, start=(left, top), shape=(_CHUNK, _CHUNK)).within(whole) for left in lefts)
        rows.append([_lazily_pasted(rasters, grid, len(channels)) for grid in grids])
    return da.block(rows), channels, np.array([[1, 0, -whole.start[0]], [0, 1, -whole.start[1]], [0, 0, 1]]) @ to_first


def _lazily_pasted(rasters: Sequence[Raster], grid: Grid, n_channels: int) -> da.Array:
    cutouts = [each.level_for(0).cut(grid.box, 1) for each in rasters if each.placement.overlaps(grid.box)]

    def pasted() -> Floats:
        planes = np.zeros((n_channels, *grid.shape), np.float32)
        for cutout in cutouts:
            np.copyto(planes, cutout.resample(grid), where=cutout.placement.covers(grid))
        return planes

    return da.from_delayed(dask.delayed(pasted, pure=False)(), (n_channels, *grid.shape), np.float32)


def _as_bytes(pixels: da.Array) -> da.Array:
    """Each channel up to its brightest stain. Cameras use little of the type's range."""
    if pixels.dtype == np.uint8:
        return pixels
    rows, columns = pixels.numblocks[1:]
    chosen = np.unique(np.linspace(0, rows * columns - 1, _SAMPLED_CHUNKS + 2)[1:-1].astype(int))
    samples = da.compute(*(pixels.blocks[:, block // columns, block % columns][:, ::3, ::3] for block in chosen))
    values = np.hstack([np.nan_to_num(sample.reshape(len(sample), -1), posinf=0) for sample in samples])
    top = np.quantile(values.astype(np.float32), 0.9999, axis=1)
    top = np.where(top > 0, top, 255).astype(np.float32)[:, None, None]
    return da.nan_to_num((pixels.astype(np.float32) * (255 / top)).clip(0, 255)).round().astype(np.uint8)
