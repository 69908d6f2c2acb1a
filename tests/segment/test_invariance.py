"""The same tissue gives the same cells, however it is encoded, ordered, placed or cut up."""

from itertools import pairwise

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from spatialdata import SpatialData
from spatialdata.transformations import Translation
from tissues import agreement, as_points, as_sdata, assert_consistent, column, labels_of, molecules, segmented

import boms
from boms._engine import survey
from boms._vendors import is_control


@pytest.fixture(scope="module")
def frame():
    return molecules(150)


@pytest.fixture(scope="module")
def expected(frame):
    return labels_of(frame)


@pytest.mark.parametrize("dtype", [bytes, object, "string[pyarrow]"])
def test_gene_encodings(frame, expected, dtype):
    names = frame["gene"].astype(str)
    genes = names.map(str.encode).astype(object) if dtype is bytes else names.astype(dtype)
    sdata = as_sdata(frame)
    with dask.config.set({"dataframe.convert-string": False}):
        points = dd.from_pandas(frame.assign(gene=genes), npartitions=2)
    points.attrs.update(sdata["transcripts"].attrs)
    sdata.points.data["transcripts"] = points
    boms.tl.segment(sdata)
    np.testing.assert_array_equal(column(sdata), expected)
    assert list(sdata["boms_table"].var_names) == sorted(set(names[~is_control(names)]))


def test_genes_as_numbers(frame):
    frame = frame[~is_control(frame["gene"].astype(str))]
    numbers = np.random.default_rng(0).permutation(1000)[frame["gene"].cat.codes]
    np.testing.assert_array_equal(labels_of(frame.assign(gene=numbers)), labels_of(frame))


def test_shuffled_rows_in_uneven_partitions_with_their_own_categories(frame, expected):
    order = np.random.default_rng(0).permutation(len(frame))
    shuffled = frame.iloc[order]
    edges = [0, 0, 3, 4000, 4000, 9000, len(frame), len(frame)]
    parts = [shuffled.iloc[a:b].reset_index(drop=True) for a, b in pairwise(edges)]
    sdata = as_sdata(frame)
    parts = [part.assign(gene=part["gene"].cat.remove_unused_categories()) for part in parts]
    points = dd.from_map(
        lambda part: part, parts, meta=dd.utils.clear_known_categories(parts[0]), enforce_metadata=False
    )
    points.attrs.update(sdata["transcripts"].attrs)
    sdata["transcripts"] = points
    boms.tl.segment(sdata)
    np.testing.assert_array_equal(column(sdata), expected[order])
    assert sdata["boms_table"].n_vars == (~is_control(frame["gene"].unique().astype(str))).sum()


@pytest.mark.parametrize("refine", [True, False])
def test_threads_do_not_matter(frame, refine):
    runs = [segmented(frame, n_jobs=n_jobs, tile_size=60, refine=refine)["transcripts"].compute() for n_jobs in (1, 3)]
    pd.testing.assert_frame_equal(*runs)


def test_windows_of_a_large_input_do_not_follow_its_rows(frame, monkeypatch):
    monkeypatch.setattr(survey, "SURVEYED", len(frame) // 2)
    monkeypatch.setattr(survey, "_MARKS", 2000)
    order = np.random.default_rng(0).permutation(len(frame))
    sdata = as_sdata(frame.iloc[order], 5)
    boms.tl.segment(sdata)
    np.testing.assert_array_equal(column(sdata), labels_of(frame)[order])


@pytest.mark.parametrize(("scale", "offset"), [(1 / 0.2125, 0), (1e-3, 0), (1, -5000), (1, 1e6)])
def test_units_and_offsets(frame, expected, scale, offset):
    moved = frame.assign(x=frame["x"] * scale + offset, y=frame["y"] * scale + offset)
    assert agreement(labels_of(moved), expected) >= 0.97


def test_a_stray_molecule(frame, expected):
    sdata = segmented(pd.concat([frame, frame[:1].assign(x=1e7, y=-1e7)]))
    assert column(sdata)[-1] == 0
    assert agreement(column(sdata)[:-1], expected) >= 0.97
    assert max(sdata["boms_labels"]["scale0"]["image"].shape) < 1000


def test_cores_far_apart(frame, expected):
    sdata = segmented(pd.concat([frame, frame.assign(x=frame["x"] + 1e7, y=frame["y"] + 1e7)]))
    assert_consistent(sdata, raster=False)
    for labels in np.split(column(sdata), 2):
        assert agreement(labels, expected) >= 0.97
    assert sdata["boms_labels"]["scale0"]["image"].data.npartitions < 2000


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize("prior", [None, "dapi"])
def test_small_tiles_against_one(prior, refine):
    sdata = boms.datasets.tissue(400)
    one, many = (boms.tl.segment(sdata, prior=prior, refine=refine, tile_size=size, copy=True) for size in (1e4, 70))
    assert_consistent(many)
    assert agreement(column(one), column(many)) >= 0.999


def test_touching_fields_of_view_are_one_tissue(frame, expected):
    left = (frame["x"] < frame["x"].median()).to_numpy()
    shift = {"global": Translation([64, 0], ("x", "y"))}
    right = as_points(frame[~left].assign(x=frame["x"][~left] - 64), transformations=shift)
    sdata = SpatialData(points={"1": as_points(frame[left]), "2": right})
    boms.tl.segment(sdata, ["1", "2"])
    labels = np.empty_like(expected)
    labels[left], labels[~left] = column(sdata, key="1"), column(sdata, key="2")
    assert agreement(labels, expected) >= 0.999
    assert len(set(labels[left]) & set(labels[~left])) > 5


def test_samples_that_overlap_are_never_mixed(tmp_path):
    frame = pd.concat([molecules(80, 0).assign(donor="a b"), molecules(80, 1).assign(donor="A/b")])
    sdata = segmented(frame, sample_key="donor")
    sdata.write(tmp_path / "samples.zarr")
    labels, obs = column(sdata), sdata["boms_table"].obs
    for donor, name in (("A/b", "A_b"), ("a b", "a_b_")):
        rows, shapes = (frame["donor"] == donor).to_numpy(), sdata[f"boms_boundaries_{name}"]
        assert set(labels[rows]) - {0} == set(shapes.index) == set(obs["cell_id"][obs["donor"] == donor])
        assert list(shapes.attrs["transform"]) == [name]
        assert set(np.unique(sdata[f"boms_labels_{name}"]["scale0"]["image"])) - {0} == set(shapes.index)
        assert boms.metrics.f1(frame["true_cell"][rows], labels[rows]) > 0.75
