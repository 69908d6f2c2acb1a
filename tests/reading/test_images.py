"""TIFFs beside a table, and vendor folders written here with a bright pixel under each molecule."""

import json

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from PIL import Image
from spatialdata import get_pyramid_levels, read_zarr
from spatialdata.transformations import get_transformation

import boms
from boms.io._readers.images import rasters, tiff

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(1, 60_000, (3, 150, 210), dtype="uint16")
ROWS, COLUMNS = np.r_[0, 149, RANDOM.integers(0, 150, 60)], np.r_[0, 209, RANDOM.integers(0, 210, 60)]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(tiff, "CHUNK", 64)


def spots(size=1, left=0, top=0):
    return pd.DataFrame({"x": (COLUMNS + 0.5) * size + left, "y": (ROWS + 0.5) * size + top, "gene": "A"})


def under_molecules(sdata, name, channel=None):
    raster = sdata[name]
    to_raster = np.linalg.inv(get_transformation(raster).to_affine_matrix(("x", "y"), ("x", "y")))
    points = sdata["transcripts"]
    to_raster = to_raster @ get_transformation(points).to_affine_matrix(("x", "y"), ("x", "y"))
    frame = points.compute()
    columns, rows, _ = np.floor(to_raster @ [frame["x"], frame["y"], np.ones(len(frame))]).astype(int)
    raster = get_pyramid_levels(raster, n=0) if hasattr(raster, "children") else raster
    assert raster.chunks is not None
    return (raster if channel is None else raster.sel(c=channel)).to_numpy()[rows, columns]


def assert_shows(sdata, name, channel, plane):
    np.testing.assert_array_equal(under_molecules(sdata, name, channel), plane[ROWS, COLUMNS])


