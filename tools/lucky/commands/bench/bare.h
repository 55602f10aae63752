/* The ceilings: the least that it takes to receive frames, and to put them on a disk. */
#pragma once

#include <pthread.h>

#include "tools/lucky/commands/bench/camera.h"

typedef struct lk_bare_receiver {
    void *socket;
    int frames;
    pthread_t thread;
} lk_bare_receiver;

/* They drop each frame unread, and answer each burst. */
typedef struct lk_bare_receivers {
    void *zmq;
    int count;
    lk_bare_receiver at[LK_MAX_CHANNELS];
} lk_bare_receivers;

/* One for each camera, with a ZeroMQ I/O thread of its own. Stop them either way. */
bool lk_bare_start(lk_bare_receivers *self, const lk_cameras *cameras, lk_error *error);
void lk_bare_stop(lk_bare_receivers *self);

/* It leaves its files in the folder. */
typedef struct lk_bare_writer {
    const lk_film *film;
    const char *folder;
    int files; /* so far */
} lk_bare_writer;

/* Writes more bursts, a file to a frame, and syncs after each burst. */
bool lk_bare_write(lk_bare_writer *self, int bursts, double *gb_per_s, lk_error *error);
