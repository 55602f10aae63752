#include "daemon/util/timestamp.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "kernels/base/common.h"

enum { LAST_YEAR = 9999, SECONDS_SIZE = sizeof "59.123456789", NS_DECIMALS = 9 };

/* Reads exactly `digits` digits. `strptime` would also take fewer, and blanks before them. */
static bool read_digits(const char **at, int digits, int max, int *value)
{
    for (*value = 0; digits > 0; digits--, ++*at) {
        if (!isdigit((unsigned char)**at))
            return false;
        *value = *value * 10 + (**at - '0');
    }
    return *value <= max;
}

/* Steps over one character if it is in `any`, and returns whether it was. */
static bool skip_any(const char **at, const char *any)
{
    const bool found = **at && strchr(any, **at);
    *at += found;
    return found;
}

/* Parses all of `at` as a time zone, and gives its `minutes` ahead of UTC. */
static bool parse_zone(const char *at, int *minutes)
{
    const int sign = *at == '-' ? -1 : 1;
    int hours = 0;
    *minutes = 0;
    if (!skip_any(&at, "Zz") && skip_any(&at, "+-")) {
        if (!read_digits(&at, 2, 23, &hours))
            return false;
        if ((skip_any(&at, ":") || *at) && !read_digits(&at, 2, 59, minutes))
            return false;
    }
    *minutes = sign * (hours * 60 + *minutes);
    return *at == '\0';
}

/* The separators are optional, since 20260314T021500 is ISO 8601 too. */
static bool read_date(const char **at, struct tm *date, bool *extended)
{
    int year, month, day;
    if (!read_digits(at, 4, LAST_YEAR, &year))
        return false;
    *extended = skip_any(at, "-");
    if (!read_digits(at, 2, 12, &month) || skip_any(at, "-") != *extended ||
        !read_digits(at, 2, 31, &day))
        return false;
    *date = (struct tm){.tm_year = year - 1900, .tm_mon = month - 1, .tm_mday = day};
    timegm(date); /* This moves a day that does not exist into another month. */
    return year > 0 && date->tm_mon == month - 1;
}

/* Writes the seconds in the form 07.012, or as 00 if the text has none. */
static bool read_seconds(const char **at, bool extended, char seconds[SECONDS_SIZE])
{
    int whole = 0;
    const bool given = extended ? skip_any(at, ":") : isdigit((unsigned char)**at);
    if (given && !read_digits(at, 2, 60, &whole))
        return false;
    const bool has_decimals = given && skip_any(at, ".,");
    const int decimals = has_decimals ? (int)strspn(*at, "0123456789") : 0;
    snprintf(seconds, SECONDS_SIZE, "%02d%s%.*s", whole, decimals ? "." : "", decimals, *at);
    *at += decimals;
    return !has_decimals || decimals > 0;
}

bool lk_time_parse(const char *text, char time[LK_TIME_SIZE])
{
    struct tm parts;
    bool extended;
    if (!read_date(&text, &parts, &extended))
        return false;

    /* The seconds stay out of the arithmetic, so that a leap second survives it. */
    char of_day[LK_TIME_SIZE] = "", seconds[SECONDS_SIZE];
    if (*text) {
        int zone_minutes;
        if (!skip_any(&text, "Tt ") || !read_digits(&text, 2, 23, &parts.tm_hour) ||
            skip_any(&text, ":") != extended || !read_digits(&text, 2, 59, &parts.tm_min) ||
            !read_seconds(&text, extended, seconds) || !parse_zone(text, &zone_minutes))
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

void lk_time_format(char time[LK_TIME_SIZE], int64_t epoch_s, int64_t fraction, int decimals)
{
    struct tm parts;
    const size_t length =
        strftime(time, LK_TIME_SIZE, "%FT%T", gmtime_r(&(time_t){epoch_s}, &parts));
    snprintf(time + length, LK_TIME_SIZE - length, ".%0*d", decimals, (int)fraction);
}

double lk_time_seconds(const char *time)
{
    struct tm parts = {0};
    const char *rest = time ? strptime(time, "%Y-%m-%dT%H:%M:%S", &parts) : NULL;
    return rest ? (double)timegm(&parts) + strtod(rest, NULL) : NAN;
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

    char text[LK_TIME_SIZE];
    lk_time_format(text, moved_s, ns % LK_NS_PER_S, NS_DECIMALS);
    size_t length = strlen(text);
    while (length > given_length && text[length - 1] == '0')
        length--;
    text[length - (text[length - 1] == '.')] = '\0';
    lk_time_parse(text, time);
}
