// What both kinds of coordinate descent share. They minimise, for columns of length 1 or 0,
// ½‖y − Xx‖² + Σ lasso·l[j]·|x[j]| + ½ Σ ridge·r[j]·x[j]², with low ≤ x ≤ high.
#pragma once
#include "vectors.h"

typedef struct {
    i64 size;
    const double *l, *r, *low, *high;
    // A pair of strengths for each point of the path, the points, and the sweeps that each took.
    const double *lassos, *ridges;
    double *points;
    i64 *sweeps;
    // The start, and then each point in turn.
    double *x;
    // A slope is left alone within this much of y's length, plus that share of its lasso.
    double tolerance, share;
} path;

typedef struct {
    const path *of;
    double lasso, ridge;
} penalty;

INLINE double size_of(double a) { return __builtin_fabs(a); }
INLINE double sign_of(double a) { return (a > 0) - (a < 0); }
INLINE double clipped(double a, double low, double high) {
    return a < low ? low : a > high ? high : a;
}

INLINE double dot(const double *a, const double *b, i64 count) {
    vector even = {0}, odd = {0};
    i64 at = 0;
    for (; at + 2 * LANES <= count; at += 2 * LANES) {
        even = multiply_add(load(a + at), load(b + at), even);
        odd = multiply_add(load(a + at + LANES), load(b + at + LANES), odd);
    }
    for (; at < count; at += LANES) {
        i64 some = least(count - at, LANES);
        even = multiply_add(load_some(a + at, true, some), load_some(b + at, true, some), even);
    }
    double total = 0;
    UNROLLED for (int lane = 0; lane < LANES; lane++) total += even[lane] + odd[lane];
    return total;
}

INLINE void add_times(double *restrict to, double times, const double *restrict from, i64 count) {
    for (i64 at = 0; at < count; at++) to[at] = fused(times, from[at], to[at]);
}

// The best x[j] while the others stay, where `pull` is its column times the residuals.
INLINE double best_slope(penalty p, i64 j, double pull, double slack) {
    const path *s = p.of;
    double l = p.lasso * s->l[j], curve = 1 + p.ridge * s->r[j], free = s->x[j] + pull;
    double best = size_of(free) > l ? (free - sign_of(free) * l) / curve : 0;
    best = clipped(best, s->low[j], s->high[j]);
    bool is_small = size_of(best - s->x[j]) * curve <= slack + s->share * l;
    return is_small && best != 0 ? s->x[j] : is_small && s->x[j] == 0 ? 0 : best;
}

// The face holds the slopes at which the penalty is smooth.
INLINE bool is_on_face(penalty p, i64 j) {
    const path *s = p.of;
    return s->x[j] > s->low[j] && s->x[j] < s->high[j] && (s->x[j] != 0 || p.lasso * s->l[j] == 0);
}

INLINE double net_pull(penalty p, i64 j, double pull) {
    return pull - p.ridge * p.of->r[j] * p.of->x[j] - p.lasso * p.of->l[j] * sign_of(p.of->x[j]);
}

// Where x[j] leaves the face, going that way.
INLINE double edge_of(penalty p, i64 j, double way) {
    const path *s = p.of;
    double bound = way > 0 ? s->high[j] : s->low[j];
    bool meets_zero = p.lasso * s->l[j] > 0 && s->x[j] * way < 0 && bound * way > 0;
    return meets_zero ? 0 : bound;
}

INLINE double slack_of(const path *s) {
    double total = 1;
    for (i64 j = 0; j < s->size; j++) total += size_of(s->x[j]);
    return s->tolerance * total;
}
