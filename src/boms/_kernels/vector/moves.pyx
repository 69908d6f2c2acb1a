"""How much joining two cells, or cutting one in two, would gain. Lengths are in bandwidths."""

import numpy as np

from libc.math cimport INFINITY, log, sqrt

from boms._kernels.vector.celltypes cimport N_TYPES, add_evidence, expected_share, to_posterior

N_EXPRESSION_TYPES = N_TYPES
from boms._kernels.vector.ellipsoids cimport Moments, Shape, add, ball, determinant, no_moments, scatter, shrunk
from boms._kernels.strips cimport Index, Strips


cdef struct Tuning:
    # Described in `boms._method.refine.tuning`.
    bint flat
    double variance, type_count, type_temper
    double space_weight, gene_weight, too_large, too_small, elongation, cut_from


cdef class Scorer:
    """Scores a group of molecules as one cell: its compactness, its expression and how usual its shape is."""

    cdef Strips strips
    cdef Tuning tuning
    cdef const int[::1] gene, members, starts
    cdef const float[:, ::1] profiles, log_profiles
    cdef float[::1] seen
    cdef int[::1] group
    cdef double[::1] alone

    def __init__(self, Strips strips, gene, members, starts, profiles, log_profiles, Tuning tuning):
        """`members[starts[c] : starts[c + 1]]` are the molecules labelled `c`."""
        self.strips, self.gene, self.members, self.starts, self.tuning = strips, gene, members, starts, tuning
        self.profiles, self.log_profiles = profiles, log_profiles
        self.seen, self.group = np.zeros(len(profiles), np.float32), np.empty(len(gene) + 1, np.int32)
        self.alone = np.zeros(len(starts) - 1)
        cdef int c
        with nogil:
            for c in range(1, self.alone.shape[0]):
                self.alone[c] = self.score(&self.members[self.starts[c]], self.starts[c + 1] - self.starts[c])

    cdef Moments moments(self, const int* group, int n) noexcept nogil:
        cdef Index* index = &self.strips.index
        cdef Moments m = no_moments()
        cdef int j
        for j in range(n):
            add(&m, 1, index.x[group[j]], index.y[group[j]], index.z[group[j]])
        return m

    cdef double score(self, const int* group, int n) noexcept nogil:
        if n == 0:
            return 0
        cdef Tuning* t = &self.tuning
        cdef Moments m = self.moments(group, n)
        cdef Shape shape = shrunk(scatter(&m), n, ball(t.variance), 2, t.flat)
        cdef double axes = 2 if t.flat else 3, log_volume = log(determinant(shape)) / 2
        cdef double size = 2 * log_volume / axes - log(t.variance)
        cdef double spread = (shape.xx + shape.yy + (0 if t.flat else shape.zz)) / axes
        cdef double stretch = log(spread) - 2 * log_volume / axes
        return (
            t.space_weight * n * (log(n) - log_volume)
            + t.gene_weight * self.expression(group, n)
            - (t.too_large if size > 0 else t.too_small) * size * size
            - t.elongation * stretch
        )

    cdef double expression(self, const int* group, int n) noexcept nogil:
        """Dirichlet-multinomial evidence, as each gene in turn given those before."""
        cdef float types[N_TYPES]
        cdef double total = 0, product = 1, strength = self.tuning.type_count
        cdef int j, g
        for j in range(N_TYPES):
            types[j] = 0
        for j in range(n):
            add_evidence(types, &self.log_profiles[0, 0], self.gene[group[j]])
        to_posterior(types, self.tuning.type_temper)
        for j in range(n):
            g = self.gene[group[j]]
            product *= (self.seen[g] + strength * expected_share(types, &self.profiles[0, 0], g)) / (j + strength)
            self.seen[g] += 1
            if j % 16 == 15:  # before it underflows
                total, product = total + log(product), 1
        for j in range(n):
            self.seen[self.gene[group[j]]] = 0
        return total + log(product)

    def joins(self, const int[:, ::1] pairs):
        """The gain of joining each pair of labels."""
        result = np.empty(pairs.shape[0])
        cdef double[::1] gain = result
        cdef int p, k, j, n
        with nogil:
            for p in range(pairs.shape[0]):
                n = 0
                for k in range(2):
                    for j in range(self.starts[pairs[p, k]], self.starts[pairs[p, k] + 1]):
                        self.group[n] = self.members[j]
                        n += 1
                gain[p] = self.score(&self.group[0], n) - self.alone[pairs[p, 0]] - self.alone[pairs[p, 1]]
        return result

    def cuts(self):
        """For each label, the gain of cutting it across its long axis; and for each molecule, its side of that cut."""
        gains, sides = np.full(self.alone.shape[0], -INFINITY), np.zeros(self.gene.shape[0], np.uint8)
        cdef double[::1] gain = gains
        cdef unsigned char[::1] side = sides
        cdef Index* index = &self.strips.index
        cdef const int* members
        cdef Moments m
        cdef Shape s
        cdef double x, y, z, length, middle
        cdef double least_spread = self.tuning.cut_from * self.tuning.variance * (3 - self.tuning.flat)
        cdef int c, i, j, n, left, right
        with nogil:
            for c in range(1, gain.shape[0]):
                members, n = &self.members[self.starts[c]], self.starts[c + 1] - self.starts[c]
                m = self.moments(members, n)
                s = scatter(&m)
                if n < 6 or s.xx + s.yy + s.zz <= n * least_spread:
                    continue
                x, y, z = 0.8, 0.5, 0.3  # power iteration turns this into the long axis
                for j in range(12):
                    x, y, z = (
                        s.xx * x + s.xy * y + s.xz * z, s.xy * x + s.yy * y + s.yz * z, s.xz * x + s.yz * y + s.zz * z
                    )
                    length = sqrt(x * x + y * y + z * z) + 1e-300
                    x, y, z = x / length, y / length, z / length
                middle, left, right = (x * m.x + y * m.y + z * m.z) / n, 0, n
                for j in range(n):
                    i = members[j]
                    side[i] = x * index.x[i] + y * index.y[i] + z * index.z[i] > middle
                    right -= side[i]
                    self.group[right if side[i] else left] = i
                    left += 1 - side[i]
                gain[c] = self.score(&self.group[0], left) + self.score(&self.group[left], n - left) - self.alone[c]
        return gains, sides.view(bool)
