#include "daemon/formats/fits/dates.h"

#include <fnmatch.h>
#include <math.h>
#include <stdio.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/util/text.h"

enum {
    JOINED_SIZE = 160, /* holds the values of two cards */
    MJD_OF_1970 = 40587,
    LAST_MJD = 100000, /* the year 2132; a larger value is no modified Julian date */
};

typedef struct timescale {
    const char *names;     /* a pattern for the values of TIMESYS */
    double ahead_of_tai_s; /* its offset from TAI at the start of 1977 */
    double rate;           /* the seconds that it has gained on TAI in each second since */
} timescale;

/* FITS 4.0, section 9.2.1. UT1 is taken for UTC, within 0.9 s, and TDB for TT, within 2 ms. */
static const timescale scales[] = {
    {"?(UT?(C|1)|GMT)", 0, 0},        {"@(TAI|IAT)", 0, 0},
    {"@(TT|TDT|ET|TDB)", 32.184, 0},  {"GPS", -19, 0},
    {"TCG", 32.184, 6.969290134e-10}, {"TCB", 32.184, 1.550519768e-8},
};

static const double start_of_1977_s = 220924800;

/* TAI was 10 s ahead of UTC in 1972, and gained a leap second as each of these months began. */
enum { TAI_MINUS_UTC_1972_S = 10 };
static const char *const leap_months[] = {
    "1972-07", "1973-01", "1974-01", "1975-01", "1976-01", "1977-01", "1978-01",
    "1979-01", "1980-01", "1981-07", "1982-07", "1983-07", "1985-07", "1988-01",
    "1990-01", "1991-01", "1992-07", "1993-07", "1994-07", "1996-01", "1997-07",
    "1999-01", "2006-01", "2009-01", "2012-07", "2015-07", "2017-01",
};

/* Returns UTC if the cards name no scale, and NULL if theirs cannot be converted, as LOCAL. */
static const timescale *timescale_of(const json_t *cards)
{
    /* A realisation may follow in brackets, as in TT(TAI). */
    const char *text = lk_cards_text(cards, "TIMESYS");
    char name[16];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(text, " ("), text);
    for (int i = 0; i < LK_LENGTH(scales); i++)
        if (fnmatch(scales[i].names, name, FNM_EXTMATCH | FNM_CASEFOLD) == 0)
            return &scales[i];
    return NULL;
}

static bool is_utc(const timescale *self)
{
    return self == scales;
}

/* Returns how many seconds the scale is ahead of UTC at the time `utc`, to the microsecond. */
static double offset_from_utc_s(const timescale *self, const char *utc)
{
    int leaps = 0;
    while (leaps < LK_LENGTH(leap_months) && strcmp(utc, leap_months[leaps]) > 0)
        leaps++;
    const double gained_s = self->rate * ((double)lk_time_minute_s(utc) - start_of_1977_s);
    return TAI_MINUS_UTC_1972_S + leaps + self->ahead_of_tai_s + round(gained_s * 1e6) / 1e6;
}

static void to_utc(const timescale *self, char time[LK_TIME_SIZE])
{
    if (is_utc(self))
        return;
    char estimate[LK_TIME_SIZE]; /* It shows on which side of a leap second `time` lies. */
    memcpy(estimate, time, sizeof estimate);
    lk_time_add(estimate, -offset_from_utc_s(self, time));
    lk_time_add(time, -offset_from_utc_s(self, estimate));
}

bool lk_fits_dates_are_utc(const json_t *cards)
{
    return is_utc(timescale_of(cards));
}

bool lk_fits_date_parse(const char *text, char time[LK_TIME_SIZE])
{
    char iso[JOINED_SIZE];
    text += strspn(text, " ");
    if (fnmatch("[0-3][0-9]/[01][0-9]/[0-9][0-9]", text, 0) == 0)
        snprintf(iso, sizeof iso, "19%.2s-%.2s-%.2s", text + 6, text + 3, text);
    else if (fnmatch("[12][0-9][0-9][0-9]/[01][0-9]/*", text, 0) == 0)
        snprintf(iso, sizeof iso, "%.4s-%.2s-%s", text, text + 5, text + 8);
    else
        return lk_time_parse(text, time);
    return lk_time_parse(iso, time);
}

