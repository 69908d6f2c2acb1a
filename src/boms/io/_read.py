"""Reading a store, a vendor's folder or a transcript table."""

import math
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import dask.dataframe as dd
import pandas as pd
from spatialdata import SpatialData

from boms._checks import POSITIVE, check, one_of
from boms._keys import GENE_IDS, MICRONS_PER_UNIT, UNS
from boms._log import logger
from boms._vendors import plain
from boms.io._readers.images import rasters
from boms.io._readers.store import is_store, read_store
from boms.io._readers.tables.layout import TableOptions
from boms.io._readers.tables.parquet import is_parquet
from boms.io._readers.tables.table import is_transcript_table, read_points
from boms.io._readers.vendors import cosmx, merscope, xenium
from boms.io._readers.vendors.folder import Elements, Vendor, read_panel

_VENDORS: tuple[Vendor, ...] = (xenium, merscope, cosmx)
_POINTS = "transcripts"
_NUCLEI = "nucleus_labels"
_NOT_TABLES = {
    (".xlsx", ".xls", ".ods"): "Save the sheet as CSV.",
    (
        ".tif",
        ".tiff",
        ".png",
        ".jpg",
        ".jpeg",
        ".npy",
        ".npz",
    ): "Give the transcript table, with this file as `image` or `mask`.",
    (".h5ad", ".h5", ".gef", ".rds", ".mtx"): "boms needs a table with a row for each molecule.",
    (".zip", ".tar", ".tgz", ".tar.gz", ".bz2", ".xz"): "Unpack it first.",
}


def read(
    path: str | os.PathLike[str] | pd.DataFrame | dd.DataFrame,
    *,
    x: str | None = None,
    y: str | None = None,
    z: str | None = None,
    feature_key: str | None = None,
    count_key: str | None = "auto",
    microns_per_unit: float | None = None,
    decimal: Literal[".", ","] | None = None,
    image: str | os.PathLike[str] | Literal[False] | None = None,
    mask: str | os.PathLike[str] | None = None,
    pixel_size: float | None = None,
    origin: Sequence[float] = (0, 0),
    scratch: str | os.PathLike[str] | None = None,
) -> SpatialData:
    """Read molecules, with the stains and nuclei that come with them, without loading them into memory.

    Parameters
    ----------
    path
        A SpatialData store; a Xenium, MERSCOPE or CosMx folder; a transcript table (CSV, TSV or GEM, also gzipped,
        or parquet); or a pandas or Dask DataFrame.
    x, y, z, feature_key
        The columns of position and gene, where they are not named as a vendor would. In a file without a header
        the columns are `column_1`, `column_2` and so on.
    count_key
        The column that says how many molecules a row stands for; the row is repeated that often. By default one named
        like `count`, `umi` or `MIDCount` that holds whole numbers. `None` takes each row for one molecule.
    microns_per_unit
        Micrometres in one unit of x and y. By default what the format or the columns' names tell, if anything.
    decimal
        The decimal mark of a text table. Needed only where it could also be a thousands separator.
    image
        A TIFF, PNG, JPEG or NumPy file of DAPI, which replaces a vendor folder's own stains. `False` leaves those out.
    mask
        A TIFF, PNG or NumPy file with an id for each nucleus, and 0 between them.
    pixel_size
        The size of a pixel of `image` and `mask` in the molecules' units. By default the size that the file
        records or 1, whichever makes the image frame the molecules; if neither does, that is an error.
    origin
        The molecules' x and y at the outer corner of the first pixel.
    scratch
        A large text table is converted to parquet once, in this folder, and removed when Python exits. On a cluster,
        give one that the workers can read. The pixels that are decoded from a large image are kept here too, while
        there is room. By default Dask's `temporary-directory`, else the system's.

    Returns
    -------
    A store as it was written. Otherwise a new SpatialData, whose coordinate system `"global"` is in the molecules'
    own units, with those of these elements that the input has:

    `["transcripts"]`
        A row for each molecule, in the file's order: `x`, `y`, `z`, the categorical gene, and all other columns.
    `["morphology"]`, or `["morphology_focus"]` from Xenium
        The stains, with the nuclear one as channel `"DAPI"`.
    `["nucleus_boundaries"]`, `["nucleus_labels"]`, `["cell_boundaries"]`, `["cell_labels"]`, `["table"]`
        The vendor's segmentation; `mask` becomes `["nucleus_labels"]`.
    `.attrs["boms"]["microns_per_unit"]["transcripts"]`
        The unit of the positions, where it is known.

    Examples
    --------
    >>> sdata = boms.io.read("output-XETG00001__0002578__Region_1")
    >>> sdata = boms.io.read("spots.csv", feature_key="probe", image="dapi.tif", pixel_size=0.108)
    """
    check(
        decimal=(decimal, one_of(".", ",").or_none),
        pixel_size=(pixel_size, POSITIVE.or_none),
        microns_per_unit=(microns_per_unit, POSITIVE.or_none),
    )
    if len(origin) != 2 or not all(map(math.isfinite, origin)):
        raise ValueError(f"`origin` must be an x and a y, got {origin!r}.")
    if not (image or mask) and (pixel_size is not None or any(origin)):
        raise ValueError("`pixel_size` and `origin` place an `image` or a `mask`, and neither is given.")
    image_path, mask_path, scratch_path = (_existing(given) if given else None for given in (image, mask, scratch))
    options = TableOptions(x, y, z, feature_key, count_key, decimal, scratch_path)

    source, vendor = (
        (path, None) if isinstance(path, pd.DataFrame | dd.DataFrame) else _locate(_existing(path), options)
    )
    if isinstance(source, Path) and is_store(source):
        if any((x, y, z, decimal, image, mask, count_key != "auto")):
            raise ValueError(f"{source} is a store, and is read as it is: columns and images apply to tables.")
        sdata = read_store(source, feature_key)
        if microns_per_unit:
            _record(sdata, MICRONS_PER_UNIT, dict.fromkeys(sdata.points, float(microns_per_unit)))
        return sdata

    panel = read_panel(vendor, source.parent) if vendor and not feature_key else {}
    elements: Elements = {}
    with ThreadPoolExecutor(1) as pool:  # outlines take as long to read as the rest
        segmentation = pool.submit(vendor.segmentation, source.parent) if vendor and not (x or y) else None
        points, microns = read_points(source, options, panel)
        if vendor and segmentation:
            elements |= vendor.images(source.parent, points, scratch_path) if image is None else {}
            elements |= segmentation.result()
            if vendor is cosmx and microns != 1:
                microns = cosmx.microns_per_pixel(source.parent) or microns
        elif vendor:
            logger.warning(
                "The folder's stains and outlines are left out, as they may not match the chosen `x` and `y`."
            )
    microns = microns_per_unit or microns
    placing = rasters.Placing(points, microns, pixel_size, origin)
    if image_path:
        elements[rasters.STAIN] = rasters.read_image(image_path, placing, scratch_path)
    if mask_path:
        elements[_NUCLEI] = rasters.read_mask(mask_path, placing)
        elements.pop("nucleus_boundaries", None)  # else the vendor's nuclei could win over the user's
    present = {name: value for name, value in elements.items() if value is not None}
    sdata = SpatialData.init_from_elements({_POINTS: points, **present})
    if microns:
        _record(sdata, MICRONS_PER_UNIT, {_POINTS: float(microns)})
    if gene_ids := {gene: gene_id for gene, gene_id in panel.items() if gene_id}:
        _record(sdata, GENE_IDS, {_POINTS: gene_ids})
    return sdata


