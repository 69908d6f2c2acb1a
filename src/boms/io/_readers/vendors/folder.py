"""What the vendors' folders have in common."""

from pathlib import Path
from typing import Protocol

import dask.dataframe as dd
import pandas as pd
from anndata import AnnData
from geopandas import GeoDataFrame

from boms._log import logger
from boms._vendors import is_control, plain
from boms.io._readers.errors import FileError, naming
from boms.io._readers.images.rasters import Raster

type Elements = dict[str, Raster | GeoDataFrame | AnnData | None]
#: Each gene's Ensembl id, or None.
type Panel = dict[str, str | None]


class Vendor(Protocol):
    """A module that reads one vendor's folder."""

    def transcripts(self, folder: Path) -> Path | None:
        """The transcript table, if this is the vendor's folder."""

    def images(self, folder: Path, points: dd.DataFrame, scratch: Path | None) -> Elements:
        """The stains, placed in the frame of `points`."""

    def segmentation(self, folder: Path) -> Elements:
        """The vendor's cells and nuclei."""

    def panel(self, folder: Path) -> Panel:
        """The genes that were probed, if the folder lists them."""


def find_table(folder: Path, stem: str) -> Path | None:
    """The table whose name without its suffix matches the pattern `stem`, in the format that reads fastest."""
    for suffix in ("parquet", "csv", "csv.gz"):
        found = sorted(path for path in folder.glob(f"{stem}.{suffix}") if not path.name.startswith("."))
        if len(found) > 1:
            raise ValueError(f"{folder} holds several runs: {[path.name for path in found]}. Give each a folder.")
        if found:
            return found[0]
    return None


def genes_in_header(path: Path | None, others: tuple[str, ...]) -> Panel:
    """The genes of a CSV file of counts: its columns, but for controls and those whose plain name is in `others`."""
    if path is None or path.suffix == ".parquet":
        return {}
    with naming(path):
        names = pd.read_csv(path, header=None, nrows=1, dtype=str, keep_default_na=False).iloc[0].tolist()[1:]
    return {
        name: None
        for name, control in zip(names, is_control(names), strict=True)
        if not control and plain(name) not in others
    }


def read_panel(vendor: Vendor, folder: Path) -> Panel:
    """The folder's panel. The molecules can do without it, so a damaged list is no error."""
    try:
        return vendor.panel(folder)
    except FileError as error:
        logger.warning(f"{error} Genes without a molecule will be missing from the results.")
        return {}
