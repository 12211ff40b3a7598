// Passes for gradient descent, on standardised columns that are never stored.
//
// Parameters run over the intercept, the dense columns and the sparse columns: `size` in all.
// Column j counts as zⱼ = (xⱼ − centre[j]) · scale[j]. Sparse columns have no centre, and the
// target's is centre[size]. The items are the rows that `order` lists.
#include "rows.h"

enum { ROWS_AHEAD = 8, COLUMN_ROWS = 512 };

// A row's dense values, side by side: float32 if it is single, or else float64.
typedef struct {
    const void *start;
    bool is_single;
} floats;

INLINE double nth(floats x, i64 j) {
    return x.is_single ? ((const float *)x.start)[j] : ((const double *)x.start)[j];
}

INLINE floats dense_row(const table *rows, i64 row, double *scratch) {
    strided own = rows->first_row;
    own.start += row * rows->down;
    if (!rows->width || (own.kind == FLOAT64 && own.stride == 8)) return (floats){own.start, false};
    if (own.kind == FLOAT32 && own.stride == 4) return (floats){own.start, true};
    return (floats){read_numbers(own, NULL, 0, rows->width, scratch), false};
}

// Fill z with a row's intercept and dense columns. Give z·θ, and ‖z‖² through `squares`.
INLINE double standardise(const table *rows, i64 row, const double *centre, const double *scale,
                          const double *theta, double *z, double *squares) {
    floats x = dense_row(rows, row, z + 1);
    double dot = scale[0] * theta[0], norm = scale[0] * scale[0];
    z[0] = scale[0];
#pragma omp simd reduction(+ : dot, norm)
    for (i64 j = 0; j < rows->width; j++) {
        double value = (nth(x, j) - centre[j + 1]) * scale[j + 1];
        z[j + 1] = value;
        dot += value * theta[j + 1];
        norm += value * value;
    }
    *squares = norm;
    return dot;
}

INLINE void add_value(double *sums, i64 apart, double weight, double value) {
    double square = weight * value * value, peak = sums[2 * apart];
    sums[0] += weight * value;
    sums[apart] += square;
    sums[2 * apart] = square > peak ? square : peak;
}

// Σw·d, Σw·d² and max w·d² for d = x − shift, as three rows that end with the target.
EXPORT i64 add_moments(const table *source, const i64 *order, i64 size, const double *shift,
                       double *sums, uintptr_t memory, i64 first, i64 last) {
    arena space = {memory, 0};
    const table rows = *source;
    double *scratch = take(&space, rows.width), *sparse_sums = sums + rows.width + 1;
    if (!memory) return space.used;

    for (i64 position = first; position < last; position++) {
        i64 row = order[position];
        floats x = dense_row(&rows, row, scratch);
        double weight = weight_of(&rows, row);
        add_value(sums, size + 1, weight, 1);
        add_value(sums + size, size + 1, weight, rows.target[row] - shift[size]);
#pragma omp simd
        for (i64 j = 0; j < rows.width; j++)
            add_value(sums + j + 1, size + 1, weight, nth(x, j) - shift[j + 1]);
        for (i64 at = csr_start(rows.sparse, row), stop = csr_start(rows.sparse, row + 1);
             at < stop; at++)
            add_value(sparse_sums + csr_index(rows.sparse, at), size + 1, weight,
                      rows.sparse.values[at]);
    }
    return true;
}

// Add Σw·r·(x − centre) for r = (x − centre)·slopes − target_share·y, and then Σw·r².
EXPORT i64 add_gradient(const table *source, const i64 *order, i64 size, const double *centre,
                        const double *slopes, double target_share, double *restrict sums,
                        uintptr_t memory, i64 first, i64 last) {
    arena space = {memory, 0};
    const table rows = *source;
    double *scratch = take(&space, rows.width), *sparse_sums = sums + rows.width + 1;
    const double *sparse_slopes = slopes + rows.width + 1;
    if (!memory) return space.used;

    for (i64 position = first; position < last; position++) {
        i64 row = order[position], start = csr_start(rows.sparse, row),
            stop = csr_start(rows.sparse, row + 1);
        floats x = dense_row(&rows, row, scratch);
        double dot = 0;
#pragma omp simd reduction(+ : dot)
        for (i64 j = 0; j < rows.width; j++) dot += (nth(x, j) - centre[j + 1]) * slopes[j + 1];
        dot += sparse_dot(rows.sparse, start, stop, sparse_slopes);
        double residual = dot + slopes[0] - target_share * (rows.target[row] - centre[size]);
        double pull = weight_of(&rows, row) * residual;
#pragma omp simd
        for (i64 j = 0; j < rows.width; j++) sums[j + 1] += pull * (nth(x, j) - centre[j + 1]);
        add_sparse(rows.sparse, start, stop, pull, sparse_sums);
        sums[0] += pull;
        sums[size] += pull * residual;
    }
    return true;
}

