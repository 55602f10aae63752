/*
 * Simulated cameras for `lucky bench --daemon`. They are never the bottleneck: they neither copy
 * nor hash a frame, and each has a ZeroMQ I/O thread. They listen on free loopback ports, so frames
 * reach only a receiver that is told to connect. Only the main thread uses them.
 */
#pragma once

#include <sys/types.h>

#include "daemon/config/settings.h"

/* Returns a socket that uses ZeroMQ's I/O thread `io_thread` and queues few frames, or NULL. */
void *lk_bench_socket(void *zmq, int type, int io_thread);

/* Simulated frames, which the bursts repeat in a loop. */
typedef struct lk_frame_loop {
    lk_format format;
    int frames; /* in a burst */
    int length; /* of the loop; 0 for as few frames as screening accepts */
    char *pixels;
} lk_frame_loop;

/* Fills `pixels` with frames of `format`. The caller frees `pixels`. */
bool lk_frame_loop_simulate(lk_frame_loop *self, lk_error *error);
const void *lk_frame_loop_at(const lk_frame_loop *self, int64_t number);

typedef struct lk_camera {
    void *socket;
    char endpoint[LK_ENDPOINT_SIZE];
    int sent, replies; /* the numbers of frames sent and of replies received */
    int64_t first_reply_ns;
} lk_camera;

typedef struct lk_cameras {
    const lk_frame_loop *loop;
    void *zmq, *events;
    pid_t daemon; /* the child whose exit makes a wait fail, or 0 */
    int count;
    lk_camera at[LK_MAX_CHANNELS];
} lk_cameras;

/*
 * Borrows `loop`. From now on, SIGINT and SIGTERM make any wait fail. Call `lk_cameras_close` after
 * a failure too.
 */
bool lk_cameras_open(lk_cameras *self, const lk_frame_loop *loop, int count, lk_error *error);
void lk_cameras_close(lk_cameras *self);

/*
 * Subscribes to the `ranked` and `processed` events of the child `daemon` at the endpoint `events`,
 * and waits until it is ready.
 */
bool lk_cameras_subscribe(lk_cameras *self, pid_t daemon, const char *events, lk_error *error);

/*
 * Sends `bursts` bursts, at least two, from each camera, as fast as they are accepted. The rate is
 * measured from the first replies to the last, which leaves out the time that a pipeline takes to
 * fill.
 */
bool lk_cameras_stream(lk_cameras *self, int bursts, double *gb_per_s, lk_error *error);

/*
 * Sends one burst from the first camera at `fps`. The latency runs from its last frame to the
 * `ranked` event, or to the reply if there is no subscription.
 */
bool lk_cameras_time_burst(lk_cameras *self, double fps, double *latency_ms, lk_error *error);

/* When a burst's last frame was due and sent, and when its events came, by the steady clock. */
typedef struct lk_burst_times {
    int64_t due_ns, sent_ns, ranked_ns, stored_ns, processed_ns;
    int products; /* that its `processed` event lists */
} lk_burst_times;

/*
 * Sends `bursts` bursts from the first camera at `fps`, without a pause between them, and fills in
 * their `times`, which follow those of any earlier call. With `has_product`, it also waits for one
 * `processed` event for each.
 */
bool lk_cameras_run_steadily(lk_cameras *self, double fps, int bursts, bool has_product,
                             lk_burst_times *times, lk_error *error);

/* Waits for `seconds`. Fails if the daemon exits or a signal comes. */
bool lk_cameras_sleep(lk_cameras *self, double seconds, lk_error *error);

/* Returns whether SIGINT or SIGTERM has come, and sets `error` if so. */
bool lk_bench_interrupted(lk_error *error);
