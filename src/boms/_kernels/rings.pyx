"""What lies round a molecule at every distance, from a tree in which a far group of molecules counts as one point."""

import numpy as np

from libc.math cimport fmodf, powf, sqrtf
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

PLACES = 1 << 24  # along each axis: what single precision holds

cdef int LEAF = 8  # molecules
# A group is one point from a squared distance of between one and four times this many of its variances. The factor
# changes from centre to centre, or the tree's own lengths would show in the sums.
cdef float FAR = 36


cdef struct Node:
    float x, y, variance
    int start, count
    int after  # the next node that is not below this one


cdef struct Tree:
    const uint64_t* keys
    const float* xy
    Node* nodes
    int n_nodes


cdef inline uint64_t spread_bits(uint64_t v) noexcept nogil:
    v = (v | v << 16) & 0x0000FFFF0000FFFFULL
    v = (v | v << 8) & 0x00FF00FF00FF00FFULL
    v = (v | v << 4) & 0x0F0F0F0F0F0F0F0FULL
    v = (v | v << 2) & 0x3333333333333333ULL
    return (v | v << 1) & 0x5555555555555555ULL


cdef inline uint32_t gather_bits(uint64_t v) noexcept nogil:
    v &= 0x5555555555555555ULL
    v = (v | v >> 1) & 0x3333333333333333ULL
    v = (v | v >> 2) & 0x0F0F0F0F0F0F0F0FULL
    v = (v | v >> 4) & 0x00FF00FF00FF00FFULL
    v = (v | v >> 8) & 0x0000FFFF0000FFFFULL
    return <uint32_t>(v | v >> 16)


def along_curve(const int[::1] x, const int[::1] y):
    """Sort molecules along a Z-order curve: their keys and positions. Positions are below `PLACES`."""
    cdef int i, n = x.shape[0]
    key_array, xy_array = np.empty(n, np.uint64), np.empty((n, 2), np.float32)
    cdef uint64_t[::1] keys = key_array
    cdef float[:, ::1] xy = xy_array
    with nogil:
        for i in range(n):
            keys[i] = spread_bits(x[i]) | spread_bits(y[i]) << 1
    key_array.sort()
    with nogil:
        for i in range(n):
            xy[i, 0], xy[i, 1] = gather_bits(keys[i]), gather_bits(keys[i] >> 1)
    return key_array, xy_array


cdef int split(const uint64_t* keys, int start, int stop) noexcept nogil:
    """Where the highest bit that differs among sorted keys changes; `stop` for a leaf."""
    cdef uint64_t bit = keys[start] ^ keys[stop - 1]
    cdef int shift, middle
    if stop - start <= LEAF or not bit:
        return stop
    for shift in range(6):
        bit |= bit >> (1 << shift)
    bit ^= bit >> 1
    while start < stop:
        middle = start + (stop - start) // 2
        if keys[middle] & bit:
            stop = middle
        else:
            start = middle + 1
    return start


cdef inline void absorb(Node* node, float x, float y, float variance, int count) noexcept nogil:
    cdef float share = <float>count / (node.count + count), dx = x - node.x, dy = y - node.y
    node.variance += share * (variance - node.variance + (1 - share) * (dx * dx + dy * dy))
    node.x, node.y, node.count = node.x + share * dx, node.y + share * dy, node.count + count


cdef Node* build(Tree* tree, int start, int stop) noexcept nogil:
    """Nodes go in depth-first order, into zeroed memory."""
    cdef Node* node = tree.nodes + tree.n_nodes
    cdef Node* child
    cdef int i, middle = split(tree.keys, start, stop)
    tree.n_nodes += 1
    node.start = start
    if middle == stop:
        for i in range(start, stop):
            absorb(node, tree.xy[2 * i], tree.xy[2 * i + 1], 0, 1)
    else:
        for i in range(2):
            child = build(tree, middle if i else start, stop if i else middle)
            absorb(node, child.x, child.y, child.variance, child.count)
    node.after = tree.n_nodes
    return node


cdef inline void add(float* sums, int n_rings, float dx, float dy, float per_innermost, float count) noexcept nogil:
    cdef float distance = sqrtf(dx * dx + dy * dy), cube = distance * per_innermost
    cdef int ring
    cube = cube * cube * cube
    memcpy(&ring, &cube, 4)
    ring = (ring >> 23) - 127  # the cube's binary exponent: three rings to a doubling
    if 0 <= ring < n_rings:
        sums[3 * ring] += count
        sums[3 * ring + 1] += dx * (count / distance)
        sums[3 * ring + 2] += dy * (count / distance)


def ring_sums(
    const uint64_t[::1] keys, const float[:, ::1] xy, const float[:, ::1] centres, float innermost, int n_rings
):
    """For each centre and ring: the number of molecules, and the sum of their directions as x and y.

    The molecules are as `along_curve` gives them. Ring k begins at `innermost * 2 ** (k / 3)`.
    """
    cdef int c, i, at, n = keys.shape[0]
    cdef float x, y, dx, dy, far, per_innermost = 1 / innermost
    cdef Node* node
    result = np.zeros((centres.shape[0], n_rings, 3), np.float32)
    cdef float[:, :, ::1] sums = result
    cdef unsigned char[::1] memory = np.zeros(2 * n * sizeof(Node), np.uint8)  # most is never touched
    cdef Tree tree = Tree(&keys[0], &xy[0, 0], <Node*>&memory[0], 0)
    with nogil:
        build(&tree, 0, n)
        for c in range(centres.shape[0]):
            x, y, at = centres[c, 0], centres[c, 1], 0
            far = FAR * powf(4, fmodf(c * 0.618034, 1))
            while at < tree.n_nodes:
                node = tree.nodes + at
                dx, dy = node.x - x, node.y - y
                at += 1
                if dx * dx + dy * dy >= far * node.variance:
                    add(&sums[c, 0, 0], n_rings, dx, dy, per_innermost, node.count)
                    at = node.after
                elif node.after == at:
                    for i in range(node.start, node.start + node.count):
                        add(&sums[c, 0, 0], n_rings, xy[i, 0] - x, xy[i, 1] - y, per_innermost, 1)
    return result
