#include "daemon/formats/fits/dates.h"

#include <fnmatch.h>
#include <stdio.h>
#include <time.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/timescale.h"
#include "daemon/util/clock.h"
#include "daemon/util/text.h"

enum { JOINED_SIZE = 160, MJD_OF_1970 = 40587, LAST_MJD = 100000 };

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

static bool join(const char *date, const char *of_day, char time[LK_TIME_SIZE])
{
    char joined[JOINED_SIZE];
    const size_t hour_digits = strcspn(of_day, ":");
    snprintf(joined, sizeof joined, "%sT%s%s", date, hour_digits == 1 ? "0" : "", of_day);
    return lk_time_parse(joined, time);
}

/* Leaves `time` as it is for a day on which nothing was observed. */
static void from_mjd(double mjd, char time[LK_TIME_SIZE])
{
    if (mjd <= 0 || mjd >= LAST_MJD)
        return;
    const double ms = round((mjd - MJD_OF_1970) * 86400e3), whole = floor(ms / 1000);
    struct tm parts;
    strftime(time, LK_TIME_SIZE, "%FT%T", gmtime_r(&(time_t){(time_t)whole}, &parts));
    lk_append(time, LK_TIME_SIZE, ".%03d", (int)(ms - 1000 * whole));
}

void lk_fits_start_time(const json_t *cards, char time[LK_TIME_SIZE])
{
    static const struct {
        const char *date, *of_day; /* older files give the two apart */
    } starts[] = {
        {"DATE-BEG", "TIME-BEG"}, {"DATE-OBS", "TIME-OBS"}, {"DATE_OBS", "TIME_OBS"},
        {"DATE-OBS", "UTSTART"},  {"DATE-OBS", "UT"},
    };
    time[0] = '\0';
    for (int i = 0; i < LK_LENGTH(starts) && !strchr(time, 'T'); i++) {
        char date[LK_TIME_SIZE];
        if (lk_fits_date_parse(lk_cards_text(cards, starts[i].date), date) &&
            !join(date, lk_cards_text(cards, starts[i].of_day), time))
            memcpy(time, date, sizeof date);
    }
    const json_t *mjd =
        lk_cards_value(cards, json_object_get(cards, "MJD-BEG") ? "MJD-BEG" : "MJD-OBS");
    if (!time[0])
        from_mjd(json_number_value(mjd), time);
}

void lk_fits_start_utc(const json_t *cards, char time[LK_TIME_SIZE])
{
    const lk_timescale *scale = lk_timescale_of(cards);
    lk_fits_start_time(cards, time);
    if (scale)
        lk_timescale_to_utc(scale, time);
}

void lk_fits_reference_time(const json_t *cards, char time[LK_TIME_SIZE])
{
    time[0] = '\0';
    if (lk_fits_date_parse(lk_cards_text(cards, "DATEREF"), time) && !strchr(time, 'T'))
        lk_append(time, LK_TIME_SIZE, "T00:00:00");
    const double in_parts = json_number_value(lk_cards_value(cards, "MJDREFI")) +
                            json_number_value(lk_cards_value(cards, "MJDREFF"));
    if (!time[0])
        from_mjd(in_parts > 0 ? in_parts : json_number_value(lk_cards_value(cards, "MJDREF")),
                 time);
}

void lk_fits_offer_date(json_t *cards, const char *utc)
{
    const lk_timescale *scale = lk_timescale_of(cards);
    if (!utc[0] || json_object_get(cards, "DATE-OBS"))
        return;
    if (lk_timescale_is_utc(scale)) {
        lk_cards_add(cards, "DATE-OBS", json_string(utc), "start of the exposure, UTC");
        return;
    }
    char time[LK_TIME_SIZE];
    lk_fits_start_time(cards, time);
    if (!time[0] && scale) {
        snprintf(time, sizeof time, "%s", utc);
        lk_timescale_from_utc(scale, time);
    }
    if (time[0])
        lk_cards_add(cards, "DATE-OBS", json_string(time), "start of the exposure, in TIMESYS");
    else
        lk_cards_offer(cards, "DATE-UTC", json_string(utc), "start of the exposure, UTC");
}
