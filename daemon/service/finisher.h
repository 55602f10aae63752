/*
 * The thread that runs one channel's post-stages, behind selection. It keeps the usual priority,
 * because it takes locks that selection needs, and leaves all work on pixels to its workshop's
 * threads. These functions are for the main thread.
 */
#pragma once

#include "daemon/service/channel.h"

typedef struct lk_finisher lk_finisher;

/* For the settings' channel `number`. It is ready for the channel's `shapes` when this returns. */
lk_finisher *lk_finisher_start(const lk_channel_context *context, int number, bool has_gpu,
                               lk_error *error);

/* Takes over the stages, their settings, the calibration and the limit on space. */
void lk_finisher_update(lk_finisher *self, const lk_settings *settings);

/* Asks it to end. What it has not done stays in the backlog. */
void lk_finisher_stop(lk_finisher *self);
/* Waits for that. Accepts NULL. */
void lk_finisher_close(lk_finisher *self);

/* Its members of the channel's part of the `status` event, as a new object. */
json_t *lk_finisher_status(lk_finisher *self);
