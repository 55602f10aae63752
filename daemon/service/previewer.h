/*
 * A channel's thread for making and publishing `preview` events. It publishes at most one a second
 * and skips to the latest burst, so no other thread ever waits for it. The writing thread feeds it.
 */
#pragma once

#include "daemon/pipeline/burst.h"
#include "daemon/service/publisher.h"

typedef struct lk_previewer lk_previewer;

/* Borrows `publisher` and `channel`. Returns NULL on failure. */
lk_previewer *lk_previewer_start(lk_publisher *publisher, const char *channel, lk_error *error);

/* Publishes any preview that is waiting, ends the thread and frees `self`. Accepts NULL. */
void lk_previewer_stop(lk_previewer *self);

/* Copies what a preview needs from a burst that was stored as `name`, if there is a subscriber. */
void lk_previewer_offer(lk_previewer *self, const lk_burst *burst, const char *name);
