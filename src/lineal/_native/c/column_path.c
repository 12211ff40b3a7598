// Coordinate descent on sparse columns, with conjugate gradients on the face where sweeps are slow.
#include "penalties.h"

enum { MOST_SWEEPS = 3000, MOST_STEPS = 40 };

// Column j is its entries less means[j] times a unit vector, which is never formed. A vector over
// the rows has one more place, for its product with that one.
typedef struct {
    i64 rows;
    const i64 *starts;
    const int32_t *indices;
    const double *values, *means, *target;
} sparse_columns;

typedef struct {
    penalty p;
    const sparse_columns *columns;
    double *residual, *image, *pull, *net, *direction, *step, *curved;
    i64 *listed, *face;
} state;

INLINE double times_column(const sparse_columns *c, i64 j, const double *values) {
    double even = -c->means[j] * values[c->rows], odd = 0;
    i64 at = c->starts[j], end = c->starts[j + 1];
    for (; at + 1 < end; at += 2) {
        even = fused(c->values[at], values[c->indices[at]], even);
        odd = fused(c->values[at + 1], values[c->indices[at + 1]], odd);
    }
    return even + (at < end ? fused(c->values[at], values[c->indices[at]], odd) : odd);
}

INLINE void add_column(const sparse_columns *c, i64 j, double times, double *values) {
    FOURFOLD for (i64 at = c->starts[j]; at < c->starts[j + 1]; at++) values[c->indices[at]] +=
        times * c->values[at];
    values[c->rows] += times * c->means[j];
}

static void image_of(const state *s, i64 count, const double *values) {
    for (i64 row = 0; row <= s->columns->rows; row++) s->image[row] = 0;
    for (i64 i = 0; i < count; i++) add_column(s->columns, s->face[i], values[i], s->image);
}

// Over the listed columns, or all. Gives the squared length of the move.
static double sweep(const state *s, const i64 *listed, i64 count, double slack) {
    double *x = s->p.of->x, squares = 0;
    for (i64 i = 0; i < count; i++) {
        i64 j = listed ? listed[i] : i;
        s->pull[j] = times_column(s->columns, j, s->residual);
        double best = best_slope(s->p, j, s->pull[j], slack), move = best - x[j];
        if (move == 0 || s->columns->starts[j] == s->columns->starts[j + 1]) continue;
        add_column(s->columns, j, -move, s->residual), x[j] = best, squares += move * move;
    }
    return squares;
}

static void conjugate_step(const state *s, i64 count) {
    for (i64 i = 0; i < count; i++) s->direction[i] = s->curved[i] = s->net[i], s->step[i] = 0;
    double squares = dot(s->net, s->net, count), enough = 1e-3 * squares, *left = s->curved;
    for (i64 steps = 0; steps < MOST_STEPS && squares > enough; steps++) {
        image_of(s, count, s->direction);
        i64 rows = s->columns->rows;
        double curve = dot(s->image, s->image, rows) - s->image[rows] * s->image[rows];
        for (i64 i = 0; s->p.ridge > 0 && i < count; i++)
            curve += s->p.ridge * s->p.of->r[s->face[i]] * s->direction[i] * s->direction[i];
        if (!(curve > 1e-12 * squares)) break;
        double length = squares / curve, before = squares;
        for (i64 i = 0; i < count; i++) {
            i64 j = s->face[i];
            double own = s->p.ridge * s->p.of->r[j] * s->direction[i];
            left[i] -= length * (times_column(s->columns, j, s->image) + own);
        }
        add_times(s->step, length, s->direction, count), squares = dot(left, left, count);
        for (i64 i = 0; i < count; i++)
            s->direction[i] = left[i] + squares / before * s->direction[i];
    }
}

// Slopes that would cross the face's edge stop at it. The step shrinks until the loss falls.
static void solve_on_face(const state *s, i64 listed) {
    double *x = s->p.of->x, *move = s->direction;
    i64 count = 0, rows = s->columns->rows;
    for (i64 i = 0; i < listed; i++) {
        i64 j = s->listed[i];
        if (!is_on_face(s->p, j)) continue;
        s->net[count] = net_pull(s->p, j, times_column(s->columns, j, s->residual));
        s->face[count++] = j;
    }
    conjugate_step(s, count);
    for (double length = 1; length > 1e-3; length /= 3) {
        double change = 0;
        for (i64 i = 0; i < count; i++) {
            i64 j = s->face[i];
            double edge = edge_of(s->p, j, s->step[i]), moved = x[j] + length * s->step[i];
            s->curved[i] = (moved - edge) * s->step[i] > 0 ? edge : moved;
            move[i] = s->curved[i] - x[j];
            change += move[i] * (s->p.ridge * s->p.of->r[j] * move[i] / 2 - s->net[i]);
        }
        image_of(s, count, move);
        if (change + (dot(s->image, s->image, rows) - s->image[rows] * s->image[rows]) / 2 < 0) {
            for (i64 i = 0; i < count; i++) x[s->face[i]] = s->curved[i];
            add_times(s->residual, -1, s->image, rows + 1);
            return;
        }
    }
}

// Those that are not zero, and those whose pull is above that share of their lasso.
static i64 list_columns(const state *s, double share) {
    i64 count = 0;
    for (i64 j = 0; j < s->p.of->size; j++)
        if (s->p.of->x[j] != 0 || size_of(s->pull[j]) > share * s->p.lasso * s->p.of->l[j])
            s->listed[count++] = j;
    return count;
}

EXPORT i64 column_path(const path *own, const sparse_columns *columns, uintptr_t memory, i64 first,
                       i64 last) {
    arena space = {memory, 0};
    i64 size = own->size, rows = columns->rows;
    state s = {.p = {own, 0, 0}, .columns = columns};
    s.residual = take(&space, rows + 1), s.image = take(&space, rows + 1);
    s.pull = take(&space, size), s.net = take(&space, size), s.direction = take(&space, size);
    s.step = take(&space, size), s.curved = take(&space, size);
    s.listed = take(&space, size), s.face = take(&space, size);
    if (!memory) return space.used;
    for (i64 at = first; at < last; at++) {
        s.p.lasso = own->lassos[at], s.p.ridge = own->ridges[at];
        for (i64 row = 0; row <= rows; row++)
            s.residual[row] = row < rows ? columns->target[row] : 0;
        for (i64 j = 0; j < size; j++)
            if (own->x[j] != 0) add_column(columns, j, -own->x[j], s.residual);
        double slack = slack_of(own), moved = 1;
        i64 sweeps = 0;
        while (moved > 0 && sweeps < MOST_SWEEPS) {
            i64 count = list_columns(&s, 0.95);
            for (double before = 1e300; moved > 0 && sweeps < MOST_SWEEPS; before = moved) {
                moved = sweep(&s, s.listed, count, slack), sweeps++;
                if (moved > 0.3 * before) solve_on_face(&s, count), sweeps += 4, moved += 1e300;
            }
            moved = sweep(&s, NULL, size, slack), sweeps++;
        }
        own->sweeps[at] = moved > 0 ? -sweeps : sweeps;
        for (i64 j = 0; j < size; j++) own->points[at * size + j] = own->x[j];
    }
    return true;
}
