// Stacks of small cross-products in double-double, about zero, and solving LANES of them at once.
//
// A record for k columns has k / 2 + 1 cyclic diagonals, each padded to whole cache lines: the
// product of columns i and (i + d) mod k is in place i of diagonal d. The low parts follow.
#pragma once
#include "pairs.h"
#include "tiles.h"

INLINE i64 diagonal_pitch(i64 width) { return round_up(width, 8); }
INLINE i64 record_half(i64 width) { return (width / 2 + 1) * diagonal_pitch(width); }
// A row is written twice over, so that a load from any place is one of its rotations.
INLINE i64 doubled_pitch(i64 width) { return 2 * diagonal_pitch(width) + 8; }

// to = from + weight · row · rowᵀ, with exact products.
INLINE void add_row_products(double *to, const double *from, const double *row, i64 width,
                             bool is_weighted, double weight) {
    i64 pitch = diagonal_pitch(width), half = record_half(width);
    for (i64 at = 0; at < pitch; at += LANES) {
        vector own = load(row + at), a = is_weighted ? own * weight : own;
        vector rest = is_weighted ? products_minus(own, splat(weight), a) : (vector){0};
        for (i64 d = 0, place = at; d <= width / 2; d++, place += pitch) {
            vector b = load(row + at + d), product = a * b, error = products_minus(a, b, product);
            pairs more = {product, is_weighted ? multiply_add(rest, b, error) : error};
            pairs total = add_pairs((pairs){load(from + place), load(from + half + place)}, more);
            store(to + place, total.hi), store(to + half + place, total.lo);
        }
    }
}

INLINE void add_records(double *to, const double *a, const double *b, i64 half) {
    for (i64 at = 0; at < half; at += LANES) {
        pairs total = add_pairs((pairs){load(a + at), load(a + half + at)},
                                (pairs){load(b + at), load(b + half + at)});
        store(to + at, total.hi), store(to + half + at, total.lo);
    }
}

// The equations have m columns: the ones, the terms and the target. Results are rows of `count`
// values, in whole cache lines: m − 1 each of estimates, of variances for unit noise (0 if aliased)
// and of blind directions; then the sizes that `Solutions` lists; then any root and VIFs.
typedef struct {
    i64 m, half, count, intercept, wants_root;
    // The place in a record of each pair of the columns.
    const i64 *places;
    // For each record, whether it has each column, or null for all; and its rows.
    const uint8_t *allowed;
    const double *rows;
    // For each column, its ridge per unit of weight, and per unit of its variation.
    const double *by_weight, *by_variation;
    double *out;
} equations;

INLINE i64 solving_room(i64 m) { return (4 * m * m + 6 * m) * LANES; }

void solve_records(const equations *e, const double *const *records, i64 first, double *room);
