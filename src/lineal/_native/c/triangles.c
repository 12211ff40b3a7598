// Cholesky's factorisation and substitution in float64. Sizes are whole numbers of vectors.
#include "vectors.h"

// An upper triangle whose entry (r, i) is at start[r · down + i · across].
typedef struct {
    const double *start;
    i64 down, across;
} upper;

// Take the earlier rows out of the LANES rows from `top`, and then, if it `solves`, each other.
INLINE void reduce(upper t, double *b, i64 pitch, i64 top, int panels, bool solves) {
    vector held[LANES][3];
    const double *shares = t.start + top * t.across;
    UNROLLED for (int i = 0; i < LANES; i++) UNROLLED for (int p = 0; p < panels; p++) held[i][p] =
        load(b + (top + i) * pitch + p * LANES);
    for (i64 r = 0; r < top; r++, shares += t.down)
        UNROLLED for (int i = 0; i < LANES; i++) UNROLLED for (int p = 0; p < panels;
                                                               p++) held[i][p] =
            multiply_add(splat(shares[i * t.across]), -load(b + r * pitch + p * LANES), held[i][p]);
    UNROLLED for (int i = 0; i < LANES; i++) UNROLLED for (int p = 0; p < panels; p++) {
        if (solves) {
            UNROLLED for (int r = 0; r < i; r++) held[i][p] =
                multiply_add(splat(-shares[r * t.down + i * t.across]), held[r][p], held[i][p]);
            held[i][p] *= 1 / shares[i * (t.down + t.across)];
        }
        store(b + (top + i) * pitch + p * LANES, held[i][p]);
    }
}

static void solve_rows(upper t, double *b, i64 pitch, i64 top, i64 width) {
    if (width > 2 * LANES) reduce(t, b, pitch, top, 3, true);
    else if (width > LANES) reduce(t, b, pitch, top, 2, true);
    else reduce(t, b, pitch, top, 1, true);
}

// B becomes T⁻ᵀB. With negative steps from the far corner, that is T⁻¹B. The items are B's columns.
EXPORT i64 substitute(const upper *t, i64 size, double *b, i64 pitch, uintptr_t memory, i64 first,
                      i64 last) {
    for (i64 j = first; memory && j < last; j += 3 * LANES)
        for (i64 top = 0; top < size; top += LANES) solve_rows(*t, b + j, pitch, top, last - j);
    return true;
}

// A's upper triangle becomes R, where A = RᵀR. The items are the rows, and it stops at a pivot that
// is not positive.
EXPORT i64 factor(double *a, i64 size, i64 pitch, uintptr_t memory, i64 first, i64 last) {
    upper t = {a, pitch, 1};
    for (i64 top = first; memory && top < last; top += LANES) {
        reduce(t, a + top, pitch, top, 1, false);
        for (i64 i = 0; i < LANES; i++) {
            double *row = a + (top + i) * pitch + top;
            if (!(row[i] > 0)) return false;
            vector finished = load(row) / __builtin_sqrt(row[i]);
            store(row, finished);
            for (i64 r = 1; i + r < LANES; r++)
                store(row + r * pitch, load(row + r * pitch) - row[i + r] * finished);
        }
        for (i64 j = top + LANES; j < size; j += 3 * LANES)
            solve_rows(t, a + j, pitch, top, size - j);
    }
    return true;
}
