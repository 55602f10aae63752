/*
 * A thread that encodes and publishes a channel's previews of one kind. It publishes at most one a
 * second and skips to the latest, so the one thread that feeds it never waits for it.
 *
 * The next reconstruction can be minutes away, so the latest one's preview is kept, and is
 * published again for each new subscriber.
 */
#pragma once

#include "daemon/protocol/preview.h"
#include "daemon/service/publisher.h"

typedef struct lk_previewer lk_previewer;

/* Borrows `publisher` and `channel`. Returns NULL on failure. */
lk_previewer *lk_previewer_start(lk_publisher *publisher, const char *kind, const char *channel,
                                 lk_error *error);

/* Publishes any preview that is waiting, ends the thread and frees `self`. Accepts NULL. */
void lk_previewer_stop(lk_previewer *self);

/* Takes over `preview`, which replaces any that is still waiting. Accepts NULL. */
void lk_previewer_offer(lk_previewer *self, lk_preview *preview);
