"""The command line, mostly in this process, as each new one spends seconds on imports."""

import inspect
import signal
import subprocess
import sys

import anndata
import pandas as pd
import pytest
import tifffile
from matplotlib.image import imread
from shared_data import DATA, needs_shared
from spatialdata import read_zarr
from spatialdata.transformations import get_transformation

import boms
from boms.cli import main


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    tissue = boms.datasets.tissue(40)
    tissue["transcripts"].compute().to_csv(folder / "spots.csv", index=False)
    tifffile.imwrite(folder / "dapi.tif", tissue["dapi"].to_numpy()[0])
    matrix = get_transformation(tissue["dapi"]).to_affine_matrix(("x", "y"), ("x", "y"))
    return folder / "spots.csv", [
        "--image",
        folder / "dapi.tif",
        "--pixel-size",
        matrix[0, 0],
        "--origin",
        *matrix[:2, 2],
    ]


@pytest.fixture(scope="module")
def store(inputs, tmp_path_factory):
    path = tmp_path_factory.mktemp("stored") / "cells.zarr"
    assert main(["segment", str(inputs[0]), "-o", str(path), "--no-report"]) == 0
    return path


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        capsys.readouterr()
        try:
            ended = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            ended = stop.code
        out, err = capsys.readouterr()
        assert ended == status, err
        if status:
            [line] = (line for line in err.splitlines() if line.startswith(("boms: error: ", "boms: interrupted")))
            assert err.endswith(line + "\n")
            return line
        return out

    return run


def test_help_imports_nothing_heavy():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "boms", "--help"], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "boms.cli" in imported
    assert not imported & {"numpy", "pandas", "pyarrow", "dask", "spatialdata", "matplotlib"}
    assert all(command in done.stdout for command in ("segment", "compare", "export", "demo"))


@pytest.mark.parametrize(
    ("command", "function"),
    [
        ("segment", "tl.segment"),
        ("segment", "io.read"),
        ("cohort", "tl.segment"),
        ("train", "tl.train"),
        ("compare", "tl.compare"),
        ("export", "io.export"),
    ],
)
def test_every_argument_has_an_option(run, command, function):
    module, name = function.split(".")
    arguments = set(inspect.signature(getattr(getattr(boms, module), name)).parameters)
    options = run(command, "--help").replace(",", " ").split()
    assert {name for name in arguments if f"--{name.replace('_', '-')}" not in options} <= {
        "sdata",
        "path",
        "keys",
        "copy",
    }


def test_segment_writes_a_store_a_report_and_a_summary(run, inputs, tmp_path):
    table, image = inputs
    out = run("segment", table, *image, "-o", "new/cells.zarr", "--min-molecules", 12, "--z-scale", "none", "-j", 1)
    sdata = read_zarr(tmp_path / "new/cells.zarr")
    cells = sdata["boms_table"]
    assert 30 <= cells.n_obs <= 50
    assert cells.uns["boms"]["params"]["prior"] == "morphology"
    assert cells.uns["boms"]["params"]["min_molecules"] == 12
    assert "clean" in cells.layers
    assert "Checks" in out
    assert (cells.obsm["intensities"]["DAPI"] > 0).all()
    assert sdata["transcripts"].compute()["true_cell"].tolist() == pd.read_csv(table)["true_cell"].tolist()
    assert out.split()[:2] == ["Cells", str(cells.n_obs)]
    assert sorted(path.name for path in (tmp_path / "new").iterdir()) == ["cells.zarr", "cells_report.html"]


def test_the_report_is_the_same_when_it_is_drawn_during_the_save(run, inputs, tmp_path):
    run("segment", inputs[0], *inputs[1], "-o", "during.zarr")
    run("segment", inputs[0], *inputs[1], "-o", "after.zarr", "-j", 2)
    assert (tmp_path / "during_report.html").read_bytes() == (tmp_path / "after_report.html").read_bytes()


def test_images_can_be_used_and_left_out_of_the_store(run, inputs, store):
    run(
        "segment",
        inputs[0],
        *inputs[1],
        "-o",
        "a.zarr",
        "--no-copy-images",
        "--no-measure",
        "--no-decontaminate",
        "--no-report",
    )
    sdata = read_zarr("a.zarr")
    assert not sdata.images
    assert sdata["boms_table"].obs["has_nucleus"].any()
    assert "clean" not in sdata["boms_table"].layers
    assert "intensities" not in sdata["boms_table"].obsm
    assert "--no-copy-images" in run("segment", store, "-o", store, "--no-copy-images", "--overwrite", status=1)


def test_segment_overwrites_only_when_asked(run, inputs, tmp_path):
    command = ["segment", inputs[0], "-o", "a.zarr", "--no-report"]
    run(*command, "--key-added", "first")
    assert "--overwrite" in run(*command, status=1)
    assert list(read_zarr("a.zarr").tables) == ["first_table"]
    in_place = ["segment", "a.zarr", "-o", "a.zarr", "--no-report", "--key-added", "second"]
    run(*in_place)
    assert "already has results" in run(*in_place, status=1)
    assert set(read_zarr("a.zarr").tables) == {"first_table", "second_table"}
    run(*command, "--overwrite")
    assert list(read_zarr("a.zarr").tables) == ["boms_table"]


