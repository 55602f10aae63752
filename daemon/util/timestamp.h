/*
 * Timestamps: ISO 8601 text in the form that FITS uses, 2026-03-14T02:15:00.012, or a date alone.
 * They have no time zone and sort as text. Nothing here reads a clock, and any thread may call it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { LK_TIME_SIZE = sizeof "2026-03-14T02:15:00.123456789" };

/*
 * Converts ISO 8601 `text` to a timestamp in UTC. A space may stand for the T, the seconds are
 * optional, and decimals after the ninth are dropped. Text without Z or an offset is taken as UTC.
 * A date alone stays a date, and a leap second is kept. On failure `time` is unchanged.
 */
bool lk_time_parse(const char *text, char time[LK_TIME_SIZE]);

/*
 * Writes the timestamp for `epoch_s` seconds since 1970. `fraction` is the part after the decimal
 * point, which is printed with `decimals` digits, from 1 to 9.
 */
void lk_time_format(char time[LK_TIME_SIZE], int64_t epoch_s, int64_t fraction, int decimals);

/* Returns `time` in seconds since 1970, or NaN if `time` is NULL, empty or a date alone. */
double lk_time_seconds(const char *time);

/* Returns the start of the minute of `time`, in seconds since 1970 without leap seconds. */
int64_t lk_time_minute_s(const char *time);

/*
 * Adds `seconds` to `time`, exact to the nanosecond, and keeps at least as many decimals as `time`
 * had. It leaves a date alone unchanged, and also a time that would leave the years 1000 to 9999.
 */
void lk_time_add(char time[LK_TIME_SIZE], double seconds);
