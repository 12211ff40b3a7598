// Elimination in double-double with the rank rule of _summary/cholesky.py, a record to a lane.
#include "stacks.h"

static const double RANK_TOLERANCE = 1e-13, TRUSTED_PIVOT = 100, BLIND_TOLERANCE = 1e-11;

INLINE vector where(mask is, vector yes) { return (vector)(is & (mask)yes); }
INLINE vector larger(vector a, vector b) { return where(a > b, a) + where(~(a > b), b); }
INLINE pairs negated(pairs a) { return (pairs){-a.hi, -a.lo}; }

INLINE pairs reciprocal(pairs a) {
    vector first = 1 / a.hi;
    vector missed = products_minus(a.hi, first, splat(1)) + a.lo * first;
    return (pairs){first, -missed * first};
}

void solve_records(const equations *e, const double *const *records, i64 first, double *room) {
    i64 m = e->m, k = m - 1, count = e->count;
    // The lower triangles of the sums, and of V, whose row i regresses column i on those before it.
    pairs *sums = (pairs *)room, *v = sums + m * m;
    vector *norms = (vector *)(v + m * m), *variation = norms + m, *penalty = variation + m;
    vector *variances = penalty + m, *blind = variances + m;
    for (i64 i = 0; i < m; i++) {
        for (i64 j = 0; j <= i; j++) {
            pairs own;
            UNROLLED for (int lane = 0; lane < LANES; lane++) {
                const double *place = records[lane] + e->places[i * m + j];
                own.hi[lane] = place[0], own.lo[lane] = place[e->half];
            }
            sums[i * m + j] = own, v[i * m + j] = (pairs){splat(i == j), {0}};
        }
        norms[i] = square_root(sums[i * m + i].hi), variances[i] = blind[i] = (vector){0};
    }
    vector weight = sums[0].hi, total = sums[k * m + k].hi, is_sound = {0};
    // Each row's addition may be off by a few units of the last place, in either direction.
    vector rounding = 0x1p-104 * (4 + square_root(load(e->rows + first)));
    pairs per_weight = reciprocal(sums[0]);
    for (i64 i = 0; i < m; i++) {
        pairs mean = multiply_pairs(sums[i * m], per_weight);
        pairs about = add_pairs(sums[i * m + i], negated(multiply_pairs(mean, sums[i * m])));
        variation[i] = where(about.hi > 4 * rounding * sums[i * m + i].hi, about.hi);
        penalty[i] = e->by_weight[i] * weight + e->by_variation[i] * variation[i];
        // Squares that overflow or vanish leave no answer.
        is_sound +=
            0 * sums[i * m + i].hi +
            where((sums[i * m + i].hi < 1e-280) & (sums[i * m].hi != 0), splat(__builtin_nan("")));
        sums[i * m + i] = add_pairs(sums[i * m + i], (pairs){penalty[i], {0}});
    }
    double *out = e->out + first, *sizes = out + 3 * k * count, *root = sizes + 7 * count;
    vector rank = {0}, doubt = {0};
    for (i64 p = 0; p < k; p++) {
        vector parts = {0}, squares = {0}, pivot = sums[p * m + p].hi;
        for (i64 j = 0; j <= p; j++) {
            vector part = magnitude(v[p * m + j].hi) * norms[j];
            parts += part, squares += part * part;
        }
        mask has = (mask){0} - (p || e->intercept);
        for (int lane = 0; e->allowed && lane < LANES; lane++)
            has[lane] &= -(i64)e->allowed[(first + lane) * m + p];
        mask kept = has & (pivot > RANK_TOLERANCE * RANK_TOLERANCE * parts * parts) &
                    (pivot > TRUSTED_PIVOT * rounding * squares);
        pairs inverse = reciprocal(sums[p * m + p]);
        inverse = (pairs){where(kept, inverse.hi), where(kept, inverse.lo)};
        rank += where(kept, splat(1));
        if (!is_zero(where(has & ~kept, splat(1)))) {
            vector unit = BLIND_TOLERANCE * parts / norms[0] + 1e-150;
            vector share = where(has & ~kept, (1 + 0.37 * (double)p) / unit);
            for (i64 j = 0; j <= p; j++) blind[j] += share * v[p * m + j].hi;
        }
        for (i64 j = 0; j <= p; j++) variances[j] += v[p * m + j].hi * v[p * m + j].hi * inverse.hi;
        for (i64 j = 0; e->wants_root && j <= p; j++)
            store(root + (p * k + j) * count, v[p * m + j].hi * square_root(inverse.hi));
        for (i64 i = p + 1; i < m; i++) {
            pairs times = negated(multiply_pairs(sums[i * m + p], inverse));
            for (i64 j = p + 1; j <= i; j++)
                sums[i * m + j] =
                    add_pairs(sums[i * m + j], multiply_pairs(times, sums[j * m + p]));
            for (i64 j = 0; j < p; j++)
                v[i * m + j] = add_pairs(v[i * m + j], multiply_pairs(times, v[p * m + j]));
            v[i * m + p] = two_sums(times.hi, times.lo);
        }
    }
    // As in `accuracy_of`, with ‖A⁻¹ⱼ ∘ error‖² bounded by A⁻¹ⱼⱼ · Σ A⁻¹ₗₗ·errorₗ².
    vector drift = norms[k] * norms[k], effect = {0}, reach = {0}, penalised = {0};
    vector parts = norms[k];
    for (i64 j = 0; j < k; j++) {
        vector estimate = 0 - v[k * m + j].hi,
               own = e->intercept ? variation[j] : norms[j] * norms[j];
        drift += estimate * estimate * norms[j] * norms[j],
            doubt += variances[j] * norms[j] * norms[j];
        effect = larger(effect, estimate * estimate * own),
        reach = larger(reach, variances[j] * own);
        penalised += penalty[j] * estimate * estimate, parts += magnitude(estimate) * norms[j];
        if (e->wants_root) store(root + (k * k + j) * count, variances[j] * own);
        store(out + j * count, estimate + is_sound), store(out + (k + j) * count, variances[j]);
        if (!is_zero(blind[j])) store(out + (2 * k + j) * count, blind[j]);
    }
    vector residual = sums[k * m + k].hi - penalised;
    store(sizes, where(residual > rounding * drift, residual) + is_sound);
    store(sizes + count, e->intercept ? variation[k] : total), store(sizes + 2 * count, rank);
    store(sizes + 3 * count, rounding * square_root(reach * doubt * drift / effect));
    store(sizes + 4 * count, weight), store(sizes + 5 * count, reach);
    store(sizes + 6 * count, RANK_TOLERANCE * RANK_TOLERANCE * parts * parts);
}