def test_files_that_are_not_ours_are_never_replaced(run, inputs, store, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.txt").write_text("mine")
    (tmp_path / "b_report.html").write_text("mine")
    assert "not a SpatialData store" in run("segment", inputs[0], "-o", "notes", "--overwrite", status=1)
    assert "b_report.html already exists" in run("segment", inputs[0], "-o", "b.zarr", status=1)
    assert "replace the input" in run("compare", inputs[0], "true_cell", "-o", inputs[0], "--overwrite", status=1)
    assert "inside the store" in run("export", store, "-o", store / "points/a.csv", "--overwrite", status=1)
    assert "not a folder" in run("segment", inputs[0], "-o", "notes/a.txt/c.zarr", status=1)
    assert {path.name: path.read_text() for path in tmp_path.rglob("*.*")} == {"a.txt": "mine", "b_report.html": "mine"}


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        (["--gene", "probe"], 1, "--feature-key: there is no column 'probe'"),
        (["--spatial-bandwidth", "-3"], 1, "--spatial-bandwidth"),
        (["--image", "absent.tif"], 1, "absent.tif does not exist"),
        (["--min-qv", "high"], 2, "--min-qv"),
        (["--bandwidth", "3"], 2, "--bandwidth"),
    ],
)
def test_an_error_is_one_line_and_leaves_nothing(run, inputs, tmp_path, options, status, cause):
    assert cause in run("segment", inputs[0], "-o", "a.zarr", *options, status=status)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_while_saving_leaves_nothing(run, inputs, tmp_path, monkeypatch, name):
    import geopandas

    def write_and_signal(self, path, *arguments, **options):
        assert list(tmp_path.rglob("zarr.json"))
        signal.raise_signal(getattr(signal, name))

    monkeypatch.setattr(geopandas.GeoDataFrame, "to_parquet", write_and_signal)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs start with it ignored
    try:
        assert run("segment", inputs[0], "-o", "a.zarr", status=130) == "boms: interrupted"
    finally:
        signal.signal(signal.SIGINT, handler)
    assert not list(tmp_path.iterdir())


def test_a_cluster_does_the_work_and_gives_the_same_cells(run, inputs, store):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        run("segment", inputs[0], "-o", "a.zarr", "--no-report", "--scheduler", cluster.scheduler_address)
        assert cluster.workers[0].state.executed_count > 0
    ours, theirs = (read_zarr(path)["transcripts"]["boms_cell"].compute().tolist() for path in ("a.zarr", store))
    assert ours == theirs


def test_compare_prints_and_writes_the_scores(run, store):
    out = run("compare", store, "true_cell", "boms", "-o", "scores.csv")
    scores = pd.read_csv("scores.csv", index_col=0)
    assert scores.loc["true_cell", "n_cells"] == 40
    assert scores.loc["boms", "f1"] > 0.7
    assert f"{scores.loc['boms', 'nmi']:.3f}" in out
    assert "'absent'" in run("compare", store, "true_cell", "absent", status=1)


def test_export(run, store, tmp_path):
    run("export", store, "-o", "cells.h5ad")
    assert anndata.read_h5ad("cells.h5ad").shape == read_zarr(store)["boms_table"].shape
    assert "already exists" in run("export", store, "-o", "cells.h5ad", status=1)
    assert "--format" in run("export", store, "-o", "matrix", status=1)
    run("export", store, "-o", "matrix", "--format", "10x")
    assert (tmp_path / "matrix/matrix.mtx.gz").exists()


def test_demo_takes_a_free_name(run, tmp_path):
    (tmp_path / "boms_demo.png").write_text("mine")
    assert "already exists" in run("demo", "-o", "boms_demo.png", status=1)
    assert "boms_demo_2.png" in run("demo")
    assert (tmp_path / "boms_demo.png").read_text() == "mine"
    assert imread("boms_demo_2.png")[..., :3].std() > 0.1


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize(
    "sample",
    [
        "cosmx_mouse_brain_sfe",
        "merscope_cellbound_sfe",
        "merscope_vpt",
        "spatialdata_xenium_breast",
        "stereoseq_gem",
        "xenium_prime5k_ileum_tiny",
        "xenium_v1_mouse_brain_csv/sample1",
        "xenium_v1_sfe",
    ],
)
def test_vendor_samples_segment(run, sample):
    run("segment", DATA / "vendor" / sample, "-o", "a.zarr")
    assert read_zarr("a.zarr")["boms_table"].n_obs > 0


@pytest.mark.parametrize(("choice", "per_row"), [("auto", 2), ("none", 1), ("n", 3)])
def test_count_key_decides_how_often_a_row_counts(run, inputs, choice, per_row):
    rows = pd.read_csv(inputs[0]).assign(count=2, n=3)
    rows.to_csv("counted.csv", index=False)
    run("segment", "counted.csv", "-o", "out.zarr", "--count-key", choice, "--exclude", "none", "--no-report")
    assert read_zarr("out.zarr")["boms_table"].uns["boms"]["n_molecules"] == per_row * len(rows)


def test_segment_starts_from_given_cells(run, inputs, tmp_path):
    run("segment", inputs[0], "-o", "out.zarr", "--cells", "true_cell", "--no-report")
    assert anndata.read_zarr(tmp_path / "out.zarr/tables/boms_table").obs["source_cell_id"].max() == 40
