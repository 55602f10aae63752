/* The time scales that TIMESYS names, in which all of a header's dates are. */
#pragma once

#include <jansson.h>

#include "daemon/pipeline/frame.h"

typedef struct lk_timescale lk_timescale;

/* UTC if the cards name none, and NULL for one that cannot be converted, such as LOCAL. */
const lk_timescale *lk_timescale_of(const json_t *cards);

bool lk_timescale_is_utc(const lk_timescale *self);

/* Both rewrite a time as lk_time_parse gives it. A date alone stays as it is. */
void lk_timescale_to_utc(const lk_timescale *self, char time[LK_TIME_SIZE]);
void lk_timescale_from_utc(const lk_timescale *self, char time[LK_TIME_SIZE]);
