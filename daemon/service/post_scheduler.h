/*
 * The thread that runs one channel's post-stages. It has a stage queue for each stage, shares its
 * time evenly among them, and publishes their events and alarms:
 *
 *     backlog -> post scheduler -> stage queue -> job -> stage -> products
 *
 * The thread has normal priority, because it takes locks that ranking needs. It leaves the work on
 * pixels to the workers of post/devices.h. Only the main thread may call these functions.
 */
#pragma once

#include "daemon/service/channel_context.h"

typedef struct lk_post_scheduler lk_post_scheduler;

/*
 * Starts the scheduler, which borrows `context`. With `has_gpu`, the stages are warmed up for the
 * channel's `shapes` before this returns. Returns NULL on failure.
 */
lk_post_scheduler *lk_post_scheduler_start(const lk_channel_context *context, bool has_gpu,
                                           lk_error *error);

/* Applies the context's current stages, their settings, the calibration and the disk limit. */
void lk_post_scheduler_update(lk_post_scheduler *self);

/* Asks the thread to end, without waiting. What it has not done stays in the backlog. */
void lk_post_scheduler_stop(lk_post_scheduler *self);
/* Stops the thread, waits for it to end, and frees the scheduler. Accepts NULL. */
void lk_post_scheduler_close(lk_post_scheduler *self);

/* Returns a new object with the channel's members `backlog` and `post` of the `status` event. */
json_t *lk_post_scheduler_status(lk_post_scheduler *self);