static bool join_date_and_time(const char *date, const char *of_day, char time[LK_TIME_SIZE])
{
    char joined[JOINED_SIZE];
    const size_t hour_digits = strcspn(of_day, ":");
    snprintf(joined, sizeof joined, "%sT%s%s", date, hour_digits == 1 ? "0" : "", of_day);
    return lk_time_parse(joined, time);
}

/* Converts a modified Julian date. It leaves `time` unchanged if `mjd` is implausible. */
static void from_mjd(double mjd, char time[LK_TIME_SIZE])
{
    if (mjd <= 0 || mjd >= LAST_MJD)
        return;
    const double ms = round((mjd - MJD_OF_1970) * 86400e3), whole = floor(ms / 1000);
    lk_time_format(time, (int64_t)whole, (int64_t)(ms - 1000 * whole), 3);
}

void lk_fits_start_time(const json_t *cards, char time[LK_TIME_SIZE])
{
    static const struct {
        const char *date, *of_day; /* older files have separate cards for the two */
    } starts[] = {
        {"DATE-BEG", "TIME-BEG"}, {"DATE-OBS", "TIME-OBS"}, {"DATE_OBS", "TIME_OBS"},
        {"DATE-OBS", "UTSTART"},  {"DATE-OBS", "UT"},
    };
    time[0] = '\0';
    for (int i = 0; i < LK_LENGTH(starts) && !strchr(time, 'T'); i++) {
        char date[LK_TIME_SIZE];
        if (lk_fits_date_parse(lk_cards_text(cards, starts[i].date), date) &&
            !join_date_and_time(date, lk_cards_text(cards, starts[i].of_day), time))
            memcpy(time, date, sizeof date);
    }
    const char *mjd = json_object_get(cards, "MJD-BEG") ? "MJD-BEG" : "MJD-OBS";
    if (!time[0])
        from_mjd(lk_cards_number(cards, mjd, 0), time);
}

void lk_fits_start_utc(const json_t *cards, char time[LK_TIME_SIZE])
{
    const timescale *scale = timescale_of(cards);
    lk_fits_start_time(cards, time);
    if (scale)
        to_utc(scale, time);
}

void lk_fits_reference_time(const json_t *cards, char time[LK_TIME_SIZE])
{
    time[0] = '\0';
    if (lk_fits_date_parse(lk_cards_text(cards, "DATEREF"), time) && !strchr(time, 'T'))
        lk_append(time, LK_TIME_SIZE, "T00:00:00");
    const double in_parts =
        lk_cards_number(cards, "MJDREFI", 0) + lk_cards_number(cards, "MJDREFF", 0);
    if (!time[0])
        from_mjd(in_parts > 0 ? in_parts : lk_cards_number(cards, "MJDREF", 0), time);
}

void lk_fits_add_date_obs(json_t *cards, const char *utc)
{
    const timescale *scale = timescale_of(cards);
    if (!utc[0] || json_object_get(cards, "DATE-OBS"))
        return;
    if (is_utc(scale)) {
        lk_cards_add(cards, "DATE-OBS", json_string(utc), "start of the exposure, UTC");
        return;
    }
    char time[LK_TIME_SIZE];
    lk_fits_start_time(cards, time);
    if (!time[0] && scale) {
        snprintf(time, sizeof time, "%s", utc);
        lk_time_add(time, offset_from_utc_s(scale, time));
    }
    if (time[0])
        lk_cards_add(cards, "DATE-OBS", json_string(time), "start of the exposure, in TIMESYS");
    else
        lk_cards_add_if_absent(cards, "DATE-UTC", json_string(utc), "start of the exposure, UTC");
}
