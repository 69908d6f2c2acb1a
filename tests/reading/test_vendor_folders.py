"""Vendor folders written here, with a known pixel under each molecule."""

import json
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
import zarr
from bright_pixels import COLUMNS, PIXELS, ROWS, assert_shows, spots, under_molecules
from PIL import Image
from scipy import ndimage
from spatialdata import read_zarr

import boms
from boms.io._readers.images import tiff


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(tiff, "CHUNK", 64)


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


def test_xenium_outlines_outlast_damaged_masks_and_counts(xenium):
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


def write_nuclei_on_cosmx(
    flat, images, directions=(1, -1), *, rows_from_bottom=False, swapped=False, name="S1", notes=None
):
    """Four fields in a square. `directions` are those of the slide's axes against the columns and rows of an image."""
    rng = np.random.default_rng(1)
    fields = []
    for fov in range(1, 5):
        nuclei = ndimage.gaussian_filter(rng.normal(size=(120, 160)), 4) > 0.07
        rows, columns = rng.permutation(np.argwhere(nuclei))[:400].T + 0.5
        local = [columns, 120 - rows if rows_from_bottom else rows]
        slide = [9000 + fov % 2 * 160 + directions[0] * columns, 700 + fov // 3 * 120 + directions[1] * rows]
        names = ["x_local_px", "y_local_px", "x_global_px", "y_global_px"]
        fields.append(
            pd.DataFrame(dict(zip(names, slide + local if swapped else local + slide, strict=True))).assign(
                fov=fov, target="A"
            )
        )
        if images:
            images.mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(
                images / f"run_F{fov:03}.TIF", nuclei.astype("uint16") * 900 + 5, description=notes, metadata=None
            )
    flat.mkdir(parents=True, exist_ok=True)
    pd.concat(fields).to_csv(flat / f"{name}_tx_file.csv", index=False)


@pytest.mark.parametrize("directions", [(1, -1), (-1, 1), (1, 1), (-1, -1)])
@pytest.mark.parametrize(("rows_from_bottom", "swapped"), [(False, False), (True, False), (False, True)])
def test_cosmx_axes_in_any_direction(tmp_path, directions, rows_from_bottom, swapped):
    write_nuclei_on_cosmx(
        tmp_path, tmp_path / "Morphology2D", directions, rows_from_bottom=rows_from_bottom, swapped=swapped
    )
    sdata = boms.io.read(tmp_path)
    assert sdata["transcripts"]["x"].min().compute() > 8000
    assert (under_molecules(sdata, "morphology", "DAPI") == 905).all()


@pytest.mark.parametrize("given", ["", "flatFiles", "flatFiles/S1"])
@pytest.mark.parametrize("tree", ["RawFiles", "DecodedFiles"])
def test_atomx_export_tree(tmp_path, given, tree):
    images = tmp_path / tree / "S1/20240101_S1/CellStatsDir/Morphology2D"
    write_nuclei_on_cosmx(tmp_path / "flatFiles/S1", images, notes='{"ImPixelSize_nm": 168.5}')
    sdata = boms.io.read(tmp_path / given)
    assert (under_molecules(sdata, "morphology", "DAPI") == 905).all()
    assert sdata.attrs["boms"]["microns_per_unit"] == {"transcripts": 0.1685}


def test_atomx_images_of_another_slide_are_not_taken(tmp_path):
    write_nuclei_on_cosmx(tmp_path / "flatFiles/S1", tmp_path / "RawFiles/S1/run/CellStatsDir/Morphology2D")
    write_nuclei_on_cosmx(tmp_path / "flatFiles/S2", None, name="S2")
    assert not boms.io.read(tmp_path / "flatFiles/S2").images
    with pytest.raises(ValueError, match="several data sets: S1, S2"):
        boms.io.read(tmp_path)


@pytest.mark.parametrize("ome", [True, False])
def test_xenium_membrane_keeps_its_name_when_other_channels_were_deleted(xenium, ome):
    (xenium / "morphology_focus").mkdir()
    names = ["DAPI", "ATP1A1/CD45/E-Cadherin", "18S"]
    xml = tifffile.OmeXml()
    xml.addimage("uint16", PIXELS.shape, (3, 1, 1, 150, 210, 1), axes="CYX", Channel={"Name": names})
    for i in (0, 1):
        path = xenium / f"morphology_focus/morphology_focus_000{i}.ome.tif"
        tifffile.imwrite(path, PIXELS[i], description=xml.tostring() if ome else None, metadata=None, ome=False)
    assert_shows(boms.io.read(xenium), "morphology_focus", names[1], PIXELS[1])


def test_xenium_rings_under_one_cell_id_are_separate_nuclei(xenium):
    def square(cell, left, padding):
        return [(cell, left + x, y) for x, y in [(0, 0), (2, 0), (2, 2), (0, 2), *[(0, 0)] * padding]]

    rows = square("a", 0, 3) + square("b", 10, 1) + square("b", 20, 2) + square("b", 30, 1) + square("c", 40, 1)
    pd.DataFrame(rows, columns=["cell_id", "vertex_x", "vertex_y"]).to_parquet(xenium / "nucleus_boundaries.parquet")
    nuclei = boms.io.read(xenium)["nucleus_boundaries"]
    assert nuclei["cell_id"].tolist() == list("abbbc")
    assert nuclei.area.tolist() == [4] * 5
    assert nuclei.centroid.x.tolist() == [1, 11, 21, 31, 41]


def write_xenium_counts(folder, cells):
    with h5py.File(folder / "cell_feature_matrix.h5", "w") as file:
        file["matrix/barcodes"] = np.array(cells, "S")
        file["matrix/data"], file["matrix/indices"], file["matrix/indptr"] = [3, 1, 7], [0, 2, 1], [0, 2, 3]
        file["matrix/features/name"] = np.array(["A", "Unseen", "NegControlProbe_1"], "S")
        file["matrix/features/id"] = np.array(["ENSG1", "ENSG2", "NegControlProbe_1"], "S")
        file["matrix/features/feature_type"] = np.array([*["Gene Expression"] * 2, "Negative Control Probe"], "S")


@pytest.mark.parametrize(("cells", "instance"), [(["aaaaaaab-1", "aaaaaaac-1"], "cell_labels"), ([1, 2], "cell_id")])
def test_xenium_masks_and_table_need_no_other_package(xenium, monkeypatch, cells, instance):
    monkeypatch.setitem(sys.modules, "spatialdata_io", None)
    write_xenium_counts(xenium, cells)
    pd.DataFrame({"cell_id": cells, "x_centroid": [1.0, 2], "y_centroid": [3.0, 4]}).to_parquet(
        xenium / "cells.parquet"
    )
    masks = PIXELS[:2].astype("uint32") % 3
    with zarr.storage.ZipStore(xenium / "cells.zarr.zip", mode="w") as store:
        group = zarr.open_group(store, mode="w", zarr_format=2)
        for name, data in {"masks/0": masks[0], "masks/1": masks[1], "cell_id": np.array([1, 2])}.items():
            group.create_array(name, data=data)
        group.create_array("cell_summary", data=np.array([[4.0], [5]]), attributes={"column_names": ["z_level"]})
    boms.io.read(xenium).write(xenium / "copy.zarr")
    sdata = read_zarr(xenium / "copy.zarr")
    assert_shows(sdata, "nucleus_labels", None, masks[0])
    assert_shows(sdata, "cell_labels", None, masks[1])
    assert sdata["table"].to_df().to_dict("list") == {"A": [3, 0], "Unseen": [0, 7]}
    assert sdata["table"].uns["spatialdata_attrs"]["instance_key"] == instance
    assert sdata["table"].obs[instance].tolist() == [1, 2]


@pytest.mark.parametrize("listed_in", ["h5", "tsv", "json"])
def test_xenium_panel_reaches_the_table_after_a_round_trip(xenium, listed_in):
    if listed_in == "h5":
        write_xenium_counts(xenium, ["a", "b"])
    elif listed_in == "tsv":
        (xenium / "cell_feature_matrix").mkdir()
        rows = [["ENSG1", "A", "Gene Expression"], ["ENSG2", "Unseen", "Gene Expression"], ["X", "X", "Blank Codeword"]]
        pd.DataFrame(rows).to_csv(xenium / "cell_feature_matrix/features.tsv.gz", sep="\t", header=False, index=False)
    else:
        kinds = [
            ("gene", {"name": "A", "id": "ENSG1"}),
            ("gene", {"name": "Unseen", "id": "ENSG2"}),
            ("negative_control", {"name": "X"}),
        ]
        targets = [{"type": {"descriptor": kind, "data": data}} for kind, data in kinds]
        (xenium / "gene_panel.json").write_text(json.dumps({"payload": {"targets": targets}}))
    pd.read_parquet(xenium / "transcripts.parquet").assign(cell_id=1).to_parquet(xenium / "transcripts.parquet")
    boms.io.save(boms.io.read(xenium), xenium / "copy.zarr")
    sdata = boms.io.read(xenium / "copy.zarr")
    table = boms.tl.aggregate(sdata, "cell_id")
    assert table.var["gene_ids"].to_dict() == {"A": "ENSG1", "Unseen": "ENSG2"}
    assert table.X.toarray().tolist() == [[len(ROWS), 0]]
    assert sdata.attrs["boms"]["microns_per_unit"] == {"transcripts": 1}


@pytest.mark.parametrize(
    ("table", "header", "counts", "first"),
    [
        ("detected_transcripts.csv", "gene,global_x,global_y", "cell_by_gene.csv", "cell"),
        ("run_tx_file.csv", "target,x_global_px,y_global_px", "run_exprMat_file.csv", "fov,cell_ID"),
    ],
)
def test_panel_in_the_header_of_the_counts(tmp_path, table, header, counts, first):
    (tmp_path / table).write_text(f"{header}\nHLA-A,1,2\n")
    (tmp_path / counts).write_text(f"{first},HLA.A,NA,Unseen,Blank-1,NegPrb1\n")
    assert boms.io.read(tmp_path)["transcripts"][header.split(",")[0]].cat.categories.tolist() == [
        "HLA-A",
        "NA",
        "Unseen",
    ]
