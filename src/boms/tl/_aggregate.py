"""A cell-by-gene table from any segmentation."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import shapely
from anndata import AnnData
from scipy import sparse
from spatialdata import SpatialData
from spatialdata.models import TableModel

from boms import _keys
from boms._checks import check_new_name
from boms._codes import as_text
from boms._elements.batches import Batches
from boms._elements.lookup import element_names
from boms._elements.panel import describe_genes
from boms._elements.points.ids import Moments
from boms._elements.points.molecules import Exclude, Molecules
from boms._elements.runs.lookup import find_run
from boms._elements.runs.record import runs
from boms._elements.runs.views import with_records
from boms._elements.segmentations import (
    label_column,
    points_to_element,
    segmented_points,
    shape_polygons,
)
from boms._method.counts import Crosstab
from boms._method.geometry.measures import shape_measures
from boms._method.geometry.polygons import apply_matrix
from boms._types import Column, Floats, Ints, Objects


def aggregate(
    sdata: SpatialData,
    key: str,
    *,
    points_key: str | Sequence[str] | None = None,
    feature_key: str | None = None,
    count_key: str | None = "auto",
    min_qv: float | None = 20,
    exclude: Exclude = "controls",
    coordinate_system: str | None = None,
    field_key: str | None = None,
    key_added: str | None = None,
    overwrite: bool = False,
) -> AnnData:
    """Count each gene in each cell of any segmentation, by the same rules as :func:`~boms.tl.segment`.

    A molecule counts once: where shapes overlap, for the one with the nearest centre.

    Parameters
    ----------
    sdata
        The molecules and their segmentation.
    key
        A points column of cell ids, a shapes element, a labels element or the `key_added` of a run.
    points_key, feature_key, count_key, min_qv, exclude, coordinate_system, field_key
        As in :func:`~boms.tl.compare`.
    key_added
        A name under which to store the table in `sdata` too.
    overwrite
        Whether `key_added` may replace a table. That of a boms run is never replaced.

    Returns
    -------
    anndata.AnnData
        A row for each shape, in order, or else for each id that has a molecule. It annotates the element, if any.

        ``X``
            Integer counts, sparse, with a column for each gene of the panel.
        ``obs``
            ``cell_id``, ``n_molecules``, ``n_genes``; for an element also ``region``; for shapes ``area``,
            ``perimeter``, ``elongation`` and ``solidity``.
        ``obsm["spatial"]``
            The centre of the shape, or else of the cell's molecules. Like ``area``, it is in the points' own units.

    Examples
    --------
    >>> sdata = boms.datasets.tissue()
    >>> table = boms.tl.aggregate(sdata, "true_cells")  # for a vendor's folder: "cell_boundaries"
    """
    target, sdata = sdata, with_records(sdata, [key])
    points_keys = segmented_points(sdata, [key], points_key)
    label_column(sdata, key, points_keys)
    if key_added is not None:
        _check_name(sdata, key_added, overwrite)
    batches = Batches.counted_as_in_runs(
        sdata,
        [key],
        points_keys,
        field_key,
        feature_key=feature_key,
        count_key=count_key,
        min_qv=min_qv,
        exclude=exclude,
        coordinate_system=coordinate_system,
    )
    tally = CellTally()
    for molecules, gene, pieces in batches.rows():
        tally.add(molecules, gene, pieces[key])
    table = tally.table(batches, key, coordinate_system)
    if key_added is not None:
        target.tables[key_added] = table
    return table


def _described(
    sdata: SpatialData, key: str, table: AnnData, points_keys: Sequence[str], coordinate_system: str | None
) -> AnnData:
    column, ids = label_column(sdata, key, points_keys), table.obs[_keys.INSTANCE].to_numpy()
    describe_genes(table.var, sdata, points_keys)
    if not table.X.nnz:
        raise ValueError(
            f"No molecule that counts lies in a cell of {key!r}. Check its transformation, `min_qv` and `exclude`."
        )

    if column is None and key in sdata.shapes:
        to_points = np.linalg.inv(points_to_element(sdata, key, points_keys, coordinate_system))
        _measure_shapes(table, sdata.shapes[key], to_points)
    region = key if column is None else _outlines_of_run(sdata, column, ids)
    if region is not None:
        table.obs[_keys.REGION] = pd.Categorical([region] * table.n_obs)
        table = TableModel.parse(table, region=region, region_key=_keys.REGION, instance_key=_keys.INSTANCE)
    return table


def _check_name(sdata: SpatialData, name: str, overwrite: bool) -> None:
    replaceable = name in sdata.tables and all(run.table != name for run in runs(sdata))
    if not replaceable:
        check_new_name(name, element_names(sdata), "element")
    elif not overwrite:
        raise ValueError(f"The table {name!r} exists. Choose another `key_added`, or pass overwrite=True.")


class CellTally:
    """The genes and positions of each piece of a cell."""

    def __init__(self) -> None:
        self.counts, self.moments = Crosstab(), Moments.none()

    def add(self, molecules: Molecules, gene: Ints, piece: Ints) -> None:
        rows = molecules.counted_rows
        rows = rows[piece.take(rows) > 0]
        self.counts.add(piece.take(rows), gene.take(rows))
        self.moments = self.moments.with_rows(molecules.xy, piece, molecules.count)

    def table(self, batches: Batches, key: str, coordinate_system: str | None) -> AnnData:
        """Of the segmentation `key`, once all `batches` are added."""
        (cell, ids), (genes, column) = batches.cells[key], batches.counted_genes
        counts = self.counts.take(cell - 1, column, (len(ids), len(genes)))
        table = _table(counts, ids, genes, self.moments.gathered(cell, len(ids)).centres)
        return _described(batches.sdata, key, table, batches.points_keys, coordinate_system)


def _table(counts: sparse.csr_matrix, ids: Column, genes: Objects, centres: Floats) -> AnnData:
    obs = pd.DataFrame(
        {
            _keys.INSTANCE: ids,
            "n_molecules": (counts @ np.ones(len(genes), counts.dtype)).astype(np.int64),
            "n_genes": np.diff(counts.indptr),
        },
        index=[as_text(id_) for id_ in ids],
    )
    return AnnData(counts, obs=obs, var=pd.DataFrame(index=genes), obsm={"spatial": centres})


def _measure_shapes(table: AnnData, shapes: pd.DataFrame, to_points: Floats) -> None:
    polygons = shape_polygons(shapes, to_points)
    has_area = shapely.is_geometry(polygons)
    measures = pd.DataFrame(shape_measures(polygons[has_area]), table.obs_names[has_area]).drop(columns="area")
    shapes = shapes[~shapes.index.duplicated()]
    centroids = shapes.geometry.centroid
    table.obsm["spatial"] = apply_matrix(to_points, np.c_[shapely.get_x(centroids), shapely.get_y(centroids)])
    area = np.where(shapes.geom_type == "Point", np.pi * shapes.get("radius", 0) ** 2, shapes.area)
    table.obs["area"] = area * abs(np.linalg.det(to_points))
    table.obs[measures.columns] = measures


def _outlines_of_run(sdata: SpatialData, column: str, ids: Column) -> str | None:
    """The shapes element that holds exactly these cells of a run, if one does."""
    run = find_run(sdata, column)
    names = [] if run is None else run.shapes
    return next((name for name in names if name in sdata.shapes and np.array_equal(sdata[name].index, ids)), None)
