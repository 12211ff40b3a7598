// Coordinate descent on cross-products. Sweeps find the face, and Newton's steps solve on it, by a
// Cholesky factor that gains and loses a row as slopes come and go.
#include "penalties.h"

enum { MOST_SWEEPS = 20000, MOST_SOLVES = 200 };
static const double LEAST_PIVOT = 2e-14;

typedef struct {
    penalty p;
    const double *matrix, *products;
    // `places` is one more than a slope's row of the factor, or 0.
    double *pull, *factor, *step, *net, *ridge_factored;
    i64 *members, *places, *count, size;
} state;

INLINE void forwards(const state *s, double *values) {
    for (i64 i = 0; i < *s->count; i++) {
        const double *row = s->factor + i * s->size;
        values[i] = (values[i] - dot(row, values, i)) / row[i];
    }
}

INLINE void backwards(const state *s, double *values) {
    for (i64 i = *s->count - 1; i >= 0; i--) {
        const double *row = s->factor + i * s->size;
        add_times(values, -(values[i] /= row[i]), row, i);
    }
}

// The rows below move up, and rotations take away what they then have beyond the diagonal.
static void remove_row(const state *s, i64 gone, double *cosines, double *sines) {
    s->places[s->members[gone]] = 0, --*s->count;
    for (i64 i = gone; i < *s->count; i++) {
        double *row = s->factor + i * s->size, *below = row + s->size, carried = below[gone];
        for (i64 k = 0; k < gone; k++) row[k] = below[k];
        for (i64 k = gone; k < i; k++) {
            row[k] = cosines[k] * carried + sines[k] * below[k + 1];
            carried = cosines[k] * below[k + 1] - sines[k] * carried;
        }
        row[i] = __builtin_sqrt(carried * carried + below[i + 1] * below[i + 1]);
        cosines[i] = carried / row[i], sines[i] = below[i + 1] / row[i];
        s->members[i] = s->members[i + 1], s->places[s->members[i]] = i + 1;
    }
}

// Along `step` over the first `count` members, as far as `most` or the face's edge. Gives how far.
static double advance(const state *s, i64 count, double most_length) {
    double *x = s->p.of->x, length = most_length, edge = 0;
    i64 stopped = -1;
    for (i64 i = 0; i < count; i++) {
        i64 j = s->members[i];
        double own = edge_of(s->p, j, s->step[i]);
        if (s->step[i] != 0 && (own - x[j]) / s->step[i] < length)
            length = (own - x[j]) / s->step[i], stopped = j, edge = own;
    }
    if (!(length < 1e300)) return 0;
    for (i64 i = 0; i < count; i++) {
        i64 j = s->members[i];
        double own = edge_of(s->p, j, s->step[i]), moved = x[j] + length * s->step[i];
        x[j] = (moved - own) * s->step[i] > 0 ? own : moved;
    }
    if (stopped >= 0) x[stopped] = edge;
    return length;
}

// Gives whether any member went.
static bool drop_stopped(const state *s, double *cosines, double *sines) {
    i64 before = *s->count;
    for (i64 i = *s->count - 1; i >= 0; i--)
        if (!is_on_face(s->p, s->members[i])) remove_row(s, i, cosines, sines);
    return *s->count < before;
}

// A column that the members explain changes no residual as it takes their place, or they take its.
// So that goes on, downhill, until one of them leaves the face.
static void admit(const state *s, i64 j, double slack, double *cosines, double *sines) {
    while (is_on_face(s->p, j)) {
        i64 count = *s->count;
        double *row = s->factor + count * s->size, spread = 1;
        for (i64 i = 0; i < count; i++) row[i] = s->matrix[j * s->size + s->members[i]];
        forwards(s, row);
        double pivot = 1 + s->p.ridge * s->p.of->r[j] - dot(row, row, count);
        s->members[count] = j;
        if (pivot < 1e-6) {
            for (i64 i = 0; i < count; i++) s->step[i] = -row[i];
            backwards(s, s->step), s->step[count] = 1;
            spread = dot(s->step, s->step, count + 1);
        }
        if (pivot > LEAST_PIVOT * spread) {
            row[count] = __builtin_sqrt(pivot), s->places[j] = ++*s->count;
            return;
        }
        double gain = 0;
        for (i64 i = 0; i <= count; i++)
            gain += s->step[i] * net_pull(s->p, s->members[i], s->pull[s->members[i]]);
        bool is_flat = size_of(gain) <= slack * __builtin_sqrt(spread);
        if (is_flat && s->p.lasso * s->p.of->l[j] == 0) return;
        double way = is_flat ? -sign_of(s->p.of->x[j]) : sign_of(gain);
        for (i64 i = 0; i <= count; i++) s->step[i] *= way;
        advance(s, count + 1, is_flat || pivot <= 0 ? 1e300 : size_of(gain) / pivot);
        if (!drop_stopped(s, cosines, sines)) return;
    }
}

