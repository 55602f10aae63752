#include "daemon/formats/fits/timescale.h"

#include <fnmatch.h>
#include <stdio.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/util/clock.h"

struct lk_timescale {
    const char *names;
    double ahead_of_tai_s; /* at the start of 1977 */
    double rate;           /* at which it has gained on TAI since */
};

/* FITS 4.0, section 9.2.1. UT1 is taken for UTC, within 0.9 s, and TDB for TT, within 2 ms. */
static const lk_timescale scales[] = {
    {"?(UT?(C|1)|GMT)", 0, 0},        {"@(TAI|IAT)", 0, 0},
    {"@(TT|TDT|ET|TDB)", 32.184, 0},  {"GPS", -19, 0},
    {"TCG", 32.184, 6.969290134e-10}, {"TCB", 32.184, 1.550519768e-8},
};

static const double start_of_1977_s = 220924800;

/* TAI was 10 s ahead of UTC in 1972, and gained a leap second as each of these months began. */
enum { FIRST_LEAD_S = 10 };
static const char *const leap_months[] = {
    "1972-07", "1973-01", "1974-01", "1975-01", "1976-01", "1977-01", "1978-01",
    "1979-01", "1980-01", "1981-07", "1982-07", "1983-07", "1985-07", "1988-01",
    "1990-01", "1991-01", "1992-07", "1993-07", "1994-07", "1996-01", "1997-07",
    "1999-01", "2006-01", "2009-01", "2012-07", "2015-07", "2017-01",
};

const lk_timescale *lk_timescale_of(const json_t *cards)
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

bool lk_timescale_is_utc(const lk_timescale *self)
{
    return self == scales;
}

/* How far the scale is ahead of UTC at that time, to the microsecond. */
static double lead_s(const lk_timescale *self, const char *utc)
{
    int leaps = 0;
    while (leaps < LK_LENGTH(leap_months) && strcmp(utc, leap_months[leaps]) > 0)
        leaps++;
    const double gained_s = self->rate * ((double)lk_time_minute_s(utc) - start_of_1977_s);
    return FIRST_LEAD_S + leaps + self->ahead_of_tai_s + round(gained_s * 1e6) / 1e6;
}

void lk_timescale_to_utc(const lk_timescale *self, char time[LK_TIME_SIZE])
{
    if (lk_timescale_is_utc(self))
        return;
    char roughly[LK_TIME_SIZE]; /* which tells on which side of a leap second it is */
    memcpy(roughly, time, sizeof roughly);
    lk_time_add(roughly, -lead_s(self, time));
    lk_time_add(time, -lead_s(self, roughly));
}

void lk_timescale_from_utc(const lk_timescale *self, char time[LK_TIME_SIZE])
{
    if (!lk_timescale_is_utc(self))
        lk_time_add(time, lead_s(self, time));
}
