"""TIFF files as lazy arrays that hold no open file, so that any worker can read a window of them."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

import dask.array as da
import numpy as np
import tifffile
from numpy.typing import NDArray

from boms._elements.rasters.multiscale import in_chunks
from boms._vendors import MICRONS
from boms.io._readers.errors import naming
from boms.io._readers.images.windows import windowed

CHUNK = 2048
_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
_COARSEST_MICRONS = 20


def believable(pixels_per_unit: tuple[float, float] | None, unit: float | None) -> tuple[float, float] | None:
    """Micrometres per pixel, unless the resolution is a printer's, such as the 72 or 300 dpi that programs fill in."""
    if not unit or not pixels_per_unit or not min(pixels_per_unit) > unit / _COARSEST_MICRONS:
        return None
    return unit / float(pixels_per_unit[0]), unit / float(pixels_per_unit[1])


def _ome(description: str, tag: str) -> list[ElementTree.Element]:
    if not description.rstrip().endswith("OME>"):
        return []
    image = ElementTree.fromstring(description).find("{*}Image")
    return [] if image is None else image.findall(f".//{{*}}{tag}")


def _microns_per_pixel(file: tifffile.TiffFile) -> tuple[float, float] | None:
    """A pixel's width and height by the OME metadata, else by the resolution in ImageJ's unit or in TIFF's own."""
    page = file.pages.first
    for pixels in _ome(page.description, "Pixels"):
        width, height = (
            float(pixels.get(name, 0)) * MICRONS.get(pixels.get(f"{name}Unit", "um").casefold(), 0)
            for name in ("PhysicalSizeX", "PhysicalSizeY")
        )
        if width:
            return width, height or width
    unit = str((file.imagej_metadata or {}).get("unit") or _RESOLUTION_UNITS.get(page.resolutionunit))
    return believable(page.resolution, MICRONS.get(unit.casefold().replace("\\u00b5", "u")))  # ImageJ's micro sign


def _has_all_parts(path: Path, description: str) -> bool:
    """Whether the other files that OME metadata names are there. If not, a file stands for its own planes."""
    parts = {name for part in _ome(description, "UUID") if (name := part.get("FileName"))}
    return len(parts) < 2 or all((path.parent / name).exists() for name in parts)


def _check_whole(series: tifffile.TiffPageSeries) -> None:
    if series.keyframe.imagedepth > 1:
        raise ValueError("It is tiled in 3-D. Save it with a page for each plane.")
    for page in series.pages if series.dataoffset is None else []:
        if page is None or np.add(page.dataoffsets, page.databytecounts).max() > page.parent.filehandle.size:
            raise ValueError("Some of its pixels are missing. The file is cut short or damaged.")


def _layout(series: tifffile.TiffPageSeries) -> tuple[tuple[int, int, int], tuple[int, int]]:
    """The shape as (plane, y, x), and the rows and columns that are decoded together."""
    page = series.keyframe
    n_planes = math.prod(size for axis, size in zip(series.axes, series.shape, strict=True) if axis not in "YX")
    block = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, page.imagewidth)
    return (n_planes, page.imagelength, page.imagewidth), block if series.dataoffset is None else (1, 1)


