// The products of refinement: Zᵀ·W·Z·v in double-double, from the columns themselves.
#include "pairs.h"
#include "tiles.h"

// Independent sums for each column, which the processor works on at once.
enum { SUMS = 32 };

// Values whose low parts lie `apart` from their high ones.
INLINE pairs load_pairs(const double *from, i64 apart) {
    return (pairs){load(from), load(from + apart)};
}

INLINE void store_pairs(double *to, i64 apart, pairs values) {
    store(to, values.hi), store(to + apart, values.lo);
}

INLINE void add_product(double *to, i64 apart, pairs a, pairs b) {
    store_pairs(to, apart, add_pairs(load_pairs(to, apart), multiply_pairs(a, b)));
}

// False if all are zero, as the residuals of a full set of dummies are.
static bool weigh(double *residual, const tile *rows, const double *weights, double weight) {
    bool any = false;
    for (i64 r = 0; r < rows->count; r++) {
        pair pull = scale_pair((pair){residual[r], residual[PITCH + r]},
                               weights ? weights[rows->first + r] : weight);
        residual[r] = pull.hi, residual[PITCH + r] = pull.lo;
        any |= pull.hi != 0;
    }
    return any;
}

// For each of `count` rows v of `slopes`: r = Z·v + the given residuals, which then hold r if they
// are not null; and the product Zᵀ·W·r. Null weights stand for `weight` on every row.
EXPORT i64 residual_products(const columns *source, const double *shift, const double *scale,
                             const double *slopes, i64 count, const double *weights, double weight,
                             double *given_hi, double *given_lo, double *hi, double *lo,
                             uintptr_t memory, i64 first, i64 last) {
    arena space = {memory, 0};
    i64 width = source->width, low = width * PITCH;
    tile rows = tile_in(&space, source);
    double *z = take(&space, 2 * low), *residual = take(&space, 2 * PITCH);
    double *sums = take(&space, count * width * 2 * SUMS);
    if (!memory) return space.used;

    set_frame(&rows, shift, scale, true);
    // The next tile is fetched evenly over the turns that this one is expected to take.
    i64 turns = rows.panels + width, busy = 0;
    for (i64 at = 0; at < count * width; at++) turns += slopes[at] != 0;
    for (i64 start = first; start < last; start += TILE_ROWS) {
        i64 planned = busy;
        busy = 0;
        move_to(&rows, start, NULL);
        look_ahead(&rows, start + TILE_ROWS, (turns + planned * width) * TILE_ROWS / LANES);
        pack_columns(&rows, z);
        fetcher ahead = rows.ahead;
        for (i64 j = 0; j < width; j++)
            for (i64 r = 0; r < rows.length; r += LANES) {
                double *value = z + j * PITCH + r;
                store_pairs(value, low,
                            two_sums(load(value), rows.offset[j] * load(rows.roots + r)));
                fetch(&ahead);
            }
        for (i64 v = 0; v < count; v++) {
            i64 given = v * source->rows + start;
            for (i64 r = 0; r < rows.length; r++) residual[r] = residual[PITCH + r] = 0;
            for (i64 r = 0; given_hi && r < rows.count; r++)
                residual[r] = given_hi[given + r], residual[PITCH + r] = given_lo[given + r];
            for (i64 j = 0; j < width; j++) {
                double slope = slopes[v * width + (j + 1 < width ? j + 1 : 0)];
                for (i64 r = 0; slope != 0 && r < rows.length; r += LANES) {
                    add_product(residual + r, PITCH, load_pairs(z + j * PITCH + r, low),
                                (pairs){splat(slope), splat(0)});
                    fetch(&ahead);
                }
            }
            for (i64 r = 0; given_hi && r < rows.count; r++)
                given_hi[given + r] = residual[r], given_lo[given + r] = residual[PITCH + r];
            if (!weigh(residual, &rows, weights, weight)) continue;
            busy++;
            for (i64 j = 0; j < width; j++)
                for (i64 r = 0; r < rows.length; r += LANES) {
                    add_product(sums + (v * width + j) * 2 * SUMS + r % SUMS, SUMS,
                                load_pairs(z + j * PITCH + r, low),
                                load_pairs(residual + r, PITCH));
                    if (busy <= planned) fetch(&ahead);
                }
        }
    }
    for (i64 at = 0; last == source->rows && at < count * width; at++) {
        pair total = total_of(sums + at * 2 * SUMS, SUMS, 2, SUMS);
        i64 place = at - at % width + (at + 1) % width;
        hi[place] = total.hi, lo[place] = total.lo;
    }
    return true;
}
