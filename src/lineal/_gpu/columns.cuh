// What the kernels share. Python defines MATRIX and REST, the types of the values, and BY_COLUMNS.
// They are compiled without contraction, since compensated sums need each rounding as written.
typedef long long i64;
#define INLINE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")

// A column of ones, a matrix, and the rest. Strides are in bytes.
struct columns {
    i64 rows, width, in_matrix;
    struct {
        const char *start;
        i64 down, across;
    } matrix, rest;
    // Each column's scale, and then each one's shift times its scale.
    const double *frame;
};

// A double-double.
struct pair {
    double hi, lo;
};

INLINE pair two_sum(double a, double b) {
    double total = a + b, part = total - a;
    return {total, (a - (total - part)) + (b - part)};
}

// The low part is not renormalised.
INLINE pair operator*(pair a, pair b) {
    double hi = a.hi * b.hi;
    return {hi, fma(a.lo, b.hi, fma(a.hi, b.lo, fma(a.hi, b.hi, -hi)))};
}

template <typename T> INLINE double widened(T value) { return value; }

// CuPy compiles a plain conversion to flush subnormal numbers to zero.
INLINE double widened(float value) {
    double wide;
    asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
    return wide;
}

// The ones, and any column beyond the last, read the first of the rest with a scale of 0.
struct column {
    const char *start;
    i64 down;
    double scale, offset;
    bool is_rest;

    INLINE column(const columns &source, i64 j) {
        bool exists = j < source.width;
        is_rest = j == 0 || j > source.in_matrix;
        i64 in_rest = j && exists ? j - 1 - source.in_matrix : 0;
        start = is_rest ? source.rest.start + in_rest * source.rest.across
                        : source.matrix.start + (j - 1) * source.matrix.across;
        down = is_rest ? source.rest.down : source.matrix.down;
        scale = exists ? source.frame[j] : 0, offset = exists ? source.frame[source.width + j] : 0;
    }

    INLINE double read(const char *at) const {
        return is_rest ? widened(__ldg((const REST *)at)) : widened(__ldg((const MATRIX *)at));
    }

    // Scales are powers of two, so nothing is rounded.
    INLINE pair exact(i64 row) const { return two_sum(read(start + row * down) * scale, -offset); }
};

// The row and the column of a place in a lower triangle that is counted row by row.
INLINE int2 in_triangle(int place) {
    int row = (int)((sqrt(8.0 * place + 1) - 1) / 2);
    return make_int2(row, place - row * (row + 1) / 2);
}