static const double *dense_column(const table *rows, i64 j, const i64 *some, i64 count,
                                  bool is_range, double *scratch) {
    strided column = {rows->first_row.start + j * rows->first_row.stride, rows->down,
                      rows->first_row.kind};
    return read_numbers(column, is_range ? NULL : some, is_range ? some[0] : 0, count, scratch);
}

// The same for a dense matrix alone that lies in column order.
EXPORT i64 add_gradient_by_columns(const table *rows, const i64 *order, i64 size,
                                   const double *centre, const double *slopes, double target_share,
                                   double *restrict sums, uintptr_t memory, i64 first, i64 last) {
    arena space = {memory, 0};
    double *scratch = take(&space, COLUMN_ROWS), *restrict pulls = take(&space, COLUMN_ROWS);
    if (!memory) return space.used;

    for (i64 start = first; start < last; start += COLUMN_ROWS) {
        const i64 *some = order + start, count = least(COLUMN_ROWS, last - start);
        bool is_range = true;
        for (i64 i = 0; i < count; i++) {
            pulls[i] = slopes[0] - target_share * (rows->target[some[i]] - centre[size]);
            is_range &= some[i] == some[0] + i;
        }
        for (i64 j = 0; j < rows->width; j++) {
            const double *x = dense_column(rows, j, some, count, is_range, scratch);
            for (i64 i = 0; i < count; i++) pulls[i] += (x[i] - centre[j + 1]) * slopes[j + 1];
        }
        for (i64 i = 0; i < count; i++) {
            double residual = pulls[i];
            sums[0] += pulls[i] *= weight_of(rows, some[i]);
            sums[size] += pulls[i] * residual;
        }
        for (i64 j = 0; j < rows->width; j++) {
            const double *x = dense_column(rows, j, some, count, is_range, scratch);
            double total = 0;
#pragma omp simd reduction(+ : total)
            for (i64 i = 0; i < count; i++) total += pulls[i] * (x[i] - centre[j + 1]);
            sums[j + 1] += total;
        }
    }
    return true;
}

// Add w·‖z‖² and its square to `sums`, and write √w·z into the zeroed `out`. Either may be null.
EXPORT i64 measure_rows(const table *rows, const i64 *order, i64 size, const double *centre,
                        const double *scale, double *sums, double *out, uintptr_t memory, i64 first,
                        i64 last) {
    arena space = {memory, 0};
    double *scratch = take(&space, rows->width + 1), norm;
    if (!memory) return space.used;

    for (i64 position = first; position < last; position++) {
        i64 row = order[position];
        double *z = out ? out + position * size : scratch, weight = weight_of(rows, row);
        standardise(rows, row, centre, scale, scale, z, &norm);
        for (i64 at = csr_start(rows->sparse, row); at < csr_start(rows->sparse, row + 1); at++) {
            i64 j = rows->width + 1 + csr_index(rows->sparse, at);
            double value = rows->sparse.values[at] * scale[j];
            norm += value * value;
            if (out) z[j] += value;
        }
        if (sums) sums[0] += weight * norm, sums[1] += (weight * norm) * (weight * norm);
        for (i64 j = 0; out && rows->weights && j < size; j++) z[j] *= __builtin_sqrt(weight);
    }
    return true;
}

// As `Pace` in descent.py, and then the penalty and the drift.
typedef struct {
    double rate;
    i64 batch, period, seen;
    double target_share, per_weight;
    i64 is_capped, is_lazy;
    const double *penalty, *drift;
} settings;

// Apply the steps θ ← θ − rate·(penalty·θ + drift) that a sparse column has sat out.
INLINE void catch_up(const settings *how, i64 j, i64 step, double *theta, i64 *done) {
    i64 missed = step - done[j];
    double shrink = how->rate * how->penalty[j], kept = 1;
    done[j] = step;
    if (shrink * (double)missed < 1e-8) {
        theta[j] -= (double)missed * (shrink * theta[j] + how->rate * how->drift[j]);
        return;
    }
    for (double power = 1 - shrink; missed; missed >>= 1, power *= power)
        kept *= missed & 1 ? power : 1;
    theta[j] = kept * theta[j] - (1 - kept) * how->drift[j] / how->penalty[j];
}

