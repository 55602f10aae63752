#include "daemon/formats/fits/solarnet.h"

#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/dates.h"

/* TIMESYS governs every date of a header, so `time` in UTC is usable only if that is the scale. */
static void add_date_beg(json_t *cards, const char *time)
{
    char start[LK_TIME_SIZE];
    if (!strchr(time, 'T') || !lk_fits_dates_are_utc(cards)) {
        lk_fits_start_time(cards, start);
        time = start;
    }
    if (strchr(time, 'T'))
        lk_cards_add_if_absent(cards, "DATE-BEG", json_string(time), "start of the exposure");
}

static bool comment_has_other_unit(const json_t *card)
{
    static const char units[] = "?(*[!a-z])@([mun]s?(ec*)|milli*|micro*|min?(utes))?([!a-z]*)";
    const char *comment = json_string_value(json_array_get(card, 1));
    return comment && fnmatch(units, comment, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

/* A sum of exposures gets no XPOSURE, because EXPTIME may then mean one of them or all. */
static void add_xposure(json_t *cards)
{
    const char *name = json_object_get(cards, "EXPTIME") ? "EXPTIME" : "EXPOSURE";
    const double seconds = lk_cards_number(cards, name, -1);
    if (seconds >= 0 && !comment_has_other_unit(json_object_get(cards, name)) &&
        lk_cards_number(cards, "NSUMEXP", 1) == 1 && lk_cards_number(cards, "NCOMBINE", 1) == 1)
        lk_cards_add_if_absent(cards, "XPOSURE", json_real(seconds), "[s] exposure time");
}

void lk_solarnet_complete(json_t *cards, const char *time)
{
    lk_cards_add_if_absent(cards, "EXTNAME", json_string("OBSERVATION"), "");
    add_date_beg(cards, time);
    if (json_object_get(cards, "DATE-BEG")) /* Even partial compliance requires DATE-BEG. */
        lk_cards_add_if_absent(cards, "SOLARNET", json_real(0.5),
                               "partly follows the SOLARNET recommendations");
    lk_cards_add_if_absent(cards, "OBS_HDU", json_integer(1), "this HDU holds observed data");
    add_xposure(cards);
}

static int last_step_number(json_t *cards)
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
        const char *stem, *text, *comment;
    } parts[] = {
        {"PRSTEP", step, "step of processing"},
        {"PRPROC", "luckyd", "what did it"},
        {"PRPVER", LK_VERSION, "its version"},
        {"PRMODE", mode, "its method"},
        {"PRPARA", parameters, ""},
    };
    const int number = last_step_number(cards) + 1;
    for (int i = 0; i < LK_LENGTH(parts); i++) {
        char name[32];
        snprintf(name, sizeof name, "%s%d", parts[i].stem, number);
        if (parts[i].text)
            lk_cards_add_if_absent(cards, name, json_string(parts[i].text), parts[i].comment);
    }
}

void lk_solarnet_remove_step(json_t *cards)
{
    static const char *const stems[] = {"PRSTEP", "PRPROC", "PRPVER", "PRMODE", "PRPARA"};
    const int number = last_step_number(cards);
    char name[32];
    snprintf(name, sizeof name, "PRPROC%d", number);
    if (strcmp(lk_cards_text(cards, name), "luckyd") != 0)
        return;
    for (int i = 0; i < LK_LENGTH(stems); i++) {
        snprintf(name, sizeof name, "%s%d", stems[i], number);
        json_object_del(cards, name);
    }
}

/*
 * Writes a frame's DATE-END, or else its start plus its exposure, in the header's time scale. If
 * the exposure is unknown it writes the start, the last moment at which the frame was certainly
 * exposed.
 */
static void find_end(const json_t *cards, char end[LK_TIME_SIZE])
{
    if (lk_fits_date_parse(lk_cards_text(cards, "DATE-END"), end) && strchr(end, 'T'))
        return;
    if (lk_fits_date_parse(lk_cards_text(cards, "DATE-BEG"), end))
        lk_time_add(end, fmax(lk_cards_number(cards, "XPOSURE", 0), 0));
    else
        end[0] = '\0';
}

void lk_exposures_add(lk_exposures *self, const json_t *cards)
{
    lk_exposures own = {.frames = 1,
                        .count = lk_cards_number(cards, "NSUMEXP", 1),
                        .total_s = lk_cards_number(cards, "XPOSURE", NAN)};
    own.each_s = own.count == 1 ? own.total_s : lk_cards_number(cards, "TEXPOSUR", NAN);
    snprintf(own.begin, sizeof own.begin, "%s", lk_cards_text(cards, "DATE-BEG"));
    find_end(cards, own.end);
    own.with_begin = own.begin[0] != '\0';
    own.with_end = own.end[0] != '\0';
    lk_exposures_merge(self, &own);
}

void lk_exposures_merge(lk_exposures *self, const lk_exposures *other)
{
    if (other->with_begin && (!self->with_begin || strcmp(other->begin, self->begin) < 0))
        memcpy(self->begin, other->begin, sizeof self->begin);
    if (other->with_end && (!self->with_end || strcmp(other->end, self->end) > 0))
        memcpy(self->end, other->end, sizeof self->end);
    self->each_s = self->frames == 0 || other->each_s == self->each_s ? other->each_s : NAN;
    self->frames += other->frames;
    self->with_begin += other->with_begin;
    self->with_end += other->with_end;
    self->total_s += other->total_s;
    self->count += other->count;
}

void lk_exposures_describe(const lk_exposures *self, json_t *cards)
{
    lk_cards_remove_matching(cards, "@(@(DATE|MJD)-@(BEG|AVG|END)|XPOSURE|TEXPOSUR|NSUMEXP)");
    if (self->with_begin == self->frames)
        lk_cards_add(cards, "DATE-BEG", json_string(self->begin), "start of the first exposure");
    else
        json_object_del(cards, "SOLARNET");
    if (self->with_end == self->frames)
        lk_cards_add(cards, "DATE-END", json_string(self->end), "end of the last exposure");

    /* `json_real` returns NULL for NaN, so an unknown value adds no card. */
    const double total_s = isnan(self->each_s) ? self->total_s : self->each_s * self->count;
    lk_cards_add(cards, "XPOSURE", json_real(total_s), "[s] of all exposures together");
    lk_cards_add(cards, "TEXPOSUR", json_real(self->each_s), "[s] of each");
    if (self->count >= 1 && self->count <= INT32_MAX)
        lk_cards_add(cards, "NSUMEXP", json_integer((json_int_t)self->count), "exposures");
}
