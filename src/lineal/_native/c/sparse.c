// ZᵀWZ in double-double for Z = [1, a CSR matrix with sorted rows, target].
#include "pairs.h"

// The sums are filled a band of this many at a time, which stays in the cache.
enum { BAND_SUMS = 1 << 19 };

INLINE void add_to(pair *sum, pair a, double b) { *sum = add_pair(*sum, scale_pair(a, b)); }

static void add_band(csr matrix, const double *weights, i64 first, i64 last, i64 edge, i64 *cursors,
                     pair *sums, i64 width) {
    for (i64 row = first; row < last; row++) {
        i64 at = cursors[row], stop = csr_start(matrix, row + 1);
        for (; at < stop && csr_index(matrix, at) < edge; at++) {
            pair *own = sums + (csr_index(matrix, at) + 1) * width + 1;
            pair weighted = scale_pair((pair){weights[row], 0}, matrix.values[at]);
            for (i64 other = at; other < stop; other++)
                add_to(own + csr_index(matrix, other), weighted, matrix.values[other]);
        }
        cursors[row] = at;
    }
}

// The items are the rows.
EXPORT i64 sparse_gram(const csr *source, i64 rows, i64 width, const double *target_hi,
                       const double *target_lo, const double *weights, double *hi, double *lo,
                       uintptr_t memory, i64 first, i64 last) {
    arena space = {memory, 0};
    pair *sums = take(&space, 2 * width * width);
    i64 *cursors = take(&space, rows);
    if (!memory) return space.used;

    csr matrix = *source;
    // The target's products go to the last row, where they lie side by side.
    pair *with_target = sums + (width - 1) * width;
    for (i64 row = first; row < last; row++) {
        pair weight = {weights[row], 0}, target = {target_hi[row], target_lo[row]};
        pair pull = scale_pair(target, weights[row]);
        sums[0] = add_pair(sums[0], weight);
        with_target[0] = add_pair(with_target[0], pull);
        with_target[width - 1] = add_pair(with_target[width - 1], multiply_pair(pull, target));
        cursors[row] = csr_start(matrix, row);
        for (i64 at = cursors[row], stop = csr_start(matrix, row + 1); at < stop; at++) {
            add_to(sums + csr_index(matrix, at) + 1, weight, matrix.values[at]);
            add_to(with_target + csr_index(matrix, at) + 1, pull, matrix.values[at]);
        }
    }
    for (i64 band = most(BAND_SUMS / width, 1), edge = band; edge < width + band; edge += band)
        add_band(matrix, weights, first, last, edge, cursors, sums, width);
    for (i64 j = 0; last == rows && j < width; j++)
        for (i64 k = j; k < width; k++) {
            pair total = k < width - 1 ? sums[j * width + k] : with_target[j];
            hi[j * width + k] = hi[k * width + j] = total.hi;
            lo[j * width + k] = lo[k * width + j] = total.lo;
        }
    return true;
}

// Whether no row has a column twice. The items are the rows.
EXPORT i64 has_distinct_columns(const csr *matrix, i64 width, uintptr_t memory, i64 first,
                                i64 last) {
    arena space = {memory, 0};
    i64 *last_row = take(&space, width);
    if (!memory) return space.used;

    for (i64 row = first; row < last; row++)
        for (i64 at = csr_start(*matrix, row), stop = csr_start(*matrix, row + 1); at < stop;
             at++) {
            i64 *seen = last_row + csr_index(*matrix, at);
            if (*seen == row + 1) return false;
            *seen = row + 1;
        }
    return true;
}
