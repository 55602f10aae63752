/*
 * Publishes and stores a channel's ranked bursts, in order, on two threads:
 *
 *     receiver -> announcing thread -> writing thread -> receiver
 *
 * The announcing thread looks the burst's name up in the index and publishes `ranked`. It is
 * separate so that the receiver never waits for the disk, and `ranked` never waits for earlier
 * bursts to be written. The writing thread stores the burst, publishes `stored`, and sends the
 * receiver a message. The receiver then replies to the senders and releases the burst. If a burst
 * cannot be stored, the writing thread raises an alarm and tries again every second.
 *
 * Only the receiving thread may call these functions, unless their comments say otherwise.
 */
#pragma once

#include "daemon/service/channel_context.h"

typedef struct lk_writer lk_writer;

/* Starts the threads, which borrow `context`, or returns NULL. The main thread calls this. */
lk_writer *lk_writer_start(const lk_channel_context *context, lk_error *error);

/* Lets the channel's GPU compress bursts. The main thread calls this before any is submitted. */
bool lk_writer_use_gpu(lk_writer *self, lk_error *error);

/* The main thread calls this once the receiver has taken every message. Accepts NULL. */
void lk_writer_stop(lk_writer *self);

/* Queues a ranked burst. The writer borrows it until its LK_WRITER_STORED message is taken. */
void lk_writer_submit(lk_writer *self, lk_burst *burst);

/*
 * Queues an open burst's frames, from `arrivals[first]` on, to be appended to its spool. The reply
 * will say that `missing` frames have yet to come. Returns false if out of memory.
 */
bool lk_writer_spool(lk_writer *self, lk_burst *burst, int first, int missing);

typedef enum lk_writer_message_kind {
    LK_WRITER_STORED,  /* ends an lk_writer_submit */
    LK_WRITER_SPOOLED, /* ends an lk_writer_spool */
    /*
     * The burst is the rest of one that paused, whose earlier frames have been read back. Only the
     * receiver may use the pipeline, so the writing thread waits for it to rank them together with
     * lk_pipeline_merge and to call lk_writer_resume.
     */
    LK_WRITER_MERGE,
} lk_writer_message_kind;

/* Whoever takes a message must release its `reply` and `manifest`. */
typedef struct lk_writer_message {
    lk_writer_message_kind kind;
    lk_burst *burst;
    json_t *reply;         /* the `stored` or `spooled` event for the senders; NULL on failure */
    lk_manifest *manifest; /* with LK_WRITER_STORED; NULL if the burst was given up */
    const lk_partial_burst *earlier; /* with LK_WRITER_MERGE; valid until lk_writer_resume */
} lk_writer_message;

/* Takes the next message without waiting. Each message writes to the context's `receiver_fd`. */
bool lk_writer_take_message(lk_writer *self, lk_writer_message *message);

/* Answers LK_WRITER_MERGE with the ranked burst that replaces the message's `burst`. */
void lk_writer_resume(lk_writer *self, lk_burst *burst);

/*
 * Waits until the announcing thread has dealt with every submitted burst, so that an event which
 * the caller publishes next follows their `ranked` events. It gives up soon if the disk hangs.
 */
void lk_writer_wait_announced(lk_writer *self);

/* From now on, a burst that cannot be stored is logged and given up. Any thread may call this. */
void lk_writer_stop_retrying(lk_writer *self);

/* Whether the writer is idle or has made progress since the last call. For the main thread. */
bool lk_writer_is_alive(lk_writer *self);
