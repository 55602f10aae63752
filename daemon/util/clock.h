/* Reads the clocks, and turns deadlines into timeouts. Any thread may call these functions. */
#pragma once

#include <stdint.h>
#include <time.h>

#include "daemon/util/timestamp.h"
#include "kernels/base/common.h"

static inline int64_t lk_clock_read_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * LK_NS_PER_S + now.tv_nsec;
}

/* Returns the monotonic clock in nanoseconds. A change of the time of day does not affect it. */
static inline int64_t lk_clock_ns(void)
{
    return lk_clock_read_ns(CLOCK_MONOTONIC);
}

/* Returns the wall-clock time in nanoseconds since 1970. */
int64_t lk_clock_epoch_ns(void);

/* Writes the wall-clock time in UTC, to the millisecond. */
void lk_clock_utc(char time[LK_TIME_SIZE]);

/*
 * Returns the timeout for `poll` that ends at `deadline_ns`, a value of `lk_clock_ns`. It is in
 * milliseconds, rounded up, and is -1 (no timeout) if `deadline_ns` is `INT64_MAX`.
 */
int lk_clock_ms_until(int64_t deadline_ns);
