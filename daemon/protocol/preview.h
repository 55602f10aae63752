/* A burst's best and worst frame as small pictures; docs/events.md has the event. */
#pragma once

#include <jansson.h>

#include "daemon/pipeline/burst.h"

#define LK_PREVIEW "preview"

typedef struct lk_preview lk_preview;

/*
 * Copies the little that is needed, so that the burst can go. NULL if it has no ranking, or if out
 * of memory. Free it with free().
 */
lk_preview *lk_preview_cut(const lk_burst *burst, const char *name);

/* The slow part. NULL if out of memory. */
json_t *lk_preview_event(const lk_preview *self, const char *channel);