CHANNELS = {"axes": "CYX", "Channel": {"Name": ["PolyT", "DAPI", "CD45"]}}
GREY = {"photometric": "minisblack"}
STORED = {
    "raw": (PIXELS[0], {}, PIXELS[:1]),
    "big-endian": (PIXELS[0], {"byteorder": ">"}, PIXELS[:1]),
    "strips": (PIXELS[0], {"compression": "lzw", "predictor": True, "rowsperstrip": 7}, PIXELS[:1]),
    "tiles": (PIXELS[0], {"compression": "zlib", "tile": (48, 32)}, PIXELS[:1]),
    "pages": (PIXELS, {**GREY, "compression": "zlib", "ome": True, "metadata": CHANNELS}, PIXELS),
    "raw pages": (PIXELS, {"imagej": True, "metadata": {"axes": "CYX"}}, PIXELS),
    "interleaved": (np.moveaxis(PIXELS, 0, -1), {"photometric": "rgb", "tile": (32, 32)}, PIXELS),
    "raw interleaved": (np.moveaxis(PIXELS, 0, -1), {"photometric": "rgb"}, PIXELS),
    "planar": (PIXELS, {"photometric": "rgb", "planarconfig": "separate", "compression": "zlib"}, PIXELS),
    "z-stack": (PIXELS, {**GREY, "ome": True, "metadata": {"axes": "ZYX"}}, PIXELS.max(0, keepdims=True)),
    "z and channels": (np.stack([PIXELS // 2, PIXELS]), {"imagej": True, "metadata": {"axes": "ZCYX"}}, PIXELS),
}


@pytest.mark.parametrize("layout", STORED)
def test_any_tiff_layout_gives_the_same_pixels(tmp_path, layout):
    data, options, expected = STORED[layout]
    tifffile.imwrite(tmp_path / "t.tif", data, **options)
    image = boms.io.read(spots(), image=tmp_path / "t.tif")["morphology"]
    np.testing.assert_array_equal(image, expected)
    np.testing.assert_array_equal(image[-1, 140:3:-3, 70], expected[-1, 140:3:-3, 70])
    if len(expected) == 1 or layout == "pages":
        assert list(image.c.values).index("DAPI") == (layout == "pages")


def test_placed_by_pixel_size_and_origin_and_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(rasters, "CHUNK", 64)
    tifffile.imwrite(tmp_path / "t.tif", PIXELS[0])
    tifffile.imwrite(tmp_path / "m.tif", PIXELS[1].astype("float32"))
    sdata = boms.io.read(
        spots(0.2, -40, 900), image=tmp_path / "t.tif", mask=tmp_path / "m.tif", pixel_size=0.2, origin=(-40, 900)
    )
    sdata.write(tmp_path / "t.zarr")
    for copy in (sdata, read_zarr(tmp_path / "t.zarr")):
        assert len(copy["morphology"].children) == 2
        assert_shows(copy, "morphology", "DAPI", PIXELS[0])
        assert_shows(copy, "nucleus_labels", None, PIXELS[1])


@pytest.mark.parametrize("size", [1, 0.25, 0.9])
def test_molecules_in_pixels_or_in_the_recorded_microns(tmp_path, size):
    tifffile.imwrite(tmp_path / "t.ome.tif", PIXELS[0], metadata={"PhysicalSizeX": min(size, 0.9)})
    assert_shows(boms.io.read(spots(size), image=tmp_path / "t.ome.tif"), "morphology", "DAPI", PIXELS[0])


def test_an_image_is_not_placed_by_guesswork(tmp_path):
    tifffile.imwrite(tmp_path / "t.tif", PIXELS[0])
    with pytest.raises(ValueError, match=r"Cannot tell where .*t\.tif lies.*`pixel_size`"):
        boms.io.read(spots(0.2), image=tmp_path / "t.tif")
    with pytest.raises(ValueError, match="covers none"):
        boms.io.read(spots(1, 5000), image=tmp_path / "t.tif", pixel_size=1)


def test_black_and_white_mask_gets_an_id_for_each_patch(tmp_path):
    mask = np.zeros((150, 210), "uint8")
    mask[10:20, 55:75] = mask[100:120, 5:9] = 255
    tifffile.imwrite(tmp_path / "m.tif", mask)
    ids = boms.io.read(spots(), mask=tmp_path / "m.tif")["nucleus_labels"].to_numpy()
    assert sorted(np.bincount(ids.ravel())[1:]) == [80, 200]


@pytest.mark.parametrize(("mask", "cause"), [(PIXELS[0] / 7, "whole number"), (PIXELS[:2], "must have one")])
def test_a_stain_is_no_mask(tmp_path, mask, cause):
    tifffile.imwrite(tmp_path / "m.tif", mask)
    with pytest.raises(ValueError, match=cause):
        boms.io.read(spots(), mask=tmp_path / "m.tif")


@pytest.fixture
def xenium(tmp_path):
    spots(0.2125).set_axis(["x_location", "y_location", "feature_name"], axis=1).to_parquet(
        tmp_path / "transcripts.parquet"
    )
    (tmp_path / "experiment.xenium").write_text('{"pixel_size": 0.2125}')
    return tmp_path


@pytest.mark.parametrize("pattern", ["morphology_focus_000{}.ome.tif", "ch000{}_stain.ome.tif"])
def test_xenium_channels_in_separate_files(xenium, pattern):
    (xenium / "morphology_focus").mkdir()
    names = ["DAPI", "ATP1A1/CD45/E-Cadherin", "18S"]
    ome = tifffile.OmeXml()
    ome.addimage("uint16", PIXELS.shape, (3, 1, 1, 150, 210, 1), axes="CYX", Channel={"Name": names})
    for i, plane in enumerate(PIXELS):
        path = xenium / "morphology_focus" / pattern.format(i)
        with tifffile.TiffWriter(path, ome=False) as file:
            file.write(plane, description=ome.tostring(), metadata=None, subifds=1, tile=(64, 64))
            file.write(plane[::2, ::2], subfiletype=1, metadata=None, tile=(64, 64))
    sdata = boms.io.read(xenium / "experiment.xenium")
    for name, plane in zip(names, PIXELS, strict=True):
        assert_shows(sdata, "morphology_focus", name, plane)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib", "tile": (64, 64)}])
@pytest.mark.parametrize("kept", [0, 0.01, 0.9])
def test_an_unreadable_stain_is_an_error(xenium, options, kept):
    path = xenium / "morphology_focus.ome.tif"
    tifffile.imwrite(path, PIXELS[0], **options)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(ValueError, match=r"Cannot read the image .*morphology_focus\.ome\.tif"):
        boms.io.read(xenium)
    assert not boms.io.read(xenium, image=False).images


def test_xenium_nuclei_are_one_valid_polygon_each(xenium):
    square, bow_tie = [(0, 0), (2, 0), (2, 2), (0, 2)], [(4, 0), (6, 2), (6, 0), (4, 2)]
    rings = [("a", 1, square), ("a", 2, bow_tie), ("b", 3, square[:2]), ("c", 4, [(0, 0), (1, 1), (2, 2)])]
    rows = [(cell, x, y, label) for cell, label, ring in rings for x, y in ring]
    pd.DataFrame(rows, columns=["cell_id", "vertex_x", "vertex_y", "label_id"]).to_csv(
        xenium / "nucleus_boundaries.csv.gz"
    )
    nuclei = boms.io.read(xenium)["nucleus_boundaries"]
    assert nuclei.area.to_dict() == {1: 4, 2: 2}
    assert nuclei.is_valid.all()


def test_xenium_files_that_spatialdata_io_refuses(xenium):
    ring = pd.DataFrame({"cell_id": "a", "vertex_x": [0.0, 2, 2], "vertex_y": [0.0, 0, 2]})
    for name in ("cell_boundaries", "nucleus_boundaries", "cells"):
        ring.to_parquet(xenium / f"{name}.parquet")
    for name in ("cells.zarr.zip", "cell_feature_matrix.h5"):
        (xenium / name).touch()
    assert boms.io.read(xenium)["nucleus_boundaries"].area.to_dict() == {"a": 2}


def test_merscope_takes_the_middle_plane_through_the_vendors_matrix(tmp_path):
    spots(0.125, -30, 8).rename(columns={"x": "global_x", "y": "global_y"}).to_csv(
        tmp_path / "detected_transcripts.csv"
    )
    (tmp_path / "images").mkdir()
    for z, plane in enumerate(PIXELS):
        tifffile.imwrite(tmp_path / f"images/mosaic_DAPI_z{z}.tif", plane)
        tifffile.imwrite(tmp_path / f"images/mosaic_Cellbound1_z{z}.tif", plane // 2)
    with pytest.raises(ValueError, match="micron_to_mosaic_pixel_transform"):
        boms.io.read(tmp_path)
    np.savetxt(tmp_path / "images/micron_to_mosaic_pixel_transform.csv", [[8, 0, 240], [0, 8, -64], [0, 0, 1]])
    sdata = boms.io.read(tmp_path)
    assert_shows(sdata, "morphology", "DAPI", PIXELS[1])
    assert_shows(sdata, "morphology", "Cellbound1", PIXELS[1] // 2)


def write_cosmx(folder, local_y_is_row):
    corners = {1: (1000.25, 500.5), 2: (1210.25, 500.5), 7: (1000.25, -100.5)}
    local_y = ROWS + 0.5 if local_y_is_row else 150 - ROWS - 0.5
    fields = [
        pd.DataFrame(
            {"fov": fov, "x_local_px": COLUMNS + 0.5, "y_local_px": local_y, "z": -1, "target": "A"}
            | {"x_global_px": left + COLUMNS + 0.5, "y_global_px": top - ROWS - 0.5}
        )
        for fov, (left, top) in corners.items()
    ]
    pd.concat(fields).to_csv(folder / "run_tx_file.csv.gz", index=False)
    return corners


@pytest.mark.parametrize("local_y_is_row", [False, True])
def test_cosmx_fields_are_stitched(tmp_path, local_y_is_row):
    (folder := tmp_path / "CellStatsDir/Morphology2D").mkdir(parents=True)
    reagents = [{"Fluorophore": {"ChannelId": i}, "BiologicalTarget": t} for i, t in ("UD", ("B", "PanCK"))]
    notes = json.dumps({"ChannelOrder": "BU", "MorphologyKit": {"MorphologyReagents": reagents}})
    for fov, plane in zip(write_cosmx(tmp_path, local_y_is_row), PIXELS, strict=True):
        path = folder / f"20240101_S1_C902_P99_N99_F{fov:05}.TIF"
        tifffile.imwrite(path, np.stack([plane // 2, plane]), description=notes, metadata=None, compression="lzw")
    sdata = boms.io.read(tmp_path)
    np.testing.assert_array_equal(under_molecules(sdata, "morphology", "DAPI"), PIXELS[:, ROWS, COLUMNS].ravel())
    np.testing.assert_array_equal(under_molecules(sdata, "morphology", "PanCK"), PIXELS[:, ROWS, COLUMNS].ravel() // 2)


def test_cosmx_composites_and_outlines_numbered_per_field(tmp_path):
    (tmp_path / "CellComposite").mkdir()
    colours = PIXELS.astype("uint8")
    for fov in write_cosmx(tmp_path, False):
        Image.fromarray(np.moveaxis(colours, 0, -1)).save(tmp_path / f"CellComposite/CellComposite_F{fov:03}.png")
    vertices = "".join(f"{fov},1,{fov * 10 + x},{y}\n" for fov in (1, 2) for x, y in [(0, 0), (2, 0), (2, 2)])
    (tmp_path / "run-polygons.csv").write_text("fov,cellID,x_global_px,y_global_px\n" + vertices)
    sdata = boms.io.read(tmp_path)
    np.testing.assert_array_equal(under_molecules(sdata, "composite", "b"), np.tile(colours[2, ROWS, COLUMNS], 3))
    assert sdata["cell_boundaries"].geometry["2_1"].equals(shapely.Polygon([(20, 0), (22, 0), (22, 2)]))
