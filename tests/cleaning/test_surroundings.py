"""Which cells count as lying round another."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from boms._method.cleaning.layout import REACH, Layout


@pytest.mark.parametrize(("n_cells", "side"), [(5, 4), (300, 30), (300, 200)])
def test_the_sources_are_the_nearest_cells_within_reach(n_cells, side):
    rng = np.random.default_rng(0)
    position = (rng.random((3, n_cells + 200)) * [[side], [side], [3]]).astype(np.float32)
    cell = np.r_[1 : n_cells + 1, [0] * 200]
    layout = Layout.of(position, np.zeros(len(cell), int), cell, 1, has_z=True)
    centres = layout.sums(position.T[layout.order]) / np.diff(layout.starts)[:, None]
    n_others = layout.sources.shape[1] - 1
    nearest = KDTree(centres[:n_cells]).query(centres, n_others + 1, distance_upper_bound=REACH)[1]
    for group, (first, *others) in enumerate(layout.sources.tolist()):
        expected = [each for each in nearest[group].tolist() if each not in (group, n_cells)][:n_others]
        assert first == group
        assert sorted(each for each in others if each >= 0) == sorted(expected)


@pytest.mark.parametrize("z", [-9999, 1e12, 1e30])
def test_a_molecule_at_a_wild_depth_has_no_source(z):
    position = (np.random.default_rng(0).random((3, 101)) * 10).astype(np.float32)
    position[2, 100] = z
    layout = Layout.of(position, np.zeros(101, int), np.r_[1:101, 0], 1, has_z=True)
    assert (layout.sources[:100] >= 0).all()
    assert (layout.sources[100, 1:] == -1).all()