static void refresh(const state *s) {
    const double *x = s->p.of->x;
    for (i64 j = 0; j < s->size; j++) s->pull[j] = s->products[j];
    for (i64 j = 0; j < s->size; j++)
        if (x[j] != 0) add_times(s->pull, -x[j], s->matrix + j * s->size, s->size);
}

static void solve_on_face(const state *s, double slack, double *cosines, double *sines) {
    drop_stopped(s, cosines, sines);
    for (i64 j = 0; j < s->size; j++)
        if (!s->places[j] && s->matrix[j * s->size + j] > 0) admit(s, j, slack, cosines, sines);
    for (i64 i = 0; i < *s->count; i++)
        s->net[s->members[i]] = net_pull(s->p, s->members[i], s->pull[s->members[i]]);
    do {
        for (i64 i = 0; i < *s->count; i++) s->step[i] = s->net[s->members[i]];
        forwards(s, s->step), backwards(s, s->step);
        double left = 1 - advance(s, *s->count, 1);
        for (i64 i = 0; i < *s->count; i++) s->net[s->members[i]] *= left;
    } while (drop_stopped(s, cosines, sines));
    refresh(s);
}

// Gives how many slopes moved. With `is_outside`, only those off the face may.
static i64 sweep(const state *s, double slack, bool is_outside) {
    double *x = s->p.of->x;
    i64 moved = 0;
    for (i64 j = 0; j < s->size; j++) {
        if (is_outside && s->places[j]) continue;
        double best = best_slope(s->p, j, s->pull[j], slack);
        if (best == x[j] || !(s->matrix[j * s->size + j] > 0)) continue;
        add_times(s->pull, x[j] - best, s->matrix + j * s->size, s->size);
        x[j] = best, moved++;
    }
    return moved;
}

EXPORT i64 gram_path(const path *own, const double *matrix, const double *products,
                     uintptr_t memory, i64 first, i64 last) {
    arena space = {memory, 0};
    i64 size = own->size;
    state s = {.p = {own, 0, 0}, .matrix = matrix, .products = products, .size = size};
    s.pull = take(&space, size), s.step = take(&space, size), s.net = take(&space, size);
    s.members = take(&space, size), s.places = take(&space, size), s.count = take(&space, 1);
    double *cosines = take(&space, size), *sines = take(&space, size);
    s.ridge_factored = take(&space, 1), s.factor = take(&space, size * size);
    if (!memory) return space.used;
    refresh(&s);
    for (i64 at = first; at < last; at++) {
        s.p.lasso = own->lassos[at], s.p.ridge = own->ridges[at];
        // Another ridge needs a new factor, which waits until sweeps have cost as much.
        double owed = 0, slack = slack_of(own);
        if (s.p.ridge != *s.ridge_factored) {
            while (*s.count) s.places[s.members[--*s.count]] = 0;
            for (i64 j = 0; j < size; j++) owed += is_on_face(s.p, j);
            owed = owed * owed * owed / 4, *s.ridge_factored = s.p.ridge;
        }
        i64 sweeps = 0, solves = 0, moved = 1;
        for (; moved && sweeps < MOST_SWEEPS && solves < MOST_SOLVES; sweeps++) {
            if (owed <= 0) solve_on_face(&s, slack, cosines, sines), solves++;
            moved = sweep(&s, slack = slack_of(own), owed <= 0);
            if (!moved && owed <= 0) moved = sweep(&s, slack, false);
            owed -= (double)(moved * size);
        }
        own->sweeps[at] = moved ? -sweeps : sweeps;
        for (i64 j = 0; j < size; j++) own->points[at * size + j] = own->x[j];
    }
    return true;
}
