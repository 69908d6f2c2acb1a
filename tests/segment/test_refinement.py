import numpy as np
import pandas as pd
import pytest
from scipy.stats import mannwhitneyu
from tissues import accuracy, column, molecules, segmented

import boms


def discs(centres, radius, n, rng):
    angle, distance = rng.uniform(0, 2 * np.pi, (len(centres), n)), radius * np.sqrt(rng.random((len(centres), n)))
    x, y = (np.array(centres)[:, [axis]] + distance * wave(angle) for axis, wave in enumerate((np.cos, np.sin)))
    cell = np.repeat(np.arange(len(centres)), n) + 1
    return pd.DataFrame({"x": x.ravel(), "y": y.ravel(), "cell": cell, "inner": distance.ravel() < radius / 2})


def test_each_nucleus_has_one_cell_and_cells_without_one_stay():
    rng = np.random.default_rng(0)
    pairs = [(40 * i + dx, 40 * j) for i in range(4) for j in range(4) for dx in (0, 7)]
    frame = discs(pairs + [(40 * i + 20, 20) for i in range(4)], 4, 150, rng)
    frame["gene"] = rng.integers(20, size=len(frame))
    frame["nucleus"] = frame["cell"] * (frame["inner"] & (frame["cell"] <= len(pairs)))
    sdata = segmented(frame, spatial_bandwidth=6)
    assert sdata["boms_table"].obs["has_nucleus"].value_counts().to_dict() == {True: len(pairs), False: 4}
    assert accuracy(frame["cell"], column(sdata)) > 0.95
    assert segmented(frame, spatial_bandwidth=6, prior=None, refine=False)["boms_table"].n_obs < len(pairs)


@pytest.mark.parametrize("bandwidth", [3.3, 6.3])
def test_fragments_are_joined_and_merged_cells_cut(bandwidth):
    frame = molecules(200)
    plain, refined = (
        boms.metrics.f1(frame["true_cell"], column(segmented(frame, spatial_bandwidth=bandwidth, refine=refine)))
        for refine in (False, True)
    )
    assert refined > plain


def test_background_is_left_out():
    rng = np.random.default_rng(0)
    frame = discs([(40 * i, 40 * j) for i in range(6) for j in range(6)], 5, 200, rng)
    noise = pd.DataFrame(rng.uniform(-20, 220, (2000, 2)), columns=["x", "y"]).assign(cell=0, inner=False)
    frame = pd.concat([frame, noise]).assign(gene=lambda both: rng.integers(20, size=len(both)))
    labels = column(segmented(frame))
    assert labels.max() == 36
    assert (labels[-2000:] == 0).mean() > 0.75  # a twentieth of it lies on the cells
    assert accuracy(frame["cell"], labels) > 0.99


@pytest.mark.parametrize(("prior", "least"), [(None, 0.83), ("dapi", 0.785)])
def test_confidence_is_calibrated_and_ranks_errors(prior, least):
    sdata = boms.datasets.tissue(300, seed=3)
    boms.tl.segment(sdata, prior=prior)
    cell, true, confidence = (column(sdata, name) for name in ("boms_cell", "true_cell", "boms_confidence"))
    match = pd.Series(true).groupby(cell).agg(lambda ids: ids.mode()[0]).to_numpy() * (np.unique(cell) > 0)
    right = match[cell] == true
    for rows in np.array_split(np.argsort(confidence), 10):
        assert abs(right[rows].mean() - confidence[rows].mean()) < 0.1
    assert mannwhitneyu(confidence[right], confidence[~right]).statistic > least * right.sum() * (~right).sum()
