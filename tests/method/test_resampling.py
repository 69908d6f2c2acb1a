"""The resampling kernel, against SciPy."""

from itertools import product

import numpy as np
import pytest
from scipy import ndimage

from boms._kernels.resample import averaged


@pytest.mark.parametrize("samples", [1, 3])
@pytest.mark.parametrize("matrix", [[[1.3, 0, -4], [0, -0.7, 30]], [[1.1, 0.4, -3], [-0.4, 1.1, 9]]])
def test_a_pixel_is_the_mean_of_bilinear_samples(matrix, samples):
    image, matrix = np.random.default_rng(0).random((40, 50), np.float32), np.array(matrix, float)
    rows, columns = np.indices((47, 45))
    expected = [
        ndimage.map_coordinates(
            image,
            np.tensordot(matrix[::-1], [columns + dx, rows + dy, np.ones(rows.shape)], 1),
            order=1,
            mode="nearest",
        )
        for dx, dy in product((np.arange(samples) + 0.5) / samples - 0.5, repeat=2)
    ]
    np.testing.assert_allclose(averaged(image, matrix, *rows.shape, samples), np.mean(expected, axis=0), atol=1e-5)
