/* A device that has failed is tried again after 0, 1, 3, 7... bursts, since a try may be slow. */
#pragma once

#include "kernels/error.h"

enum { LK_LONGEST_REST = 63 };

/* Zeroed, as it should be after each success, the device is sound. */
typedef struct lk_rest {
    lk_error fault; /* the latest */
    int bursts_left, next_length;
} lk_rest;

static inline void lk_rest_begin(lk_rest *self, const lk_error *fault)
{
    const int length = self->next_length;
    *self = (lk_rest){*fault, length, LK_MIN(2 * length + 1, LK_LONGEST_REST)};
}

/* Whether the device is to be spared the next burst, which this then counts. */
static inline bool lk_rest_spares(lk_rest *self)
{
    if (self->bursts_left == 0)
        return false;
    self->bursts_left--;
    return true;
}
