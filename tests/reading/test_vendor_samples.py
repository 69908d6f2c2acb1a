"""Real vendor files, each checked against pandas' reading of it."""

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from shared_data import DATA, needs_shared
from spatialdata import get_pyramid_levels, read_zarr
from spatialdata.transformations import get_transformation

import boms

pytestmark = needs_shared
VENDOR = DATA / "vendor"

XENIUM = ["feature_name", "x_location", "y_location", "z_location"]
MERSCOPE = ["gene", "global_x", "global_y", "global_z"]
OUTLINES = {"nucleus_boundaries", "cell_boundaries"}
SAMPLES = {
    "cosmx_mouse_brain_sfe": ("*tx_file.csv", 4188, ["target", "x_global_px", "y_global_px", "z"], {"cell_boundaries"}),
    "merscope_cellbound_sfe": ("detected*", 11135, MERSCOPE, {"morphology", "cell_boundaries"}),
    "merscope_vpt": ("detected*", 5936, MERSCOPE, set()),
    "molcart_txt_excerpt": ("spots.txt", 20, [3, 0, 1, 2], set()),
    "spatialdata_xenium_breast": ("**/points.parquet", 23691, ["feature_name", *"xyz"], {"morphology_focus"}),
    "stereoseq_gem": ("*.gem.gz", 131002, ["geneID", "x", "y"], set()),
    "xenium_prime5k_ileum_tiny": ("transcripts.parquet", 1985, XENIUM, {"morphology_focus", "table", *OUTLINES}),
    "xenium_v1_mouse_brain_csv/sample1": ("transcripts.csv", 962, XENIUM, OUTLINES),
    "xenium_v1_mouse_brain_csv/sample2": ("transcripts.csv", 777, XENIUM, OUTLINES),
    "xenium_v1_sfe": ("transcripts.csv.gz", 5605, XENIUM, {"morphology_focus", *OUTLINES}),
    "../xenium_breast": ("molecules.parquet", 186146, ["gene", *"xyz"], set()),
}


def by_pandas(path):
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    options = {"sep": "," if ".csv" in path.name else "\t", "header": None if path.suffix == ".txt" else 0}
    frame = pd.read_csv(path, keep_default_na=False, float_precision="round_trip", **options)
    return frame.loc[frame.index.repeat(frame["MIDCounts"])] if "MIDCounts" in frame else frame


@pytest.mark.parametrize("sample", SAMPLES)
def test_molecules_genes_and_coordinates(sample, tmp_path):
    pattern, count, (gene, *position), elements = SAMPLES[sample]
    [table] = (VENDOR / sample).glob(pattern)
    expected = by_pandas(table)
    boms.io.read(VENDOR / sample).write(tmp_path / "copy.zarr")
    stored = read_zarr(tmp_path / "copy.zarr")
    assert elements <= {name for _, name, _ in stored.gen_elements()}
    for points in (stored["transcripts"], boms.io.read(table)["transcripts"]):
        frame = points.compute()
        assert len(frame) == count
        assert frame[points.attrs["spatialdata_attrs"]["feature_key"]].tolist() == expected[gene].tolist()
        np.testing.assert_allclose(frame[list("xyz")[: len(position)]], expected[position], rtol=1e-15)
        for name in expected.columns.difference([gene, *position, "x", "y", "MIDCounts", "Unnamed: 0", 4], sort=False):
            assert frame[name].tolist() == expected[name].tolist(), name


def brightness(raster, xy):
    matrix = np.linalg.inv(get_transformation(raster).to_affine_matrix(("x", "y"), ("x", "y")))
    columns, rows = np.floor(xy @ matrix[:2, :2].T + matrix[:2, 2]).astype(int).T
    raster = get_pyramid_levels(raster, n=0) if hasattr(raster, "children") else raster
    plane = (raster.sel(c="DAPI") if "c" in raster.dims else raster).to_numpy()
    return plane[rows.clip(0, plane.shape[0] - 1), columns.clip(0, plane.shape[1] - 1)].astype(float)


