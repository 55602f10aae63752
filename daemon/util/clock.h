/* Reads the wall clock, and turns deadlines into timeouts. Any thread may call these functions. */
#pragma once

#include "daemon/util/thread.h"
#include "daemon/util/timestamp.h"

/* Returns the wall-clock time in nanoseconds since 1970. */
int64_t lk_clock_epoch_ns(void);

/* Writes the wall-clock time in UTC, to the millisecond. */
void lk_clock_utc(char time[LK_TIME_SIZE]);

/*
 * Returns the timeout for `poll` that ends at `deadline_ns`, a value of `lk_clock_ns`. It is in
 * milliseconds, rounded up, and is -1 (no timeout) if `deadline_ns` is `INT64_MAX`.
 */
int lk_clock_ms_until(int64_t deadline_ns);
