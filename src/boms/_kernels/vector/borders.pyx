"""Expectation-maximisation of which cell each molecule belongs to. Lengths are in bandwidths.

A cell is a flat-topped ellipsoid with gene frequencies of its own. Work goes cell by cell, over the molecules in its
reach, so there is no cells-by-genes array. A sweep reads only the sweep before, so the order of cells is no matter.
"""

import numpy as np

from libc.math cimport pow, sqrt

from boms._kernels.vector.celltypes cimport N_TYPES, add_evidence, expected_share, to_posterior
from boms._kernels.vector.ellipsoids cimport (
    Moments, Shape, add, ball, blend, determinant, inverse, no_moments, outer, quadratic, scatter, shrunk,
)
from boms._kernels.strips cimport Box, Index, Strips, gather


cdef struct Tuning:
    # Described in `boms._method.refine.tuning`.
    bint flat
    double variance, shape_share, shape_count, widest
    double nucleus_pull, nucleus_shape, nucleus_margin, nucleus_odds, anchored_share, anchored_power
    double edge, slope, reach, density_power, typical_density
    double type_count, type_temper, ambient


cdef struct Cell:
    double n, x, y, z
    Shape shape


cdef struct Pair:
    # A molecule in a cell's reach, placed relative to the cell's first centre.
    int molecule, gene
    float x, y, z, expected, odds, weight, ambient


cdef Cell fit_cell(const Moments* m, const double* nucleus, const Tuning* t) noexcept nogil:
    """`nucleus` is NULL, or its x and y in the frame of the moments, then its xx, xy and yy."""
    cdef double n = max(m.n, 1e-9), share = t.shape_share, pull, size
    cdef Cell cell = Cell(m.n, m.x / n, m.y / n, m.z / n, scatter(m))
    cdef Shape prior = ball(t.variance)
    if nucleus != NULL:
        pull, share = (t.nucleus_pull * n + 2) / (n + 2), t.anchored_share
        cell.shape = blend(1, cell.shape, n * pull * pull, outer(nucleus[0] - cell.x, nucleus[1] - cell.y, 0))
        cell.x, cell.y = cell.x + pull * (nucleus[0] - cell.x), cell.y + pull * (nucleus[1] - cell.y)
        prior = blend(t.nucleus_margin, prior, t.nucleus_shape, Shape(nucleus[2], nucleus[3], nucleus[4], 0, 0, 0))
        prior.zz = (prior.xx + prior.yy) / 2
    cell.shape = shrunk(cell.shape, n, prior, share * n + t.shape_count, False)
    size = (cell.shape.xx + cell.shape.yy) / 2
    if size > t.widest:  # bounds the work, and how far a cell's influence goes
        cell.shape = blend(t.widest / size, cell.shape, 0, prior)
    if t.flat:
        cell.shape.zz = 1
    return cell


