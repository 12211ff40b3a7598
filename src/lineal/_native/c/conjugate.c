// Whole steps of conjugate gradients on sparse rows. A step is too short to wake a thread for, so
// a helper may stay in here and take the second half of the rows. That changes no bit.
#include "rows.h"

// Vectors over the parameters, the numbers that `Krylov` in descent.py lists, and the signals.
typedef struct {
    const table *rows;
    const i64 *order;
    i64 count, size;
    const double *scale, *means, *penalty;
    double *theta, *gradient, *direction, *slopes, *images[2], *gains;
    double weight, tolerance, total, loss, square, keep;
    i64 has_helper, offered, finished, is_over;
} krylov;

INLINE i64 signal_in(const i64 *signal) { return __atomic_load_n(signal, __ATOMIC_ACQUIRE); }
INLINE void send(i64 *signal, i64 value) { __atomic_store_n(signal, value, __ATOMIC_RELEASE); }

// Σw·r·(1, x) for r = (1, x)·slopes.
static void multiply_half(const krylov *own, int half) {
    double *restrict image = own->images[half], pulls = 0;
    for (i64 j = 0; j < own->size; j++) image[j] = 0;
    csr matrix = own->rows->sparse;
    i64 first = own->count * half / 2, last = own->count * (half + 1) / 2;
    // Unrolling gives each size of index a loop of its own.
    UNROLLED for (matrix.is_int64 = 0; matrix.is_int64 < 2;
                  matrix.is_int64++) for (i64 at = first;
                                          matrix.is_int64 == own->rows->sparse.is_int64 &&
                                          at < last;
                                          at++) {
        i64 row = own->order[at], start = csr_start(matrix, row), stop = csr_start(matrix, row + 1);
        double residual = own->slopes[0] + sparse_dot(matrix, start, stop, own->slopes + 1);
        double pull = weight_of(own->rows, row) * residual;
        add_sparse(matrix, start, stop, pull, image + 1);
        pulls += pull;
    }
    image[0] = pulls;
}

EXPORT i64 help_with_steps(krylov *state) {
    send(&state->has_helper, true);
    for (i64 done = 0; !signal_in(&state->is_over); relax())
        if (signal_in(&state->offered) > done) {
            multiply_half(state, 1);
            send(&state->finished, ++done);
        }
    return true;
}

// The items are the steps. It stops once the gradient is small.
EXPORT i64 conjugate_steps(krylov *state, uintptr_t memory, i64 first, i64 last) {
    const krylov own = *state;
    double *restrict image = own.images[0], *restrict other = own.images[1], share = 1 / own.weight;
    double *restrict direction = own.direction, *restrict gradient = own.gradient;
    for (i64 step = first; memory && step < last; step++) {
        double centre = 0, curvature = 0, next = 0, norm = 0, square = state->square,
               keep = state->keep;
#pragma omp simd reduction(+ : centre)
        for (i64 j = 0; j < own.size; j++) {
            direction[j] = keep * direction[j] - gradient[j];
            own.slopes[j] = direction[j] * own.scale[j], centre += direction[j] * own.means[j];
        }
        own.slopes[0] = -centre;
        bool is_helped = signal_in(&state->has_helper);
        if (is_helped) send(&state->offered, state->offered + 1);
        multiply_half(&own, 0);
        if (!is_helped) multiply_half(&own, 1);
        while (signal_in(&state->finished) < state->offered) relax();
        double pulls = image[0] + other[0];
#pragma omp simd reduction(+ : curvature)
        for (i64 j = 1; j < own.size; j++) {
            image[j] = ((image[j] + other[j]) * own.scale[j] - pulls * own.means[j]) * share +
                       own.penalty[j] * direction[j];
            curvature += image[j] * direction[j];
        }
        if (!(curvature > 0)) return false;
        double length = square / curvature;
#pragma omp simd reduction(+ : next, norm)
        for (i64 j = 1; j < own.size; j++) {
            own.theta[j] += length * direction[j], gradient[j] += length * image[j];
            next += gradient[j] * gradient[j], norm += own.theta[j] * own.theta[j];
        }
        state->loss -= own.gains[step] = length * square / 2;
        state->square = next, state->keep = next / square;
        double rounding = 0x1p-50 * (__builtin_sqrt(norm) + own.total);
        if (!(next > 2 * own.tolerance * own.tolerance * state->loss && next > rounding * rounding))
            return false;
    }
    return true;
}
