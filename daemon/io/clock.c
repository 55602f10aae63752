#include "daemon/io/clock.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <time.h>

enum { MOST_DECIMALS = 9 };

int64_t lk_clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * LK_NS_PER_S + now.tv_nsec;
}

void lk_clock_utc(char time[LK_TIME_SIZE])
{
    struct timespec now;
    struct tm parts;
    clock_gettime(CLOCK_REALTIME, &now);
    const size_t length = strftime(time, LK_TIME_SIZE, "%FT%T", gmtime_r(&now.tv_sec, &parts));
    snprintf(time + length, LK_TIME_SIZE - length, ".%03d", (int)(now.tv_nsec / LK_NS_PER_MS));
}

int lk_clock_ms_until(int64_t when_ns)
{
    if (when_ns == INT64_MAX)
        return -1;
    const int64_t ms = LK_CEIL_DIV(when_ns - lk_clock_ns(), LK_NS_PER_MS);
    return ms < 0 ? 0 : (int)LK_MIN(ms, INT_MAX);
}

static bool take_digits(const char **at, int digits, int most, int *value)
{
    for (*value = 0; digits > 0; digits--, ++*at) {
        if (!isdigit((unsigned char)**at))
            return false;
        *value = *value * 10 + (**at - '0');
    }
    return *value <= most;
}

/* Steps over one character if it is among `any`. */
static bool take(const char **at, const char *any)
{
    const bool found = **at && strchr(any, **at);
    *at += found;
    return found;
}

/* The rest of the text, as minutes ahead of UTC. */
static bool parse_zone(const char *at, int *minutes)
{
    const int sign = *at == '-' ? -1 : 1;
    int hours = 0;
    *minutes = 0;
    if (!take(&at, "Zz") && take(&at, "+-")) {
        if (!take_digits(&at, 2, 23, &hours))
            return false;
        if ((take(&at, ":") || *at) && !take_digits(&at, 2, 59, minutes))
            return false;
    }
    *minutes = sign * (hours * 60 + *minutes);
    return *at == '\0';
}

bool lk_time_parse(const char *text, char time[LK_TIME_SIZE])
{
    const char *at = text;
    int year, month, day, hour, minute, second, zone_minutes;
    if (!take_digits(&at, 4, 9998, &year))
        return false;
    /* The separators are optional, since 20260314T021500 is ISO 8601 too. */
    const bool extended = take(&at, "-");
    if (!take_digits(&at, 2, 12, &month) || take(&at, "-") != extended ||
        !take_digits(&at, 2, 31, &day) || !take(&at, "Tt ") || !take_digits(&at, 2, 23, &hour) ||
        take(&at, ":") != extended || !take_digits(&at, 2, 59, &minute) ||
        take(&at, ":") != extended || !take_digits(&at, 2, 60, &second))
        return false;

    const bool has_decimals = take(&at, ".,");
    const int decimals = has_decimals ? (int)strspn(at, "0123456789") : 0;
    if (year == 0 || (has_decimals && !decimals) || !parse_zone(at + decimals, &zone_minutes))
        return false;

    /* The seconds stay out of the arithmetic, so that a leap second survives it. */
    struct tm parts = {.tm_year = year - 1900, .tm_mon = month - 1, .tm_mday = day};
    const time_t midnight = timegm(&parts);
    if (parts.tm_mon != month - 1)
        return false;
    const time_t utc = midnight + (time_t)60 * (hour * 60 + minute - zone_minutes);
    gmtime_r(&utc, &parts);
    snprintf(time, LK_TIME_SIZE, "%04d-%02d-%02dT%02d:%02d:%02d%s%.*s", parts.tm_year + 1900,
             parts.tm_mon + 1, parts.tm_mday, parts.tm_hour, parts.tm_min, second,
             decimals ? "." : "", LK_MIN(decimals, MOST_DECIMALS), at);
    return true;
}
