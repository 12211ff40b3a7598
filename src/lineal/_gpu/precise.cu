// Products in double-double. Each kernel's parts are added up by `add_parts`, in a fixed order.
enum { EDGE = 16, STAGE = 64, RUN = 16 };

// A sum in three planes, to which the number of terms adds no error that a pair could show.
struct total {
    double hi = 0, middle = 0, lo = 0;

    INLINE void add(pair more) {
        pair top = two_sum(hi, more.hi), carry = two_sum(top.lo, more.lo);
        pair next = two_sum(middle, carry.hi);
        hi = top.hi, middle = next.hi, lo += next.lo + carry.lo;
    }

    INLINE pair normalised() {
        pair below = two_sum(middle, lo), top = two_sum(hi, below.hi);
        pair rest = two_sum(top.lo, below.lo);
        hi = top.hi, middle = rest.hi, lo = rest.lo;
        return {hi, middle};
    }
};

// The lower triangle of Zᵀ·W·unit²·Z, an entry to a thread. Null weights are ones. With u = 2⁻⁵³,
// the low parts of a RUN of rows are summed to within 250u² of the products' sizes.
extern "C" __global__ void precise_gram(columns source, const double *weights, double unit,
                                        i64 part_rows, double *parts) {
    __shared__ pair z[2][STAGE][EDGE + 1];
    int2 tile = in_triangle(blockIdx.x);
    int across = threadIdx.x % EDGE, down = threadIdx.x / EDGE;
    int place = BY_COLUMNS ? down : across, phase = BY_COLUMNS ? across : down;
    column left(source, tile.x * EDGE + place), right(source, tile.y * EDGE + place);
    i64 first = blockIdx.y * part_rows, end = min(first + part_rows, source.rows);
    total sum;
    for (i64 start = first; start < end; start += STAGE) {
        __syncthreads();
        UNROLLED for (int n = 0; n < STAGE / EDGE; n++) {
            int r = phase + n * EDGE;
            i64 row = min(start + r, end - 1);
            double weight = start + r >= end ? 0 : weights ? weights[row] * unit * unit : 1;
            z[0][r][place] = left.exact(row) * pair{weight, 0}, z[1][r][place] = right.exact(row);
        }
        __syncthreads();
        for (int r = 0; r < STAGE; r += RUN) {
            pair run = {0, 0};
            UNROLLED for (int n = 0; n < RUN; n++) {
                pair product = z[0][r + n][down] * z[1][r + n][across];
                pair next = two_sum(run.hi, product.hi);
                run = {next.hi, run.lo + (next.lo + product.lo)};
            }
            sum.add(run);
        }
    }
    i64 i = tile.x * EDGE + down, j = tile.y * EDGE + across, size = source.width * source.width;
    if (i >= source.width || j > i) return;
    pair result = sum.normalised();
    double *entry = parts + blockIdx.y * 2 * size + i * source.width + j;
    entry[0] = result.hi, entry[size] = result.lo;
}

// Z times the slopes, whose low parts follow their high ones. 2^`bits` lanes share a row.
// `lo` may be null.
extern "C" __global__ void row_products(columns source, const double *slopes, int bits, double *hi,
                                        double *lo) {
    i64 thread = (i64)blockIdx.x * blockDim.x + threadIdx.x, row = thread >> bits;
    int lanes = 1 << bits, lane = threadIdx.x & (lanes - 1);
    total sum;
    for (int j = lane; j < source.width && row < source.rows; j += lanes)
        sum.add(column(source, j).exact(row) * pair{slopes[j], slopes[source.width + j]});
    for (int gap = lanes / 2; gap; gap /= 2) {
        pair mine = sum.normalised();
        sum.add({__shfl_down_sync(~0u, mine.hi, gap), __shfl_down_sync(~0u, mine.lo, gap)});
    }
    if (lane || row >= source.rows) return;
    pair result = sum.normalised();
    hi[row] = result.hi;
    if (lo) lo[row] = result.lo;
}

// Zᵀ·W·r, in `count` parts of every `count`th row. `lo` and the weights may be null.
extern "C" __global__ void column_products(columns source, const double *hi, const double *lo,
                                           const double *weights, i64 count, double *parts) {
    i64 thread = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    if (thread >= count * source.width) return;
    i64 j = BY_COLUMNS ? thread / count : thread % source.width;
    i64 part = BY_COLUMNS ? thread % count : thread / source.width;
    column values(source, j);
    total sum;
#pragma unroll 4
    for (i64 row = part; row < source.rows; row += count) {
        pair residual = {hi[row], lo ? lo[row] : 0};
        sum.add(values.exact(row) * (weights ? residual * pair{weights[row], 0} : residual));
    }
    pair result = sum.normalised();
    parts[2 * part * source.width + j] = result.hi;
    parts[(2 * part + 1) * source.width + j] = result.lo;
}

// Adds the parts to the three planes of `sums`. If `side` is not 0, they are lower triangles.
extern "C" __global__ void __launch_bounds__(1024)
    add_parts(const double *parts, i64 count, i64 size, i64 side, double *sums) {
    __shared__ pair shares[32][32];
    i64 at = (i64)blockIdx.x * 32 + threadIdx.x, mirror = side ? at % side * side + at / side : at;
    bool is_needed = at < size && mirror <= at;
    total sum;
#pragma unroll 4
    for (i64 part = threadIdx.y; is_needed && part < count; part += blockDim.y)
        sum.add({parts[2 * part * size + at], parts[(2 * part + 1) * size + at]});
    shares[threadIdx.y][threadIdx.x] = sum.normalised();
    __syncthreads();
    if (threadIdx.y || !is_needed) return;
    for (int share = 1; share < blockDim.y; share++) sum.add(shares[share][threadIdx.x]);
    sum.add({sums[at], sums[size + at]}), sum.add({sums[2 * size + at], 0}), sum.normalised();
    sums[at] = sums[mirror] = sum.hi;
    sums[size + at] = sums[size + mirror] = sum.middle;
    sums[2 * size + at] = sum.lo;
}