// Rows come in random order, so the processor cannot guess the next ones.
INLINE void fetch_rows(const table *rows, const i64 *coming) {
    i64 row = coming[ROWS_AHEAD], index_size = rows->sparse.is_int64 ? 8 : 4;
    prefetch(rows->target + row);
    for (i64 j = 0; j < least(rows->width, 256); j += 8)
        prefetch(rows->first_row.start + row * rows->down + j * rows->first_row.stride);
    if (!rows->sparse.starts) return;
    prefetch((const char *)rows->sparse.starts + coming[2 * ROWS_AHEAD] * index_size);
    i64 at = csr_start(rows->sparse, row), stop = least(csr_start(rows->sparse, row + 1), at + 64);
    for (; at < stop; at += 8) {
        prefetch(rows->sparse.values + at);
        prefetch((const char *)rows->sparse.indices + at * index_size);
    }
}

INLINE i64 take_steps(const table rows, const settings how, const i64 *order, i64 size,
                      const double *centre, const double *scale, i64 count, double *restrict theta,
                      double *restrict average, uintptr_t memory, i64 first, i64 last) {
    arena space = {memory, 0};
    i64 edge = rows.width + 1, *done = take(&space, size);
    double *z = take(&space, edge), *gradient = take(&space, edge);
    double *pulls = take(&space, least(how.batch, count));
    if (!memory) return space.used;

    for (i64 step = first, phase = first % how.period; step < last; step++) {
        i64 begin = step * how.batch, end = least(begin + how.batch, count);
        // A short last batch takes a short step, except in the textbook algorithm.
        double pace = how.rate * how.per_weight / (double)(how.is_capped ? how.batch : end - begin);
        for (i64 position = begin; position < end; position++) {
            if (position + 2 * ROWS_AHEAD < count) fetch_rows(&rows, order + position);
            i64 row = order[position];
            double norm, dot = standardise(&rows, row, centre, scale, theta, z, &norm);
            for (i64 at = csr_start(rows.sparse, row), stop = csr_start(rows.sparse, row + 1);
                 at < stop; at++) {
                i64 j = edge + csr_index(rows.sparse, at);
                if (how.is_lazy) catch_up(&how, j, step, theta, done);
                double value = rows.sparse.values[at] * scale[j];
                dot += value * theta[j];
                norm += value * value;
            }
            double reach = pace * weight_of(&rows, row);
            if (how.is_capped && reach * norm > 1) reach = 1 / norm;
            double pull = reach * (dot - how.target_share * (rows.target[row] - centre[size]));
            pulls[position - begin] = pull;
            gradient[0] += pull * z[0];
#pragma omp simd
            for (i64 j = 1; j < edge; j++) gradient[j] += pull * z[j];
        }
        for (i64 j = 0; j < edge; j++) {
            theta[j] -= gradient[j] + how.rate * (how.penalty[j] * theta[j] + how.drift[j]);
            gradient[j] = 0;
        }
        for (i64 position = begin; rows.sparse.starts && position < end; position++) {
            i64 row = order[position];
            double pull = pulls[position - begin];
            for (i64 at = csr_start(rows.sparse, row), stop = csr_start(rows.sparse, row + 1);
                 at < stop; at++) {
                i64 j = edge + csr_index(rows.sparse, at);
                if (how.is_lazy) catch_up(&how, j, step + 1, theta, done);
                theta[j] -= pull * rows.sparse.values[at] * scale[j];
            }
        }
        if (++phase < how.period && end < count) continue;
        for (i64 j = edge; how.is_lazy && j < size; j++) catch_up(&how, j, step + 1, theta, done);
        double before =
            (double)(how.seen + (step + 1 - phase) * how.batch) / (double)(how.seen + end);
        for (i64 j = 0; j < size; j++)
            average[j] += (1 - before * before * before) * (theta[j] - average[j]);
        phase = 0;
    }
    return true;
}

// Step θ ← θ − rate·(mean of w·r·z over a batch + penalty·θ + drift). The items are the batches.
EXPORT i64 descend(const table *source, const i64 *order, i64 size, const double *centre,
                   const double *scale, i64 count, const settings *given, double *restrict theta,
                   double *restrict average, uintptr_t memory, i64 first, i64 last) {
    table rows = *source;
    settings how = *given;
    // The commonest sparse case gets loops of its own, with no tests left in them.
    if (rows.sparse.starts && !rows.sparse.is_int64 && !how.is_lazy) {
        rows.sparse.is_int64 = how.is_lazy = false;
        return take_steps(rows, how, order, size, centre, scale, count, theta, average, memory,
                          first, last);
    }
    return take_steps(rows, how, order, size, centre, scale, count, theta, average, memory, first,
                      last);
}
