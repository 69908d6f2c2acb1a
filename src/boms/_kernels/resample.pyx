"""Resampling of an image through an affine map."""

import numpy as np


cdef struct Places:  # each lies `share` of the way from the pixel `first` to the pixel `second`
    int* first
    int* second
    float* share


cdef inline void locate(
    Places out, int n, const double* weights, double column, double row, double step, int size
) noexcept nogil:
    """Where `n` samples, `step` apart along a row, lie on the image's axis of `size` pixels that has these `weights`."""
    cdef int i
    cdef double place, start = weights[0] * column + weights[1] * row + weights[2]
    for i in range(n):
        place = min(max(start + weights[0] * step * i, 0.0), size - 1.0)
        out.first[i] = <int>place
        out.second[i] = min(<int>place + 1, size - 1)
        out.share[i] = place - <int>place


def averaged(const float[:, ::1] image, const double[:, ::1] matrix, int rows, int columns, int samples):
    """Each new pixel is the mean of `samples` x `samples` bilinear samples over its area. The edge is continued.

    `matrix` takes a new (column, row, 1) to the image's (column, row); whole numbers are pixel centres in both.
    """
    cdef float[:, ::1] result = np.zeros((rows, columns), np.float32)
    cdef int row, column, i, j, k, at, n = columns * samples
    if image.size == 0 or n == 0:
        return np.asarray(result)
    cdef int[:, ::1] pixels = np.empty((4, n), np.intc)
    cdef float[:, ::1] shares = np.empty((2, n), np.float32)
    cdef Places x = Places(&pixels[0, 0], &pixels[1, 0], &shares[0, 0])
    cdef Places y = Places(&pixels[2, 0], &pixels[3, 0], &shares[1, 0])
    cdef double down, step = 1.0 / samples, first = step / 2 - 0.5
    cdef float upper, lower, weight = step * step
    cdef const float* above
    cdef const float* below
    cdef bint is_upright = matrix[0, 1] == 0 and matrix[1, 0] == 0  # then all rows have the same x, and each one y
    with nogil:
        for row in range(rows):
            for i in range(samples):
                down = row + first + i * step
                if not is_upright or row == 0:
                    locate(x, n, &matrix[0, 0], first, down, step, image.shape[1])
                locate(y, 1 if is_upright else n, &matrix[1, 0], first, down, step, image.shape[0])
                for j in range(samples):
                    for column in range(columns):
                        k = column * samples + j
                        at = 0 if is_upright else k
                        above, below = &image[y.first[at], 0], &image[y.second[at], 0]
                        upper = above[x.first[k]] + x.share[k] * (above[x.second[k]] - above[x.first[k]])
                        lower = below[x.first[k]] + x.share[k] * (below[x.second[k]] - below[x.first[k]])
                        result[row, column] += weight * (upper + y.share[at] * (lower - upper))
    return np.asarray(result)
