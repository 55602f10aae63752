/*
 * A channel's receiving thread. It feeds the pipeline from the socket, passes ranked bursts to the
 * writer, which it owns, and replies to their senders. It opens no file, so that a slow disk cannot
 * hold up ranking: writer.h and paused_bursts.h read and write for it.
 *
 * These functions are for the main thread, which exchanges only snapshots with the running thread.
 */
#pragma once

#include "daemon/service/channel_context.h"

typedef struct lk_receiver lk_receiver;

/*
 * Opens the channel's writer, back end, pipeline and socket, or returns NULL. It borrows `context`,
 * and reads nothing until it is started.
 */
lk_receiver *lk_receiver_open(const lk_channel_context *context, lk_error *error);
bool lk_receiver_start(lk_receiver *self, lk_error *error);

/* Whether the receiver opened a GPU back end, even if that has failed since. */
bool lk_receiver_has_gpu(const lk_receiver *self);

/*
 * Call this after changing the channel's `params` in the context's settings. The new values apply
 * to every burst whose first frame is read after this returns.
 */
void lk_receiver_update(lk_receiver *self);

/* Call this before lk_receiver_update after a reload. It may wait some seconds for the masters. */
void lk_receiver_update_masters(lk_receiver *self);

/* Keeps every frame of each burst that is open at any time before `until_ns`, by lk_clock_ns. */
void lk_receiver_keep_all(lk_receiver *self, int64_t until_ns);

/*
 * Asks the thread to end, without waiting. It reads the frames that have already arrived, then
 * opens no new burst, and ends once the open bursts are complete or timed out, and stored. A second
 * call makes it close the open bursts at once.
 */
void lk_receiver_stop(lk_receiver *self);

/* Stops the thread, waits for it and frees `self`. Returns whether every burst was stored. */
bool lk_receiver_close(lk_receiver *self);

/* Returns a new object with the channel's part of the `status` event. */
json_t *lk_receiver_status(lk_receiver *self);

/* Returns the shape of the latest burst's frames, or zeros before the first. */
lk_shape lk_receiver_shape(lk_receiver *self);

/*
 * Returns the latest time at which both the receiver and its writer were known to be alive. Waiting
 * for frames, memory or disk space counts as alive. Call this a few times a second.
 */
int64_t lk_receiver_heartbeat_ns(lk_receiver *self, int64_t now_ns);
