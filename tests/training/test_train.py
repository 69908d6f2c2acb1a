import logging
import sys

import numpy as np
import pandas as pd
import pytest
from spatialdata.models import ShapesModel
from tissues import column, state_of

import boms
from boms._method.network.weights import BUNDLED, bundled_weights, read_weights
from boms.cli import main

needs_torch = pytest.mark.slow


@pytest.fixture(scope="module")
def tissue():
    return boms.datasets.tissue(150, molecules_per_cell=60)


def f1(sdata, **options):
    result = boms.tl.segment(sdata, copy=True, **options)
    return boms.metrics.f1(column(result, "true_cell"), column(result))


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"n_steps": 0}, ValueError, "`n_steps`"),
        ({"learning_rate": -1}, ValueError, "`learning_rate`"),
        ({"spatial_bandwidth": 0}, ValueError, "`spatial_bandwidth`"),
        ({"cells": "absent"}, ValueError, "true_cells"),
        ({"prior": "true_cells"}, ValueError, "both the `cells`"),
        ({"start": "absent.npz"}, FileNotFoundError, "`start`"),
        ({"start": __file__}, ValueError, "`start`.*damaged"),
        ({"sdata": []}, ValueError, "empty list"),
        ({"sdata": pd.DataFrame()}, TypeError, "SpatialData"),
        ({"path": __file__}, FileExistsError, "overwrite=True"),
        ({"path": f"{__file__}/model.npz"}, PermissionError, "Cannot write"),
        ({"path": ".", "overwrite": True}, IsADirectoryError, "folder"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(tissue, tmp_path, monkeypatch, options, error, cause):
    monkeypatch.setattr("boms.tl._train.prepare", lambda *_: pytest.fail("the work began"))
    with pytest.raises(error, match=cause):
        boms.tl.train(**{"sdata": tissue, "cells": "true_cells", "path": tmp_path / "model.npz"} | options)
    assert not list(tmp_path.iterdir())


def test_without_torch_the_error_names_the_extra(tissue, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "boms._training.tuning", raising=False)
    with pytest.raises(ImportError, match=r"torch is not installed.*\[train\]"):
        boms.tl.train(tissue, "true_cells", tmp_path / "model.npz")


@needs_torch
def test_training_from_scratch_learns_cells_that_carry_over_to_another_tissue(tissue, tmp_path):
    path, other = tmp_path / "model.npz", boms.datasets.tissue(60, seed=5, molecules_per_cell=60)
    before = state_of(tissue)
    scores = boms.tl.train(tissue, "true_cells", path, n_steps=80, start=None)
    assert list(scores.index) == ["none", "nuclear"]
    assert (scores["n_cells"] > 10).all()
    assert scores.loc["nuclear", "after"] > 0.6
    assert f1(other, model=path) > 0.6
    assert state_of(tissue) == before
    assert list(tmp_path.iterdir()) == [path]


@needs_torch
def test_several_slides_are_pooled_and_training_can_go_on_from_a_file(tissue, tmp_path):
    unstained = boms.datasets.tissue(100, seed=1, n_genes=40, molecules_per_cell=60)
    del unstained.images["dapi"]
    path = tmp_path / "model.npz"
    first = boms.tl.train([tissue, unstained], "true_cell", path, n_steps=3, learning_rate=1e-4)
    assert first.loc["none", "n_cells"] > first.loc["nuclear", "n_cells"]
    change = np.abs(read_weights(path)["head.weight"] - bundled_weights()["head.weight"]).max()
    assert 0 < change < 0.01
    second = boms.tl.train([tissue, unstained], "true_cell", path, n_steps=1, start=path, overwrite=True)
    np.testing.assert_allclose(second["before"], first["after"], atol=0.04)


@needs_torch
def test_a_worse_result_is_said_plainly(tissue, tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "boms"):
        scores = boms.tl.train(tissue, "true_cells", tmp_path / "model.npz", n_steps=1, start=None)
    assert (scores["after"] < scores["before"]).all()
    assert "worse on held-out tissue, with these stains: none, nuclear" in caplog.text


@needs_torch
def test_cells_that_lie_elsewhere_are_refused(tissue, tmp_path):
    sdata = tissue.subset(["transcripts"])
    sdata["far"] = ShapesModel.parse(tissue["true_cells"].translate(5000, 0).to_frame("geometry"))
    with pytest.raises(ValueError, match="too few of the cells 'far'"):
        boms.tl.train(sdata, "far", tmp_path / "model.npz")
    assert not list(tmp_path.iterdir())


@needs_torch
@pytest.mark.parametrize("during", ["boms._training.fitting.loss_of", "numpy.savez_compressed"])
def test_an_interrupt_leaves_the_earlier_file_as_it_was(tissue, tmp_path, monkeypatch, during):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    path = tmp_path / "model.npz"
    path.write_bytes(BUNDLED.read_bytes())
    monkeypatch.setattr(during, interrupt)
    with pytest.raises(KeyboardInterrupt):
        boms.tl.train(tissue, "true_cells", path, n_steps=1, prior=None, overwrite=True)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == BUNDLED.read_bytes()


@needs_torch
def test_the_command_writes_a_model_that_segment_takes(tissue, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tissue["transcripts"].compute().to_csv("spots.csv", index=False)
    train = ["train", "spots.csv", "--cells", "true_cell", "-o", "model.npz", "--n-steps", "2", "--gene", "gene"]
    assert main(train) == 0
    assert capsys.readouterr().out.split("\n")[1].split() == ["stains", "before", "after", "n_cells"]
    assert main(train) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert main(["segment", "spots.csv", "--model", "model.npz", "-o", "cells.zarr", "--no-report"]) == 0
    assert boms.io.read("cells.zarr")["boms_table"].uns["boms"]["params"]["model"] == "model.npz"