@pytest.mark.parametrize("sample", ["xenium_prime5k_ileum_tiny", "xenium_v1_sfe"])
def test_xenium_nuclear_molecules_lie_on_the_nuclei(sample):
    sdata = boms.io.read(VENDOR / sample)
    frame = sdata["transcripts"].compute()
    xy, nuclear = frame[["x", "y"]].to_numpy(float), frame["overlaps_nucleus"].to_numpy() == 1
    for shapes in sdata.shapes.values():
        assert get_transformation(shapes) == get_transformation(sdata["transcripts"])
    assert (shapely.contains_xy(sdata["nucleus_boundaries"].union_all(), xy) == nuclear).mean() > 0.9
    if "nucleus_labels" in sdata:
        assert ((brightness(sdata["nucleus_labels"], xy) > 0) == nuclear).mean() > 0.9
    shifts = [(0, 0), (8, 0), (-8, 0), (0, 8), (0, -8)]
    means = brightness(sdata["morphology_focus"], np.concatenate([xy[nuclear] + shift for shift in shifts]))
    assert means.reshape(len(shifts), -1).mean(axis=1).argmax() == 0


def test_merscope_molecules_avoid_the_dark_gap():
    sdata = boms.io.read(VENDOR / "merscope_cellbound_sfe")
    xy = sdata["transcripts"][["x", "y"]].compute().to_numpy()
    dapi = sdata["morphology"].sel(c="DAPI").to_numpy()
    assert (brightness(sdata["morphology"], xy) < 30).mean() < 0.1 * (dapi < 30).mean()
    assert 112824700230101249 in sdata["cell_boundaries"].index


def test_a_folder_of_samples_lists_them():
    with pytest.raises(ValueError, match="several data sets: sample1, sample2"):
        boms.io.read(VENDOR / "xenium_v1_mouse_brain_csv")


def test_xenium_masks_and_table_are_those_of_spatialdata_io():
    folder = VENDOR / "xenium_prime5k_ileum_tiny"
    theirs = pytest.importorskip("spatialdata_io").xenium(folder, transcripts=False, morphology_focus=False)
    ours = boms.io.read(folder)
    for name in ("nucleus_labels", "cell_labels"):
        np.testing.assert_array_equal(*(get_pyramid_levels(sdata[name], n=0) for sdata in (ours, theirs)))
    for part in (lambda table: table.obs, lambda table: table.var, lambda table: table.to_df()):
        pd.testing.assert_frame_equal(part(ours["table"]), part(theirs["table"]), check_dtype=False)
    assert ours["nucleus_boundaries"]["cell_id"].to_dict() == theirs["nucleus_boundaries"]["cell_id"].to_dict()


def test_the_whole_panel_is_in_the_results():
    sdata = boms.io.read(VENDOR / "xenium_prime5k_ileum_tiny", image=False)
    boms.tl.segment(sdata)
    assert sdata["boms_table"].n_vars == 5006
    assert sdata["boms_table"].var.loc["A1cf", "gene_ids"] == "ENSMUSG00000052595"


@pytest.mark.parametrize(
    ("planes", "n_channels"),
    [
        (["DAPI_z1", "DAPI_z2", "DAPI_z3"], 1),
        (["DAPI_z3", "PolyT_z3"], 2),
        (["DAPI_z3", "PolyT_z3", "Cellbound1_z3"], 3),
        (["Cellbound1_z3", "Cellbound2_z3", "Cellbound3_z3", "DAPI_z3", "PolyT_z3"], 5),
    ],
)
def test_real_planes_of_depth_are_told_from_stains(tmp_path, planes, n_channels):
    images = VENDOR / "merscope_cellbound_sfe/images"
    np.save(tmp_path / "t.npy", [tifffile.imread(images / f"mosaic_{plane}.tif") for plane in planes])
    sdata = boms.io.read(pd.DataFrame({"x": [1], "y": 1, "gene": "A"}), image=tmp_path / "t.npy", pixel_size=1)
    assert sdata["morphology"].sizes["c"] == n_channels
