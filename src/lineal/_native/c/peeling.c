// Exact elimination in sparse equations whose coefficients are ±1, modulo a prime.
#include "core.h"

enum { UNKNOWN = -2, FREE = -1 };
static const i64 PRIME = 2147483647;

// Settle the unknowns one by one: by an equation that lacks only that one, which is its pivot, or
// else as a free one, taken from an equation that lacks only two if there is any.
EXPORT i64 peel(const i64 *starts, const i64 *unknowns, i64 rows, const i64 *use_starts,
                const i64 *uses, const i64 *seeds, i64 count, i64 *pivots, i64 *order,
                uintptr_t memory, i64 first, i64 last) {
    (void)first, (void)last;
    arena space = {memory, 0};
    i64 *lacking = take(&space, rows), *near = take(&space, rows);
    if (!memory) return space.used;
    for (i64 row = 0; row < rows; row++) lacking[row] = starts[row + 1] - starts[row];
    for (i64 done = 0, settled = 0, nearly = 0, seed = 0; done < count; done++) {
        while (done == settled) {
            i64 chosen = nearly ? FREE : seeds[seed++], row = nearly ? near[--nearly] : 0;
            for (i64 at = starts[row]; chosen == FREE && at < starts[row + 1]; at++)
                if (pivots[unknowns[at]] == UNKNOWN) chosen = unknowns[at];
            if (chosen != FREE && pivots[chosen] == UNKNOWN)
                pivots[chosen] = FREE, order[settled++] = chosen;
        }
        for (i64 use = use_starts[order[done]]; use < use_starts[order[done] + 1]; use++) {
            i64 row = uses[use];
            if (--lacking[row] == 2) near[nearly++] = row;
            for (i64 at = starts[row]; lacking[row] == 1 && at < starts[row + 1]; at++)
                if (pivots[unknowns[at]] == UNKNOWN)
                    pivots[unknowns[at]] = row, order[settled++] = unknowns[at];
        }
    }
    return true;
}

// Forwards, fill in the values that follow from the free ones. Backwards, `values` is an equation,
// from which the pivots are taken until it holds only free unknowns.
EXPORT i64 follow_pivots(const i64 *starts, const i64 *unknowns, const i64 *signs,
                         const i64 *pivots, const i64 *order, i64 count, i64 is_backwards,
                         i64 *values, uintptr_t memory, i64 first, i64 last) {
    for (i64 step = first; memory && step < last; step++) {
        i64 own = order[is_backwards ? count - 1 - step : step], row = pivots[own];
        if (row == FREE) continue;
        i64 sign = 0, others = 0;
        for (i64 at = starts[row]; at < starts[row + 1]; at++)
            if (unknowns[at] == own) sign = signs[at];
            else others += signs[at] * values[unknowns[at]];
        i64 times = values[own] * sign;
        if (!is_backwards) values[own] = -sign * others % PRIME;
        for (i64 at = starts[row]; is_backwards && at < starts[row + 1]; at++)
            values[unknowns[at]] = (values[unknowns[at]] - times * signs[at]) % PRIME;
    }
    return true;
}