@dataclass(frozen=True)
class Tiff:
    """One level of a file's pixels as (plane, y, x), and what it says about them."""

    path: Path
    is_ome: bool | None
    shape: tuple[int, int, int]
    dtype: np.dtype
    axes: dict[str, int]  # the axes that the planes run through, by tifffile's letters
    block: tuple[int, int]  # rows and columns that are decoded together
    description: str
    channel_names: list[str | None]
    microns_per_pixel: tuple[float, float] | None
    level: int = 0
    ndim = 3

    @classmethod
    def open(cls, path: Path, *, follow_ome: bool = True) -> Tiff:
        """Check that the file is whole and decodes. OME metadata may pull in other files, unless not followed."""
        with naming(f"the image {path}"):
            with path.open("rb") as start:
                if start.read(2) not in (b"II", b"MM"):
                    raise ValueError("It is no TIFF, PNG, JPEG, .npy or .npz file. Save it as one of those.")
            with tifffile.TiffFile(path) as file:
                if not file.pages:
                    raise ValueError("It holds no image. The file is cut short or damaged.")
                is_ome = None if follow_ome and _has_all_parts(path, file.pages.first.description) else False
        with naming(f"the image {path}"), tifffile.TiffFile(path, is_ome=is_ome) as file:
            series = file.series[0]
            _check_whole(series)
            shape, block = _layout(series)
            axes = [(axis, size) for axis, size in zip(series.axes, series.shape, strict=True) if axis not in "YX"]
            tiff = cls(
                path.absolute(),
                is_ome,
                shape,
                series.dtype.newbyteorder("="),
                {axis: size for axis, size in axes if size > 1},
                block,
                series.keyframe.description,
                [channel.get("Name") for channel in _ome(file.pages.first.description, "Channel")],
                _microns_per_pixel(file),
            )
        if math.prod(tiff.axes.values()) != tiff.shape[0] or len(tiff.axes.keys() - {"Z"}) > 1:
            raise ValueError(f"The image {path} has the axes {series.axes}. Save one plane for each channel.")
        tiff[tuple(slice(size // 2, size // 2 + 1) for size in tiff.shape)]
        return tiff

    def __getitem__(self, window: tuple[slice, ...]) -> NDArray[np.generic]:
        planes, rows, columns = (range(size)[part] for size, part in zip(self.shape, window, strict=True))
        out = np.zeros((len(planes), len(rows), len(columns)), self.dtype)
        with naming(f"the image {self.path}"), tifffile.TiffFile(self.path, is_ome=self.is_ome) as file:
            series = file.series[0].levels[self.level]
            separate, _, height, width, interleaved = series.keyframe.shaped
            for target, plane in zip(out, planes, strict=True):
                sheet, sample = divmod(plane, interleaved)
                if series.dataoffset is None:
                    self._decode(series.pages[sheet // separate], sheet % separate, sample, rows, columns, target)
                else:
                    shape = (self.shape[0] // interleaved, height, width, interleaved)
                    raw = np.memmap(self.path, self.dtype.newbyteorder(file.byteorder), "r", series.dataoffset, shape)
                    target[:] = raw[sheet, window[1], window[2], sample]
        return out

    def _decode(
        self,
        page: tifffile.TiffPage | tifffile.TiffFrame,
        sheet: int,
        sample: int,
        rows: range,
        columns: range,
        target: NDArray[np.generic],
    ) -> None:
        """Paste the tiles or strips under a window. tifffile's zarr store would, but breaks with each new zarr."""
        height, width = self.block
        down, across = math.ceil(self.shape[1] / height), math.ceil(self.shape[2] / width)
        handle = page.parent.filehandle
        handle.open()  # another file of a multi-file series is closed
        for row in range(rows.start // height, math.ceil(rows.stop / height)):
            for column in range(columns.start // width, math.ceil(columns.stop / width)):
                index = (sheet * down + row) * across + column
                if page.databytecounts[index]:
                    handle.seek(page.dataoffsets[index])
                    encoded = handle.read(page.databytecounts[index])
                    pixels = page.keyframe.decode(encoded, index, jpegtables=page.jpegtables)[0][0, :, :, sample]
                    top, left = row * height - rows.start, column * width - columns.start
                    pixels = pixels[max(-top, 0) : len(rows) - top, max(-left, 0) : len(columns) - left]
                    target[max(top, 0) :, max(left, 0) :][: pixels.shape[0], : pixels.shape[1]] = pixels

    @property
    def is_plain(self) -> bool:
        """Whether the pixels lie in the file as they do in memory."""
        return self.block == (1, 1)

    def window(self, side: int) -> tuple[int, ...]:
        """The fewest whole tiles or strips that make `side` pixels each way, or as many pixels of a plain file."""
        if self.is_plain:  # the system maps a file in long runs, of which a short row wastes most
            return side // 4, side * 4
        return tuple(size * math.ceil(side / size) for size in self.block)

    def planes(self) -> da.Array:
        """All planes as a lazy array."""
        return in_chunks(windowed(self, (1, *self.window(CHUNK))), CHUNK)

    def second_level(self) -> Tiff | None:
        """The level of half the size, if the file has a pyramid that starts so."""
        with naming(f"the image {self.path}"), tifffile.TiffFile(self.path, is_ome=self.is_ome) as file:
            first, *others = file.series[0].levels
            if not others or (others[0].axes, others[0].dtype) != (first.axes, first.dtype):
                return None
            _check_whole(others[0])
            shape, block = _layout(others[0])
        is_half = all(abs(2 * half - whole) < 2 for half, whole in zip(shape[1:], self.shape[1:], strict=True))
        return replace(self, shape=shape, block=block, level=1) if is_half and shape[0] == self.shape[0] else None
