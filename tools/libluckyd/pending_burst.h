/*
 * A burst that a sender keeps until the daemon has stored or refused each of its frames. It reads
 * the daemon's replies about the burst, and decides when the burst must be sent again. Only the
 * sender's thread may use it, except that ZeroMQ's I/O thread decrements `queued`.
 */
#pragma once

#include <jansson.h>
#include <stdatomic.h>

#include "tools/libluckyd/burst_ids.h"
#include "tools/libluckyd/luckyd.h"

typedef struct lk_pending_frame {
    char *header;                     /* owned; NULL if the caller has not sent this frame */
    const void *pixels;               /* the caller's memory */
    char digest[LK_DIGEST_TEXT_SIZE]; /* of `pixels`, at the time of `luckyd_send` */
    bool refused;                     /* The daemon refused the frame without `retry`. */
    void (*release)(void *context);
    void *context;
} lk_pending_frame;

typedef struct lk_pending_burst {
    struct lk_pending_burst *next;
    char id[LK_ID_SIZE], run[LK_RUN_SIZE];
    const void *tag;
    atomic_int queued; /* the number of ZeroMQ messages that still point at the frames' pixels */

    int64_t last_sent_ns; /* when a frame was last seen in ZeroMQ's queue */
    bool retry_requested; /* A reply since the latest resend calls for another. */
    int retries;          /* how often `retry_requested` was set, which lengthens the backoff */
    bool spooled;         /* The daemon has the frames in its spool, and waits for the rest. */
    int hang_ups;         /* connections lost, perhaps because its frames are too large */

    bool answered;    /* Every frame is stored or refused, so nothing more is sent. */
    char *event;      /* the `stored` event, or NULL */
    lk_error refusal; /* why a frame will never be stored, or empty */

    int count;
    size_t frame_bytes;
    lk_pending_frame frames[]; /* `count` of them, by index */
} lk_pending_burst;

/* Returns a burst without frames, or NULL if out of memory. */
lk_pending_burst *lk_pending_burst_new(const lk_burst_ids_entry *burst);

/* Calls each frame's `release` and frees its header. `queued` must be 0. */
void lk_pending_burst_release(lk_pending_burst *self);

/* Frees a burst after `lk_pending_burst_release`. `self` may be NULL. */
void lk_pending_burst_free(lk_pending_burst *self);

bool lk_pending_burst_matches(const lk_pending_burst *self, const char *id, const char *run);

/*
 * Adds `frame` to the burst, takes ownership of its `header`, and queues both on `socket`. A
 * failure to queue is not reported, since the frame is resent when no reply comes.
 */
void lk_pending_burst_add(lk_pending_burst *self, const luckyd_frame *frame, char *header,
                          void *socket);

/* Queues again every frame that was not refused, unless the burst is `answered`. */
void lk_pending_burst_resend(lk_pending_burst *self, void *socket);

/*
 * Resends the burst if its backoff has passed after `retry_requested`, or if no reply has come for
 * `resend_ms`. Both times run from when ZeroMQ transmitted the last frame.
 */
void lk_pending_burst_resend_if_due(lk_pending_burst *self, void *socket, int resend_ms);

/* Updates the burst from `reply`, whose JSON is `text`. Ignores a reply about another burst. */
void lk_pending_burst_read_reply(lk_pending_burst *self, const json_t *reply, const char *text);

/* Marks the burst as `answered`, with `reason` as its refusal unless it has one already. */
void lk_pending_burst_fail(lk_pending_burst *self, const char *reason);
