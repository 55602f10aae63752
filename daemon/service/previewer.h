/*
 * A channel's thread for `preview` events. It publishes at most one a second, of the latest burst,
 * and nobody ever waits for it.
 */
#pragma once

#include "daemon/pipeline/burst.h"
#include "daemon/service/publisher.h"

typedef struct lk_previewer lk_previewer;

/* Borrows both. NULL, with errno set, on failure. */
lk_previewer *lk_previewer_start(lk_publisher *publisher, const char *channel);
/* Accepts NULL. */
void lk_previewer_stop(lk_previewer *self);

/* Copies what it needs of a stored burst, if anybody has subscribed to its preview. */
void lk_previewer_offer(lk_previewer *self, const lk_burst *burst, const char *name);
