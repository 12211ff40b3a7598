// What the processor can run, and the little of a C library that compilers take for granted.
#include "core.h"

#ifdef __x86_64__
#include <cpuid.h>

// 1 for the baseline, 2 with AVX2 and FMA, 3 with AVX-512. The system must save the registers too.
EXPORT i64 usable_levels(void) {
    unsigned a, b, c, d, saved, basic = bit_OSXSAVE | bit_AVX | bit_FMA | bit_POPCNT;
    unsigned second = bit_AVX2 | bit_BMI | bit_BMI2;
    unsigned wide = bit_AVX512F | bit_AVX512DQ | bit_AVX512VL;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & basic) != basic) return 1;
    __asm__ volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if ((saved & 0x06) != 0x06 || !__get_cpuid_count(7, 0, &a, &b, &c, &d) ||
        (b & second) != second)
        return 1;
    return (saved & 0xE0) == 0xE0 && (b & wide) == wide ? 3 : 2;
}
#else
EXPORT i64 usable_levels(void) { return 1; }
#endif

#if !__STDC_HOSTED__
// Only for copying and clearing small structures. Volatile, or each would compile to itself.
void *memset(void *to, int byte, size_t count) {
    while (count--) ((volatile char *)to)[count] = (char)byte;
    return to;
}

void *memcpy(void *to, const void *from, size_t count) {
    while (count--) ((volatile char *)to)[count] = ((const char *)from)[count];
    return to;
}
#endif

#ifdef _WIN32
// Windows calls this as it loads the library, and there is nothing to set up.
int attach(void) { return true; }
#endif
