// Cross-products and matrix products in double-double.
//
// Over a run of rows, N = ‖a‖·‖b‖ bounds Σ|a·b|. A sum that starts at 2N never halves or doubles in
// one step, so each step s′ − s is exact (Sterbenz), and a·b − (s′ − s) is what it left out. That
// takes half the operations of a two-sum. With u = 2⁻⁵³ each remainder is below 3uN, so adding up
// those of a run of eight costs at most 200u²N: the error grows as the square of the run's length.
// The runs of a tile add 50u²N, and tiles are summed in three planes, which adds nothing.
#include "pairs.h"
#include "tiles.h"

// A precise panel holds the high parts, the low parts, and √2 times the norms of each run.
enum { LOW = PANEL, NORMS = 2 * PANEL, PRECISE_PANEL = NORMS + TILE_ROWS / RUN_ROWS * LANES };
enum { RUN = RUN_ROWS * LANES, HEIGHT = 4 };

static void measure_runs(double *panel, i64 length) {
    for (i64 run = 0; run < length / RUN_ROWS; run++) {
        const double *values = panel + run * RUN;
        // Dividing by the size keeps the squares from overflowing or vanishing.
        vector size = splat(0x1p-1000), squares = {0};
        for (int r = 0; r < RUN; r += LANES) size += magnitude(load(values + r));
        vector inverse = 1 / size;
        for (int r = 0; r < RUN; r += LANES) {
            vector scaled = load(values + r) * inverse;
            squares = multiply_add(scaled, scaled, squares);
        }
        store(panel + NORMS + run * LANES, square_root(squares * 2.001) * size);
    }
}

// sums[i, :] += Σᵣ left[r, i] · right[r, :], for HEIGHT columns of one panel.
static void add_outer(const double *left, const double *right, i64 length, double *sums, i64 pitch,
                      i64 apart, fetcher *ahead) {
    pairs total[HEIGHT] = {0};
    for (i64 run = 0; run < length / RUN_ROWS; run++) {
        vector bias[HEIGHT], sum[HEIGHT], rest[HEIGHT] = {0};
        UNROLLED for (int i = 0; i < HEIGHT; i++) sum[i] = bias[i] =
            left[NORMS + run * LANES + i] * load(right + NORMS + run * LANES);
        if (ahead) fetch(ahead);
        for (i64 r = run * RUN; r < (run + 1) * RUN; r += LANES) {
            pairs b = {load(right + r), load(right + LOW + r)};
            UNROLLED for (int i = 0; i < HEIGHT; i++) {
                pairs a = {splat(left[r + i]), splat(left[LOW + r + i])};
                vector next = multiply_add(a.hi, b.hi, sum[i]);
                vector missed = products_minus(a.hi, b.hi, next - sum[i]);
                rest[i] += multiply_add(a.lo, b.hi, multiply_add(a.hi, b.lo, missed));
                sum[i] = next;
            }
        }
        UNROLLED for (int i = 0; i < HEIGHT; i++) total[i] =
            add_pairs(total[i], (pairs){sum[i] - bias[i], rest[i]});
    }
    UNROLLED for (int i = 0; i < HEIGHT; i++) add_to_planes(sums + i * pitch, apart, total[i]);
}

// The square roots of weight · unit², with their low parts TILE_ROWS further on.
static void take_roots(const tile *rows, const double *weights, double unit, double *roots) {
    for (i64 r = 0; r < rows->length; r += LANES) {
        i64 count = most(least(rows->count - r, LANES), 0);
        vector weight =
            load_some(weights + rows->first + least(r, rows->count), true, count) * unit * unit;
        vector root = square_root(weight);
        store(roots + r, root);
        store(roots + TILE_ROWS + r, -products_minus(root, root, weight) / (2 * root + 0x1p-1000));
    }
}

static void pack_exactly(const tile *rows, i64 p, const double *roots, double *panel) {
    pack_panel(rows, p, panel);
    vector offset = load(rows->offset + p * LANES);
    for (i64 r = 0; r < rows->length; r++) {
        pairs value = two_sums(load(panel + r * LANES), offset * rows->roots[r]);
        if (roots)
            value = multiply_pairs(value, (pairs){splat(roots[r]), splat(roots[TILE_ROWS + r])});
        store(panel + r * LANES, value.hi), store(panel + LOW + r * LANES, value.lo);
    }
    measure_runs(panel, rows->length);
}

