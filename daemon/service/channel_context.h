/*
 * What the threads of one channel share with each other and with the rest of the daemon. The main
 * thread fills it in before they start, and keeps it until they have ended.
 */
#pragma once

#include <stdatomic.h>

#include "daemon/archive/store.h"
#include "daemon/pipeline/burst_cache.h"
#include "daemon/service/leader_mailbox.h"
#include "daemon/service/publisher.h"
#include "daemon/service/zap_auth.h"

typedef struct lk_channel_context {
    int number; /* the channel's position in the settings */
    const char *name;
    lk_store *store;
    lk_burst_cache *burst_cache; /* A burst's key is its manifest's `name`. */
    int receiver_fd;             /* an eventfd that wakes the receiving thread */
    int post_fd;                 /* an eventfd that wakes the post scheduler, as after each write */

    /* The rest is the same for every channel. */
    const lk_settings *settings; /* These can change, so only the main thread may read them. */
    void *zmq;                   /* the ZeroMQ context */
    lk_zap_auth *zap_auth;
    lk_publisher *publisher;
    lk_leader_mailbox *leader_mailbox;
    atomic_int *pending_writes; /* of all channels; the post-stages write only after these */
    int ended_fd;               /* an eventfd to which each channel adds 1 when it ends */
} lk_channel_context;

/* The `retain` and `release` of a snapshot whose first member is an `lk_channel_params`. */
static inline void lk_retain_params(const void *params)
{
    lk_calibration_ref(((const lk_channel_params *)params)->scoring.calibration);
}

static inline void lk_release_params(const void *params)
{
    lk_calibration_unref(((const lk_channel_params *)params)->scoring.calibration);
}
