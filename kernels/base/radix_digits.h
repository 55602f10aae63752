/* Splits a float's magnitude into three digits of 11 bits, for finding a median by radix select. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "kernels/base/common.h"

enum { LK_DIGITS = 3, LK_DIGIT_BITS = 11, LK_DIGIT_VALUES = 1 << LK_DIGIT_BITS };

/*
 * Returns digit number `pass`, where 0 is the most significant. Returns -1 if `value` is NaN, or if
 * its more significant digits differ from `earlier`.
 */
LK_INLINE int lk_digit_of(float value, int pass, uint32_t earlier)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    const uint32_t leading = (bits & INT32_MAX) >> (LK_DIGITS - 1 - pass) * LK_DIGIT_BITS;
    return value == value && leading >> LK_DIGIT_BITS == earlier ? (int)(leading % LK_DIGIT_VALUES)
                                                                 : -1;
}
