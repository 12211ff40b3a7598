// Passes over rows with absorbed effects. A table has a row of `pitch` values for each level.
#include "bands.h"
#include "tiles.h"

// A table's rows are taken a cache line at a time, which is so many vectors.
enum { AHEAD = 24, WIDE = LINE / 8 / LANES };

// A code below 0 in the first effect marks a row that takes no part. Table and sums may be null.
// If it has values, it is a slope for each level.
typedef struct {
    const int32_t *codes;
    const double *table;
    double *sums;
    const double *values;
} effect;

typedef struct {
    const double *weights;
    double *out, *squares;
    i64 pitch, rows;
} sweeping;

// The rows from `start` on, in the line of columns from `at` on. With constant counts of effects
// and of vectors, the loops over them unroll.
INLINE void sweep_line(const double *packed, i64 start, i64 stop, i64 at, const effect *effects,
                       i64 count, sweeping job, const int vectors, const bool has_slopes) {
    bool has_tables = count && effects->table, has_sums = count && effects->sums;
    vector squares[WIDE] = {0};
    for (i64 r = start; r < stop; r++) {
        vector value[WIDE] = {0}, weighted[WIDE] = {0};
        if (!count || effects->codes[r] >= 0) {
            i64 later = least(r + AHEAD, job.rows - 1);
            UNROLLED for (int v = 0; v < vectors; v++) value[v] =
                load(packed + v * PANEL + (r - start) * LANES);
            for (i64 e = 0; has_tables && e < count; e++) {
                const double *row = effects[e].table + effects[e].codes[r] * job.pitch + at;
                if (e < 2) prefetch(effects[e].table + effects[e].codes[later] * job.pitch + at);
                double factor = has_slopes && effects[e].values ? effects[e].values[r] : 1;
                UNROLLED for (int v = 0; v < vectors; v++) value[v] -=
                    load(row + v * LANES) * factor;
            }
            UNROLLED for (int v = 0; v < vectors; v++) {
                weighted[v] = job.weights ? value[v] * job.weights[r] : value[v];
                squares[v] = multiply_add(weighted[v], value[v], squares[v]);
            }
            for (i64 e = 0; has_sums && e < count; e++) {
                double *row = effects[e].sums + effects[e].codes[r] * job.pitch + at;
                if (e < 2) prefetch(effects[e].sums + effects[e].codes[later] * job.pitch + at);
                double factor = has_slopes && effects[e].values ? effects[e].values[r] : 1;
                UNROLLED for (int v = 0; v < vectors; v++)
                    store(row + v * LANES, load(row + v * LANES) + weighted[v] * factor);
            }
        }
        UNROLLED for (int v = 0; v < vectors; v++) if (job.out)
            store(job.out + r * job.pitch + at + v * LANES, value[v]);
    }
    UNROLLED for (int v = 0; v < vectors; v++) if (job.squares)
        store(job.squares + at + v * LANES, load(job.squares + at + v * LANES) + squares[v]);
}

INLINE void sweep_line_of(const double *packed, i64 start, i64 stop, i64 at, const effect *effects,
                          i64 count, sweeping job, const int vectors) {
    // Slopes come last.
    if (count < 1 || count > 3 || effects[count - 1].values) {
        sweep_line(packed, start, stop, at, effects, count, job, vectors, true);
        return;
    }
    UNROLLED for (int fixed = 1; fixed <= 3; fixed++) if (fixed == count) {
        // A copy that no store can reach stays in registers.
        effect held[3] = {effects[0], effects[fixed > 1], effects[fixed - 1]};
        sweep_line(packed, start, stop, at, held, fixed, job, vectors, false);
    }
}

// out[r] = Z[r] − each effect's row of its table. Each effect's sums gain w · out[r], and `squares`
// gains w · out[r]².
EXPORT i64 sweep_rows(const columns *source, const double *shift, const double *scale,
                      const effect *effects, i64 count, const double *weights, double *out,
                      double *squares, i64 pitch, uintptr_t memory, i64 first, i64 last) {
    arena space = {memory, 0};
    tile rows = tile_in(&space, source);
    double *packed = take(&space, WIDE * PANEL);
    if (!memory) return space.used;
    sweeping job = {weights, out, squares, pitch, source->rows};
    set_frame(&rows, shift, scale, false);
    for (i64 start = first; start < last; start += TILE_ROWS) {
        move_to(&rows, start, NULL);
        for (i64 p = 0, stop = start + rows.count; p < rows.panels; p += WIDE) {
            i64 vectors = least(rows.panels - p, WIDE);
            for (i64 v = 0; v < vectors; v++) pack_panel(&rows, p + v, packed + v * PANEL);
            if (vectors == 1) sweep_line_of(packed, start, stop, p * LANES, effects, count, job, 1);
            else sweep_line_of(packed, start, stop, p * LANES, effects, count, job, WIDE);
        }
    }
    return true;
}

