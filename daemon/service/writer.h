/*
 * A channel's writing thread. Bursts pass through it in order: the receiver submits them, it stores
 * them, and the receiver collects them to answer the senders and free the memory. A burst that
 * cannot be stored is held, under an alarm, and tried again every second.
 */
#pragma once

#include "daemon/service/channel.h"

typedef struct lk_writer lk_writer;

/* For the settings' channel `number`. Writes to the eventfd `wake_fd` when a burst is done. */
lk_writer *lk_writer_start(const lk_channel_context *context, int number, int wake_fd,
                           lk_error *error);
/* Every burst must have been collected. Accepts NULL. */
void lk_writer_stop(lk_writer *self);

/* Publishes the burst's ranking, also to its followers, and queues it. */
void lk_writer_submit(lk_writer *self, lk_burst *burst);

/* The next burst that is done, or NULL. `event` is its `stored`, or NULL if it was given up. */
lk_burst *lk_writer_collect(lk_writer *self, json_t **event);

/* From now on a burst that cannot be stored is named in the log and given up. Any thread. */
void lk_writer_hurry(lk_writer *self);

/* Whether it has nothing to do, or did something since the last call. For the main thread. */
bool lk_writer_is_alive(lk_writer *self);
