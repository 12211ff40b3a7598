// Passes over rows with absorbed effects. A table has a row of `pitch` values for each level.
#include "tiles.h"

enum { AHEAD = 24 };

// A code below 0 in the first effect marks a row that takes no part. Table and sums may be null.
typedef struct {
    const int32_t *codes;
    const double *table;
    double *sums;
} effect;

// out[r] = Z[r] − each effect's row of its table, and each effect's sums gain w · out[r].
EXPORT i64 sweep_rows(const columns *source, const double *shift, const double *scale,
                      const effect *effects, i64 count, const double *weights, double *out,
                      i64 pitch, uintptr_t memory, i64 first, i64 last) {
    arena space = {memory, 0};
    tile rows = tile_in(&space, source);
    double *packed = take(&space, PANEL);
    if (!memory) return space.used;
    set_frame(&rows, shift, scale, false);
    for (i64 start = first; start < last; start += TILE_ROWS) {
        move_to(&rows, start, NULL);
        for (i64 p = 0, at = 0; p < rows.panels; p++, at += LANES) {
            pack_panel(&rows, p, packed);
            for (i64 r = start; r < start + rows.count; r++) {
                vector value = {0};
                if (!count || effects->codes[r] >= 0) {
                    i64 later = least(r + AHEAD, source->rows - 1);
                    value = load(packed + (r - start) * LANES);
                    for (const effect *e = effects; e < effects + count && e->table; e++) {
                        prefetch(e->table + most(e->codes[later], 0) * pitch + at);
                        value -= load(e->table + e->codes[r] * pitch + at);
                    }
                    vector weighted = weights ? value * weights[r] : value;
                    for (const effect *e = effects; e < effects + count && e->sums; e++) {
                        double *own = e->sums + e->codes[r] * pitch + at;
                        prefetch(e->sums + most(e->codes[later], 0) * pitch + at);
                        store(own, load(own) + weighted);
                    }
                }
                if (out) store(out + r * pitch + at, value);
            }
        }
    }
    return true;
}

// Rows sorted by their level of one effect, each with its levels of the `others`, numbered as one.
typedef struct {
    const i64 *starts;
    const int32_t *levels;
    const double *weights;
    i64 others;
} band;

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

INLINE vector row_of(const band *rows, i64 others, i64 r, const double *table, i64 pitch) {
    vector total = {0};
    for (i64 j = 0; j < others; j++) total += load(table + rows->levels[r * others + j] * pitch);
    return total;
}

INLINE void sweep_group(const band *rows, i64 others, i64 start, i64 stop, i64 end,
                        const double *table, double *own, double *sums, i64 pitch) {
    vector total = {0};
    double weight = 0;
    for (i64 r = start; table && r < stop; r++) {
        double w = rows->weights ? rows->weights[r] : 1;
        i64 later = rows->levels[least(r + AHEAD, end - 1) * others] * pitch;
        prefetch(table + later);
        if (sums) prefetch(sums + later);
        total += row_of(rows, others, r, table, pitch) * w, weight += w;
    }
    vector level = own ? load(own) : (vector){0};
    if (weight > 0) level -= total * (1 / weight);
    if (own) store(own, level);
    for (i64 r = start; sums && r < stop; r++) {
        vector value = table ? level + row_of(rows, others, r, table, pitch) : level;
        if (rows->weights) value *= rows->weights[r];
        for (i64 j = 0; j < others; j++) {
            double *to = sums + rows->levels[r * others + j] * pitch;
            store(to, load(to) + value);
        }
    }
}

// With p a row's sum in `table`: own[g] −= the group's mean of p, and sums += w · (p + own[g]).
// Any of the three may be null. Without `own`, that is the Schur complement times the table.
EXPORT i64 sweep_groups(const band *rows, const double *table, double *own, double *sums, i64 pitch,
                        uintptr_t memory, i64 first, i64 last) {
    for (i64 g = first; memory && g < last; g++)
        for (i64 at = 0; at < pitch; at += LANES) {
            const double *from = table ? table + at : NULL;
            double *level = own ? own + g * pitch + at : NULL, *to = sums ? sums + at : NULL;
            i64 start = rows->starts[g], stop = rows->starts[g + 1], end = rows->starts[last];
            if (rows->others == 1) sweep_group(rows, 1, start, stop, end, from, level, to, pitch);
            else if (rows->others == 2)
                sweep_group(rows, 2, start, stop, end, from, level, to, pitch);
            else sweep_group(rows, rows->others, start, stop, end, from, level, to, pitch);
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
