"""One step of blurring mean shift (Eq. 3-7), and the merging of particles that have met. Lengths are in h_s."""

import numpy as np

from libc.math cimport copysignf, sqrtf

from boms._kernels.strips cimport LATTICE_STEPS, Index, Strips, gather
from boms._kernels.vector.lanes cimport LANES, MAX_WIDTH, ROWS, Block, either, epanechnikov, next_block, weighted_sums

cdef enum:
    BATCH = 120  # neighbours handled at once, so that their rows stay in the first-level cache
    SCANNED = 48  # earlier particles that one is compared with when merging
    MOST_ON_SPOT = 6  # with this many on its spot, a particle joins the most similar: it bounds the work per step

# Centring can leave nothing of a vector. It then has no direction, and counts as similar to all.
cdef float NO_LENGTH = 1e-3


cdef inline float on_lattice(float step) noexcept nogil:
    """The nearest multiple of `strips.LATTICE`."""
    return <int>(step * <float>LATTICE_STEPS + copysignf(0.5, step)) / <float>LATTICE_STEPS


cdef inline void dot_products(const float* block, const float** rows, int width, float* out) noexcept nogil:
    """out[r, lane] = sum over d of block[d, lane] * rows[r][d]."""
    cdef float sums[ROWS][LANES]
    cdef int d, r, lane
    for r in range(ROWS):
        for lane in range(LANES):
            sums[r][lane] = 0
    for d in range(width):
        for lane in range(LANES):
            for r in range(ROWS):
                sums[r][lane] += block[d * LANES + lane] * rows[r][d]
    for r in range(ROWS):
        for lane in range(LANES):
            out[r * LANES + lane] = sums[r][lane]


cdef inline float dot(const float* a, const float* b, int width) noexcept nogil:
    cdef float sums[8]
    cdef int d, k, whole = width // 8
    for k in range(8):
        sums[k] = 0
    for d in range(whole):
        for k in range(8):
            sums[k] += a[8 * d + k] * b[8 * d + k]
    for d in range(8 * whole, width):
        sums[0] += a[d] * b[d]
    return ((sums[0] + sums[4]) + (sums[1] + sums[5])) + ((sums[2] + sums[6]) + (sums[3] + sums[7]))


cdef inline float length_of(const float* row, int width) noexcept nogil:
    cdef float length = sqrtf(dot(row, row, width))
    return length if length > NO_LENGTH else 0


def merge(
    Strips strips, const float[:, ::1] features, const float[::1] mass, float radius, float tolerance,
    float[:, ::1] merged_features,
):
    """Put particles in strip order, and join those within `radius` and cosine distance `tolerance`.

    `strips` then indexes the merged particles. Gives their masses, the lengths of their features, and the merged
    particle of each former one.
    """
    cdef Index index = strips.index
    cdef int n = index.n, width = features.shape[1], n_strips = index.n_y * index.n_z
    cdef const int[::1] order = strips.order
    position_array, key_array = np.empty((3, n), np.float32), np.empty(n, np.float32)
    mass_array, length_array = np.empty(n, np.float32), np.empty(n, np.float32)
    parent_array, starts_array = np.empty(n, np.int32), np.zeros(n_strips + 1, np.int32)
    cdef float[:, ::1] position = position_array
    cdef float[::1] key = key_array, merged_mass = mass_array, length = length_array
    cdef int[::1] parent = parent_array, starts = starts_array
    cdef int strip, i, j, d, best, close, m = 0
    cdef float x, y, z, dx, dy, dz, own_length, similarity, best_similarity, share
    cdef const float* row
    cdef float* target
    with nogil:
        for strip in range(n_strips):
            for i in range(index.starts[strip], index.starts[strip + 1]):
                x, y, z, row = index.x[i], index.y[i], index.z[i], &features[order[i], 0]
                own_length = length_of(row, width)
                best, best_similarity, close, j = -1, -2, 0, m - 1
                while j >= max(starts[strip], m - SCANNED) and x - key[j] <= radius:
                    dx, dy, dz = x - position[0, j], y - position[1, j], z - position[2, j]
                    if dx * dx + dy * dy + dz * dz <= radius * radius:
                        close += 1
                        if own_length == 0 or length[j] == 0:
                            similarity = own_length == length[j]
                        else:
                            similarity = dot(row, &merged_features[j, 0], width) / (own_length * length[j])
                        if similarity > best_similarity:
                            best, best_similarity = j, similarity
                    j -= 1
                if best_similarity >= 1 - tolerance or close >= MOST_ON_SPOT:
                    merged_mass[best] += mass[order[i]]
                    share, target = mass[order[i]] / merged_mass[best], &merged_features[best, 0]
                    position[0, best] += on_lattice(share * (x - position[0, best]))
                    position[1, best] += on_lattice(share * (y - position[1, best]))
                    position[2, best] += on_lattice(share * (z - position[2, best]))
                    for d in range(width):
                        target[d] += share * (row[d] - target[d])
                    length[best] = length_of(target, width)
                else:
                    best, target = m, &merged_features[m, 0]
                    position[0, m], position[1, m], position[2, m], key[m] = x, y, z, x
                    merged_mass[m], length[m] = mass[order[i]], own_length
                    for d in range(width):
                        target[d] = row[d]
                    m += 1
                parent[order[i]] = best
            starts[strip + 1] = m
    strips.replace(position_array[:, :m], starts_array, key_array[:m], radius)
    return mass_array[:m], length_array[:m], parent_array


