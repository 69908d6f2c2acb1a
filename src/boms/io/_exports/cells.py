"""Exports with an entry per cell."""

import json
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
from anndata import AnnData
from numpy.typing import NDArray
from pyarrow import csv
from scipy import sparse
from spatialdata import SpatialData
from spatialdata.transformations import get_transformation

from boms._elements.pairing import without_foreign
from boms._elements.runs.outlined import nuclei_of_cells, outlined_cells, outlines_to_pixels
from boms._elements.runs.record import Run
from boms._elements.runs.views import of_sample, open_run, sharing_matrices
from boms._elements.tables import require_layer
from boms._elements.transforms import matrix_between, to_system
from boms._keys import INSTANCE, REGION, SOURCE_ID
from boms._log import logger
from boms._method.geometry.polygons import apply_matrix
from boms._priors.channels import stain_images
from boms.io._batches import to_arrow
from boms.io._exports import spreadsheets

_ENTRIES = 2**21  # of a matrix, that are written at once
_SIZES = ("area", "perimeter", "nucleus_area")


def write_h5ad(table: AnnData, path: Path) -> None:
    """Write the table with all that the user has added."""
    # Writing turns its text columns into categories.
    table = table.copy() if table.is_view else sharing_matrices(table)
    for frame in (table.obs, table.var):
        frame.index = frame.index.astype(object)  # pandas 3's strings get an encoding that older readers lack
    table.write_h5ad(path)


def write_10x(table: AnnData, run: Run, folder: Path, layer: str | None) -> None:
    """Write Cell Ranger 3's three files, and the cells' positions and annotations beside them."""
    folder.mkdir()
    with spreadsheets.create(folder / "matrix.mtx.gz") as file:
        counts = whole_counts(table, layer)
        file.write(
            f"%%MatrixMarket matrix coordinate integer general\n%\n{table.n_vars} {table.n_obs} {counts.nnz}\n".encode()
        )
        for start in range(0, counts.nnz, _ENTRIES):
            entries = np.arange(start, min(start + _ENTRIES, counts.nnz))
            cell = np.searchsorted(counts.indptr, entries, "right")
            lines = pa.table(
                {"gene": counts.indices[entries] + 1, "cell": cell, "n": counts.data[entries].astype(np.int64)}
            )
            csv.write_csv(lines, file, csv.WriteOptions(include_header=False, delimiter=" ", batch_size=65536))
    for name, names, line in [
        ("features", table.var_names, "{0}\t{0}\tGene Expression\n"),
        ("barcodes", table.obs_names, "{0}\n"),
    ]:
        if broken := [text for text in names if {"\t", "\n", "\r"} & set(text)]:  # the format has no quoting
            raise ValueError(f"The 10x format cannot hold the name {broken[0]!r}, which has a tab or line break.")
        with spreadsheets.create(folder / f"{name}.tsv.gz") as file:
            file.write("".join(map(line.format, names)).encode())
    cells = table.obs.rename_axis("barcode").reset_index()
    if "spatial" in table.obsm:
        cells = cells.assign(**dict(zip("xyz", np.asarray(table.obsm["spatial"]).T, strict=False)))
    spreadsheets.write_tables([to_arrow(_with_micrometres(cells, run, ["x", "y", *_SIZES]))], folder / "cells.csv.gz")


def microns_per_unit(run: Run) -> float | None:
    """The length in micrometres of a unit of the run's outlines, if it is known."""
    known = run.params.get("microns_per_unit")
    return None if known is None else float(known)


def _with_micrometres(cells: pd.DataFrame, run: Run, columns: Sequence[str]) -> pd.DataFrame:
    """Add `x_um`, `area_um2` and the like, for those of `columns` that there are."""
    if (scale := microns_per_unit(run)) is None:
        return cells
    units = {name: ("um2", scale**2) if name.endswith("area") else ("um", scale) for name in columns if name in cells}
    converted = {f"{name}_{unit}": cells[name] * factor for name, (unit, factor) in units.items()}
    return cells.assign(**{name: values for name, values in converted.items() if name not in cells})


def whole_counts(table: AnnData, layer: str | None) -> sparse.csr_array:
    """The named layer, else `X`, or the layer in which scanpy users keep the counts once they have normalised it."""
    require_layer(table, layer)
    for matrix in (table.X, table.layers.get("counts")) if layer is None else (table.layers[layer],):
        if matrix is not None and (counts := sparse.csr_array(matrix)).dtype.kind in "iu":
            return counts
        if matrix is not None and not np.any(counts.data % 1):
            return counts.astype(np.int64)
    if layer is not None:
        raise ValueError(f"This format holds counts, but the layer {layer!r} has fractions.")
    raise ValueError(
        'This format holds counts, but `X` has been normalised. Put the counts in `layers["counts"]`, or use h5ad.'
    )


