"""Molecules as images: sums over pixels, blurs, and the likeness of expression on opposite sides of each pixel."""

import numpy as np

from libc.math cimport sqrtf

cdef enum:
    CHUNK = 512  # molecules whose weights are kept for all the planes


def splat(const float[:, ::1] position, const int[::1] gene, const float[:, ::1] values, int rows, int columns):
    """A plane for each row of `values`, in which each molecule shares its gene's value among four pixels.

    `position` is (2, n), in pixels; pixel (r, c) covers [c, c + 1) x [r, r + 1). The outermost half pixel is left out.
    """
    result = np.zeros((values.shape[0], rows, columns), np.float32)
    cdef float[:, :, ::1] planes = result
    cdef Py_ssize_t chunk, i, k, n
    cdef Py_ssize_t pixel[CHUNK]
    cdef int genes[CHUNK]
    cdef float weights[CHUNK][4]
    cdef float x, y, right, down, value
    cdef float* corner
    with nogil:
        for chunk in range((gene.shape[0] + CHUNK - 1) // CHUNK):
            n = 0
            for i in range(chunk * CHUNK, min((chunk + 1) * CHUNK, gene.shape[0])):
                x, y = position[0, i] - <float>0.5, position[1, i] - <float>0.5
                if 0 <= x < columns - 1 and 0 <= y < rows - 1:
                    right, down = x - <int>x, y - <int>y
                    pixel[n], genes[n] = <Py_ssize_t>y * columns + <int>x, gene[i]
                    weights[n][1], weights[n][3] = right - right * down, right * down
                    weights[n][0], weights[n][2] = <float>1 - down - weights[n][1], down - weights[n][3]
                    n += 1
            for k in range(values.shape[0]):
                for i in range(n):
                    corner, value = &planes[k, 0, 0] + pixel[i], values[k, genes[i]]
                    corner[0] += value * weights[i][0]
                    corner[1] += value * weights[i][1]
                    corner[columns] += value * weights[i][2]
                    corner[columns + 1] += value * weights[i][3]
    return result


cdef inline void binomial(const float** taps, float* out, int n) noexcept nogil:
    cdef const float* a = taps[0]
    cdef const float* b = taps[1]
    cdef const float* c = taps[2]
    cdef const float* d = taps[3]
    cdef const float* e = taps[4]
    cdef int i
    for i in range(n):
        out[i] = <float>0.0625 * (a[i] + e[i]) + <float>0.25 * (b[i] + d[i]) + <float>0.375 * c[i]


def blur(const float[:, :, ::1] planes, int step, result=None):
    """Each plane under a binomial filter whose standard deviation is `step` pixels. Beyond the edge is zero.

    `result` is an array to reuse, but not `planes`.
    """
    cdef int rows = planes.shape[1], columns = planes.shape[2], k, row, tap, source
    if result is None:
        result = np.empty((planes.shape[0], rows, columns), np.float32)
    cdef float[:, :, ::1] out = result
    cdef float[::1] zeros = np.zeros(columns, np.float32), line = np.zeros(columns + 4 * step, np.float32)
    cdef const float* taps[5]
    with nogil:
        for k in range(planes.shape[0]):
            for row in range(rows):
                for tap in range(5):
                    source = row + (tap - 2) * step
                    taps[tap] = &planes[k, source, 0] if 0 <= source < rows else &zeros[0]
                binomial(taps, &line[2 * step], columns)
                for tap in range(5):
                    taps[tap] = &line[tap * step]
                binomial(taps, &out[k, row, 0], columns)
    return result


def opposite_products(const float[:, :, ::1] planes, int down, int across, float[:, ::1] out):
    """The dot product, over the planes, of the pixels at plus and minus an offset. Where one is missing, `out` stays."""
    cdef int side = abs(across), n = planes.shape[2] - 2 * side, row, k, i
    cdef const float* a
    cdef const float* b
    cdef float* total
    with nogil:
        for row in range(down, planes.shape[1] - down):
            total = &out[row, side]
            for i in range(n):
                total[i] = 0
            for k in range(planes.shape[0]):
                a, b = &planes[k, row + down, side + across], &planes[k, row - down, side - across]
                for i in range(n):
                    total[i] += a[i] * b[i]


def normalise(float[:, :, ::1] planes, const float[:, ::1] floor):
    """Divide each pixel's vector by the root of its squared length plus `floor`. Gives the squared lengths after."""
    cdef int columns = planes.shape[2], row, k, i
    result = np.zeros((planes.shape[1], columns), np.float32)
    cdef float[:, ::1] squares = result
    cdef float[::1] scales = np.empty(columns, np.float32)
    cdef float* scale = &scales[0]
    cdef float* line
    cdef float* total
    with nogil:
        for row in range(planes.shape[1]):
            total = &squares[row, 0]
            for k in range(planes.shape[0]):
                line = &planes[k, row, 0]
                for i in range(columns):
                    total[i] += line[i] * line[i]
            for i in range(columns):
                scale[i] = <float>1 / sqrtf(total[i] + floor[row, i])
                total[i] *= scale[i] * scale[i]
            for k in range(planes.shape[0]):
                line = &planes[k, row, 0]
                for i in range(columns):
                    line[i] *= scale[i]
    return result


def sample(const float[:, :, ::1] planes, const float[:, ::1] position):
    """Each plane's value at each of (2, n) positions, between the four nearest pixels. The edge is continued."""
    result = np.empty((planes.shape[0], position.shape[1]), np.float32)
    cdef float[:, ::1] out = result
    cdef int rows = planes.shape[1], columns = planes.shape[2], k, row, column
    cdef Py_ssize_t i
    cdef float right, down, upper, lower
    cdef const float* corner
    with nogil:
        for i in range(position.shape[1]):
            right = min(max(position[0, i] - <float>0.5, <float>0), <float>(columns - 1))
            down = min(max(position[1, i] - <float>0.5, <float>0), <float>(rows - 1))
            column, row = min(<int>right, columns - 2), min(<int>down, rows - 2)
            right, down = right - column, down - row
            for k in range(planes.shape[0]):
                corner = &planes[k, row, column]
                upper = corner[0] + right * (corner[1] - corner[0])
                lower = corner[columns] + right * (corner[columns + 1] - corner[columns])
                out[k, i] = upper + down * (lower - upper)
    return result
