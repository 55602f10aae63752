/* Dates and times as FITS headers have them. */
#pragma once

#include <jansson.h>

#include "daemon/pipeline/frame.h"

/*
 * Like lk_time_parse, but also takes 2002/05/21, and the standard's old DD/MM/YY, which is of the
 * 1900s. Other forms are ambiguous.
 */
bool lk_fits_date_parse(const char *text, char time[LK_TIME_SIZE]);

/*
 * From a header's cards: the start of the exposure, or else its date, or else nothing. The first
 * is in the header's own time scale. The second is in UTC, if that scale can be converted.
 */
void lk_fits_start_time(const json_t *cards, char time[LK_TIME_SIZE]);
void lk_fits_start_utc(const json_t *cards, char time[LK_TIME_SIZE]);

/* The moment from which an axis of time counts, or nothing. */
void lk_fits_reference_time(const json_t *cards, char time[LK_TIME_SIZE]);

/* Gives cards that have no DATE-OBS one in their own time scale, for a frame's time in UTC. */
void lk_fits_offer_date(json_t *cards, const char *utc);
