/*
 * Makes the `preview` event, which shows a burst's best and worst frame as small PNG images. The
 * cutouts are copied on one thread, and may then be encoded on another.
 */
#pragma once

#include <jansson.h>

#include "daemon/pipeline/burst.h"

/* The name of the event. */
#define LK_PREVIEW "preview"

typedef struct lk_preview lk_preview;

/*
 * Copies the two cutouts, so that the caller can release `burst`. `name` is that of the burst's
 * folders. The caller frees the result with `free`. It is NULL if the burst has no ranking, or if
 * out of memory.
 */
lk_preview *lk_preview_new(const lk_burst *burst, const char *name);

/* Encodes the cutouts, which is the slow step. Returns a new event, or NULL if out of memory. */
json_t *lk_preview_event(const lk_preview *self, const char *channel);
