/*
 * The luckyd client library. A `luckyd_sender` sends frames to a daemon, and resends them until
 * they are on disk. A `luckyd_watcher` receives the events that daemons publish.
 *
 * Only one thread at a time may use a sender or a watcher. A function that fails writes the cause
 * to its `error` argument, unless that is NULL. Zero is the default of every optional member, so
 * fill the structures with designated initialisers.
 */
#ifndef LUCKYD_H
#define LUCKYD_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct luckyd_error {
    char text[1024];
} luckyd_error;

typedef struct luckyd_options {
    /* A burst is sent again if no reply comes this long after it was transmitted. 0 means 30 s. */
    int resend_ms;

    /* A daemon that uses CURVE needs both keys. Each is 40 Z85 characters, and is copied. */
    const char *server_key; /* the daemon's public key */
    const char *secret_key; /* this client's key, whose public half is in `curve.clients` */
} luckyd_options;

/* One frame to send. `luckyd_send` copies the strings, but not the pixels. */
typedef struct luckyd_frame {
    const char *burst; /* the burst's id: 1 to 64 of A-Z a-z 0-9 _ - . not starting with a dot */
    int index, count;  /* the frame's position from 0, and the number of frames in the burst */

    int rows, columns;
    const char *type;   /* uint8, uint16, int16, int32, uint32, float32 or float64 */
    const void *pixels; /* row by row; must stay unchanged until the burst's result is returned */

    const char *time;  /* optional: the start of the exposure in ISO 8601, by default UTC */
    const char *kind;  /* optional: science (the default), dark, flat or other */
    const char *cards; /* optional: FITS keywords, as a JSON object */

    /*
     * An optional value of the caller's, which is returned in the result. It also separates bursts
     * that share an id: a frame starts a new burst if the latest burst with its id has a different
     * `tag` or `count`, or already has a frame at `index`.
     */
    const void *tag;

    /*
     * An optional callback, which says that the library no longer needs `pixels`. It is called once
     * with `context`: by `luckyd_wait` just before it returns the burst's result, or else by
     * `luckyd_sender_close`.
     */
    void (*release)(void *context);
    void *context;
} luckyd_frame;

/* The outcome of a burst. Its strings are valid until the next call on the sender. */
typedef struct luckyd_result {
    const char *burst;
    const void *tag;
    const char *refusal; /* why at least one frame will never be stored, or NULL if all are */
    const char *event;   /* the `stored` event as JSON, or NULL if every frame was refused */
} luckyd_result;

typedef struct luckyd_sender luckyd_sender;

/*
 * Connects to a channel whose `socket` is `router`. The daemon need not be running yet. `options`
 * may be NULL. Returns NULL on failure.
 */
luckyd_sender *luckyd_sender_open(const char *endpoint, const luckyd_options *options,
                                  luckyd_error *error);

/* Abandons the pending bursts, releases their frames and frees the sender. `self` may be NULL. */
void luckyd_sender_close(luckyd_sender *self);

/*
 * Checks a frame against the protocol's limits and queues it, without waiting. The sender keeps the
 * frame, and resends it as needed, until the daemon reports the digest of its pixels as stored.
 * Returns false if the frame is not accepted, in which case `release` is never called.
 */
bool luckyd_send(luckyd_sender *self, const luckyd_frame *frame, luckyd_error *error);

/*
 * Reads the daemon's replies and resends bursts. Nothing is resent outside this function, so call
 * it often. A `timeout_ms` of -1 means no limit. Returns:
 *    1 if a burst is finished, and fills `result`;
 *    0 if `timeout_ms` has passed, or if no burst is pending;
 *   -1 on an error, such as a rejected handshake. The sender keeps its bursts and goes on trying.
 *
 * A channel that is set to `dry_run` writes nothing, yet its results have no `refusal`. Their
 * events have "dry_run": true, and the library prints a warning on standard error for the first.
 */
int luckyd_wait(luckyd_sender *self, int timeout_ms, luckyd_result *result, luckyd_error *error);

/* Returns the number of bursts that have no result yet. To bound memory, wait while it is high. */
int luckyd_pending(const luckyd_sender *self);

/* Returns whether a daemon was connected during the latest `luckyd_wait`. */
bool luckyd_connected(const luckyd_sender *self);

typedef struct luckyd_watcher luckyd_watcher;

typedef struct luckyd_event {
    const char *json; /* valid until the next call on the watcher; NULL if there is no event */
    int source;       /* the index in `endpoints` of the daemon that published the event */
} luckyd_event;

/*
 * Subscribes to the `publish` endpoints of `count` daemons, which need not be running yet.
 * `options` may be NULL, and its keys are used for every daemon. Returns NULL on failure.
 */
luckyd_watcher *luckyd_watcher_open(const char *const *endpoints, int count,
                                    const luckyd_options *options, luckyd_error *error);

/* Disconnects and frees the watcher. `self` may be NULL. */
void luckyd_watcher_close(luckyd_watcher *self);

/*
 * Waits for the next event of any of the daemons. A `timeout_ms` of -1 means no limit. Returns:
 *    1 if there is an event, and fills `event`;
 *    0 if `timeout_ms` has passed, or if a signal interrupted the wait;
 *   -1 on an error, such as a rejected handshake. `event->source` says which daemon the error
 *      concerns, and the watcher goes on trying to connect to it.
 */
int luckyd_next_event(luckyd_watcher *self, int timeout_ms, luckyd_event *event,
                      luckyd_error *error);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
