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
