// Writing numbers as the lines of a CSV file, each with just enough digits to read back as it.
#include "numbers.h"

// The digits of a positive value, which is about them times 10^(power − 16).
INLINE i64 digits_of(double value, i64 *power, const pair *powers) {
    union {
        double value;
        i64 word;
    } gap = {value};
    i64 exponent = gap.word >> 52;
    *power = (exponent - 1023) * 78913 >> 18;
    *power += value >= powers[*power + 1].hi;
    // Half the way to the next float; or to the last one, which is nearer below a power of two.
    gap.word = (exponent - 53 - !((uint64_t)gap.word << 12)) << 52;
    pair scaled = scale_pair(powers[16 - *power], value);
    double reach = gap.value * powers[16 - *power].hi * (1 - 0x1p-30);
    i64 whole = (i64)scaled.hi;
    UNROLLED for (i64 unit = 100; unit; unit /= 10) {
        double rest = (double)(whole % unit) + scaled.lo;
        double steps = rest / (double)unit + 0x1.8p52 - 0x1.8p52;
        if (unit == 1 || __builtin_fabs(rest - steps * (double)unit) < reach)
            return whole - whole % unit + (i64)steps * unit;
    }
    return 0;
}

static char *write_number(double value, const pair *powers, char *out) {
    if (__builtin_signbit(value)) *out++ = '-', value = -value;
    if (value == 0) return *out = '0', out + 1;
    i64 power, count = 0;
    uint64_t whole = (uint64_t)digits_of(value, &power, powers);
    char text[20], *digits = text + 18;
    for (; whole; whole /= 100) {
        uint8_t both = (uint8_t)(whole % 100);
        *--digits = (char)('0' + both % 10), *--digits = (char)('0' + both / 10);
    }
    digits += *digits == '0', count = text + 18 - digits, power += count - 17;
    while (digits[count - 1] == '0') count--;
    bool is_plain = -7 < power && power < 10;
    i64 point = is_plain ? power + 1 : 1;
    if (point <= 0) *out++ = '0';
    for (i64 at = least(point, 0); at < most(count, point); at++) {
        if (at == point) *out++ = '.';
        *out++ = 0 <= at && at < count ? digits[at] : '0';
    }
    if (is_plain) return out;
    *out++ = 'e', *out++ = power < 0 ? '-' : '+', power = most(power, -power);
    for (i64 unit = 100; unit; unit /= 10)
        if (power >= unit) *out++ = (char)('0' + power / unit % 10);
    return out;
}

// NaN is an empty cell, quoted if it is alone on its line. It stops at a size that `powers` lack.
// `out` has room for 26 bytes a value, of which `used` are used.
EXPORT i64 write_numbers(const double *const *columns, i64 width, const pair *powers, char *out,
                         i64 *used, uintptr_t memory, i64 first, i64 last) {
    char *at = out + *used;
    for (i64 row = first; memory && row < last; row++)
        for (i64 j = 0; j < width; j++) {
            double value = columns[j][row], size = __builtin_fabs(value);
            if (size > 1e200 || (size < 1e-200 && size > 0)) return false;
            if (value == value) at = write_number(value, powers + MAX_POWER, at);
            else if (width == 1) *at++ = '"', *at++ = '"';
            *at++ = j + 1 < width ? ',' : '\n';
        }
    *used = at - out;
    return true;
}