EXPORT i64 precise_gram(const columns *source, const double *weights, double unit,
                        const double *shift, const double *scale, double *hi, double *lo,
                        uintptr_t memory, i64 first, i64 last) {
    arena space = {memory, 0};
    tile rows = tile_in(&space, source);
    double *packed = take(&space, rows.panels * PRECISE_PANEL),
           *roots = take(&space, 2 * TILE_ROWS);
    triangle sums = triangle_in(&space, source->width, LANES, 1);
    if (!memory) return space.used;

    set_frame(&rows, shift, scale, true);
    i64 blocks = rows.panels * (rows.panels + 1) / 2 * (LANES / HEIGHT);
    for (i64 start = first; start < last; start += TILE_ROWS) {
        move_to(&rows, start, NULL);
        if (weights) take_roots(&rows, weights, unit, roots);
        for (i64 p = 0; p < rows.panels; p++)
            pack_exactly(&rows, p, weights ? roots : NULL, packed + p * PRECISE_PANEL);
        look_ahead(&rows, start + TILE_ROWS, blocks * TILE_ROWS / RUN_ROWS);
        for (i64 left = 0; left < rows.panels; left++) {
            i64 pitch = row_pitch(sums, left), height = least(source->width - left * LANES, LANES);
            for (i64 right = 0; right <= left; right++)
                for (i64 i = 0; i < height; i += HEIGHT)
                    add_outer(packed + left * PRECISE_PANEL + i, packed + right * PRECISE_PANEL,
                              rows.length, band_start(sums, left) + i * pitch + right * LANES,
                              pitch, sums.size, &rows.ahead);
        }
    }
    return last < source->rows || unfold(sums, 3, 0, rows.panels, source->width, hi, lo);
}

// Entry (r, j) of the high parts, then of the low ones, is at start + r · down + j · across bytes.
typedef struct {
    i64 rows, width;
    struct {
        char *start;
        i64 down, across;
    } parts[2];
} matrix;

INLINE double *entry(const matrix *of, int part, i64 r, i64 j) {
    return (double *)(of->parts[part].start + r * of->parts[part].down +
                      j * of->parts[part].across);
}

static void pack_matrix(matrix from, i64 first_row, i64 count, i64 first_column, double *panel) {
    i64 length = round_up(count, RUN_ROWS), width = least(from.width - first_column, LANES);
    for (int part = 0; part < 2; part++)
        for (i64 r = 0; r < length; r++) {
            double *row = panel + part * LOW + r * LANES;
            store(row, splat(0));
            UNROLLED for (int j = 0; j < LANES; j++) if (r < count && j < width) row[j] =
                *entry(&from, part, first_row + r, first_column + j);
        }
    measure_runs(panel, length);
}

// out = aᵀb. The items are the rows of a and b.
EXPORT i64 precise_product(const matrix *a, const matrix *b, const matrix *out, uintptr_t memory,
                           i64 first, i64 last) {
    arena space = {memory, 0};
    i64 panels = parts_of(b->width, LANES), pitch = panels * LANES,
        size = round_up(a->width, HEIGHT) * pitch;
    double *left = take(&space, PRECISE_PANEL), *right = take(&space, panels * PRECISE_PANEL);
    double *sums = take(&space, 3 * size);
    if (!memory) return space.used;

    for (i64 start = first; start < last; start += TILE_ROWS) {
        i64 count = least(TILE_ROWS, last - start), length = round_up(count, RUN_ROWS);
        for (i64 p = 0; p < panels; p++)
            pack_matrix(*b, start, count, p * LANES, right + p * PRECISE_PANEL);
        for (i64 top = 0; top < a->width; top += LANES) {
            pack_matrix(*a, start, count, top, left);
            for (i64 p = 0; p < panels; p++)
                for (i64 i = 0; i < least(a->width - top, LANES); i += HEIGHT)
                    add_outer(left + i, right + p * PRECISE_PANEL, length,
                              sums + (top + i) * pitch + p * LANES, pitch, size, NULL);
        }
    }
    for (i64 i = 0; last == a->rows && i < a->width; i++)
        for (i64 j = 0; j < b->width; j++) {
            const double *planes = sums + i * pitch + j;
            pair total = two_sum(planes[0], planes[size] + planes[2 * size]);
            *entry(out, 0, i, j) = total.hi, *entry(out, 1, i, j) = total.lo;
        }
    return true;
}
