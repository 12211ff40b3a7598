// Reading the plain numbers of a CSV chunk in one sweep. They are rounded correctly, as Arrow's
// are, and a chunk with anything unusual is declined. The closing line feed stops every scan in
// time.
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
        word = word << spare << spare;
        // Neighbours join into pairs, fours, and one number of eight digits.
        word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FF;
        word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFF;
        *whole = *whole * TENS[count] + ((word * 10000 + (word >> 32)) & 0xFFFFFFFF);
        if (count < 8) return at + count;
    }
    return few_digits(at, whole);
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

// The end of a cell. In one that spans lines, a place where no cell can end.
static place skip_cell(place start, i64 separator) {
    place at = start;
    for (; *at == '"'; at++)
        for (at++; *at != '"'; at++)
            if (*at == '\n') return start;
    while (*at != separator && *at != '\n' && *at != '\r') at++;
    return at;
}

// `markers` is a string of lines.
static bool is_marker(place cell, place end, place markers) {
    for (; *markers; markers++) {
        place at = cell;
        while (at < end && *at == *markers) at++, markers++;
        if (at == end && *markers == '\n') return true;
        while (*markers != '\n') markers++;
    }
    return false;
}

// Column j goes to row slots[j] of `values`, unless that is negative. A marker gives NaN.
// It returns whether the text was `rows` plain rows, and is short enough to need no items or space.
EXPORT i64 parse_numbers(place at, i64 length, i64 rows, const i64 *slots, i64 width, i64 separator,
                         i64 decimal, place markers, const pair *powers, double *values) {
    place end = at + length;
    for (i64 row = 0; row < rows; row++) {
        if (at == end) return false;
        for (i64 column = 0; column < width; column++) {
            double value;
            place next = slots[column] < 0 ? NULL : read_number(at, end, decimal, powers, &value);
            if (!next) {
                next = skip_cell(at, separator), value = __builtin_nan("");
                if (slots[column] >= 0 && !is_marker(at, next, markers)) return false;
            }
            if (slots[column] >= 0) values[slots[column] * rows + row] = value;
            if (column == width - 1 && *next == '\r') next++;
            if (*next != (column == width - 1 ? '\n' : separator)) return false;
            at = next + 1;
        }
    }
    return at == end;
}
