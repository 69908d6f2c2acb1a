"""A folder that Xenium Explorer opens. Sopa writes what follows the number of cells.

Its writers are called one by one, as `sopa.io.explorer.write` renumbers the cells and loses the pixel size.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

import numpy as np
import pandas as pd
import shapely
from anndata import AnnData
from geopandas import GeoDataFrame, GeoSeries
from scipy import sparse
from spatialdata import SpatialData
from xarray import DataTree

from boms._elements.batches import Batches
from boms._elements.runs.outlined import nuclei_of_cells, outlined_cells, outlines_to_points
from boms._elements.runs.record import Run
from boms._elements.segmentations import segmented_points
from boms._engine.shelf import Shelved
from boms._keys import INSTANCE, REGION, SOURCE_ID
from boms._method.geometry.boxes import Box, bounds_of, enclose, padded, within
from boms._method.geometry.polygons import apply_matrix, transformed_bounds
from boms._optional import require
from boms._types import Floats, Ints, Objects
from boms.io._exports.cells import single_rings, whole_counts
from boms.io._exports.explorer_image import backdrop
from boms.io._exports.explorer_molecules import write_molecules
from boms.io._exports.explorer_tiff import TILE, write_pyramid
from boms.io._exports.zipped_zarr import write_array, write_group

_VERTICES = 25  # as in Xenium's own outlines
_TOLERANCE = 0.1  # micrometres
_MARGIN = 20  # bandwidths round the cells, beyond which molecules are left out
_MOST_GROUPS = 1000


def write_explorer(sdata: SpatialData, run: Run, folder: Path, layer: str | None, image_key: str | None) -> None:
    if len(run.shapes) > 1:
        raise ValueError("Xenium Explorer shows one sample at a time, but this run has several. Segment each alone.")
    sopa = require("sopa.io.explorer", extra="explorer")
    table = sdata.tables[run.table]
    obs, outlines = outlined_cells(sdata, run, run.shapes[0])
    points_key = segmented_points(sdata, [run.key], None)[0]
    to_points = outlines_to_points(sdata, run, run.shapes[0], points_key)
    bandwidth = run.params.get("spatial_bandwidth") or float(np.sqrt(outlines.area.median() / np.pi))
    bounds = enclose(transformed_bounds(to_points, outlines.total_bounds[None]))
    molecules = _Molecules.of(sdata, run, padded(bounds, _MARGIN * bandwidth))
    box = enclose([*molecules.boxes, bounds])
    image, to_microns, pixel = backdrop(sdata, run, image_key, padded(box, bandwidth))
    corner = transformed_bounds(to_microns, np.array([box]))[0, 2:]

    # Explorer spells an id in letters, so 1 is "aaaaaaab-1".
    names = pd.Index([sopa.str_cell_id(int(cell)) for cell in outlines.index], dtype=object)
    counts, rows = whole_counts(table, layer), pd.Index(table.obs[INSTANCE]).get_indexer(outlines.index)
    cells = AnnData(obs=_groupings(obs).set_axis(names))
    cell_shapes, nuclei = (
        GeoDataFrame(geometry=_in_microns(each, to_microns @ to_points), index=names)
        for each in (outlines.to_numpy(), _nuclei(sdata, run, outlines, bandwidth))
    )
    folder.mkdir()
    _write_counts(folder / "cell_feature_matrix.zarr.zip", counts, rows, outlines.index.to_numpy(), table.var_names)
    write_molecules(folder / "transcripts.zarr.zip", molecules.taken(to_microns), list(molecules.genes), corner)
    described = sopa.images.MultiscaleImageWriter(DataTree.from_dict({"scale0": image.to_dataset()}), TILE, pixel)
    write_pyramid(folder / "morphology.ome.tif", image.data, pixel, described.metadata)  # which gives channels colours
    with _quiet_sopa():
        sopa.write_cell_categories(folder, cells)
        sopa.write_polygons(folder, cell_shapes, nuclei, _VERTICES, pixel_size=1)
        sopa.write_metadata(folder, "boms", run.key, cells.n_obs, pixel_size=pixel)


@contextmanager
def _quiet_sopa() -> Iterator[None]:
    log = logging.getLogger("sopa")
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            warnings.filterwarnings("ignore", "Duplicate name")  # of attributes that it writes twice into a zip file
            yield
    finally:
        log.setLevel(level)


class _Molecules(NamedTuple):
    """Those that count, as Explorer is given the same quality for all."""

    batches: list[Shelved]  # x, y and the gene's number
    boxes: list[Box]
    genes: Objects
    place: Ints  # in `genes` of each number, or -1

    @classmethod
    def of(cls, sdata: SpatialData, run: Run, box: Box) -> _Molecules:
        reading = ("feature_key", "count_key", "min_qv", "exclude", "coordinate_system")
        options: dict[str, Any] = {name: run.params.get(name) for name in reading}
        batches, kept, boxes = Batches(sdata, [], run.points, masks=[run.counted_key], **options), [], []
        for molecules, gene, _ in batches.rows():
            rows = molecules.counted_rows
            rows = rows[within(molecules.xy[:, 0], molecules.xy[:, 1], box)[rows]]
            if len(xy := molecules.xy.take(rows, axis=0)):
                kept.append(Shelved(*xy.T.copy(), gene.take(rows)))
                boxes.append(bounds_of(xy))
        return cls(kept, boxes, *batches.counted_genes)

    def taken(self, matrix: Floats) -> Iterator[tuple[Floats, Ints]]:
        """The positions after `matrix`, and the places in `genes`. Each batch is let go."""
        while self.batches:
            x, y, gene = self.batches.pop(0).load()
            rows = np.flatnonzero((place := self.place.take(gene)) >= 0)
            yield apply_matrix(matrix, np.column_stack([x[rows], y[rows]])), place[rows]


def _groupings(obs: pd.DataFrame) -> pd.DataFrame:
    """The columns that Explorer can colour cells by, as categories of text."""
    columns = obs.drop(columns=[INSTANCE, REGION, SOURCE_ID], errors="ignore").select_dtypes(exclude="number")
    texts = {name: values.astype(object).fillna("NA").map(str) for name, values in columns.items()}
    groups = {name: values.astype("category") for name, values in texts.items() if values.nunique() <= _MOST_GROUPS}
    return pd.DataFrame(groups, obs.index)


def _nuclei(sdata: SpatialData, run: Run, outlines: GeoSeries, bandwidth: float) -> Objects:
    """The format needs one for each cell, so a cell without gets a speck too small to see."""
    specks = shapely.buffer(shapely.point_on_surface(outlines.to_numpy()), bandwidth / 1000, quad_segs=1)
    nuclei = nuclei_of_cells(sdata, run, outlines.index.to_series())
    return np.where(shapely.is_missing(nuclei), specks, nuclei)


def _in_microns(polygons: Objects, matrix: Floats) -> Objects:
    """The largest part of each, with as many vertices as are stored: Sopa simplifies coarsely, and pads slowly."""
    polygons = shapely.transform(single_rings(polygons), lambda xy: apply_matrix(matrix, xy))
    for tolerance in _TOLERANCE * 1.5 ** np.arange(8):
        too_many = shapely.get_num_coordinates(polygons) > _VERTICES
        polygons[too_many] = shapely.simplify(polygons[too_many], tolerance)
    fits = np.flatnonzero((sizes := shapely.get_num_coordinates(polygons)) <= _VERTICES)
    ends = np.cumsum(sizes[fits])[:, None]
    rows = np.minimum(ends - sizes[fits, None] + np.arange(_VERTICES), ends - 1)
    polygons[fits] = shapely.polygons(shapely.get_coordinates(polygons[fits])[rows])
    return polygons


def _write_counts(path: Path, counts: sparse.csr_array, rows: Ints, ids: Ints, genes: pd.Index) -> None:
    """These `rows`, gene by gene. The last feature is each cell's total, where Sopa 2.2 writes each gene's."""
    by_gene = (counts if np.array_equal(rows, np.arange(counts.shape[0])) else counts[rows]).tocsc()
    totals = by_gene.sum(axis=1)
    names, filled = [*genes, "Total transcripts"], np.flatnonzero(totals).astype(by_gene.indices.dtype)
    sizes = {"major_version": 3, "minor_version": 0, "number_cells": len(ids), "number_features": len(names)}
    features = {
        "feature_keys": names,
        "feature_ids": names,
        "feature_types": ["gene"] * len(genes) + ["aggregate_gene"],
    }
    with ZipFile(path, "w") as file:
        write_group(file, "")
        write_group(file, "cell_features", sizes | features)
        write_array(file, "cell_features/cell_id", np.column_stack([ids, np.ones_like(ids)]), np.uint32)
        for name, last in {"data": totals[filled], "indices": filled, "indptr": by_gene.nnz + len(filled)}.items():
            write_array(file, f"cell_features/{name}", np.append(getattr(by_gene, name), last), np.uint32)
