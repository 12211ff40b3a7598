// Double-double arithmetic: a pair is the unevaluated sum hi + lo. Plural names work on vectors.
#pragma once
#include "vectors.h"

typedef struct {
    double hi, lo;
} pair;

typedef struct {
    vector hi, lo;
} pairs;

// a · b − c without rounding the product, for c near it. Without FMA, by Dekker's halves.
INLINE vector products_minus(vector a, vector b, vector c) {
#ifdef HAS_FMA
    return multiply_add(a, b, -c);
#else
    vector a_spread = a * 134217729.0, b_spread = b * 134217729.0, product = a * b;
    vector a1 = a_spread - (a_spread - a), a2 = a - a1, b1 = b_spread - (b_spread - b), b2 = b - b1;
    return (product - c) + ((((a1 * b1 - product) + a1 * b2) + a2 * b1) + a2 * b2);
#endif
}

INLINE double product_minus(double a, double b, double c) {
#ifdef HAS_FMA
    return __builtin_fma(a, b, -c);
#else
    return products_minus(splat(a), splat(b), splat(c))[0];
#endif
}

// a + b exactly (Knuth).
INLINE pairs two_sums(vector a, vector b) {
    vector total = a + b, part = total - a;
    return (pairs){total, (a - (total - part)) + (b - part)};
}

INLINE pair two_sum(double a, double b) {
    double total = a + b, part = total - a;
    return (pair){total, (a - (total - part)) + (b - part)};
}

INLINE pairs add_pairs(pairs a, pairs b) {
    pairs sum = two_sums(a.hi, b.hi);
    vector small = sum.lo + (a.lo + b.lo), total = sum.hi + small;
    return (pairs){total, small - (total - sum.hi)};
}

INLINE pair add_pair(pair a, pair b) {
    pair sum = two_sum(a.hi, b.hi);
    double small = sum.lo + (a.lo + b.lo), total = sum.hi + small;
    return (pair){total, small - (total - sum.hi)};
}

// The low part of a product may be a little over half a unit of the high one.
INLINE pairs multiply_pairs(pairs a, pairs b) {
    vector product = a.hi * b.hi, error = products_minus(a.hi, b.hi, product);
    return (pairs){product, multiply_add(a.lo, b.hi, multiply_add(a.hi, b.lo, error))};
}

INLINE pair scale_pair(pair a, double b) {
    double product = a.hi * b;
    return (pair){product, product_minus(a.hi, b, product) + a.lo * b};
}

INLINE pair multiply_pair(pair a, pair b) {
    pair product = scale_pair(a, b.hi);
    return (pair){product.hi, product.lo + a.hi * b.lo};
}

// Three planes hold a sum of any length without losing a bit that a pair could keep.
INLINE void add_to_planes(double *sums, i64 apart, pairs more) {
    pairs top = two_sums(load(sums), more.hi), middle = two_sums(load(sums + apart), top.lo);
    pairs low = two_sums(middle.hi, more.lo), total = two_sums(top.hi, low.hi);
    store(sums, total.hi), store(sums + apart, total.lo);
    store(sums + 2 * apart, load(sums + 2 * apart) + (middle.lo + low.lo));
}

// The sum of `count` neighbours in each of two or three arrays, which lie `apart`.
INLINE pair total_of(const double *values, i64 count, i64 planes, i64 apart) {
    pair total = {0, 0};
    for (i64 at = 0; at < count; at++) {
        pair own = two_sum(values[at], values[apart + at]);
        if (planes == 3) own = add_pair(own, (pair){values[2 * apart + at], 0});
        total = add_pair(total, own);
    }
    return total;
}
