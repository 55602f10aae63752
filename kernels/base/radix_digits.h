/* A float's magnitude as three digits, most significant first, for medians by counting. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "kernels/base/common.h"

enum { LK_DIGITS = 3, LK_DIGIT_BITS = 11, LK_DIGIT_VALUES = 1 << LK_DIGIT_BITS };

/* Digit number `pass`, or -1 if the value is NaN or the digits before are not `earlier`. */
LK_INLINE int lk_digit_of(float value, int pass, uint32_t earlier)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    const uint32_t leading = (bits & INT32_MAX) >> (LK_DIGITS - 1 - pass) * LK_DIGIT_BITS;
    return value == value && leading >> LK_DIGIT_BITS == earlier ? (int)(leading % LK_DIGIT_VALUES)
                                                                 : -1;
}
