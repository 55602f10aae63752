/*
 * What the threads of all channels share. The main thread owns it, and keeps it until every channel
 * and post scheduler is closed.
 */
#pragma once

#include <stdatomic.h>

#include "daemon/archive/store.h"
#include "daemon/pipeline/burst_cache.h"
#include "daemon/service/leader_mailbox.h"
#include "daemon/service/publisher.h"
#include "daemon/service/zap_auth.h"

/* Lets the post-stages yield the disk to the writing threads. It takes no lock. */
typedef struct lk_write_activity {
    atomic_int storing;              /* how many writes all the channels have pending */
    int stored_fds[LK_MAX_CHANNELS]; /* eventfds; a channel's is written after each of its writes */
} lk_write_activity;

/* Each array is indexed by the channel's number, which is its position in the settings. */
typedef struct lk_channel_context {
    const lk_settings *settings; /* These can change, so only the main thread may read them. */
    lk_store *stores;
    lk_burst_cache *burst_caches[LK_MAX_CHANNELS]; /* A burst's key is its manifest's `name`. */
    void *zmq;                                     /* the ZeroMQ context */
    lk_zap_auth *zap_auth;
    lk_publisher *publisher;
    lk_leader_mailbox *leader_mailbox;
    lk_write_activity *write_activity;
    int receiver_fds[LK_MAX_CHANNELS]; /* eventfds that wake the receiving threads */
    int ended_fd;                      /* an eventfd to which each channel adds 1 when it ends */
} lk_channel_context;
