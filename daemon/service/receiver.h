/*
 * A channel's receiving thread. It feeds the pipeline from the socket, passes ranked bursts to the
 * writer, and replies to their senders. It opens no file, so that a slow disk cannot hold up
 * ranking: the writer and paused_bursts.h read and write for it.
 *
 * These functions are for the main thread, which exchanges only snapshots with the running thread.
 */
#pragma once

#include "daemon/service/counters.h"
#include "daemon/service/writer.h"

typedef struct lk_receiver lk_receiver;

/* What the main thread can change while the receiver runs. */
typedef struct lk_receiver_controls {
    lk_channel_params params;
    int64_t keep_all_until_ns;
    int stop_requests; /* how often lk_channel_stop has been called */
} lk_receiver_controls;

typedef struct lk_receiver_status {
    lk_counters counters;
    int64_t heartbeat_ns; /* when the thread last began its loop; INT64_MAX once it has ended */
} lk_receiver_status;

/*
 * Opens the back end, pipeline and socket of channel `number`, or returns NULL. It borrows `writer`
 * and what `context` points to.
 */
lk_receiver *lk_receiver_open(const lk_channel_context *context, int number, lk_writer *writer,
                              lk_error *error);
bool lk_receiver_start(lk_receiver *self, lk_error *error);

/* Waits for the thread to end, if it was started. Only `stop_requests` makes it end. */
void lk_receiver_join(lk_receiver *self);

/* Frees a receiver whose thread is not running. */
void lk_receiver_close(lk_receiver *self);

/* Copies `controls`, taking a reference to their calibration, and wakes the thread. */
void lk_receiver_set_controls(lk_receiver *self, const lk_receiver_controls *controls);

lk_receiver_status lk_receiver_get_status(lk_receiver *self);

bool lk_receiver_has_gpu(const lk_receiver *self);
