/* Clocks, and times as text. */
#pragma once

#include "daemon/pipeline/frame.h"
#include "daemon/util/thread.h"

/* Since 1970. */
int64_t lk_clock_epoch_ns(void);

/* The time of day in UTC, to the millisecond. */
void lk_clock_utc(char time[LK_TIME_SIZE]);

/* Milliseconds until a moment of lk_clock_ns, rounded up, for poll: -1 if it is INT64_MAX. */
int lk_clock_ms_until(int64_t when_ns);

/*
 * Rewrites an ISO 8601 date and time as UTC in the form that FITS uses. Takes a space for the T, no
 * seconds or up to nine decimals (dropping any more), and Z or an offset; without either the time
 * is UTC already. A date alone stays a date. Sets `time` only on success.
 */
bool lk_time_parse(const char *text, char time[LK_TIME_SIZE]);

/* The start of such a time's minute, in seconds since 1970 without leap seconds. */
int64_t lk_time_minute_s(const char *time);

/*
 * Moves such a time, to the nanosecond, keeping at least its decimals. A date alone stays as it
 * is, and so does a time that would leave the years 1000 to 9999.
 */
void lk_time_add(char time[LK_TIME_SIZE], double seconds);
