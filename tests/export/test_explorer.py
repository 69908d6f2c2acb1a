"""The folder for Xenium Explorer, read back. The slow tests need Sopa."""

import json
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
import zarr
from scipy import sparse
from spatialdata.models import Image2DModel
from spatialdata.transformations import Affine, get_transformation
from tissues import as_sdata, molecules
from zarr.storage import ZipStore

import boms
from boms.cli import main
from boms.io._exports import explorer, explorer_tiff, zipped_zarr
from boms.io._exports.explorer_molecules import write_molecules


def opened(folder, name):
    return zarr.open_group(ZipStore(folder / f"{name}.zarr.zip", mode="r"), mode="r")


def polygons_of(folder):
    """The nuclei and the cells."""
    vertices = opened(folder, "cells")["polygon_vertices"][:]
    return shapely.polygons(vertices.reshape(*vertices.shape[:2], -1, 2))


def molecules_of(folder):
    stored = opened(folder, "transcripts")
    tiles = [stored[f"grids/0/{key}"] for key in stored["grids"].attrs["grid_keys"][0]]
    xy, gene = (np.concatenate([tile[name][:] for tile in tiles]) for name in ("location", "gene_identity"))
    return xy[:, :2], np.array(stored.attrs["gene_names"])[gene[:, 0]]


def test_the_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "sopa.io.explorer", None)
    sdata = boms.tl.segment(as_sdata(molecules(20)), copy=True)
    with pytest.raises(ImportError, match=r"pip install .\.\[explorer\]"):
        boms.io.export(sdata, tmp_path / "explorer", format="explorer")
    assert not list(tmp_path.iterdir())


@pytest.fixture
def scattered(tmp_path, monkeypatch):
    """Molecules over several tiles, which are written from several batches and in several chunks."""
    monkeypatch.setattr(zipped_zarr, "_MOST_ROWS", 1500)
    rng = np.random.default_rng(0)
    xy, gene = (rng.random((20_000, 2)) * [1100, 400]).astype(np.float32), rng.integers(3, size=20_000)
    batches = zip(np.array_split(xy, 7), np.array_split(gene, 7), strict=True)
    write_molecules(tmp_path / "transcripts.zarr.zip", batches, ["A", "B", "C"], xy.max(axis=0))
    return pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "gene": np.array(["A", "B", "C"])[gene]})


