// Least squares or ridge from small double-double sums: Cholesky in float64, and one Newton step.
#include "pairs.h"

INLINE void add_multiple(double *restrict to, const double *restrict from, double by, i64 count) {
    for (i64 j = 0; j < count; j++) to[j] += by * from[j];
}

INLINE double dot(const double *a, const double *b, i64 count) {
    double total = 0;
#pragma omp simd reduction(+ : total)
    for (i64 j = 0; j < count; j++) total += a[j] * b[j];
    return total;
}

INLINE double square(double value) { return value * value; }
INLINE double larger(double a, double b) { return a > b ? a : b; }

// The m columns are the ones, the terms and the target. `out` gets the estimates, the deviations
// and the inflation factors, m apart, then the sizes that `Quick` in quick.py lists,
// and R⁻ᵀ. It must hold zeros.
EXPORT i64 solve_quickly(const double *hi, const double *lo, const double *stored,
                         const double *offset, const double *penalty, i64 m, double *out,
                         uintptr_t memory, i64 first, i64 last) {
    arena space = {memory, 0};
    double *root = take(&space, m * m), *inverse = out + 3 * m + 9;
    double *covariance = take(&space, m * m), *gradient = take(&space, m);
    double *error = take(&space, m), *along = take(&space, m);
    if (!memory || first == last) return space.used;

    i64 k = m - 1;
    double *start = inverse + k * m, *sizes = out + 3 * m, explained = 0, intercept_variance = 0;
    for (i64 i = 0; i < m; i++) {
        // S = RᵀR. Row i of R, and of R⁻ᵀ, follow from the earlier ones.
        double *row = root + i * m, *own = inverse + i * m;
        add_multiple(row + i, hi + i * m + i, own[i] = 1, m - i);
        double diagonal = row[i] += penalty[i];
        for (i64 j = 0; j < i; j++) {
            add_multiple(row + i, root + j * m + i, -root[j * m + i], m - i);
            add_multiple(own, inverse + j * m, -root[j * m + i], j + 1);
        }
        if (!(row[i] > 0)) return false;
        error[i] = square(stored[i]) + (16 + __builtin_sqrt((double)m)) * 0x1p-53 * diagonal;
        if (i == k) break;
        double pivot = __builtin_sqrt(row[i]);
        for (i64 j = i; j < m; j++) row[j] /= pivot;
        for (i64 j = 0; j <= i; j++) own[j] /= pivot;
        for (i64 j = 0; j <= i; j++) add_multiple(covariance + j * m, own, own[j], i + 1);
        double unshifted = own[0] - dot(own + 1, offset + 1, i);
        add_multiple(along, own, unshifted, i + 1);
        intercept_variance += square(unshifted), explained += i ? square(row[k]) : 0;
    }
    for (i64 i = 0; i < m; i++) {
        pair sum = scale_pair((pair){penalty[i], 0}, start[i]);
        for (i64 j = 0; j < m; j++)
            sum = add_pair(sum, scale_pair((pair){hi[i * m + j], lo[i * m + j]}, start[j]));
        gradient[i] = sum.hi;
    }
    // The bounds are those of `accuracy_of`. `error` and what is summed from it are squares.
    double squares = gradient[k], effect = 0, reach = 0, relative = 0, share = 0;
    double of_sums = 0, of_start = 0, of_step = 0, of_intercept = 0;
    pair intercept = {-start[0], 0};
    for (i64 i = 0; i < m; i++) {
        double *row = covariance + i * m, step = -dot(row, gradient, k), own = 0;
        of_sums += square(stored[i] * start[i]), of_start += error[i] * square(start[i]);
        share = larger(share, square(stored[i]) / error[i]);
        intercept = add_pair(intercept, scale_pair(two_sum(start[i], step), offset[i]));
        if (i == k) break;
        for (i64 j = 0; j < k; j++) own += square(row[j]) * error[j];
        double variation = i ? hi[i * m + i] - square(hi[i]) / hi[0] : 0;
        out[i] = -(start[i] + step), out[m + i] = __builtin_sqrt(row[i]);
        out[2 * m + i] = row[i] * variation, squares -= gradient[i] * out[i];
        effect = larger(effect, square(start[i]) * variation),
        reach = larger(reach, own * variation);
        relative = larger(relative, own / row[i]);
        of_step += error[i] * square(step), of_intercept += error[i] * square(along[i]);
        if (!i) intercept = add_pair(intercept, (pair){-step, 0});
    }
    out[0] = intercept.hi, out[m] = __builtin_sqrt(intercept_variance);
    relative = larger(relative, of_intercept / intercept_variance);
    double found[] = {squares, explained, effect,  reach, relative,
                      of_sums, of_start,  of_step, share};
    for (i64 at = 0; at < 9; at++) sizes[at] = __builtin_sqrt(found[at]);
    return true;
}
