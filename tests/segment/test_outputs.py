import logging

import numpy as np
import pandas as pd
import pytest
import shapely
import spatialdata as sd
from scipy.stats import qmc
from spatialdata.transformations import Affine, Scale, get_transformation
from tissues import accuracy, as_sdata, assert_consistent, column, molecules, segmented, state_of

import boms
from boms._elements.transforms import to_system
from boms._method.geometry.polygons import apply_matrix

TURNED = Affine([[0, -2, 30], [2, 0, -7], [0, 0, 1]], ("x", "y"), ("x", "y"))
TILTED = Affine([[2, 0, 0, 1], [0, 2, 0, 5], [0, 0, 3, 0], [0, 0, 0, 1]], ("x", "y", "z"), ("x", "y", "z"))


def raster_at_centres(sdata, system="global", level="scale0"):
    image = sdata["boms_labels"][level]["image"]
    to_pixels = np.linalg.solve(to_system(image, system), to_system(sdata["transcripts"], system))
    columns, rows = apply_matrix(to_pixels, shapely.get_coordinates(sdata["boms_boundaries"].centroid)).astype(int).T
    return image.to_numpy()[rows, columns]


@pytest.mark.parametrize("refine", [True, False])
def test_outputs_agree_and_survive_a_store(refine, tmp_path):
    sdata = boms.datasets.tissue(80)
    assert boms.tl.segment(sdata, refine=refine) is None
    assert_consistent(sdata)
    assert ("boms_confidence" in sdata["transcripts"].columns) == refine
    assert accuracy(column(sdata, "true_cell"), column(sdata)) > 0.8

    sdata.write(tmp_path / "cells.zarr")
    stored = sd.read_zarr(tmp_path / "cells.zarr")
    assert_consistent(stored)
    again = boms.tl.segment(stored, **stored["boms_table"].uns["boms"]["params"], copy=True)
    np.testing.assert_array_equal(column(again), column(sdata))


def test_points_keep_their_rows_columns_and_attrs():
    sdata = as_sdata(molecules().assign(note="text", z=1.0), 3, transformations={"slide": TILTED})
    before, attrs = sdata["transcripts"].compute(), dict(sdata["transcripts"].attrs)
    boms.tl.segment(sdata)
    pd.testing.assert_frame_equal(sdata["transcripts"].compute()[before.columns], before)
    assert dict(sdata["transcripts"].attrs) == attrs


@pytest.mark.parametrize("transformation", [TURNED, TILTED, Scale([2, 2, 5], ("x", "y", "z"))])
def test_elements_lie_on_the_molecules_in_every_system(transformation, tmp_path):
    frame = molecules() if transformation is TURNED else molecules().assign(z=0.0)
    sdata = as_sdata(frame, transformations={"a": transformation, "b": Scale([3, 3], ("x", "y"))})
    boms.tl.segment(sdata)
    sdata.write(tmp_path / "cells.zarr")
    for result in (sdata, sd.read_zarr(tmp_path / "cells.zarr")):
        for system in "ab":
            np.testing.assert_allclose(
                *(to_system(result[name], system) for name in ("boms_boundaries", "transcripts"))
            )
            for level in ("scale0", "scale1"):
                np.testing.assert_array_equal(raster_at_centres(result, system, level), result["boms_boundaries"].index)
    centres = frame.assign(cell=column(sdata)).query("cell > 0").groupby("cell")[["x", "y"]].mean()
    np.testing.assert_allclose(sdata["boms_table"].obsm["spatial"], centres, atol=0.5)


def test_raster_takes_the_grid_of_the_image():
    sdata = boms.datasets.tissue(80)
    boms.tl.segment(sdata)
    assert sdata["boms_labels"]["scale0"]["image"].shape == sdata["dapi"].shape[1:]
    assert get_transformation(sdata["boms_labels"]) == get_transformation(sdata["dapi"])


def test_raster_grows_past_an_image_that_covers_part_of_the_tissue():
    sdata = boms.datasets.tissue(80)
    sdata["dapi"] = sd.bounding_box_query(sdata["dapi"], ("x", "y"), [40, 30], [90, 80], "global")
    boms.tl.segment(sdata)
    assert_consistent(sdata)
    np.testing.assert_array_equal(raster_at_centres(sdata), sdata["boms_boundaries"].index)
    np.testing.assert_allclose(
        to_system(sdata["boms_labels"], "global")[:, :2], to_system(sdata["dapi"], "global")[:, :2]
    )


def test_copy_leaves_the_original_alone():
    sdata = boms.datasets.tissue(80)
    before = state_of(sdata)
    result = boms.tl.segment(sdata, copy=True)
    assert_consistent(result)
    result["true_table"].obs["mine"] = 1
    for name in ("dapi", "true_cells", "transcripts"):
        sd.transformations.set_transformation(result[name], TURNED, "elsewhere")
    assert state_of(sdata) == before
    assert sdata.coordinate_systems == ["global"]
    assert "mine" not in sdata["true_table"].obs


def test_chosen_parameters_are_logged_and_stored(caplog):
    with caplog.at_level(logging.INFO, "boms"):
        params = segmented(molecules(), range_bandwidth=0.45)["boms_table"].uns["boms"]["params"]
    assert params["range_bandwidth"] == 0.45
    assert 3 < params["spatial_bandwidth"] < 9
    assert f"spatial_bandwidth={params['spatial_bandwidth']:.4g}" in caplog.text


@pytest.mark.parametrize("refine", [True, False])
def test_thick_tissue_is_segmented_in_3d(refine):
    rng = np.random.default_rng(0)
    centres = qmc.PoissonDisk(3, radius=0.13, rng=rng).random(216) * 80
    cell = np.repeat(np.arange(216), 150)
    x, y, z = (centres[cell] + rng.normal(0, 2.2, (len(cell), 3))).T
    gene = (rng.integers(6, size=216)[cell] * 4 + rng.integers(8, size=len(cell))).astype(str)
    sdata = segmented(pd.DataFrame({"x": x, "y": y, "z": z / 4, "gene": pd.Categorical(gene)}), refine=refine)
    assert sdata["boms_table"].uns["boms"]["params"]["z_scale"] == pytest.approx(4, rel=0.2)
    assert accuracy(cell + 1, column(sdata)) > 0.9
    assert_consistent(sdata)
