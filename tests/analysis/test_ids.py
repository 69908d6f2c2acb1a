"""Each cell of a column of ids counts once, whatever its ids start at and however often they start again."""

import numpy as np
import pandas as pd
import pytest
from tissues import as_sdata, labels_of, molecules, segmented

import boms


def from_zero(none, dtype):
    cells = molecules()["true_cell"].astype(int)
    return (cells - 1).astype(object).where(cells > 0, none).astype(dtype)


@pytest.mark.parametrize(
    ("none", "dtype"), [(None, "UInt32"), (np.nan, float), (-1, int), (2**32 - 1, "uint32"), ("UNASSIGNED", str)]
)
def test_zero_is_a_cell_where_another_mark_means_none(none, dtype):
    sdata = as_sdata(molecules().assign(assignment=from_zero(none, dtype)), 3)
    assert boms.tl.compare(sdata, ["true_cell", "assignment"]).loc["assignment", ["n_cells", "nmi"]].tolist() == [
        80,
        pytest.approx(1),
    ]
    assert boms.tl.aggregate(sdata, "assignment").obs_names[0] == "0"


@pytest.mark.parametrize("n_zeros", [20, 500])
def test_scattered_zeros_mean_none_also_beside_nulls(n_zeros):
    cells = molecules()["true_cell"].astype("Int64")
    cells[cells.index[cells == 0][n_zeros:]] = pd.NA
    assert cells.isna().any()
    assert boms.tl.aggregate(as_sdata(molecules().assign(cell=cells)), "cell").n_obs == 80


def test_a_prior_numbered_from_zero_keeps_its_first_nucleus():
    frame = molecules().assign(assignment=from_zero(None, "UInt32"))
    np.testing.assert_array_equal(labels_of(frame, prior="assignment"), labels_of(frame, prior="true_cell"))


def two_samples(name):
    return pd.concat([molecules(seed=seed).assign(**{name: f"s{seed}"}) for seed in (0, 1)])


def test_ids_start_again_in_each_sample_of_a_run():
    sdata = segmented(two_samples("mouse"), sample_key="mouse")
    scores = boms.tl.compare(sdata, ["true_cell", "boms"])
    assert scores.equals(boms.tl.compare(sdata, ["true_cell", "boms"], field_key="mouse"))
    assert scores.loc["true_cell", "n_cells"] == 160
    assert {"s0_1", "s1_1"} < set(boms.tl.aggregate(sdata, "true_cell").obs_names)


def test_ids_start_again_in_a_column_named_as_samples_and_from_zero():
    frame = two_samples("Donor")
    frame["cell"] = frame["true_cell"].astype(int) - 1
    assert boms.tl.aggregate(as_sdata(frame), "cell").n_obs == 160


def test_ids_start_again_in_each_field_of_each_sample():
    frame = two_samples("sample")
    frame = pd.concat([frame.assign(fov=fov, x=frame["x"] + 500 * fov) for fov in (1, 2)])
    assert boms.tl.aggregate(as_sdata(frame), "true_cell").n_obs == 320


def test_cells_on_the_border_of_two_samples_stay_whole():
    frame = molecules()
    frame["sample"] = np.where(frame["x"] < frame["x"].median(), "left", "right")
    assert boms.tl.aggregate(as_sdata(frame), "true_cell").n_obs == 80