def settle(
    Strips strips, const int[::1] gene, const int[::1] label, const int[::1] members, const int[::1] starts,
    const int[::1] in_nucleus, const double[:, ::1] nuclei, const double[::1] trust, const float[::1] background,
    const float[::1] frequency, const float[:, ::1] profiles, const float[:, ::1] log_profiles,
    Tuning tuning, int n_sweeps,
):
    """From labels 1..n, of which the first are anchored on `nuclei`, to better ones.

    `members[starts[c] : starts[c + 1]]` are the molecules labelled `c`, and `trust[c]` scales its claim on them.
    Gives the labels, their probabilities and those of background.
    """
    cdef Index index = strips.index
    cdef int n_cells = starts.shape[0] - 2, c, i, j, k, n_found
    cdef Py_ssize_t p, n_pairs = 0
    cdef int[::1] found = np.empty(index.n + 1, np.int32)
    cdef Py_ssize_t[::1] first = np.zeros(n_cells + 1, np.intp)
    cdef double[:, ::1] anchors = np.array(nuclei)
    cdef float[:, ::1] memory = np.empty((6 * index.n + 64, sizeof(Pair) // sizeof(float)), np.float32)
    cdef Pair* pairs = <Pair*>&memory[0, 0]
    cdef float types[N_TYPES]
    cdef Moments moments
    cdef Cell cell
    cdef Shape precision
    cdef Box box
    cdef double* nucleus
    cdef double x, y, z, rx, ry, rz
    with nogil:
        for c in range(n_cells):
            moments, nucleus = no_moments(), &anchors[c, 0] if c < anchors.shape[0] else NULL
            for k in range(N_TYPES):
                types[k] = 0
            for j in range(starts[c + 1], starts[c + 2]):
                i = members[j]
                add(&moments, 1, index.x[i], index.y[i], index.z[i])
                add_evidence(types, &log_profiles[0, 0], gene[i])
            if moments.n > 0:
                to_posterior(types, tuning.type_temper)
                cell = fit_cell(&moments, nucleus, &tuning)
                precision = inverse(cell.shape)
                if nucleus != NULL:
                    nucleus[0], nucleus[1] = nucleus[0] - cell.x, nucleus[1] - cell.y
                rx, ry = sqrt(tuning.reach * cell.shape.xx), sqrt(tuning.reach * cell.shape.yy)
                rz = sqrt(tuning.reach * cell.shape.zz)
                box = Box(cell.x - rx, cell.x + rx, cell.y - ry, cell.y + ry, cell.z - rz, cell.z + rz)
                n_found = gather(&index, box, 0, &found[0])
                if n_pairs + n_found > memory.shape[0]:
                    with gil:
                        more = np.empty((n_pairs // 2 + n_found, memory.shape[1]), np.float32)
                        memory = np.concatenate([memory, more])
                        pairs = <Pair*>&memory[0, 0]
                k = 0
                for j in range(n_found):
                    found[k] = i = found[j]
                    x, y, z = index.x[i] - cell.x, index.y[i] - cell.y, index.z[i] - cell.z
                    k += (quadratic(precision, x, y, z) < tuning.reach) | (in_nucleus[i] == c + 1)
                for j in range(k):
                    i = found[j]
                    pairs[n_pairs + j] = Pair(
                        i, gene[i], index.x[i] - cell.x, index.y[i] - cell.y, index.z[i] - cell.z,
                        tuning.type_count * expected_share(types, &profiles[0, 0], gene[i]),
                        tuning.nucleus_odds if in_nucleus[i] == c + 1 else 1,
                        label[i] == c + 1, tuning.ambient * frequency[gene[i]],
                    )
                n_pairs += k
            first[c + 1] = n_pairs

    cdef float[::1] scale = np.ones(index.n, np.float32), total = np.empty(index.n, np.float32)
    cdef float[::1] counts = np.zeros(profiles.shape[0], np.float32)
    labels, confidence = np.zeros(index.n, np.int32), np.array(background)
    cdef int[::1] best = labels
    cdef float[::1] best_weight = confidence
    with nogil:
        for k in range(n_sweeps):
            total[:] = background
            for c in range(n_cells):
                nucleus = &anchors[c, 0] if c < anchors.shape[0] else NULL
                n_pairs = first[c + 1] - first[c]
                sweep(pairs + first[c], n_pairs, nucleus, trust[c + 1], &tuning, &scale[0], &total[0], &counts[0])
            for i in range(index.n):
                scale[i] = 1 / total[i]
        for c in range(n_cells):
            for p in range(first[c], first[c + 1]):
                i = pairs[p].molecule
                best[i] = c + 1 if pairs[p].weight > best_weight[i] else best[i]
                best_weight[i] = max(best_weight[i], pairs[p].weight)
    return labels, confidence * scale, np.multiply(background, scale)


cdef void sweep(
    Pair* pairs, Py_ssize_t n, const double* nucleus, double trust, const Tuning* t, const float* scale, float* total,
    float* counts,
) noexcept nogil:
    """Refit one cell to its shares of molecules, and weigh each of them anew. `counts` is zero before and after."""
    cdef Moments moments = no_moments()
    cdef Py_ssize_t p
    cdef Pair* pair
    for p in range(n):
        pair = pairs + p
        pair.weight *= scale[pair.molecule]
        counts[pair.gene] += pair.weight
        add(&moments, pair.weight, pair.x, pair.y, pair.z)
    cdef Cell cell = fit_cell(&moments, nucleus, t)
    cdef Shape precision = blend(1 / t.edge, inverse(cell.shape), 0, cell.shape)
    cdef double density = cell.n / sqrt(determinant(cell.shape)) / t.typical_density
    cdef double power = t.density_power if nucleus == NULL else t.anchored_power
    cdef float height = trust * t.typical_density * pow(density, power)
    cdef float u, share, mass = cell.n + t.type_count, slope = t.slope, own = 1 - t.ambient
    # Single-precision copies, as this loop is most of refinement's time.
    cdef float x, y, z, cx = cell.x, cy = cell.y, cz = cell.z, xx = precision.xx, yy = precision.yy, zz = precision.zz
    cdef float xy = 2 * precision.xy, xz = 2 * precision.xz, yz = 2 * precision.yz
    for p in range(n):
        pair = pairs + p
        x, y, z = pair.x - cx, pair.y - cy, pair.z - cz
        u = x * (xx * x + xy * y + xz * z) + y * (yy * y + yz * z) + zz * z * z
        # Leaving the molecule out of its cell's counts keeps it from voting for itself.
        share = (max(counts[pair.gene] - pair.weight, <float>0) + pair.expected) / (mass - pair.weight)
        pair.weight = height * pair.odds * (own * share + pair.ambient) / (<float>1 + slope * u + (u * u) * (u * u))
        total[pair.molecule] += pair.weight
    for p in range(n):
        counts[pairs[p].gene] = 0
