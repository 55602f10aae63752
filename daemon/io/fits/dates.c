#include "daemon/io/fits/dates.h"

#include <fnmatch.h>
#include <stdio.h>
#include <time.h>

#include "daemon/io/clock.h"
#include "daemon/io/fits/cards.h"
#include "daemon/io/text.h"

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

static void from_mjd(double mjd, char time[LK_TIME_SIZE])
{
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
    if (!time[0] && json_number_value(mjd) > 0 && json_number_value(mjd) < LAST_MJD)
        from_mjd(json_number_value(mjd), time);
}
