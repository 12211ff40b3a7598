// What every kernel shares: the calling convention, scratch space, and reading any type of number.
//
// A kernel's last arguments are `memory, first, last`. Without memory it only returns the bytes
// that it needs. With that many zeroed bytes it does items first to last, keeps what the next call
// needs among them, and returns 0 if the work cannot go on. Python has checked every argument.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif
#define INLINE static inline __attribute__((always_inline))

typedef int64_t i64;
enum { LINE = 64 };

INLINE i64 least(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 most(i64 a, i64 b) { return a > b ? a : b; }
INLINE i64 parts_of(i64 count, i64 size) { return (count + size - 1) / size; }
INLINE i64 round_up(i64 count, i64 size) { return parts_of(count, size) * size; }
INLINE void prefetch(const void *address) { __builtin_prefetch(address, 0, 2); }

typedef struct {
    uintptr_t start;
    i64 used;
} arena;

// Room for `count` values of eight bytes, from the start of a cache line.
INLINE void *take(arena *space, i64 count) {
    uintptr_t address = (space->start + (uintptr_t)space->used + LINE - 1) / LINE * LINE;
    space->used += 8 * count + LINE;
    return (void *)address;
}

// In the order of `KINDS` in library.py.
enum { FLOAT64, FLOAT32, INT64, INT32, INT8, UINT8 };

// Numbers of one kind, `stride` bytes apart.
typedef struct {
    const char *start;
    i64 stride, kind;
} strided;

// Numbers first to first + count as float64, or those that `chosen` lists there if it is given.
// The result is `out`, or their own place if they already lie so.
const double *read_numbers(strided from, const i64 *chosen, i64 first, i64 count, double *out);

// A CSR matrix, or none if `starts` is null.
typedef struct {
    const void *starts, *indices;
    const double *values;
    i64 is_int64;
} csr;

INLINE i64 csr_start(csr matrix, i64 row) {
    if (!matrix.starts) return 0;
    return matrix.is_int64 ? ((const i64 *)matrix.starts)[row]
                           : ((const int32_t *)matrix.starts)[row];
}

INLINE i64 csr_index(csr matrix, i64 at) {
    return matrix.is_int64 ? ((const i64 *)matrix.indices)[at]
                           : ((const int32_t *)matrix.indices)[at];
}
