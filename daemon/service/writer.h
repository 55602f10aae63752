/*
 * A channel's writing thread. Bursts pass through it in order: the receiver submits them, it stores
 * them, and the receiver collects them to answer the senders and free the memory. A burst that
 * cannot be stored is held, under an alarm, and tried again every second.
 *
 * For the rest of a burst that paused, it reads the earlier frames back and waits while the
 * receiver ranks them all, since only that thread may use the pipeline.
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

/*
 * Queues the frames of an open burst, from its `first` arrival on, for its spool. `missing` is for
 * the answer. False if out of memory.
 */
bool lk_writer_spool(lk_writer *self, lk_burst *burst, int first, int missing);

typedef struct lk_writer_result {
    lk_burst *burst;
    bool from_spooling;
    json_t *event; /* its `stored` or `spooled`, or NULL if that was given up */
} lk_writer_result;

/* Gives the next that is done, in order. */
bool lk_writer_collect(lk_writer *self, lk_writer_result *result);

/*
 * The burst that waits for lk_pipeline_rejoin, or NULL. The burst that comes of that must be given
 * to lk_writer_resume once it is ranked, and not submitted.
 */
lk_burst *lk_writer_take_rest(lk_writer *self, const lk_earlier_frames **earlier);
void lk_writer_resume(lk_writer *self, lk_burst *burst);

/* From now on a burst that cannot be stored is named in the log and given up. Any thread. */
void lk_writer_hurry(lk_writer *self);

/* Whether it has nothing to do, or did something since the last call. For the main thread. */
bool lk_writer_is_alive(lk_writer *self);
