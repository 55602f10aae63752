/*
 * The luckyd client library: sends frames so that none is lost, and receives events.
 *
 * Each sender or watcher is used by one thread at a time. A function that can fail says why in a
 * luckyd_error, which may be NULL. Structures are best made with designated initialisers: zero is
 * every default.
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
    int resend_ms; /* how long a burst that has left may go unanswered; 0 for 30 s */

    /* For a daemon that uses CURVE, both of these: 40 Z85 characters each, which are copied. */
    const char *server_key; /* the daemon's public key */
    const char *secret_key; /* this client's, whose public key is in the daemon's `curve.clients` */
} luckyd_options;

typedef struct luckyd_frame {
    const char *burst; /* 1 to 64 of A-Z a-z 0-9 _ - . not starting with a dot */
    int index, count;  /* its place from 0, and the burst's length */

    int rows, columns;
    const char *type;   /* uint8, uint16, int16, int32, uint32, float32 or float64 */
    const void *pixels; /* row by row. Not copied: leave them unchanged until `release` */

    const char *time;  /* optional: the start of the exposure, ISO 8601, UTC */
    const char *kind;  /* optional: science, dark, flat or other */
    const char *cards; /* optional: FITS keywords, as a JSON object */

    /*
     * Optional, and echoed in the result. An id may be used again at any time: a frame starts a new
     * burst if its place in the latest one is taken, or if its count or tag is another.
     */
    const void *tag;

    /*
     * Optional. Called once, from luckyd_wait or luckyd_sender_close, when the pixels are yours
     * again: just before their burst's result is returned.
     */
    void (*release)(void *context);
    void *context;
} luckyd_frame;

/* What became of a burst's frames. The text lasts until the next call on the sender. */
typedef struct luckyd_result {
    const char *burst;
    const void *tag;
    const char *refusal; /* NULL if every frame is on disk; else why at least one never will be */
    const char *event;   /* the `stored` event as JSON, or NULL if every frame was refused */
} luckyd_result;

typedef struct luckyd_sender luckyd_sender;

/* For a `router` channel. The daemon need not be up yet. `options` may be NULL. */
luckyd_sender *luckyd_sender_open(const char *endpoint, const luckyd_options *options,
                                  luckyd_error *error);

/* Gives up on the bursts that are pending. Accepts NULL. */
void luckyd_sender_close(luckyd_sender *self);

/*
 * Checks a frame against the protocol's limits and queues it, without waiting. The sender keeps it
 * until the daemon reports those very pixels on disk, and resends it as needed. If this fails the
 * frame is not taken, and `release` is not called.
 */
bool luckyd_send(luckyd_sender *self, const luckyd_frame *frame, luckyd_error *error);

/*
 * Reads replies and resends what needs it; call it often. Returns 1 with the result of a burst, 0
 * if `timeout_ms` passed (-1 is no limit) or nothing is pending, and -1 on an error, such as
 * a daemon that refuses the handshake. The sender still has its bursts then, and goes on trying.
 *
 * A channel that is set to `dry_run` writes nothing and refuses nothing. Its events say
 * "dry_run": true, and the first of them brings a warning on standard error.
 */
int luckyd_wait(luckyd_sender *self, int timeout_ms, luckyd_result *result, luckyd_error *error);

/* The bursts whose results are still to come. Waiting while this is high bounds your memory. */
int luckyd_pending(const luckyd_sender *self);

/* Whether a daemon was at the other end during the latest call. */
bool luckyd_connected(const luckyd_sender *self);

typedef struct luckyd_watcher luckyd_watcher;

typedef struct luckyd_event {
    const char *json; /* lasts until the next call on the watcher; NULL if there is no event */
    int source;       /* the position of its daemon's endpoint */
} luckyd_event;

/* Subscribes to the `publish` endpoints of one or more daemons, which need not be up yet. */
luckyd_watcher *luckyd_watcher_open(const char *const *endpoints, int count,
                                    const luckyd_options *options, luckyd_error *error);
void luckyd_watcher_close(luckyd_watcher *self);

/*
 * Returns 1 with the next event, 0 if `timeout_ms` passed (-1 is no limit) or a signal came, and -1
 * on an error, such as a refused handshake. `source` then says whose; the watcher goes on trying.
 */
int luckyd_next_event(luckyd_watcher *self, int timeout_ms, luckyd_event *event,
                      luckyd_error *error);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