def single_rings(polygons: NDArray[np.object_]) -> NDArray[np.object_]:
    """The largest part of each, without its holes."""
    parts, owner = shapely.get_parts(polygons, return_index=True)
    order = np.lexsort((-shapely.area(parts), owner))
    return shapely.polygons(shapely.get_exterior_ring(parts[order[np.unique(owner[order], return_index=True)[1]]]))


def write_collection(path: Path, kind: str, member: str, items: Iterable[str]) -> None:
    """Write a GeoJSON collection from its items, which are JSON already."""
    with path.open("w", encoding="utf-8") as file:
        file.write(f'{{"type":"{kind}","{member}":[')
        for position, item in enumerate(items):
            file.write(f"{',' if position else ''}\n{item}")
        file.write("\n]}\n")


def write_geojson(sdata: SpatialData, run: Run, path: Path, image_key: str | None, shapes_key: str | None) -> None:
    """Write QuPath cell objects with their nuclei: numbers in `obs` become measurements, and the rest metadata."""
    if shapes_key is None and len(run.shapes) == 1:
        shapes_key = run.shapes[0]
    if shapes_key is None or shapes_key not in run.shapes:
        raise ValueError(f"`shapes_key` must name the outlines of one sample: {run.shapes}.")
    for name in (name for name, part in run.samples.items() if part.shapes == shapes_key):
        sdata, run = open_run(of_sample(sdata, [run.key], name)[0], run.key)
    obs, outlines = outlined_cells(sdata, run, shapes_key)
    matrix = _to_pixels(sdata, run, shapes_key, image_key)
    geometries, nuclei = (
        shapely.to_geojson(shapely.orient_polygons(shapely.transform(polygons, partial(apply_matrix, matrix))))
        for polygons in (outlines.to_numpy(), nuclei_of_cells(sdata, run, obs[INSTANCE]))
    )

    described = _with_micrometres(obs, run, _SIZES).drop(columns=[INSTANCE, REGION], errors="ignore")
    # A source id may be too long for a float.
    numbers = described.select_dtypes(["number", "bool"]).drop(columns=SOURCE_ID, errors="ignore")
    texts = described.drop(columns=numbers.columns)
    number_names, text_names = numbers.columns.tolist(), texts.columns.tolist()

    def feature(cell: int, geometry: str, nucleus: str | None, values: list[float], words: list[object]) -> str:
        properties = {
            "objectType": "cell",
            "name": str(cell),
            "measurements": {k: v for k, v in zip(number_names, values, strict=True) if abs(v) < np.inf},
            "metadata": {k: str(v) for k, v in zip(text_names, words, strict=True) if v is not None},
        }
        geometry += "" if nucleus is None else f',"nucleusGeometry":{nucleus}'
        return f'{{"type":"Feature","geometry":{geometry},"properties":{json.dumps(properties)}}}'

    values = numbers.astype(float).to_numpy().tolist()
    words = np.where(texts.notna(), texts.astype(object).to_numpy(), np.array(None)).tolist()
    features = map(feature, obs[INSTANCE], geometries, nuclei, values, words, strict=True)
    write_collection(path, "FeatureCollection", "features", features)


def _to_pixels(sdata: SpatialData, run: Run, shapes_key: str, image_key: str | None) -> NDArray[np.floating]:
    """The matrix from the outlines' own units into the pixels of the image that QuPath will show."""
    shapes = sdata.shapes[shapes_key]
    systems = list(get_transformation(shapes, get_all=True))
    systems.sort(key=lambda system: (system != run.params.get("coordinate_system"), system != "global"))
    matrices = {}
    for name, image in sdata.images.items():
        system = next((system for system in systems if system in get_transformation(image, get_all=True)), None)
        if system is not None:
            matrices[name] = matrix_between(shapes, image, system)
        elif (
            name in run.priors and (matrix := outlines_to_pixels(sdata, run, shapes_key, run.points, image)) is not None
        ):
            matrices[name] = matrix
    if image_key is None and not matrices:
        logger.warning(f"No image lies under the outlines, so they are written in the units of {systems[0]!r}.")
        return to_system(shapes, systems[0])
    if image_key is None:
        stains = [name for name in without_foreign(sdata, run.points, stain_images(sdata)) if name in matrices]
        names = [name for name in run.priors if name in matrices] or stains[:1] or list(matrices)
        if all(np.allclose(matrices[name], matrices[names[0]]) for name in names):
            image_key = names[0]
    if image_key is None or image_key not in matrices:
        raise ValueError(f"`image_key` must name the image that QuPath will show, one of {list(matrices)}.")
    logger.info(f"Outlines are in the full-resolution pixels of {image_key!r}")
    return matrices[image_key]
