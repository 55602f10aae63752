#include "daemon/formats/fits/solarnet.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/dates.h"
#include "daemon/formats/fits/timescale.h"
#include "daemon/util/clock.h"

static double number_or(const json_t *cards, const char *name, double fallback)
{
    const json_t *value = lk_cards_value(cards, name);
    return json_is_number(value) ? json_number_value(value) : fallback;
}

/* TIMESYS governs every date of a header, so a time in UTC will not always do. */
static void offer_start(json_t *cards, const char *time)
{
    char start[LK_TIME_SIZE];
    if (!strchr(time, 'T') || !lk_timescale_is_utc(lk_timescale_of(cards))) {
        lk_fits_start_time(cards, start);
        time = start;
    }
    if (strchr(time, 'T'))
        lk_cards_offer(cards, "DATE-BEG", json_string(time), "start of the exposure");
}

static bool names_other_unit(const json_t *card)
{
    static const char units[] = "?(*[!a-z])@([mun]s?(ec*)|milli*|micro*|min?(utes))?([!a-z]*)";
    const char *comment = json_string_value(json_array_get(card, 1));
    return comment && fnmatch(units, comment, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

/* For a sum of exposures, the older keywords may mean either one or all. */
static void offer_exposure(json_t *cards)
{
    const char *name = json_object_get(cards, "EXPTIME") ? "EXPTIME" : "EXPOSURE";
    const double seconds = number_or(cards, name, -1);
    if (seconds >= 0 && !names_other_unit(json_object_get(cards, name)) &&
        number_or(cards, "NSUMEXP", 1) == 1 && number_or(cards, "NCOMBINE", 1) == 1)
        lk_cards_offer(cards, "XPOSURE", json_real(seconds), "[s] exposure time");
}

void lk_solarnet_complete(json_t *cards, const char *time)
{
    lk_cards_offer(cards, "EXTNAME", json_string("OBSERVATION"), "");
    offer_start(cards, time);
    if (json_object_get(cards, "DATE-BEG")) /* which even partial compliance needs */
        lk_cards_offer(cards, "SOLARNET", json_real(0.5),
                       "partly follows the SOLARNET recommendations");
    lk_cards_offer(cards, "OBS_HDU", json_integer(1), "this HDU holds observed data");
    offer_exposure(cards);
}

static int last_step(json_t *cards)
{
    static const char numbered[] =
        "PR@(STEP|PROC|PVER|MODE|PARA|REF|LOG|ENV|LIB|VER|HSH|BRA)[0-9]?([0-9])?([0-9])?([A-Z])";
    const char *name;
    json_t *card;
    long last = 0;
    json_object_foreach (cards, name, card) {
        if (!lk_card_matches(numbered, name))
            continue;
        const long number = strtol(name + strcspn(name, "0123456789"), NULL, 10);
        last = LK_MAX(last, number);
    }
    return (int)last;
}

void lk_solarnet_add_step(json_t *cards, const char *step, const char *mode, const char *parameters)
{
    const struct {
        const char *root, *text, *comment;
    } parts[] = {
        {"PRSTEP", step, "step of processing"},
        {"PRPROC", "luckyd", "what did it"},
        {"PRPVER", LK_VERSION, "its version"},
        {"PRMODE", mode, "its method"},
        {"PRPARA", parameters, ""},
    };
    const int number = last_step(cards) + 1;
    for (int i = 0; i < LK_LENGTH(parts); i++) {
        char name[32];
        snprintf(name, sizeof name, "%s%d", parts[i].root, number);
        if (parts[i].text)
            lk_cards_offer(cards, name, json_string(parts[i].text), parts[i].comment);
    }
}

void lk_solarnet_remove_step(json_t *cards)
{
    static const char *const roots[] = {"PRSTEP", "PRPROC", "PRPVER", "PRMODE", "PRPARA"};
    const int number = last_step(cards);
    char name[32];
    snprintf(name, sizeof name, "PRPROC%d", number);
    if (strcmp(lk_cards_text(cards, name), "luckyd") != 0)
        return;
    for (int i = 0; i < LK_LENGTH(roots); i++) {
        snprintf(name, sizeof name, "%s%d", roots[i], number);
        json_object_del(cards, name);
    }
}

/*
 * A frame's DATE-END, or else its start and its exposure, in the header's own time scale. With no
 * exposure known, its start is the last moment at which it is sure to have been exposed.
 */
static void find_end(const json_t *cards, char end[LK_TIME_SIZE])
{
    if (lk_fits_date_parse(lk_cards_text(cards, "DATE-END"), end) && strchr(end, 'T'))
        return;
    if (lk_fits_date_parse(lk_cards_text(cards, "DATE-BEG"), end))
        lk_time_add(end, fmax(number_or(cards, "XPOSURE", 0), 0));
    else
        end[0] = '\0';
}

void lk_exposures_add(lk_exposures *self, const json_t *cards)
{
    const char *begin = lk_cards_text(cards, "DATE-BEG");
    char end[LK_TIME_SIZE];
    find_end(cards, end);
    if (*begin && (self->begun++ == 0 || strcmp(begin, self->begin) < 0))
        snprintf(self->begin, sizeof self->begin, "%s", begin);
    if (*end && (self->ended++ == 0 || strcmp(end, self->end) > 0))
        snprintf(self->end, sizeof self->end, "%s", end);

    const double seconds = number_or(cards, "XPOSURE", NAN), count = number_or(cards, "NSUMEXP", 1);
    const double each_s = count == 1 ? seconds : number_or(cards, "TEXPOSUR", NAN);
    self->each_s = self->frames++ == 0 || each_s == self->each_s ? each_s : NAN;
    self->total_s += seconds;
    self->count += count;
}

void lk_exposures_describe(const lk_exposures *self, json_t *cards)
{
    static const char *const of_one[] = {"DATE-BEG", "DATE-END", "MJD-BEG", "MJD-END",
                                         "XPOSURE",  "TEXPOSUR", "NSUMEXP"};
    for (int i = 0; i < LK_LENGTH(of_one); i++)
        json_object_del(cards, of_one[i]);
    if (self->begun == self->frames)
        lk_cards_add(cards, "DATE-BEG", json_string(self->begin), "start of the first exposure");
    else
        json_object_del(cards, "SOLARNET");
    if (self->ended == self->frames)
        lk_cards_add(cards, "DATE-END", json_string(self->end), "end of the last exposure");

    /* JSON has no NaN, so what is unknown gives no card. */
    const double total_s = isnan(self->each_s) ? self->total_s : self->each_s * self->count;
    lk_cards_add(cards, "XPOSURE", json_real(total_s), "[s] of all exposures together");
    lk_cards_add(cards, "TEXPOSUR", json_real(self->each_s), "[s] of each");
    if (self->count >= 1 && self->count <= INT32_MAX)
        lk_cards_add(cards, "NSUMEXP", json_integer((json_int_t)self->count), "exposures");
}