// Put each row whose group lies in [base, base + span) at that group's next free place.
EXPORT i64 group_rows(const int32_t *groups, i64 base, i64 span, i64 *places,
                      const int32_t *const *codes, const i64 *offsets, i64 others,
                      const double *weights, int32_t *levels, double *sorted_weights,
                      uintptr_t memory, i64 first, i64 last) {
    for (i64 r = first; memory && r < last; r++) {
        i64 group = groups[r] - base, later = groups[least(r + AHEAD, last - 1)] - base;
        if (later >= 0 && later < span) prefetch(levels + places[later] * others);
        if (group < 0 || group >= span) continue;
        i64 place = places[group]++;
        for (i64 j = 0; j < others; j++)
            levels[place * others + j] = (int32_t)(codes[j][r] + offsets[j]);
        if (weights) sorted_weights[place] = weights[r];
    }
    return true;
}

// One line of columns. With constant `others` and `vectors`, the loops over them unroll.
INLINE void sweep_line_of_groups(band rows, i64 first, i64 last, const double *table, double *means,
                                 double *sums, i64 pitch, i64 others, const int vectors) {
    const int32_t *final = rows.levels + most(rows.starts[last] - 1 - AHEAD, 0) * others;
    for (i64 g = first; g < last; g++) {
        i64 start = rows.starts[g], stop = rows.starts[g + 1];
        vector total[WIDE] = {0}, level[WIDE] = {0};
        double weight = 0;
        for (i64 r = start; table && r < stop; r++) {
            const int32_t *levels = rows.levels + r * others;
            double w = rows.weights ? rows.weights[r] : 1;
            if (levels < final) {
                prefetch(table + levels[AHEAD * others] * pitch);
                if (sums) prefetch(sums + levels[AHEAD * others] * pitch);
            }
            UNROLLED for (int v = 0; v < vectors; v++) {
                vector value = load(table + levels[0] * pitch + v * LANES);
                for (i64 j = 1; j < others; j++)
                    value += load(table + levels[j] * pitch + v * LANES);
                total[v] =
                    rows.weights ? multiply_add(value, splat(w), total[v]) : total[v] + value;
            }
            weight += w;
        }
        double share = weight > 0 ? 1 / weight : 0;
        UNROLLED for (int v = 0; v < vectors; v++) {
            level[v] = (means ? load(means + g * pitch + v * LANES) : level[v]) - total[v] * share;
            if (means) store(means + g * pitch + v * LANES, level[v]);
        }
        for (i64 r = start; sums && r < stop; r++) {
            const int32_t *levels = rows.levels + r * others;
            UNROLLED for (int v = 0; v < vectors; v++) {
                vector value = level[v];
                for (i64 j = 0; table && j < others; j++)
                    value += load(table + levels[j] * pitch + v * LANES);
                if (rows.weights) value *= rows.weights[r];
                for (i64 j = 0; j < others; j++) {
                    double *to = sums + levels[j] * pitch + v * LANES;
                    store(to, load(to) + value);
                }
            }
        }
    }
}

// With p a row's sum in `table`: means[g] −= the group's mean of p, and sums += w · (p + means[g]),
// in the first `width` columns. Any of the three may be null. Without `means`, that is the Schur
// complement times the table.
EXPORT i64 sweep_groups(const band *rows, const double *table, double *means, double *sums,
                        i64 pitch, i64 width, uintptr_t memory, i64 first, i64 last) {
    for (i64 at = 0; memory && at < width; at += WIDE * LANES) {
        const double *from = table ? table + at : NULL;
        double *level = means ? means + at : NULL, *to = sums ? sums + at : NULL;
        UNROLLED for (int vectors = 1; vectors <= WIDE; vectors++) {
            if (vectors != least(parts_of(width - at, LANES), WIDE)) continue;
            UNROLLED for (int others = 1; others <= 3; others++) if (others == rows->others)
                sweep_line_of_groups(*rows, first, last, from, level, to, pitch, others, vectors);
            if (rows->others > 3)
                sweep_line_of_groups(*rows, first, last, from, level, to, pitch, rows->others,
                                     vectors);
        }
    }
    return true;
}

