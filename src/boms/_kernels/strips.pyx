"""The spatial index: points sorted into strips, and by x within each, so that neighbours are contiguous."""

import numpy as np

from libc.math cimport floorf
from libc.stdlib cimport qsort

# Positions and steps that are multiples of this add up exactly, wherever the origin is. So overlapping tiles agree.
LATTICE = 1.0 / LATTICE_STEPS


cdef struct Point:
    float x, y, z
    int tie, row


cdef inline bint precedes(const Point* a, const Point* b) noexcept nogil:
    if a.x != b.x:
        return a.x < b.x
    if a.y != b.y:
        return a.y < b.y
    if a.z != b.z:
        return a.z < b.z
    return a.tie < b.tie if a.tie != b.tie else a.row < b.row


cdef int compare(const void* a, const void* b) noexcept nogil:
    return precedes(<const Point*>b, <const Point*>a) - precedes(<const Point*>a, <const Point*>b)


cdef void sort_points(Point* points, int n) noexcept nogil:
    cdef int i, j
    cdef Point held
    if n > 48:
        qsort(points, n, sizeof(Point), compare)
        return
    for i in range(1, n):
        held, j = points[i], i
        while j > 0 and precedes(&held, &points[j - 1]):
            points[j] = points[j - 1]
            j -= 1
        points[j] = held


def sort_groups(const int[::1] group, int n_groups, const float[:, ::1] position, const int[::1] tie=None):
    """Order points by group, x, y, z and `tie`. Gives the order, the sorted positions and each group's start."""
    cdef int i, g, b, size, n = position.shape[1]
    order_array, sorted_array = np.empty(n, np.int32), np.empty((3, n), np.float32)
    starts_array = np.zeros(n_groups + 1, np.int32)
    cdef int[::1] order = order_array, starts = starts_array, ends = np.zeros(2 * n + 1, np.int32)
    cdef float[:, ::1] out = sorted_array
    cdef float[::1] low = np.full(n_groups, np.inf, np.float32), high = np.full(n_groups, -np.inf, np.float32)
    cdef int[::1] memory = np.empty(5 * n + 1, np.int32)
    cdef Point* points = <Point*>&memory[0]
    cdef bint tied = tie is not None
    with nogil:
        for i in range(n):
            g = group[i]
            starts[g + 1] += 1
            low[g], high[g] = min(low[g], position[0, i]), max(high[g], position[0, i])
        for g in range(n_groups):
            high[g] = 2 * starts[g + 1] / max(high[g] - low[g], <float>1e-20)  # now buckets per unit of x
            starts[g + 1] += starts[g]
        # Two buckets per point leave little to sort within each.
        for i in range(n):
            g = group[i]
            size = 2 * (starts[g + 1] - starts[g])
            order[i] = b = 2 * starts[g] + min(<int>((position[0, i] - low[g]) * high[g]), size - 1)
            ends[b + 1] += 1
        for b in range(2 * n):
            ends[b + 1] += ends[b]
        for i in range(n):
            b = order[i]
            points[ends[b]] = Point(position[0, i], position[1, i], position[2, i], tie[i] if tied else 0, i)
            ends[b] += 1
        i = 0
        for b in range(15, 2 * n + 15, 16):  # several buckets at a time, as most hold one point or none
            size = ends[min(b, 2 * n - 1)] - i
            sort_within_groups(points, i, i + size, &group[0])
            i += size
        for i in range(n):
            order[i], out[0, i], out[1, i], out[2, i] = points[i].row, points[i].x, points[i].y, points[i].z
    return order_array, sorted_array, starts_array


cdef inline void sort_within_groups(Point* points, int start, int stop, const int* group) noexcept nogil:
    cdef int end
    while start < stop:
        end = stop
        if group[points[stop - 1].row] != group[points[start].row]:
            end = start + 1
            while group[points[end].row] == group[points[start].row]:
                end += 1
        sort_points(points + start, end - start)
        start = end


cdef class Strips:
    """Finite points, as a (3, n) array, indexed in strips of `height` in y and z.

    Strips lie on multiples of `height`, so overlapping tiles agree on them. An index serves one thread at a time.
    """

    def __init__(self, const float[:, ::1] position, float height, const int[::1] tie=None):
        cdef int i, n = position.shape[1]
        cdef int[::1] strip = np.empty(n, np.int32)
        cdef Index* index = &self.index
        cdef Box box
        if n == 0:
            raise ValueError("There are no points to index.")
        with nogil:
            box = box_at(position[0, 0], position[1, 0], position[2, 0])
            for i in range(n):
                widen(&box, position[0, i], position[1, i], position[2, i])
            # Few points far apart get taller strips, so that memory follows the points and not their extent.
            while ((box.y1 - box.y0) / height + 2.0) * ((box.z1 - box.z0) / height + 2.0) > 4.0 * n + 65536:
                height *= 2
            index.height = height
            index.first_y, index.first_z = <int>floorf(box.y0 / height), <int>floorf(box.z0 / height)
            index.n_y = <int>floorf(box.y1 / height) - index.first_y + 1
            index.n_z = <int>floorf(box.z1 / height) - index.first_z + 1
            for i in range(n):
                strip[i] = strip_of(position[1, i], height, index.first_y, index.n_y)
            if index.n_z > 1:
                for i in range(n):
                    strip[i] += index.n_y * strip_of(position[2, i], height, index.first_z, index.n_z)
        self.order, position, starts = sort_groups(strip, index.n_y * index.n_z, position, tie)
        self.replace(position.base, starts, position.base[0], 0)

    def replace(self, position, starts, key, float slack):
        """Index other points in the same strips: `key` ascends in each, and x lies within `slack` of it."""
        cdef const float[:] x = position[0], y = position[1], z = position[2], keys = key
        cdef const int[::1] first = starts
        self.position, self.starts, self.key, self.cursors = position, starts, key, np.zeros_like(starts)
        cdef int[::1] cursors = self.cursors
        self.index.cursors = &cursors[0]
        self.index.x, self.index.y, self.index.z, self.index.key = &x[0], &y[0], &z[0], &keys[0]
        self.index.starts, self.index.n, self.index.slack = &first[0], x.shape[0], slack

    def copy(self):
        """An index of the same points, for `replace` to change."""
        cdef Strips other = Strips.__new__(Strips)
        other.index, other.order = self.index, np.arange(self.index.n, dtype=np.int32)
        other.replace(self.position, self.starts, self.key, self.index.slack)
        return other

    def __len__(self):
        return self.index.n