def test_each_level_holds_a_quarter_of_the_molecules_in_their_tiles(tmp_path, scattered):
    grids, ids = opened(tmp_path, "transcripts")["grids"], [np.arange(len(scattered))]
    for level, keys in enumerate(grids.attrs["grid_keys"]):
        found = []
        for key in keys:
            tile = grids[f"{level}/{key}"]
            found.append(tile["id"][:, 0])
            own = scattered.iloc[found[-1]]
            np.testing.assert_array_equal(tile["location"][:, :2], own[["x", "y"]])
            assert ["ABC"[gene] for gene in tile["gene_identity"][:, 0]] == own["gene"].tolist()
            assert (own[["x", "y"]] // (250 * 2**level) == list(map(int, key.split(",")))).all(axis=None)
        ids.append(np.concatenate(found))
        assert len(np.intersect1d(*ids[-2:])) == len(ids[-1]) == pytest.approx(20_000 / 4**level, rel=0.01)
    assert keys == ["0,0"]


@pytest.mark.parametrize("height", [64, 129, 203])
def test_each_level_of_the_image_has_the_means_of_the_one_before(tmp_path, monkeypatch, height):
    monkeypatch.setattr(explorer_tiff, "TILE", 64)
    pixels = np.random.default_rng(0).integers(256, size=(2, height, 171), dtype=np.uint8)
    explorer_tiff.write_pyramid(tmp_path / "a.ome.tif", da.from_array(pixels, (2, 50, 70)), 0.5, {})
    with tifffile.TiffFile(tmp_path / "a.ome.tif") as file:
        levels = [level.asarray() for level in file.series[0].levels]
    assert len(levels) == 6
    for level in levels:
        np.testing.assert_array_equal(level, pixels)
        rows, columns = np.array(pixels.shape[1:]) // 2
        pixels = pixels[:, : 2 * rows, : 2 * columns].reshape(2, rows, 2, columns, 2).mean(axis=(2, 4)).round()


@pytest.mark.slow
def test_the_molecules_are_stored_as_by_sopa(tmp_path, scattered):
    from sopa.io.explorer import write_transcripts

    (tmp_path / "sopa").mkdir()
    in_pixels = scattered.assign(x=scattered["x"].astype(float) / 0.2125, y=scattered["y"].astype(float) / 0.2125)
    write_transcripts(tmp_path / "sopa", dd.from_pandas(in_pixels, 1))
    ours, theirs = (opened(folder, "transcripts") for folder in (tmp_path, tmp_path / "sopa"))
    assert ours.attrs.asdict() == theirs.attrs.asdict() | {"dataset_uuid": "boms"}
    assert ours["density/gene"].attrs.asdict() == theirs["density/gene"].attrs.asdict()
    sizes = {"grid_number_objects": ours["grids"].attrs["grid_number_objects"]}  # coarser levels are random
    assert ours["grids"].attrs.asdict() == theirs["grids"].attrs.asdict() | sizes
    members = dict(theirs.members(max_depth=None))
    assert members.keys() == dict(ours.members(max_depth=None)).keys()
    for path, array in members.items():
        if isinstance(array, zarr.Array):
            assert (ours[path].dtype, ours[path].shape[1:]) == (array.dtype, array.shape[1:]), path
            if not path.startswith("grids") or path.startswith("grids/0"):
                np.testing.assert_array_equal(ours[path][:], array[:], path)


@pytest.mark.slow
def test_cells_counts_molecules_and_image_agree(tmp_path):
    sdata = boms.datasets.tissue(80)
    # Transposed, and without the first columns, so that some molecules lie at negative pixels.
    matrix = get_transformation(sdata["dapi"]).to_affine_matrix(("x", "y"), ("x", "y"))
    placed = {"global": Affine(matrix @ [[0, 1, 40], [1, 0, 0], [0, 0, 1]], ("x", "y"), ("x", "y"))}
    pixels = sdata["dapi"].to_numpy()[:, :, 40:].transpose(0, 2, 1)
    sdata["dapi"] = Image2DModel.parse(pixels, dims=("c", "y", "x"), c_coords=["DAPI"], transformations=placed)
    boms.tl.segment(sdata, microns_per_unit=1.25)
    table = sdata["boms_table"] = sdata["boms_table"][::-2].copy()
    table.obs["cluster"] = pd.Categorical([1, 2, None, 2] * table.n_obs)[: table.n_obs]
    boms.io.export(sdata, folder := tmp_path / "explorer", format="explorer")

    experiment = json.loads((folder / "experiment.xenium").read_text())
    assert (experiment["num_cells"], experiment["pixel_size"]) == (table.n_obs, pytest.approx(1.25 * matrix[0, 0]))
    features = opened(folder, "cell_feature_matrix")["cell_features"]
    counts = sparse.csr_array(tuple(features[name][:] for name in ("data", "indices", "indptr"))).toarray().T
    np.testing.assert_array_equal(counts, np.column_stack([table.X.toarray(), table.obs["n_molecules"]]))
    assert features.attrs["feature_keys"][:-1] == list(table.var_names)
    for ids in (features["cell_id"], opened(folder, "cells")["cell_id"]):
        np.testing.assert_array_equal(ids[:, 0], table.obs["cell_id"])
    groups = opened(folder, "analysis")["cell_groups"].attrs
    assert dict(zip(groups["grouping_names"], groups["group_names"], strict=True))["cluster"] == ["1", "2", "NA"]

    nuclei, cells = polygons_of(folder)
    np.testing.assert_allclose(shapely.area(cells), table.obs["area"] * 1.25**2, 0.06)
    np.testing.assert_array_equal(shapely.area(nuclei) > 0.01, table.obs["has_nucleus"])
    xy, genes = molecules_of(folder)
    assert len(xy) == table.uns["boms"]["n_molecules"]
    assert xy.min() >= 0
    inside = [pd.Series(genes[shapely.contains_xy(cell, *xy.T)]).value_counts() for cell in cells]
    recounted = pd.DataFrame(inside).reindex(columns=table.var_names).fillna(0).to_numpy()
    assert np.corrcoef(recounted.ravel(), counts[:, :-1].ravel())[0, 1] > 0.95

    with tifffile.TiffFile(folder / "morphology.ome.tif") as file:
        assert len(file.series[0].levels) == 6
        stain = file.asarray().squeeze()
    centres = shapely.get_coordinates(shapely.centroid(nuclei[table.obs["has_nucleus"]])) / experiment["pixel_size"]
    assert np.quantile(stain[centres[:, 1].astype(int), centres[:, 0].astype(int)], 0.1) > 2 * np.median(stain) + 20


def test_a_cell_s_total_may_exceed_the_type_of_its_counts(tmp_path):
    counts = sparse.csr_array(np.full((2, 3), 200, np.uint8))
    explorer._write_counts(tmp_path / "a.zarr.zip", counts, np.arange(2), np.arange(2), pd.Index(list("abc")))
    assert opened(tmp_path, "a")["cell_features/data"][:].tolist() == [200] * 6 + [600] * 2


@pytest.mark.slow
def test_a_layer_without_an_image_from_the_command_line(tmp_path):
    frame = molecules(40)
    frame.loc[0, "x"] = 1e7
    sdata = boms.tl.segment(as_sdata(frame.assign(y=frame["y"] - 5000)), copy=True)
    sdata["boms_table"].layers["doubled"] = 2 * sdata["boms_table"].X
    boms.io.save(sdata, tmp_path / "a.zarr")
    command = ["export", str(tmp_path / "a.zarr"), "-o", str(folder := tmp_path / "explorer"), "-f", "explorer"]
    assert main([*command, "--image-key", "absent"]) == 1
    assert main(command) == 0
    assert main([*command, "--layer", "doubled", "--overwrite"]) == 0
    assert opened(folder, "cell_feature_matrix")["cell_features/data"][:].sum() == 4 * sdata["boms_table"].X.sum()
    pixel = json.loads((folder / "experiment.xenium").read_text())["pixel_size"]
    height, width = tifffile.imread(folder / "morphology.ome.tif").squeeze().shape
    xy, cells = molecules_of(folder)[0], polygons_of(folder)[1]
    assert ((xy >= 0) & (xy <= np.array([width, height]) * pixel + 1e-3)).all()
    assert shapely.contains_xy(shapely.union_all(shapely.make_valid(cells)), *xy.T).mean() > 0.75
