/*
 * A channel is everything that serves one camera: a receiver (receiver.h) and a writer (writer.h).
 * These functions let the main thread start, control, monitor and stop the two.
 */
#pragma once

#include "daemon/service/channel_context.h"

typedef struct lk_channel lk_channel;

/* Opens channel `number` of the settings, or returns NULL. It reads nothing until it is started. */
lk_channel *lk_channel_open(const lk_channel_context *context, int number, lk_error *error);
bool lk_channel_start(lk_channel *self, lk_error *error);

/* Whether the channel opened a GPU back end, even if that has failed since. */
bool lk_channel_has_gpu(const lk_channel *self);

/*
 * Call this after changing the channel's `params` in the context's settings. The new values apply
 * to every burst whose first frame is read after this returns.
 */
void lk_channel_update(lk_channel *self);

/* Keeps every frame of each burst that is open at any time before `until_ns`, by lk_clock_ns. */
void lk_channel_keep_all(lk_channel *self, int64_t until_ns);

/*
 * Asks the channel to end, without waiting. It reads the frames that have already arrived, then
 * opens no new burst, and ends once the open bursts are complete or timed out, and stored. A second
 * call makes it close the open bursts at once.
 */
void lk_channel_stop(lk_channel *self);

/*
 * Stops the channel, waits for it and frees it. Returns whether it stored every burst. Accepts
 * NULL.
 */
bool lk_channel_close(lk_channel *self);

/* Returns a new object with the channel's part of the `status` event. */
json_t *lk_channel_status(lk_channel *self);

/* Returns the shape of the latest burst's frames, or zeros before the first. */
lk_shape lk_channel_shape(lk_channel *self);

/*
 * Returns the latest time at which both the receiver and the writer were known to be alive. Waiting
 * for frames, memory or disk space counts as alive. Call this a few times a second.
 */
int64_t lk_channel_heartbeat_ns(lk_channel *self, int64_t now_ns);
