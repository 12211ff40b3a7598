// Passes over rows that have categories, whose dummies are never made.
#include "pairs.h"
#include "tiles.h"

INLINE void add_panel(const double *packed, vector offset, const int32_t *codes, const double *hi,
                      const double *lo, i64 count, i64 left, double *sums, i64 pitch, i64 apart,
                      int planes) {
    for (i64 r = 0; r < count; r++) {
        double *own = sums + codes[r] * pitch;
        vector value = load(packed + r * LANES);
        if (planes == 1) {
            const double *later = sums + codes[least(r + TILE_ROWS, left - 1)] * pitch;
            prefetch(later), prefetch(later + LANES - 1);
            store(own, load(own) + value);
        } else if (planes == 2) {
            pairs total = two_sums(load(own), value);
            store(own, total.hi), store(own + apart, load(own + apart) + total.lo);
        } else {
            pairs exact = two_sums(value, offset);
            if (hi) exact = multiply_pairs(exact, (pairs){splat(hi[r]), splat(lo[r])});
            add_to_planes(own, apart, exact);
        }
    }
}

// sums[codes[r]] += factor[r] · Z[r], with the ones last. The factor is hi + lo, or 1 if they are
// null. With one plane the sums are plain, with two compensated, and with three in double-double.
// Planes lie `apart`, and a row may be read and written back up to a vector beyond its width.
EXPORT i64 sum_by_code(const columns *source, const double *shift, const double *scale,
                       const int32_t *codes, const double *hi, const double *lo, i64 planes,
                       i64 apart, double *sums, i64 pitch, uintptr_t memory, i64 first, i64 last) {
    arena space = {memory, 0};
    tile rows = tile_in(&space, source);
    double *packed = take(&space, PANEL);
    if (!memory) return space.used;

    set_frame(&rows, shift, scale, planes == 3);
    for (i64 start = first; start < last; start += TILE_ROWS) {
        move_to(&rows, start, planes == 3 ? NULL : hi);
        for (i64 p = 0; p < rows.panels; p++) {
            pack_panel(&rows, p, packed);
            UNROLLED for (int own = 1; own <= 3; own++) if (own == planes)
                add_panel(packed, load(rows.offset + p * LANES), codes + start,
                          hi ? hi + start : hi, lo ? lo + start : lo, rows.count,
                          source->rows - start, sums + p * LANES, pitch, apart, own);
        }
    }
    return true;
}

// A term with categories. A row adds values[r], or 1, times the row of `right` that its code picks.
typedef struct {
    const int32_t *codes;
    const double *values, *right;
} term;

INLINE void add_row(vector *a, vector *b, double times, const double *row) {
    *a = multiply_add(splat(times), load(row), *a),
    *b = multiply_add(splat(times), load(row + LANES), *b);
}

// out[r] = ‖Z[r]·right + the terms' rows‖², or with a `pitch` of 1 that one number itself. Any
// other pitch is whole pairs of vectors. The ones come last in `right`.
EXPORT i64 measure_positions(const columns *source, const double *shift, const double *scale,
                             const double *right, const term *terms, i64 count, i64 pitch,
                             double *out, uintptr_t memory, i64 first, i64 last) {
    arena space = {memory, 0};
    tile rows = tile_in(&space, source);
    double *z = take(&space, source->width * PITCH);
    if (!memory) return space.used;

    set_frame(&rows, shift, scale, false);
    for (i64 start = first; start < last; start += TILE_ROWS) {
        move_to(&rows, start, NULL);
        look_ahead(&rows, start + TILE_ROWS, rows.panels * TILE_ROWS / LANES);
        pack_columns(&rows, z);
        double *restrict own = out + start;
        for (i64 j = 0; pitch == 1 && j < source->width; j++)
            for (i64 r = 0; r < rows.count; r++)
                own[r] = fused(z[j * PITCH + r], right[j], j ? own[r] : 0);
        for (const term *t = terms; pitch == 1 && t < terms + count; t++)
            FOURFOLD for (i64 r = 0; r < rows.count; r++) own[r] +=
                t->right[t->codes[start + r]] * (t->values ? t->values[start + r] : 1);
        for (i64 r = 0; pitch > 1 && r < rows.count; r++) {
            vector squares = {0};
            for (i64 k = 0; k < pitch; k += 2 * LANES) {
                vector a = {0}, b = {0};
                for (i64 j = 0; j < source->width; j++)
                    add_row(&a, &b, z[j * PITCH + r], right + j * pitch + k);
                for (const term *t = terms; t < terms + count; t++)
                    add_row(&a, &b, t->values ? t->values[start + r] : 1,
                            t->right + t->codes[start + r] * pitch + k);
                squares = multiply_add(a, a, multiply_add(b, b, squares));
            }
            double total = 0;
#pragma omp simd reduction(+ : total)
            for (int lane = 0; lane < LANES; lane++) total += squares[lane];
            own[r] = total;
        }
    }
    return true;
}

// out[r] = values[chosen[r]], for values of four or eight bytes.
EXPORT i64 gather(const void *values, i64 size, const i64 *chosen, void *out, uintptr_t memory,
                  i64 first, i64 last) {
    if (memory && size == 8)
        FOURFOLD for (i64 r = first; r < last; r++)((i64 *)out)[r] =
            ((const i64 *)values)[chosen[r]];
    if (memory && size == 4)
        FOURFOLD for (i64 r = first; r < last; r++)((int32_t *)out)[r] =
            ((const int32_t *)values)[chosen[r]];
    return true;
}

// Four rows of counts, `apart`, so that a run of one code does not wait on itself.
EXPORT i64 count_codes(const int32_t *codes, i64 *counts, i64 apart, uintptr_t memory, i64 first,
                       i64 last) {
    if (memory) FOURFOLD for (i64 r = first; r < last; r++) counts[(r & 3) * apart + codes[r]]++;
    return true;
}

// table[codes[r], columns_of[others[r]]] += values[r]
EXPORT i64 add_by_codes(double *table, i64 pitch, const int32_t *codes, const i64 *columns_of,
                        const int32_t *others, const double *values, uintptr_t memory, i64 first,
                        i64 last) {
    if (memory)
        FOURFOLD for (i64 r = first; r < last; r++)
            table[codes[r] * pitch + columns_of[others[r]]] += values[r];
    return true;
}
