"""Products with a count matrix whose rows are lists of genes, so that the cost does not depend on the panel's size."""

import numpy as np

cdef enum:
    CHUNK = 32  # columns; tables are padded to a multiple

COLUMN_MULTIPLE = CHUNK


def times(const int[:, ::1] neighbourhoods, const float[:, ::1] table):
    """counts @ table."""
    result = np.empty((neighbourhoods.shape[0], table.shape[1]), np.float32)
    cdef float[:, ::1] out = result
    cdef float sums[CHUNK]
    cdef const float* row
    cdef Py_ssize_t i, j, d, chunk
    with nogil:
        for i in range(neighbourhoods.shape[0]):
            for chunk in range(table.shape[1] // CHUNK):
                for d in range(CHUNK):
                    sums[d] = 0
                for j in range(neighbourhoods.shape[1]):
                    row = &table[neighbourhoods[i, j], chunk * CHUNK]
                    for d in range(CHUNK):
                        sums[d] += row[d]
                for d in range(CHUNK):
                    out[i, chunk * CHUNK + d] = sums[d]
    return result


def transposed_times(const int[:, ::1] neighbourhoods, const float[:, ::1] table, int n_genes):
    """counts.T @ table."""
    result = np.zeros((n_genes, table.shape[1]), np.float32)
    cdef float[:, ::1] out = result
    cdef float values[CHUNK]
    cdef float* row
    cdef Py_ssize_t i, j, d, chunk
    with nogil:
        for i in range(neighbourhoods.shape[0]):
            for chunk in range(table.shape[1] // CHUNK):
                for d in range(CHUNK):
                    values[d] = table[i, chunk * CHUNK + d]
                for j in range(neighbourhoods.shape[1]):
                    row = &out[neighbourhoods[i, j], chunk * CHUNK]
                    for d in range(CHUNK):
                        row[d] += values[d]
    return result
