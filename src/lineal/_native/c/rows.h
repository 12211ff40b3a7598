// The rows that descents pass over.
#pragma once
#include "vectors.h"

// A dense matrix beside a CSR one. Null weights stand for ones.
typedef struct {
    strided first_row;
    i64 down, width;
    csr sparse;
    const double *target, *weights;
} table;

INLINE double weight_of(const table *rows, i64 row) {
    return rows->weights ? rows->weights[row] : 1;
}

// A sparse row times a vector. Two sums take turns, so that no addition waits for the last one.
INLINE double sparse_dot(csr matrix, i64 at, i64 stop, const double *by) {
    double older = 0, newer = 0;
    FOURFOLD for (; at < stop; at++) {
        double sum = fused(matrix.values[at], by[csr_index(matrix, at)], older);
        older = newer, newer = sum;
    }
    return older + newer;
}

INLINE void add_sparse(csr matrix, i64 at, i64 stop, double times, double *restrict sums) {
    FOURFOLD for (; at < stop; at++) {
        double *sum = sums + csr_index(matrix, at);
        *sum = fused(matrix.values[at], times, *sum);
    }
}
