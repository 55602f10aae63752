/*
 * Reads and adds the dates of a FITS header. All dates in a header are in the time scale that its
 * TIMESYS names, which is UTC by default. The functions take clean cards, as cards.h defines them,
 * and any thread may call them.
 */
#pragma once

#include <jansson.h>

#include "daemon/util/timestamp.h"

/*
 * Works like `lk_time_parse`, but also accepts 2002/05/21 and the standard's old form DD/MM/YY,
 * whose years are in the 1900s. It refuses other forms, because they are ambiguous.
 */
bool lk_fits_date_parse(const char *text, char time[LK_TIME_SIZE]);

bool lk_fits_dates_are_utc(const json_t *cards);

/*
 * Writes the start of the exposure in the header's own time scale. It writes a date alone if the
 * cards give no time of day, and "" if they give no date.
 */
void lk_fits_start_time(const json_t *cards, char time[LK_TIME_SIZE]);

/* Writes `lk_fits_start_time` in UTC. A scale that cannot be converted is left as it is. */
void lk_fits_start_utc(const json_t *cards, char time[LK_TIME_SIZE]);

/* Writes the time from which a time axis counts (DATEREF or MJDREF), or "" if there is none. */
void lk_fits_reference_time(const json_t *cards, char time[LK_TIME_SIZE]);

/*
 * Adds DATE-OBS in the header's time scale for a frame that started at `utc`, unless `utc` is empty
 * or the cards have DATE-OBS. If the scale cannot be converted, it adds DATE-UTC instead.
 */
void lk_fits_add_date_obs(json_t *cards, const char *utc);
