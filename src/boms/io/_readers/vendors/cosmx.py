"""A folder of CosMx flat files, with its fields of view in one frame."""

import re
from dataclasses import dataclass
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from boms.io._readers.errors import naming
from boms.io._readers.images.rasters import DAPI, STAIN, pixel_matrix, stain
from boms.io._readers.images.tiff import CHUNK, Tiff, windowed
from boms.io._readers.vendors.folder import Elements, find_table
from boms.io._readers.vendors.outlines import polygons_of, read_vertices, shapes


def transcripts(folder: Path) -> Path | None:
    return find_table(folder, "*tx_file")


@dataclass(frozen=True)
class _Composite:
    """A field's colour picture, which is all that early public data has."""

    path: Path
    shape: tuple[int, ...]
    dtype = np.dtype(np.uint8)

    @classmethod
    def open(cls, path: Path) -> "_Composite":
        with naming(f"the image {path}"), Image.open(path) as picture:
            composite = cls(path.absolute(), (3, picture.height, picture.width))
            picture.draft("RGB", (1, 1))  # decodes the whole file, at an eighth of its size
            picture.load()
        return composite

    def __getitem__(self, window: tuple[slice, ...]) -> NDArray[np.generic]:
        with naming(f"the image {self.path}"), Image.open(self.path) as picture:
            return np.moveaxis(np.asarray(picture.convert("RGB")), -1, 0)[window]


@dataclass(frozen=True, eq=False)
class _Mosaic:
    """Equally sized fields pasted on a blank ground. Each window reads only the fields under it."""

    fields: list[Tiff | _Composite]
    corners: NDArray[np.int64]  # row and column of each field
    shape: tuple[int, ...]
    dtype: np.dtype
    ndim = 3

    def __getitem__(self, window: tuple[slice, ...]) -> NDArray[np.generic]:
        (c0, c1, _), (r0, r1, _), (k0, k1, _) = (s.indices(n) for s, n in zip(window, self.shape, strict=True))
        out = np.zeros((c1 - c0, r1 - r0, k1 - k0), self.dtype)
        lows = np.maximum(self.corners, (r0, k0))
        highs = np.minimum(self.corners + self.fields[0].shape[-2:], (r1, k1))
        for i in np.flatnonzero((highs > lows).all(axis=1)):
            inside = tuple(map(slice, (lows[i] - self.corners[i]).tolist(), (highs[i] - self.corners[i]).tolist()))
            rows, columns = map(slice, lows[i] - (r0, k0), highs[i] - (r0, k0))
            out[:, rows, columns] = self.fields[i][slice(c0, c1), *inside]
        return out


def _field_corners(points: dd.DataFrame, height: int) -> pd.DataFrame:
    """Global x and y of each field's first pixel. Rows of the images run against global y.

    They come from the molecules, because the positions file means a different corner in different software versions.
    """
    if not {"fov", "x_local_px", "y_local_px"} <= set(points.columns):
        raise ValueError(
            "Cannot place the images: the transcripts lack fov, x_local_px or y_local_px. Pass `image=False`."
        )
    some = points[["fov", "x", "y", "x_local_px", "y_local_px"]].map_partitions(_first_of_each_field)
    some = some.compute(scheduler="threads")
    fields = some.assign(
        left=some["x"] - some["x_local_px"],
        if_upwards=some["y"] - some["y_local_px"] + height,
        if_downwards=some["y"] + some["y_local_px"],
    ).groupby("fov")
    top = min(("if_upwards", "if_downwards"), key=lambda name: fields[name].std().sum())
    return fields[["left", top]].median().rename(columns={top: "top"})


def _first_of_each_field(part: pd.DataFrame) -> pd.DataFrame:
    return part.dropna().groupby("fov").head(50)


def _field_files(folder: Path, name: str, ends: tuple[str, ...]) -> dict[int, Path]:
    found = [path for depth in ("", "*/", "*/*/", "*/*/*/") for path in sorted(folder.glob(f"{depth}{name}/[!.]*"))]
    return {
        int(match[1]): path
        for path in found
        if path.parent == found[0].parent
        and path.suffix.lower() in ends
        and (match := re.search(r"_F(\d+)", path.stem))
    }


def _channels(tiff: Tiff) -> list[str]:
    """The stain in each dye's channel, from the instrument's notes. The ultraviolet one, U, is DAPI."""
    dyes, targets, orders = (
        re.findall(rf'"{key}":\s*"([^"]*)"', tiff.description)
        for key in ("ChannelId", "BiologicalTarget", "ChannelOrder")
    )
    count = tiff.shape[0]
    order = orders[0] if orders and len(orders[0]) == count else {1: "U", 5: "BGYRU"}.get(count, range(count))
    stains = {**dict(zip(dyes, targets, strict=False)), "U": DAPI}
    names = [stains.get(dye) or str(dye) for dye in order]
    return [
        name if names.count(name) == 1 or dye == "U" else f"{name} ({dye})"
        for name, dye in zip(names, order, strict=True)
    ]


def images(folder: Path, points: dd.DataFrame) -> Elements:
    fields: dict[int, Tiff | _Composite]
    if files := _field_files(folder, "Morphology2D", (".tif", ".tiff")):
        fields = {fov: Tiff.open(path) for fov, path in files.items()}
        name, channels = STAIN, _channels(Tiff.open(next(iter(files.values()))))
    elif files := _field_files(folder, "CellComposite", (".jpg", ".jpeg", ".png", ".tif", ".tiff")):
        fields = {fov: _Composite.open(path) for fov, path in files.items()}
        name, channels = "composite", ["r", "g", "b"]
    else:
        return {}
    first = next(iter(fields.values()))
    for field in fields.values():
        if field.shape != first.shape:
            raise ValueError(f"The images {field.path} and {first.path.name} differ in size.")
    corners = _field_corners(points, first.shape[-2])
    corners = corners[corners.index.isin(list(fields))]
    if corners.empty:
        raise ValueError(f"None of the images in {first.path.parent} is of a field that has molecules.")
    left, top = corners["left"].min(), corners["top"].max()
    offsets = np.c_[top - corners["top"], corners["left"] - left].round().astype(int)
    shape = (len(channels), *(offsets.max(axis=0) + first.shape[-2:]).tolist())
    mosaic = _Mosaic([fields[fov] for fov in corners.index], offsets, shape, first.dtype)
    return {name: stain(windowed(mosaic, (1, CHUNK, CHUNK)), channels, pixel_matrix(1, -1, left, top))}


def segmentation(folder: Path) -> Elements:
    """The cells' outlines. The nuclei are the transcripts' CellComp column."""
    path = find_table(folder, "*polygons")
    if path is None:
        return {}
    with naming(path):
        vertices = read_vertices(path, "xglobalpx", "yglobalpx")
        polygons, first = polygons_of(vertices, ["fov", "cellid"], "xglobalpx", "yglobalpx")
        return {"cell_boundaries": shapes(polygons, first["fov"].astype(str) + "_" + first["cellid"].astype(str), path)}
