#include "daemon/util/clock.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { LAST_YEAR = 9999, SECONDS_SIZE = sizeof "59.123456789" };

int64_t lk_clock_epoch_ns(void)
{
    return lk_clock_read_ns(CLOCK_REALTIME);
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

/* The separators are optional, since 20260314T021500 is ISO 8601 too. */
static bool take_date(const char **at, struct tm *date, bool *extended)
{
    int year, month, day;
    if (!take_digits(at, 4, LAST_YEAR, &year))
        return false;
    *extended = take(at, "-");
    if (!take_digits(at, 2, 12, &month) || take(at, "-") != *extended ||
        !take_digits(at, 2, 31, &day))
        return false;
    *date = (struct tm){.tm_year = year - 1900, .tm_mon = month - 1, .tm_mday = day};
    timegm(date); /* which moves a day that does not exist into another month */
    return year > 0 && date->tm_mon == month - 1;
}

/* Into the form 07.012. If there are none, that is 00. */
static bool take_seconds(const char **at, bool extended, char seconds[SECONDS_SIZE])
{
    int whole = 0;
    const bool given = extended ? take(at, ":") : isdigit((unsigned char)**at);
    if (given && !take_digits(at, 2, 60, &whole))
        return false;
    const bool has_decimals = given && take(at, ".,");
    const int decimals = has_decimals ? (int)strspn(*at, "0123456789") : 0;
    snprintf(seconds, SECONDS_SIZE, "%02d%s%.*s", whole, decimals ? "." : "", decimals, *at);
    *at += decimals;
    return !has_decimals || decimals > 0;
}

bool lk_time_parse(const char *text, char time[LK_TIME_SIZE])
{
    struct tm parts;
    bool extended;
    if (!take_date(&text, &parts, &extended))
        return false;

    /* The seconds stay out of the arithmetic, so that a leap second survives it. */
    char of_day[LK_TIME_SIZE] = "", seconds[SECONDS_SIZE];
    if (*text) {
        int zone_minutes;
        if (!take(&text, "Tt ") || !take_digits(&text, 2, 23, &parts.tm_hour) ||
            take(&text, ":") != extended || !take_digits(&text, 2, 59, &parts.tm_min) ||
            !take_seconds(&text, extended, seconds) || !parse_zone(text, &zone_minutes))
            return false;
        parts.tm_min -= zone_minutes;
        timegm(&parts);
        snprintf(of_day, sizeof of_day, "T%02d:%02d:%s", parts.tm_hour, parts.tm_min, seconds);
    }
    const int year = parts.tm_year + 1900;
    if (year < 1 || year > LAST_YEAR)
        return false;
    snprintf(time, LK_TIME_SIZE, "%04d-%02d-%02d%s", year, parts.tm_mon + 1, parts.tm_mday, of_day);
    return true;
}

int64_t lk_time_minute_s(const char *time)
{
    struct tm parts = {0};
    strptime(time, "%Y-%m-%dT%H:%M", &parts);
    return timegm(&parts);
}

void lk_time_add(char time[LK_TIME_SIZE], double seconds)
{
    enum { SECONDS_AT = sizeof "2026-03-14T02:15:" - 1 };
    const size_t given_length = strlen(time);
    if (given_length <= SECONDS_AT || !(fabs(seconds) < LAST_YEAR * 366.0 * 86400))
        return;
    const double whole_s = floor(seconds);
    const int64_t ns = llround((strtod(time + SECONDS_AT, NULL) + (seconds - whole_s)) * 1e9);
    const time_t moved_s = lk_time_minute_s(time) + (int64_t)whole_s + ns / LK_NS_PER_S;

    struct tm parts;
    char text[2 * LK_TIME_SIZE];
    size_t length = strftime(text, sizeof text, "%FT%T", gmtime_r(&moved_s, &parts));
    length += snprintf(text + length, sizeof text - length, ".%09d", (int)(ns % LK_NS_PER_S));
    while (length > given_length && text[length - 1] == '0')
        length--;
    text[length - (text[length - 1] == '.')] = '\0';
    lk_time_parse(text, time);
}
