/* A burst as its sender keeps it, until the daemon has answered for every frame. */
#pragma once

#include <jansson.h>
#include <stdatomic.h>

#include "daemon/io/digest.h"
#include "tools/client/luckyd.h"

enum { LK_RUN_SIZE = LK_DIGEST_TEXT_SIZE };

typedef struct lk_parcel_frame {
    char *header; /* NULL until the frame is given */
    const void *pixels;
    size_t bytes;
    char digest[LK_DIGEST_TEXT_SIZE];
    bool refused;
    void (*release)(void *context);
    void *context;
} lk_parcel_frame;

typedef struct lk_parcel {
    struct lk_parcel *next;
    char id[LK_ID_SIZE], run[LK_RUN_SIZE];
    const void *tag;
    atomic_int queued; /* messages that still point at its pixels; ZeroMQ's thread counts down */

    /* The sender's own. */
    int64_t active_ns; /* when some of it was last seen in the queue */
    bool wanted_again;
    int retries;

    bool answered; /* every frame is stored or refused */
    char *event, *refusal;

    int count;
    lk_parcel_frame frames[];
} lk_parcel;

/* An empty one, for the burst of a frame that has been checked. */
lk_parcel *lk_parcel_new(const luckyd_frame *frame, const char *run);
/* Calls each frame's `release`. Nothing of it may be queued. */
void lk_parcel_release(lk_parcel *self);
/* After lk_parcel_release. Accepts NULL. */
void lk_parcel_free(lk_parcel *self);

/* Whether a frame of its id, checked or not, is one that it is still without. */
bool lk_parcel_lacks(const lk_parcel *self, const luckyd_frame *frame);

/* Queues one frame, or all that are given and not refused. A failure is mended by a resend. */
void lk_parcel_send_frame(lk_parcel *self, int index, void *socket);
void lk_parcel_send(lk_parcel *self, void *socket);

/* Takes in any reply. Returns whether the daemon wants this burst again. */
bool lk_parcel_read_reply(lk_parcel *self, const json_t *reply, const char *text);
