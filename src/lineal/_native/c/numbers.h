// Reading a decimal number, rounded correctly. A line feed somewhere after it stops every scan.
#pragma once
#include "pairs.h"

enum { MAX_POWER = 250, MAX_DIGITS = 19 };
typedef const uint8_t *place;
typedef uint64_t unaligned_word __attribute__((aligned(1), may_alias));

INLINE bool is_digit(uint8_t byte) { return (uint8_t)(byte - '0') < 10; }

INLINE place few_digits(place at, uint64_t *whole) {
    for (; is_digit(*at); at++) *whole = *whole * 10 + (uint64_t)(*at - '0');
    return at;
}

// Append a run of digits to `whole`, eight at a time: its length then costs no branch.
INLINE place many_digits(place at, place end, uint64_t *whole) {
    static const uint64_t TENS[] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000};
    for (; end - at >= 8; at += 8) {
        uint64_t word = *(const unaligned_word *)at ^ 0x3030303030303030;
        // A byte above 9 gets its top bit set.
        uint64_t others = (word | (word + 0x7676767676767676)) & 0x8080808080808080;
        int count = others ? __builtin_ctzll(others) >> 3 : 8, spare = 32 - 4 * count;
        // Neighbours join into pairs, fours, and one number of eight digits.
        word = ((word << spare << spare) * 2561 >> 8) & 0x00FF00FF00FF00FF;
        word = (word * 6553601 >> 16) & 0x0000FFFF0000FFFF;
        *whole = *whole * TENS[count] + (word * 42949672960001 >> 32);
        if (count < 8) return at + count;
    }
    return few_digits(at, whole);
}

typedef uint64_t words __attribute__((vector_size(8 * LANES), aligned(8)));
typedef uint32_t halves __attribute__((vector_size(8 * LANES)));

// The same joining, in each lane.
INLINE vector number_in(words digits) {
    halves twos = ((halves)digits * 2561 >> 8) & 0x00FF00FF;
    words fours = (words)(twos * 6553601 >> 16);
    return (vector)(((fours & 0xFFFFFFFF) * 10000 + (fours >> 32)) | 0x4330000000000000) - 0x1p52;
}

// A cell in each lane: the last `length` of sixteen bytes. It is right if that is 1 to 15 and they
// are digits with one decimal mark or none, since a quotient of exact numbers is rounded only once.
INLINE vector read_short(words early, words late, words length, uint64_t decimal, words *is_right) {
    words is_long = (words)(length > 8), ones = ~(words){0}, unused = (0 - length) * 8 & 63;
    words digits[2] = {(early ^ 0x3030303030303030) & ones << unused & is_long,
                       (late ^ 0x3030303030303030) & (ones << unused | is_long)};
    words marks[2], wrong = (words)(length - 1 > 14);
    UNROLLED for (int k = 0; k < 2; k++) {
        marks[k] = ((digits[k] | (digits[k] + 0x7676767676767676)) & 0x8080808080808080) >> 7;
        words bytes = (marks[k] << 8) - marks[k];
        wrong |= (marks[k] & (marks[k] - 1)) |
                 ((digits[k] ^ (decimal ^ 0x30) * 0x0101010101010101) & bytes);
        digits[k] &= ~bytes;
    }
    words is_early = (words)(marks[0] != 0), is_late = (words)(marks[1] != 0);
    *is_right = (words)((wrong | (is_late & (is_early | (words)(length == 1)))) == 0);
    // The digits before the mark move up into its place.
    words before[2] = {digits[0] & (((marks[0] - 1) & is_early) | is_late),
                       digits[1] & (marks[1] - 1) & is_late};
    vector whole = number_in(digits[0] ^ before[0] ^ before[0] << 8) * 1e8 +
                   number_in((digits[1] ^ before[1]) | before[1] << 8 | before[0] >> 56);
    // Read as the digit 1, the mark is the power of ten to divide by.
    return whole / (number_in(marks[0]) * 1e8 +
                    number_in(marks[1] | (~(is_early | is_late) & (uint64_t)1 << 56)));
}

// Where the number ends, or null if there is none that it can round for certain.
INLINE place read_number(place start, place end, i64 decimal, const pair *powers, double *value) {
    bool is_negative = *start == '-';
    uint64_t whole = 0;
    place first = start + is_negative, at = few_digits(first, &whole);
    i64 count = at - first, power = 0;
    if (*at == decimal) {
        place point = at + 1;
        at = many_digits(point, end, &whole);
        power = point - at, count -= power;
    }
    // Leading zeros take no room in `whole`.
    for (; count > MAX_DIGITS && (*first == '0' || *first == decimal); first++)
        count -= *first == '0';
    if ((*at | 32) == 'e') {
        uint8_t sign = at[1];
        place digits = at + 1 + (sign == '-' || sign == '+');
        i64 exponent = 0;
        for (at = digits; is_digit(*at) && exponent < 1000; at++)
            exponent = exponent * 10 + *at - '0';
        if (at == digits) return NULL;
        power += sign == '-' ? -exponent : exponent;
    }
    if (count < 1 || count > MAX_DIGITS || power < -MAX_POWER || power > MAX_POWER) return NULL;

    double high = (double)(i64)(whole >> 32) * 0x1p32, low = (double)(i64)(whole & 0xFFFFFFFF);
    pair mantissa = {high + low, low - ((high + low) - high)};
    pair product = multiply_pair(mantissa, powers[power + MAX_POWER]);
    // The product is within 2⁻¹⁰⁰ of the truth, so it rounds correctly unless that close to a tie.
    double margin = product.hi * 0x1p-98, rounded = product.hi + (product.lo + margin);
    *value = rounded * (1 - 2 * is_negative);
    return rounded == product.hi + (product.lo - margin) ? at : NULL;
}
