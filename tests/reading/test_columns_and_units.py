"""What a table's columns mean: which positions, how many molecules, in which unit, and of a gene or of none."""

import anndata
import numpy as np
import pandas as pd
import pytest
from spatialdata import SpatialData, read_zarr
from spatialdata.models import TableModel

import boms
from boms._vendors import is_control
from boms.cli import main


def read(source, **options):
    return boms.io.read(source, **options)["transcripts"].compute()


def in_fields(n_across, n_down, per_field, overlap=0.0):
    """Molecules with positions on the slide, and in fields of 100 x 100."""
    rng = np.random.default_rng(0)
    fov = np.repeat(np.arange(n_across * n_down), per_field)
    local = rng.uniform(0, 100, (len(fov), 2))
    return fov, local, local + np.c_[fov % n_across, fov // n_across] * 100 * (1 - overlap)


@pytest.mark.parametrize("names", [("x_global", "y_global"), ("X stitched", "Y stitched"), ("xc", "yc"), ("wx", "wy")])
@pytest.mark.parametrize("grid", [(2, 1, 300), (3, 3, 500, 0.15), (30, 30, 40)])
def test_the_slides_pair_is_taken_over_the_fields(names, grid):
    _, local, slide = in_fields(*grid)
    slide = slide * (0.2, -0.2) + 5000
    frame = pd.DataFrame({"gene": "A", "x": local[:, 0], "y": local[:, 1]} | dict(zip(names, slide.T, strict=True)))
    points = read(frame)
    np.testing.assert_array_equal(points[["x", "y"]], slide)
    np.testing.assert_array_equal(points[["x_raw", "y_raw"]], local)
    np.testing.assert_array_equal(read(frame, x="x", y="y")[["x", "y"]], local)


def test_other_pairs_do_not_displace_the_slides():
    _, local, slide = in_fields(3, 3, 500)
    rng = np.random.default_rng(1)
    others = {
        "": slide,
        "_local": local,
        "_um": slide * 0.1,
        "_sigma": rng.random(slide.shape),
        "_observed": slide + rng.normal(size=slide.shape),
        "_corner": slide - local,
    }
    frame = pd.DataFrame({axis + name: xy[:, i] for name, xy in others.items() for i, axis in enumerate("xy")})
    np.testing.assert_array_equal(read(frame.assign(gene="A"))[["x", "y"]], slide)


@pytest.fixture(scope="module")
def molecules():
    points = boms.datasets.tissue()["transcripts"].compute()
    frame = points[["x", "y", "gene"]].astype({"x": float, "y": float})
    frame.attrs = {}
    return frame[(frame["x"] < frame["x"].quantile(0.4)) & (frame["y"] < frame["y"].quantile(0.4))].reset_index(
        drop=True
    )


def test_stacked_fields_without_another_pair_are_not_segmented_together(molecules):
    width = molecules["x"].max() / 2 + 1e-3
    fov = (molecules["x"] // width).astype(int).clip(0)
    boms.tl.segment(boms.io.read(molecules.assign(FOV=fov)))
    stacked = boms.io.read(molecules.assign(FOV=fov, x=molecules["x"] - fov * width))
    with pytest.raises(ValueError, match=r'on top of each other.*sample_key="fov"'):
        boms.tl.segment(stacked)
    boms.tl.segment(stacked, sample_key="fov")
    assert stacked["boms_table"].obs["fov"].nunique() == 2


@pytest.mark.parametrize("far", [(1e12, 1e12), (5, 1e12), (-1e12, 3e38)])
def test_one_absurd_position_stays_unassigned(molecules, far):
    labels = []
    for position in (far, (np.nan, np.nan)):
        frame = molecules.copy()
        frame.loc[0, ["x", "y"]] = position
        boms.tl.segment(sdata := boms.io.read(frame))
        labels.append(sdata["transcripts"]["boms_cell"].compute().to_numpy())
    assert labels[0][0] == 0
    assert boms.metrics.f1(*labels) > 0.97


@pytest.mark.parametrize("name", ["count", "Counts", "UMI", "umi_count", "UMI count", "midcount"])
@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_row_counts_as_often_as_it_says_and_only_once(tmp_path, name, suffix):
    frame = pd.DataFrame({"gene": ["A", "A", "C"], "x": [1.234, 2.345, 3.456], "y": 1.111, name: [3, 0, 2], "cell": 1})
    path = tmp_path / f"t{suffix}"
    frame.to_csv(path, index=False) if suffix == ".csv" else frame.to_parquet(path)
    assert read(path)["gene"].tolist() == list("AAACC")
    assert boms.tl.aggregate(boms.io.read(path), "cell").X.toarray().tolist() == [[3, 2]]
    assert boms.tl.aggregate(boms.io.read(path, count_key=None), "cell").X.toarray().tolist() == [[2, 1]]


def test_of_two_count_columns_one_counts():
    frame = pd.DataFrame({"gene": "A", "x": [1, 2], "y": 1, "n": [2, 3], "count": [10, 10], "cell": 1})
    assert boms.tl.aggregate(boms.io.read(frame, count_key="n"), "cell").X.sum() == 5


@pytest.mark.parametrize(("name", "values"), [("umi", ["ACGT", "TTGA"]), ("counts", [812.5, 90.25])])
def test_what_is_only_named_like_a_count(name, values):
    sdata = boms.io.read(pd.DataFrame({"gene": "A", "x": [1, 2], "y": 1, name: values, "cell": 1}))
    assert boms.tl.aggregate(sdata, "cell").X.sum() == 2


def test_huge_counts_are_asked_about():
    frame = pd.DataFrame({"gene": "A", "x": [1, 2], "y": 1, "umi": [40_000, 1_234]})
    with pytest.raises(ValueError, match=r'20,617 molecules.*count_key="umi"'):
        read(frame)
    assert len(read(frame, count_key="umi")) == 41_234


def test_marks_for_no_gene_are_controls():
    assert is_control(["NNNN", "nnnnnn", "background", "Duplicated", "Unassigned", "no_call", "Blank12"]).all()
    assert not is_control(["NNMT", "NNT", "nan", "NA", "blanks", "DUP1", "UNK", "Noc2l", "Backgroundin"]).any()


UNITS = {
    "Xenium": ("feature_name,x_location,y_location\nA,1,2\n", 1),
    "MERSCOPE": ("gene,global_x,global_y,global_z\nA,1,2,0\n", 1),
    "CosMx": ("target,x_global_px,y_global_px,x_local_px,y_local_px\nNegPrb1,9e4,9e4,20,4200\n", 0.12028),
    "early CosMx": ("target,x_global_px,y_global_px,x_local_px,y_local_px\nA,9e4,9e4,5400,20\n", 0.18),
    "a crop of early CosMx": ("target,x_global_px,y_global_px,x_local_px,y_local_px\nNegPrb1,9e4,9e4,20,20\n", 0.18),
    "Stereo-seq": ("#BinSize=1\ngeneID\tx\ty\tMIDCount\nA\t1\t2\t1\n", 0.5),
    "binned Stereo-seq": ("#BinSize=100\ngeneID\tx\ty\tMIDCount\nA\t1\t2\t1\n", None),
    "Molecular Cartography": ("318\t260\t32\tVim\t\n", 0.138),
    "no header": ("318.5\t260.1\t32\tVim\n", None),
    "um": ("gene,x_um,y_um\nA,1,2\n", 1),
    "micro sign": ("gene,X (µm),Y (µm)\nA,1,2\n", 1),
    "microns": ("gene,globalXMicrons,globalYMicrons\nA,1,2\n", 1),
    "nm": ("gene,x [nm],y [nm]\nA,1,2\n", 1e-3),
    "pixels": ("gene,x_px,y_px\nA,1,2\n", None),
    "plain": ("gene,x,y\nA,1,2\n", None),
    "global, of no vendor": ("gene,global_x,global_y\nA,1,2\n", None),
}


@pytest.mark.parametrize("form", UNITS)
def test_units_are_recorded_where_the_format_tells(tmp_path, form):
    content, microns = UNITS[form]
    (tmp_path / "t.txt").write_text(content, "utf-8")
    expected = {"boms": {"microns_per_unit": {"transcripts": microns}}} if microns else {}
    assert boms.io.read(tmp_path / "t.txt").attrs == expected


def test_a_vendors_unit_is_not_that_of_other_columns():
    frame = pd.DataFrame({"gene": ["A"], "global_x": 1, "global_y": 2, "fov": 0, "x": 10, "y": 20})
    assert boms.io.read(frame, x="x", y="y").attrs == {}


def test_the_users_unit_reaches_the_store(tmp_path, molecules):
    molecules.rename(columns={"x": "x_nm", "y": "y_nm"}).to_csv(tmp_path / "t.csv")
    options = ["-o", str(tmp_path / "t.zarr"), "--microns-per-unit", "0.9", "--no-report"]
    assert main(["segment", str(tmp_path / "t.csv"), *options]) == 0
    assert read_zarr(tmp_path / "t.zarr").attrs["boms"]["microns_per_unit"] == {"transcripts": 0.9}
    with pytest.raises(ValueError, match="`microns_per_unit` must be a positive"):
        boms.io.read(molecules, microns_per_unit=0)


def test_a_store_of_the_early_layout_keeps_its_table(tmp_path, molecules):
    obs = pd.DataFrame({"region": pd.Categorical(["transcripts"] * 2), "id": [0, 1], "kind": ["T", "B"]}, ["a", "b"])
    table = TableModel.parse(
        anndata.AnnData(np.eye(2), obs), region=["transcripts"], region_key="region", instance_key="id"
    )
    path = tmp_path / "old.zarr"
    points = {"transcripts": boms.io.read(molecules)["transcripts"]}
    SpatialData(points=points, tables={"table": table}).write(path, consolidate_metadata=False)
    (path / "tables").rename(path / "table")
    boms.io.save(boms.io.read(path), tmp_path / "new.zarr")
    sdata = boms.io.read(path)
    sdata["table"].obs["note"] = 1
    boms.io.save(sdata)
    assert "note" in read_zarr(path)["table"].obs
    for copy in (read_zarr(tmp_path / "new.zarr"), boms.io.read(path)):
        assert copy["table"].obs["kind"].tolist() == ["T", "B"]
        assert copy["table"].uns["spatialdata_attrs"]["instance_key"] == "id"
