"""What the vendors' folders have in common."""

from pathlib import Path
from typing import Protocol, TypeAlias

import dask.dataframe as dd
from anndata import AnnData
from geopandas import GeoDataFrame

from boms.io._readers.images.rasters import Raster

Elements: TypeAlias = dict[str, Raster | GeoDataFrame | AnnData | None]


class Vendor(Protocol):
    """A module that reads one vendor's folder."""

    def transcripts(self, folder: Path) -> Path | None:
        """The transcript table, if this is the vendor's folder."""

    def images(self, folder: Path, points: dd.DataFrame) -> Elements:
        """The stains, placed in the frame of `points`."""

    def segmentation(self, folder: Path) -> Elements:
        """The vendor's cells and nuclei."""


def find_table(folder: Path, stem: str) -> Path | None:
    """The table whose name without its suffix matches the pattern `stem`, in the format that reads fastest."""
    for suffix in ("parquet", "csv", "csv.gz"):
        found = sorted(path for path in folder.glob(f"{stem}.{suffix}") if not path.name.startswith("."))
        if len(found) > 1:
            raise ValueError(f"{folder} holds several runs: {[path.name for path in found]}. Give each a folder.")
        if found:
            return found[0]
    return None
