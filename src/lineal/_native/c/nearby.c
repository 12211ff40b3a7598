// Sums over the pairs of points that lie within a distance of each other.
#include "vectors.h"

// A run must keep the stack under a page: beyond it, Windows calls a probe that is not linked.
enum { RANGES = 5, RUN = 192 };

// For each point i from `start` on, sums[i] gains scores[j] for every near j > i among its cell's
// RANGES of points. `points` has three rows of `count`, and rows of scores are whole vectors.
EXPORT i64 add_nearby(const double *points, i64 count, double squared_reach, const i64 *cells,
                      const i64 *ranges, const double *scores, i64 pitch, i64 start, double *sums,
                      i64 *pairs, uintptr_t memory, i64 first, i64 last) {
    const double *x = points, *y = x + count, *z = y + count;
    for (i64 i = start + first; memory && i < start + last; i++)
        for (const i64 *range = ranges + cells[i] * 2 * RANGES, *end = range + 2 * RANGES;
             range < end; range += 2)
            for (i64 from = most(range[0], i + 1); from < range[1]; from += RUN) {
                double squares[RUN];
                i64 near[RUN], found = 0, length = least(RUN, range[1] - from);
                for (i64 j = 0; j < length; j++) {
                    double dx = x[from + j] - x[i], dy = y[from + j] - y[i],
                           dz = z[from + j] - z[i];
                    squares[j] = dx * dx + dy * dy + dz * dz;
                }
                // Without a branch, which would be guessed wrong half of the time.
                for (i64 j = 0; j < length; j++)
                    near[found] = (from + j) * pitch, found += squares[j] <= squared_reach;
                for (i64 column = 0; column < pitch; column += LANES) {
                    vector even = load(sums + i * pitch + column), odd = {0};
                    for (i64 at = 0; at + 1 < found; at += 2)
                        even += load(scores + near[at] + column),
                            odd += load(scores + near[at + 1] + column);
                    if (found % 2) even += load(scores + near[found - 1] + column);
                    store(sums + i * pitch + column, even + odd);
                }
                *pairs += found;
            }
    return true;
}
