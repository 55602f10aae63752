/*
 * The baselines that `lucky bench --daemon` compares luckyd with: receivers that only receive
 * frames, and a writer that only writes them. The main thread calls these functions.
 */
#pragma once

#include <pthread.h>

#include "tools/lucky/commands/bench/cameras.h"

typedef struct lk_bare_receiver {
    void *socket;
    int frames;
    pthread_t thread;
} lk_bare_receiver;

/* Each receiver has a thread, which drops every frame unread and replies to every burst. */
typedef struct lk_bare_receivers {
    void *zmq;
    int count;
    lk_bare_receiver at[LK_MAX_CHANNELS];
} lk_bare_receivers;

/*
 * Starts a receiver for each camera, with a ZeroMQ I/O thread of its own. Call
 * `lk_bare_receivers_stop` after a failure too.
 */
bool lk_bare_receivers_start(lk_bare_receivers *self, const lk_cameras *cameras, lk_error *error);
void lk_bare_receivers_stop(lk_bare_receivers *self);

/* The writer leaves its files in `folder`. */
typedef struct lk_bare_writer {
    const lk_frame_loop *loop;
    const char *folder;
    int files; /* the number written so far */
} lk_bare_writer;

/*
 * Writes `bursts` more bursts, and syncs after each. The first `in_cube` frames of a burst share a
 * file, and the others have one each.
 */
bool lk_bare_write(lk_bare_writer *self, int bursts, int in_cube, double *gb_per_s,
                   lk_error *error);
