/*
 * The thread that runs one channel's post-stages, behind selection. It keeps the usual priority,
 * because it takes locks that selection needs, and leaves all work on pixels to its workshop's
 * threads. These functions are for the main thread.
 */
#pragma once

#include "daemon/service/channel.h"

typedef struct lk_post_scheduler lk_post_scheduler;

/* For the settings' channel `number`. It is ready for the channel's `shapes` when this returns. */
lk_post_scheduler *lk_post_scheduler_start(const lk_channel_context *context, int number,
                                           bool has_gpu, lk_error *error);

/* Takes over the stages, their settings, the calibration and the limit on space. */
void lk_post_scheduler_update(lk_post_scheduler *self, const lk_settings *settings);

/* Asks it to end. What it has not done stays in the backlog. */
void lk_post_scheduler_stop(lk_post_scheduler *self);
/* Waits for that. Accepts NULL. */
void lk_post_scheduler_close(lk_post_scheduler *self);

/* Its members of the channel's part of the `status` event, as a new object. */
json_t *lk_post_scheduler_status(lk_post_scheduler *self);
