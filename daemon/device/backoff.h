/* A device that has failed is tried again after 0, 1, 3, 7... bursts, since a try may be slow. */
#pragma once

#include "kernels/base/error.h"

enum { LK_MAX_BACKOFF_BURSTS = 63 };

/* Zeroed, as it should be after each success, the device is sound. */
typedef struct lk_backoff {
    lk_error fault; /* the latest */
    int bursts_left, next_length;
} lk_backoff;

static inline void lk_backoff_begin(lk_backoff *self, const lk_error *fault)
{
    const int length = self->next_length;
    *self = (lk_backoff){*fault, length, LK_MIN(2 * length + 1, LK_MAX_BACKOFF_BURSTS)};
}

/* Whether the device is to be spared the next burst, which this then counts. */
static inline bool lk_backoff_spares(lk_backoff *self)
{
    if (self->bursts_left == 0)
        return false;
    self->bursts_left--;
    return true;
}
