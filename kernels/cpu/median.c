/* The magnitudes of floats sort as their bits do, so a radix selection finds the median. */
#include "kernels/cpu/median.h"

#include <string.h>

#include "kernels/base/radix_digits.h"

float lk_median_magnitude(const float *values, size_t count)
{
    uint32_t found = 0, rank = 0;
    for (int pass = 0; pass < LK_DIGITS; pass++) {
        uint32_t counts[LK_DIGIT_VALUES] = {0}, total = 0;
        for (size_t i = 0; i < count; i++) {
            const int digit = lk_digit_of(values[i], pass, found);
            if (digit >= 0) {
                counts[digit]++;
                total++;
            }
        }
        if (total == 0)
            return 0;
        if (pass == 0)
            rank = (total - 1) / 2;
        uint32_t digit = 0;
        while (rank >= counts[digit])
            rank -= counts[digit++];
        found = found << LK_DIGIT_BITS | digit;
    }
    float median;
    memcpy(&median, &found, sizeof median);
    return median;
}