cdef struct Sums:
    float weight[LANES]
    float x[LANES]
    float y[LANES]
    float z[LANES]
    unsigned int flags[LANES]


cdef inline void weigh(
    const Block* block, const Index* index, int j, float length, float mass, const float* least, unsigned int flag,
    Sums* sums, float* values,
) noexcept nogil:
    """Turn the dot products with neighbour `j` into weights, add it to the sums, and set `flag` where it counts."""
    cdef float weight, x = index.x[j], y = index.y[j], z = index.z[j], directed = length > 0
    cdef int lane
    for lane in range(LANES):
        weight = epanechnikov(block, lane, x, y, z) * mass
        weight = weight if (weight > 0) & (values[lane] * directed >= least[lane] * length) else 0
        sums.weight[lane] += weight
        sums.x[lane] += weight * (x - block.x[lane])
        sums.y[lane] += weight * (y - block.y[lane])
        sums.z[lane] += weight * (z - block.z[lane])
        sums.flags[lane] |= flag if weight > 0 else 0
        values[lane] = weight


def shift(
    Strips strips, const float[:, ::1] features, const float[::1] length, const float[::1] mass,
    float range_bandwidth, float[:, ::1] shifted_features,
):
    """Move each particle to the weighted mean of its neighbours, and give the new positions."""
    cdef Index index = strips.index
    cdef int width = features.shape[1]
    if width % ROWS or width > MAX_WIDTH:
        raise ValueError(f"Features must have a multiple of {ROWS} columns, and at most {MAX_WIDTH}.")
    position_array = np.empty((3, index.n), np.float32)
    cdef float[:, ::1] position = position_array
    cdef int[::1] found = np.empty(index.n + 1, np.int32)
    cdef Block block
    cdef Sums sums
    cdef float own[MAX_WIDTH * LANES]
    cdef float total[MAX_WIDTH * LANES]
    cdef float part[MAX_WIDTH * LANES]
    cdef float weights[BATCH * LANES]
    cdef float least[LANES]
    cdef float scale[LANES]
    cdef int used[BATCH + 1]
    cdef const int* neighbours
    cdef unsigned int flags
    cdef const float* rows[ROWS]
    cdef int i, j, d, r, lane, n_found, n_used, batch, word, size, start = 0
    with nogil:
        while start < index.n:
            start = next_block(&block, &index, start, 1, 12)
            for lane in range(LANES):
                i = block.point[lane]
                # The slack lets a particle pass as its own neighbour despite rounding.
                least[lane] = (1 - range_bandwidth - <float>2e-6) if length[i] > 0 else -1
                scale[lane] = 1 / length[i] if length[i] > 0 else 0
                sums.weight[lane] = sums.x[lane] = sums.y[lane] = sums.z[lane] = 0
                for d in range(width):
                    own[d * LANES + lane] = features[i, d] * scale[lane]
            for d in range(width * LANES):
                total[d] = 0
            n_found = gather(&index, block.box, 1, &found[0])
            for batch in range((n_found + BATCH - 1) // BATCH):
                neighbours, size, n_used = &found[batch * BATCH], min(<int>BATCH, n_found - batch * BATCH), 0
                for j in range((size + ROWS - 1) // ROWS):
                    for r in range(ROWS):
                        rows[r] = &features[neighbours[min(j * ROWS + r, size - 1)], 0]
                    dot_products(own, rows, width, weights + j * ROWS * LANES)
                for word in range((size + 31) // 32):
                    for lane in range(LANES):
                        sums.flags[lane] = 0
                    for j in range(32 * word, min(32 * word + 32, size)):
                        i = neighbours[j]
                        weigh(&block, &index, i, length[i], mass[i], least, 1u << (j & 31), &sums, weights + j * LANES)
                    flags = either(sums.flags)
                    for j in range(32 * word, min(32 * word + 32, size)):
                        used[n_used] = j
                        n_used += (flags >> (j & 31)) & 1
                weighted_sums(weights, used, n_used, neighbours, &features[0, 0], width, part)
                for d in range(width * LANES):
                    total[d] += part[d]
            for lane in range(block.size):
                i = block.point[lane]
                scale[lane] = 1 / max(sums.weight[lane], <float>1e-20)
                position[0, i] = block.x[lane] + on_lattice(sums.x[lane] * scale[lane])
                position[1, i] = block.y[lane] + on_lattice(sums.y[lane] * scale[lane])
                position[2, i] = block.z[lane] + on_lattice(sums.z[lane] * scale[lane])
                for d in range(width):
                    shifted_features[i, d] = total[d * LANES + lane] * scale[lane]
    return position_array
