// ZᵀWZ in float64. A block shifts its part of the rows into shared memory, a stage at a time, and
// multiplies them for one SIDE × SIDE tile of the lower triangle. Python also defines ONE_TILE,
// WEIGHTED, and CAPABILITY, the GPU's major version.
//
// A warp sums CHAIN rows in registers, adds that to its totals, and starts again from the rounding
// error of the addition (Kahan). So the error is that of CHAIN rows, however many there are.
enum {
    THREADS = 4 * SIDE,
    // Each warp has a square of the tile. Where there are more warps, they split the rows.
    SQUARE = SIDE < 32 ? SIDE : 32,
    SQUARES = SIDE / SQUARE,
    SPLITS = THREADS / 32 / (SQUARES * SQUARES),
    SIDES = ONE_TILE ? 1 : 2,
    STAGE = 32 / SIDES,
    LOADS = STAGE / 4,
    // Four rows of four columns then lie in different banks. The padding holds a row's weight.
    PITCH = SIDE + 4,
    DOWN = SQUARE / 16,
    ACROSS = SQUARE / 8,
    CHAIN = 128,
};

// Adds aᵀb over 4 rows to 16 × 8 sums. Lane 4g + t has row t of the columns g and g + 8 of a, and
// of the column g of b. Its sums are in the rows g and g + 8, and the columns 2t and 2t + 1.
INLINE void multiply_add(double a, double later_a, double b, double (&sums)[4]) {
#if CAPABILITY >= 9
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
        "{%0,%1,%2,%3};"
        : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
        : "d"(a), "d"(later_a), "d"(b));
#elif CAPABILITY == 8
    UNROLLED for (int half = 0; half < 2; half++) {
        asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
            : "+d"(sums[2 * half]), "+d"(sums[2 * half + 1])
            : "d"(half ? later_a : a), "d"(b));
    }
#else
    int lane = threadIdx.x % 32;
    UNROLLED for (int row = 0; row < 4; row++) UNROLLED for (int at = 0; at < 4; at++) {
        double left = __shfl_sync(~0u, at < 2 ? a : later_a, lane / 4 * 4 + row);
        sums[at] = fma(left, __shfl_sync(~0u, b, (lane % 4 * 2 + at % 2) * 4 + row), sums[at]);
    }
#endif
}

// `parts` gets the high and the low parts of a width × width matrix for each split of each part.
extern "C" __global__ void __launch_bounds__(THREADS)
    gram(columns source, const double *roots, i64 part_rows, double *parts) {
    extern __shared__ double memory[];
    double *totals = memory + threadIdx.x;
    auto stages = (double(*)[SIDES][STAGE][PITCH])(memory + DOWN * ACROSS * 4 * THREADS);
    int2 tile = ONE_TILE ? make_int2(0, 0) : in_triangle(blockIdx.x);
    i64 first = blockIdx.y * part_rows;
    int count = (int)min(part_rows, source.rows - first), width = (int)source.width;

    // Skewed, the squares of a triangle are spread over a multiprocessor's four schedulers.
    int warp = threadIdx.x / 32, lane = threadIdx.x % 32, split = warp / (SQUARES * SQUARES);
    int top = warp / SQUARES % SQUARES * SQUARE;
    int left = (warp - warp / SQUARES) % SQUARES * SQUARE;
    int first_i = tile.x * SIDE + top, first_j = tile.y * SIDE + left, needed = 0;
    UNROLLED for (int i = 0; i < DOWN; i++) UNROLLED for (int j = 0; j < ACROSS; j++) {
        int row = first_i + 16 * i, column = first_j + 8 * j;
        needed |= (row < width && column < min(width, row + 16)) << (i * ACROSS + j);
        UNROLLED for (int at = 0; at < 4; at++) totals[((i * ACROSS + j) * 4 + at) * THREADS] = 0;
    }

    // A thread loads every fourth row of one column on each side.
    int place = BY_COLUMNS ? threadIdx.x / 4 : threadIdx.x % SIDE;
    int phase = BY_COLUMNS ? threadIdx.x % 4 : threadIdx.x / SIDE;
    column sides[] = {{source, tile.x * SIDE + place}, {source, tile.y * SIDE + place}};
    double loaded[SIDES][LOADS], root = 0, sums[DOWN][ACROSS][4] = {};
    UNROLLED for (int side = 0; side < SIDES; side++) {
        sides[side].start += (first + phase) * sides[side].down;
        sides[side].down *= 4;
    }
    auto load = [&](int start) {
        UNROLLED for (int side = 0; side < SIDES; side++) UNROLLED for (int n = 0; n < LOADS; n++) {
            column &from = sides[side];
            if (start + phase + 4 * n < count) loaded[side][n] = from.read(from.start);
            from.start += from.down;
        }
        int row = start + threadIdx.x;
        if (WEIGHTED && threadIdx.x < STAGE) root = row < count ? roots[first + row] : 0;
    };
    auto flush = [&] {
        UNROLLED for (int at = 0; at < DOWN * ACROSS * 4; at++) {
            double &sum = sums[at / 4 / ACROSS][at / 4 % ACROSS][at % 4];
            pair total = two_sum(totals[at * THREADS], sum);
            totals[at * THREADS] = total.hi, sum = total.lo;
        }
    };

    load(0);
    for (int turn = 0, start = 0; start < count; turn++, start += STAGE) {
        auto stage = stages[turn % 2];
        UNROLLED for (int side = 0; side < SIDES; side++) UNROLLED for (int n = 0; n < LOADS; n++) {
            double z = fma(loaded[side][n], sides[side].scale, -sides[side].offset);
            stage[side][phase + 4 * n][place] = start + phase + 4 * n < count ? z : 0;
        }
        if (WEIGHTED && threadIdx.x < STAGE) stage[0][threadIdx.x][SIDE] = root * root;
        __syncthreads();
        load(start + STAGE);
        if (!needed) continue;
        UNROLLED for (int step = 0; step < LOADS / SPLITS; step++) {
            int row = (step * SPLITS + split) * 4 + lane % 4;
            double a[2 * DOWN];
            UNROLLED for (int i = 0; i < 2 * DOWN; i++) {
                a[i] = stage[0][row][top + 8 * i + lane / 4];
                if (WEIGHTED) a[i] *= stage[0][row][SIDE];
            }
            UNROLLED for (int j = 0; j < ACROSS; j++) {
                double b = stage[SIDES - 1][row][left + 8 * j + lane / 4];
                UNROLLED for (int i = 0; i < DOWN; i++) if (needed >> (i * ACROSS + j) & 1)
                    multiply_add(a[2 * i], a[2 * i + 1], b, sums[i][j]);
            }
        }
        // The warps of one scheduler take turns, so that its multiplier stays busy.
        if ((turn + warp + warp / 4) % (CHAIN * SPLITS / STAGE) == 0) flush();
    }

    flush();
    i64 size = source.width * source.width;
    double *part = parts + (blockIdx.y * SPLITS + split) * 2 * size;
    UNROLLED for (int at = 0; at < DOWN * ACROSS * 4; at++) {
        int i = first_i + at / 4 / ACROSS * 16 + at % 4 / 2 * 8 + lane / 4;
        int j = first_j + at / 4 % ACROSS * 8 + lane % 4 * 2 + at % 2;
        if (i >= width || j > i) continue;
        part[i * source.width + j] = totals[at * THREADS];
        part[size + i * source.width + j] = sums[at / 4 / ACROSS][at / 4 % ACROSS][at % 4];
    }
}
