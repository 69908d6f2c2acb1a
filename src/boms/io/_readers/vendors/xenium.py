"""A Xenium output folder."""

import importlib.util
import json
import warnings
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
from geopandas import GeoDataFrame
from numpy.typing import NDArray
from spatialdata.transformations import Identity, set_transformation

from boms._log import logger
from boms.io._readers.errors import naming
from boms.io._readers.images.rasters import DAPI, pixel_matrix, sample_positions, stain, to_global
from boms.io._readers.images.tiff import Tiff
from boms.io._readers.vendors.folder import Elements, find_table
from boms.io._readers.vendors.outlines import polygons_of, read_vertices, shapes

_PIXEL_SIZE = 0.2125
_NEEDED_BY_SPATIALDATA_IO = (
    "experiment.xenium",
    "cells.zarr.zip",
    "cells.parquet",
    "cell_feature_matrix.h5",
    "cell_boundaries.parquet",
    "nucleus_boundaries.parquet",
)


def transcripts(folder: Path) -> Path | None:
    return find_table(folder, "transcripts")


def _recorded_pixel_size(folder: Path) -> float | None:
    path = folder / "experiment.xenium"
    if not path.exists():
        return None
    with naming(path):
        return json.loads(path.read_bytes()).get("pixel_size")


def _place_unrecorded(tiff: Tiff, shape: tuple[int, ...], points: dd.DataFrame) -> NDArray[np.float64]:
    """An image that has lost its metadata is the instrument's own, or was cropped along with the molecules."""
    xy = sample_positions(points)
    low, high = xy.min(axis=0), xy.max(axis=0)
    extent = np.array(shape[:0:-1])
    if (xy <= extent * _PIXEL_SIZE).all(axis=1).mean() > 0.9:
        return pixel_matrix(_PIXEL_SIZE, _PIXEL_SIZE)
    width, height = (high - low) / extent
    if not np.isclose(width, height, rtol=0.02):
        raise ValueError(
            f"Cannot tell where {tiff.path} lies, as experiment.xenium is missing. Give the file as `image`, "
            "with `pixel_size` and `origin`, or leave it out with `image=False`."
        )
    logger.warning(
        f"Nothing records where {tiff.path.name} lies. It has the proportions of the molecules' bounding box "
        "and was laid over that: check it in a picture."
    )
    return pixel_matrix(width, height, *low)


def images(folder: Path, points: dd.DataFrame) -> Elements:
    # From version 2 each channel is a file, and every file's metadata describes them all.
    files = sorted(folder.glob("morphology_focus/[!.]*.ome.tif"))
    singles = [folder / f"morphology{kind}.ome.tif" for kind in ("_focus", "_mip", "")]
    tiffs = [Tiff.open(path, follow_ome=not files) for path in files or [p for p in singles if p.exists()][:1]]
    if not tiffs:
        return {}
    if files and "0000" not in files[0].name:
        raise ValueError(f"{files[0].parent} lacks its first file, the DAPI. Restore it, or pass `image=False`.")
    pixels = da.concatenate([tiff.planes() for tiff in tiffs])
    named = tiffs[0].channel_names
    if len(named) != len(pixels):  # unnamed, or some channels' files were left out
        named = [None] * len(pixels)
    channels = [name or str(i) for i, name in enumerate(named)]
    size = tiffs[0].microns_per_pixel or _recorded_pixel_size(folder)
    matrix = pixel_matrix(size, size) if size else _place_unrecorded(tiffs[0], pixels.shape, points)
    return {"morphology_focus": stain(pixels, [DAPI, *channels[1:]], matrix)}


def _outlines(path: Path) -> GeoDataFrame | None:
    with naming(path):
        vertices = read_vertices(path, "vertexx", "vertexy")
        # From version 2 a cell may have several nuclei, each with a label_id of its own.
        key = "labelid" if "labelid" in vertices else "cellid"
        polygons, first = polygons_of(vertices, [key], "vertexx", "vertexy")
        if first["cellid"].is_unique:
            return shapes(polygons, first["cellid"], path)
        return shapes(polygons, first[key], path, cell_id=first["cellid"].to_numpy())


def _through_spatialdata_io(folder: Path) -> Elements:
    """Masks, outlines and counts. Its images and transcripts are not taken: it loads each plane as one chunk."""
    from spatialdata_io import xenium

    with warnings.catch_warnings(action="ignore"):
        vendor = xenium(
            folder.absolute(), transcripts=False, morphology_mip=False, morphology_focus=False, aligned_images=False
        )
    size = _recorded_pixel_size(folder) or _PIXEL_SIZE
    for labels in vendor.labels.values():  # its "global" is in pixels, and ours in the molecules' microns
        set_transformation(labels, to_global(pixel_matrix(size, size)), set_all=True)
    for outlines in vendor.shapes.values():
        set_transformation(outlines, {"global": Identity()}, set_all=True)
    return {**vendor.labels, **vendor.shapes, **vendor.tables}


def segmentation(folder: Path) -> Elements:
    if importlib.util.find_spec("spatialdata_io") and all((folder / f).exists() for f in _NEEDED_BY_SPATIALDATA_IO):
        try:
            return _through_spatialdata_io(folder)
        except Exception as error:  # it refuses unfamiliar versions in many ways
            logger.warning(
                f"spatialdata-io failed on {folder} ({error!r}). Of the vendor's cells, only outlines are read."
            )
    return {
        name: _outlines(path)
        for name in ("nucleus_boundaries", "cell_boundaries")
        if (path := find_table(folder, name))
    }