def _record(sdata: SpatialData, what: str, by_points: Mapping[str, float | dict[str, str]]) -> None:
    sdata.attrs.setdefault(UNS, {}).setdefault(what, {}).update(by_points)


def _existing(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise TypeError(f"Expected a path or a DataFrame, got {type(given).__name__}.")
    path = Path(given).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    return path


def _in_vendor_folder(folder: Path) -> tuple[Path, Vendor] | None:
    return next(((table, vendor) for vendor in _VENDORS if (table := vendor.transcripts(folder))), None)


def _locate(path: Path, options: TableOptions) -> tuple[Path, Vendor | None]:
    """The store or table that `path` stands for, and the vendor whose other files lie beside it."""
    if path.name == "experiment.xenium":
        path = path.parent
    if path.is_file():
        for endings, remedy in _NOT_TABLES.items():
            if path.name.lower().endswith(endings):
                raise ValueError(f"{path} is not a transcript table. {remedy}")
    if path.is_file() or is_parquet(path) or is_store(path):
        return path, None
    if found := _in_vendor_folder(path):
        return found
    if flat_files := [child for child in path.iterdir() if plain(child.name) == cosmx.FLAT_FILES and child.is_dir()]:
        return _locate(flat_files[0], options)
    inside = [
        child
        for child in sorted(path.iterdir())
        if not child.name.startswith(".")
        and (is_transcript_table(child, options) or is_store(child) or _in_vendor_folder(child))
    ]
    if len(inside) == 1:
        logger.info(f"Reading {inside[0]}.")
        return _locate(inside[0], options)
    if inside:
        raise ValueError(f"{path} holds several data sets: {', '.join(child.name for child in inside)}. Give one.")
    raise ValueError(
        f"{path} is no SpatialData store, and holds no transcripts.parquet (Xenium), detected_transcripts.csv "
        "(MERSCOPE), *_tx_file.csv (CosMx) or other table with known columns. Give the table itself."
    )
