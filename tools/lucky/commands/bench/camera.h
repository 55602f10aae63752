/*
 * Senders that are never the limit: they neither copy nor hash a frame, and each has a ZeroMQ I/O
 * thread. They listen on free ports of loopback, so that frames reach only who is told to connect.
 */
#pragma once

#include <sys/types.h>

#include "daemon/config/settings.h"

/* A few simulated frames, which the bursts go round and round. */
typedef struct lk_film {
    lk_format format;
    int frames; /* in a burst */
    char *pixels;
} lk_film;

/* For the given format. Free `pixels`. */
bool lk_film_draw(lk_film *self, lk_error *error);
const void *lk_film_frame(const lk_film *self, int64_t number);

typedef struct lk_camera {
    void *socket;
    char endpoint[LK_ENDPOINT_SIZE];
    int sent, answered; /* frames, and bursts */
    int64_t first_answer_ns;
} lk_camera;

typedef struct lk_cameras {
    const lk_film *film;
    void *zmq, *events;
    pid_t daemon; /* or 0 */
    int count;
    lk_camera at[LK_MAX_CHANNELS];
} lk_cameras;

/* Borrows the film. Close them either way. From now on SIGINT and SIGTERM make a wait fail. */
bool lk_cameras_open(lk_cameras *self, const lk_film *film, int count, lk_error *error);
void lk_cameras_close(lk_cameras *self);

/* Subscribes to a child's `ranked` events, and waits until it is ready. */
bool lk_cameras_watch(lk_cameras *self, pid_t daemon, const char *events, lk_error *error);

/*
 * Each sends two or more bursts, as fast as they are taken. The rate is that from the first answers
 * to the last, which leaves out the time that a pipeline takes to fill.
 */
bool lk_cameras_stream(lk_cameras *self, int bursts, double *gb_per_s, lk_error *error);

/* The first sends a burst at a steady pace, and times its last frame to `ranked` or the answer. */
bool lk_cameras_expose(lk_cameras *self, double fps, double *latency_ms, lk_error *error);

/* Sends nothing for that long. */
bool lk_cameras_rest(lk_cameras *self, double seconds, lk_error *error);

/* Whether somebody has asked the benchmark to end, which is then the error. */
bool lk_bench_interrupted(lk_error *error);
