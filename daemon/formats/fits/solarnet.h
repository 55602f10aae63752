/*
 * The keywords of the SOLARNET metadata recommendations, as far as their values are known.
 * All of these take clean cards (see cards.h).
 */
#pragma once

#include <jansson.h>

#include "daemon/pipeline/frame.h"

/* Adds those of an observation that the cards lack. `time` is its start in UTC, or empty. */
void lk_solarnet_complete(json_t *cards, const char *time);

/* Adds a step of processing, after those that the cards tell of. The last two may be NULL. */
void lk_solarnet_add_step(json_t *cards, const char *step, const char *mode,
                          const char *parameters);

/* Removes the last step, which lk_solarnet_add_step added. */
void lk_solarnet_remove_step(json_t *cards);

/* The exposures that go into one image. Zeroed, there are none. */
typedef struct lk_exposures {
    int frames;
    int begun, ended; /* how many of them have a known start, and a known end */
    char begin[LK_TIME_SIZE], end[LK_TIME_SIZE];
    double count;           /* of exposures, since a frame may be a sum itself */
    double total_s, each_s; /* NaN if unknown, and the second also if they differ */
} lk_exposures;

/* Takes a frame's cards, which lk_solarnet_complete has seen. */
void lk_exposures_add(lk_exposures *self, const json_t *cards);

/* Replaces one frame's span and exposure by those of all, or removes them if any frame had none. */
void lk_exposures_describe(const lk_exposures *self, json_t *cards);