// The Schur complement's diagonal. A level that fills a group adds exactly 0. `held` stays zeros.
EXPORT i64 add_group_diagonal(const band *rows, double *held, double *diagonal, uintptr_t memory,
                              i64 first, i64 last) {
    for (i64 g = first, others = rows->others; memory && g < last; g++) {
        double weight = 0;
        for (i64 r = rows->starts[g]; r < rows->starts[g + 1]; r++) {
            double w = rows->weights ? rows->weights[r] : 1;
            for (i64 j = 0; j < others; j++) held[rows->levels[r * others + j]] += w;
            weight += w;
        }
        double share = 1 / weight;
        for (i64 at = rows->starts[g] * others; at < rows->starts[g + 1] * others; at++) {
            i64 level = rows->levels[at];
            diagonal[level] += held[level] * ((weight - held[level]) * share), held[level] = 0;
        }
    }
    return true;
}

INLINE int32_t root_of(int32_t *parents, int32_t level) {
    while (parents[level] != level) level = parents[level] = parents[parents[level]];
    return level;
}

// Two neighbours in a group that differ in one effect only tie its two levels together. Those that
// differ in more are counted, and listed in `open` unless `seen` holds the hash of their like.
EXPORT i64 tie_levels(const band *rows, int32_t *parents, i64 *count, i64 *open, uint64_t *seen,
                      i64 slots, uintptr_t memory, i64 first, i64 last) {
    for (i64 g = first, others = rows->others; memory && g < last; g++)
        for (i64 r = rows->starts[g] + 1; r < rows->starts[g + 1]; r++) {
            i64 differing = 0;
            int32_t low = 0, high = 0;
            uint64_t hash = 1;
            for (i64 at = r * others; at < (r + 1) * others; at++) {
                int32_t a = root_of(parents, rows->levels[at - others]);
                int32_t b = root_of(parents, rows->levels[at]);
                if (a == b) continue;
                differing++, low = a < b ? a : b, high = a < b ? b : a;
                hash = (hash ^ ((uint64_t)a << 32 | (uint64_t)b)) * 0xBF58476D1CE4E5B9;
                hash = (hash ^ hash >> 31) * 0x94D049BB133111EB, hash ^= hash >> 29;
            }
            if (differing == 1) parents[high] = low;
            if (differing < 2) continue;
            if (!open) ++*count;
            else if (seen[hash & (uint64_t)(slots - 1)] != hash)
                seen[hash & (uint64_t)(slots - 1)] = hash, open[(*count)++] = r;
        }
    return true;
}

// Each level's row of `marks` is the XOR of its rows' levels, which names the last row left.
EXPORT i64 mark_rows(const int32_t *const *codes, const i64 *offsets, i64 count, int32_t *marks,
                     uintptr_t memory, i64 first, i64 last) {
    for (i64 r = first; memory && r < last; r++)
        for (i64 e = 0; e < count; e++)
            for (i64 j = 0; j < count; j++)
                marks[(codes[e][r] + offsets[e]) * count + j] ^=
                    (int32_t)(codes[j][r] + offsets[j]);
    return true;
}

// Take out each row that is alone in a level, until none is. `waiting` has room for every level.
EXPORT i64 drop_singletons(i64 *sizes, int32_t *marks, i64 count, int32_t *waiting, i64 alone,
                           uintptr_t memory, i64 first, i64 last) {
    (void)first, (void)last;
    while (memory && alone) {
        i64 level = waiting[--alone];
        if (sizes[level] != 1) continue;
        const int32_t *row = marks + level * count;
        for (i64 e = 0; e < count; e++) {
            if (--sizes[row[e]] == 1) waiting[alone++] = row[e];
            for (i64 j = 0; row[e] != level && j < count; j++) marks[row[e] * count + j] ^= row[j];
        }
    }
    return true;
}
