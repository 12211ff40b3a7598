// Sweeps over a matrix in double-double: Cholesky's elimination, and the steps of a merge.
#include "pairs.h"

INLINE pair negated(pair a) { return (pair){-a.hi, -a.lo}; }

INLINE pair divided(pair a, pair b) {
    double first = a.hi / b.hi;
    return two_sum(first, add_pair(a, scale_pair(b, -first)).hi / b.hi);
}

static pair root_of(pair a) {
    double first = __builtin_sqrt(a.hi);
    return two_sum(first, (a.lo - product_minus(first, first, a.hi)) / (2 * first));
}

// [A | B] becomes [R | R⁻ᵀB], where A = RᵀR. Only the upper triangle is read or written.
// The items are the rows, and it stops at a pivot that is not positive.
EXPORT i64 eliminate(double *restrict hi, double *restrict lo, i64 rows, i64 width,
                     uintptr_t memory, i64 first, i64 last) {
    arena space = {memory, 0};
    double *restrict row_hi = take(&space, width), *restrict row_lo = take(&space, width);
    if (!memory) return space.used;

    for (i64 row = first; row < last; row++) {
        i64 at = row * width;
        if (!(hi[at + row] > 0)) return false;
        pair root = root_of((pair){hi[at + row], lo[at + row]});
        for (i64 j = row; j < width; j++) {
            pair scaled = divided((pair){hi[at + j], lo[at + j]}, root);
            hi[at + j] = row_hi[j] = scaled.hi, lo[at + j] = row_lo[j] = scaled.lo;
        }
        for (i64 later = row + 1; later < rows; later++) {
            pair multiplier = negated((pair){row_hi[later], row_lo[later]});
            at = later * width;
            for (i64 j = later; j < width; j++) {
                pair change = multiply_pair(multiplier, (pair){row_hi[j], row_lo[j]});
                pair left = add_pair((pair){hi[at + j], lo[at + j]}, change);
                hi[at + j] = left.hi, lo[at + j] = left.lo;
            }
        }
    }
    return true;
}

// M += a·bᵀ. The items are the rows.
EXPORT i64 add_outer_pairs(double *restrict hi, double *restrict lo, i64 width, const double *a_hi,
                           const double *a_lo, const double *b_hi, const double *b_lo,
                           uintptr_t memory, i64 first, i64 last) {
    for (i64 i = first; memory && i < last; i++)
        for (i64 j = 0, at = i * width; j < width; j++, at++) {
            pair more = multiply_pair((pair){a_hi[i], a_lo[i]}, (pair){b_hi[j], b_lo[j]});
            pair total = add_pair((pair){hi[at], lo[at]}, more);
            hi[at] = total.hi, lo[at] = total.lo;
        }
    return true;
}

// M[i, j] += B[i, j] · scale[i] · scale[j], for scales that are powers of two.
EXPORT i64 add_scaled_pairs(double *restrict hi, double *restrict lo, i64 width, const double *b_hi,
                            const double *b_lo, const double *scale, uintptr_t memory, i64 first,
                            i64 last) {
    for (i64 i = first; memory && i < last; i++)
        for (i64 j = 0, at = i * width; j < width; j++, at++) {
            pair more = {b_hi[at] * scale[i] * scale[j], b_lo[at] * scale[i] * scale[j]};
            pair total = add_pair((pair){hi[at], lo[at]}, more);
            hi[at] = total.hi, lo[at] = total.lo;
        }
    return true;
}
