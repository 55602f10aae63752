/*
 * A channel's receiving thread. It feeds the pipeline from the socket, passes closed bursts to the
 * writer, and answers their senders. It meets the main thread only at its desk.
 */
#pragma once

#include <pthread.h>

#include "daemon/service/counters.h"
#include "daemon/service/writer.h"

typedef struct lk_receiver lk_receiver;

typedef struct lk_orders {
    lk_channel_params params; /* with their calibration held */
    int64_t keep_all_until_ns;
    int stop_requests;
    int64_t serial; /* counts the changes */
} lk_orders;

typedef struct lk_desk {
    int wake_fd; /* an eventfd, for whoever has something for the receiver */

    pthread_mutex_t lock; /* guards the rest */
    lk_orders orders;     /* from the main thread */
    lk_counters counters; /* for it */
    int64_t alive_ns;
} lk_desk;

/* Pins the memory of the settings' channel `number` and opens its socket. Borrows the rest. */
lk_receiver *lk_receiver_open(const lk_channel_context *context, int number, lk_desk *desk,
                              lk_writer *writer, lk_error *error);
/* Its thread must have ended. Accepts NULL. */
void lk_receiver_close(lk_receiver *self);

/* For pthread_create, with the receiver. It returns as lk_channel_stop says. */
void *lk_receiver_run(void *argument);

/* Any thread. */
bool lk_receiver_has_gpu(const lk_receiver *self);
