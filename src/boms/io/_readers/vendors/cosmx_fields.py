"""CosMx's images, one for each field of view, stitched in the molecules' frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from boms._vendors import COSMX_LOCAL_POSITION, COSMX_POSITION, plain
from boms.io._readers.errors import naming
from boms.io._readers.images.files import CHANNELS, ImageFile
from boms.io._readers.images.rasters import DAPI, pixel_matrix
from boms.io._readers.images.tiff import CHUNK, Tiff
from boms.io._readers.images.windows import windowed

_PER_FIELD = 2_000


@dataclass(frozen=True)
class Composite:
    """A field's colour picture, which is all that early public data has."""

    path: Path
    shape: tuple[int, ...]
    dtype = np.dtype(np.uint8)

    @classmethod
    def open(cls, path: Path) -> Composite:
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

    fields: list[Tiff | Composite]
    corners: NDArray[np.int64]  # row and column of each field
    shape: tuple[int, ...]
    dtype: np.dtype
    ndim = 3

    def window(self, side: int) -> tuple[int, ...]:
        """Whole fields wide, as a field's rows are decoded whole and most fields lie on a grid."""
        width = self.fields[0].shape[-1]
        return side, width * max(side // width, 1)

    def __getitem__(self, window: tuple[slice, ...]) -> NDArray[np.generic]:
        (c0, c1, _), (r0, r1, _), (k0, k1, _) = (s.indices(n) for s, n in zip(window, self.shape, strict=True))
        out = np.zeros((c1 - c0, r1 - r0, k1 - k0), self.dtype)
        lows = np.maximum(self.corners, (r0, k0))
        highs = np.minimum(self.corners + self.fields[0].shape[-2:], (r1, k1))
        for i in np.flatnonzero((highs > lows).all(axis=1)):
            inside = tuple(
                map(slice, (lows[i] - self.corners[i]).tolist(), (highs[i] - self.corners[i]).tolist(), strict=True)
            )
            rows, columns = map(slice, lows[i] - (r0, k0), highs[i] - (r0, k0), strict=True)
            out[:, rows, columns] = self.fields[i][slice(c0, c1), *inside]
        return out


def _spread_over_each_field(part: pd.DataFrame) -> pd.DataFrame:
    part = part.dropna(subset=part.columns[:5])
    fields = part.groupby("fov", observed=True)
    return part[fields.cumcount() % (fields["x"].transform("size") // _PER_FIELD + 1) == 0]


def _some_molecules(points: dd.DataFrame) -> pd.DataFrame:
    """Molecules of every field, with their position in it as `across` and `down`."""
    # In some exports the columns that are called global hold the position in the field, and are not x and y.
    by_plain_name = {plain(name): name for name in points.columns}
    pairs = [[by_plain_name.get(plain(name)) for name in pair] for pair in (COSMX_LOCAL_POSITION, COSMX_POSITION[:2])]
    local = next((pair for pair in pairs if all(pair)), None)
    if local is None or "fov" not in points:
        raise ValueError(
            "Cannot place the images: the transcripts lack fov, x_local_px or y_local_px. Pass `image=False`."
        )
    columns = ["fov", "x", "y", *local, *["CellComp"] * ("CellComp" in points)]
    some = points[columns].map_partitions(_spread_over_each_field, meta=points[columns].dtypes.to_dict())
    return some.compute(scheduler="threads").rename(columns=dict(zip(local, ("across", "down"), strict=True)))


def _direction(molecules: pd.DataFrame, slide: str, local: str) -> int:
    """1 if the slide's axis runs with the fields', and -1 if against it."""
    slack = {
        sign: (molecules[slide] - sign * molecules[local]).groupby(molecules["fov"]).std().median() for sign in (1, -1)
    }
    if min(slack.values()) > 0.05 * max(slack.values()):
        raise ValueError(
            "Cannot place the images: the transcripts' global positions are not their local ones shifted. "
            "Pass `image=False`."
        )
    return -1 if slack[-1] < slack[1] else 1


def _rows_run_with_local_y(molecules: pd.DataFrame, dapi: NDArray[np.generic]) -> bool | None:
    """Which way up a field's DAPI lies under its molecules, or None if it does not clearly show."""
    if "CellComp" in molecules and (is_nuclear := molecules["CellComp"].eq("Nuclear").fillna(False)).sum() > 50:
        molecules = molecules[is_nuclear]
    rows, columns = (
        molecules[name].to_numpy(float).astype(int).clip(0, size - 1)
        for name, size in zip(("down", "across"), dapi.shape, strict=True)
    )
    gain = dapi[rows, columns].astype(float) - dapi[::-1][rows, columns]
    is_clear = abs(gain.mean()) > max(0.15, 5 / np.sqrt(len(gain))) * gain.std()
    return bool(gain.mean() > 0) if is_clear else None


def stitch(
    fields: Mapping[int, Tiff | Composite], points: dd.DataFrame, channels: Sequence[str]
) -> tuple[ImageFile, NDArray[np.float64]]:
    """The mosaic, and its matrix from pixels to molecules.

    The fields are placed by the molecules, as the positions file means another corner in each software version.
    """
    first = next(iter(fields.values()))
    for field in fields.values():
        if field.shape != first.shape:
            raise ValueError(f"The images {field.path} and {first.path.name} differ in size.")
    molecules = _some_molecules(points)
    molecules = molecules[molecules["fov"].isin(list(fields))]
    if molecules.empty:
        raise ValueError(f"None of the images in {first.path.parent} is of a field that has molecules.")
    right, up = _direction(molecules, "x", "across"), _direction(molecules, "y", "down")

    is_row = None
    if DAPI in channels:
        dapi, fullest = channels.index(DAPI), int(molecules["fov"].mode()[0])
        plane = fields[fullest][slice(dapi, dapi + 1), slice(None), slice(None)][0]
        is_row = _rows_run_with_local_y(molecules[molecules["fov"] == fullest], plane)
    if is_row is None:  # only early exports count local y from the bottom, and both their axes run with the slide's
        is_row = (right, up) != (1, 1)
    rows = molecules["down"] if is_row else first.shape[1] - molecules["down"]
    steps = np.array([up if is_row else -up, right])  # of y with each row, and of x with each column

    offsets = pd.DataFrame(
        {"row": molecules["y"] * steps[0] - rows, "column": molecules["x"] * right - molecules["across"]}
    )
    corners = offsets.groupby(molecules["fov"]).median().astype(float)
    least = corners.min().to_numpy()
    pasted_at = (corners.to_numpy() - least).round().astype(np.int64)
    shape = (first.shape[0], *(pasted_at.max(axis=0) + first.shape[1:]).tolist())
    mosaic = _Mosaic([fields[fov] for fov in corners.index], pasted_at, shape, first.dtype)
    planes = windowed(mosaic, (1, *mosaic.window(CHUNK)))
    image = ImageFile(first.path.parent, planes, {CHANNELS: len(channels)}, list(channels), source=mosaic)
    return image, pixel_matrix(*steps[::-1], *(least * steps)[::-1])
