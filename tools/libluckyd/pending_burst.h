/* A burst as its sender keeps it, until the daemon has answered for every frame. */
#pragma once

#include <jansson.h>
#include <stdatomic.h>

#include "tools/libluckyd/burst_ids.h"

typedef struct lk_pending_burst_frame {
    char *header; /* NULL until the frame is given */
    const void *pixels;
    char digest[LK_DIGEST_TEXT_SIZE];
    bool refused;
    void (*release)(void *context);
    void *context;
} lk_pending_burst_frame;

typedef struct lk_pending_burst {
    struct lk_pending_burst *next;
    char id[LK_ID_SIZE], run[LK_RUN_SIZE];
    const void *tag;
    atomic_int queued; /* messages that still point at its pixels; ZeroMQ's thread counts down */

    /* The sender's own. */
    int64_t active_ns; /* when some of it was last seen in the queue */
    bool wanted_again;
    bool spooled; /* the daemon has it on disk, and waits for the rest */
    int retries;
    int hang_ups; /* by the daemon, on a frame that may be too large for it */

    bool answered; /* every frame is stored or refused */
    char *event;
    lk_error refusal; /* or empty */

    int count;
    size_t frame_bytes;
    lk_pending_burst_frame frames[];
} lk_pending_burst;

/* An empty one. */
lk_pending_burst *lk_pending_burst_new(const lk_burst_ids_entry *burst);
/* Calls each frame's `release`. Nothing of it may be queued. */
void lk_pending_burst_release(lk_pending_burst *self);
/* After lk_pending_burst_release. Accepts NULL. */
void lk_pending_burst_free(lk_pending_burst *self);

bool lk_pending_burst_is_of(const lk_pending_burst *self, const char *id, const char *run);

/* Answers for all of it, in the daemon's place. */
void lk_pending_burst_give_up(lk_pending_burst *self, const char *reason);

/* Queues one frame, or all that are given and not refused. A failure is mended by a resend. */
void lk_pending_burst_send_frame(lk_pending_burst *self, int index, void *socket);
void lk_pending_burst_send(lk_pending_burst *self, void *socket);

/* Takes in any reply. Returns whether the daemon wants this burst again. */
bool lk_pending_burst_read_reply(lk_pending_burst *self, const json_t *reply, const char *text);
