// Columns that are polynomials between edges, as splines are.
#include "core.h"

INLINE double horner(const double *weights, i64 order, double share) {
    double sum = 0;
    for (i64 k = order - 1; k >= 0; k--) sum = sum * share + weights[k];
    return sum;
}

// `out` has a row of `rows` values for each column. NaN gives NaN.
EXPORT i64 evaluate_pieces(const double *values, const double *edges, const double *origins,
                           const double *widths, const double *table, i64 count, i64 columns,
                           i64 order, i64 rows, double *out, uintptr_t memory, i64 first,
                           i64 last) {
    if (!memory) return true;
    for (i64 r = first; r < last; r++) {
        // Counting has no branch to mispredict, and the edges are few.
        i64 piece = 0;
        for (i64 e = 0; e < count - 1; e++) piece += values[r] >= edges[e];
        double share = (values[r] - origins[piece]) / widths[piece];
        const double *own = table + piece * columns * order;
        for (i64 j = 0; j < columns; j++, own += order) {
            out[j * rows + r] = order == 4 ? horner(own, 4, share) : horner(own, order, share);
        }
    }
    return true;
}
