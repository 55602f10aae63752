/*
 * Adds the keywords of the SOLARNET metadata recommendations, as far as their values are known. The
 * functions take clean cards, as cards.h defines them, and any thread may call them.
 */
#pragma once

#include <jansson.h>

#include "daemon/util/timestamp.h"

/* Adds the keywords of an observation that `cards` lack. `time` is its start in UTC, or "". */
void lk_solarnet_complete(json_t *cards, const char *time);

/*
 * Records a processing step by luckyd (PRSTEPn and related keywords), numbered after the last step
 * in `cards`. `mode` and `parameters` may be NULL.
 */
void lk_solarnet_add_step(json_t *cards, const char *step, const char *mode,
                          const char *parameters);

/* Removes the last processing step, if `lk_solarnet_add_step` added it. */
void lk_solarnet_remove_step(json_t *cards);

/* Totals of the exposures that go into one stacked image. Initialise it with zeros. */
typedef struct lk_exposures {
    int frames;
    int with_begin, with_end; /* how many of the frames have a known start, and a known end */
    char begin[LK_TIME_SIZE], end[LK_TIME_SIZE]; /* the earliest start and the latest end */
    double count;   /* the number of exposures, since one frame may be a sum of several */
    double total_s; /* NaN if any frame's exposure is unknown */
    double each_s;  /* NaN if the exposures differ, or if any is unknown */
} lk_exposures;

/* Adds one frame, whose `cards` must have been through `lk_solarnet_complete`. */
void lk_exposures_add(lk_exposures *self, const json_t *cards);

/* Adds the frames of `other`, which has at least one. */
void lk_exposures_merge(lk_exposures *self, const lk_exposures *other);

/*
 * Replaces the start, end and exposure in `cards` by the totals. It leaves out a total that is
 * unknown for any of the frames, and removes one frame's DATE-AVG.
 */
void lk_exposures_describe(const lk_exposures *self, json_t *cards);
