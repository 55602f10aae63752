/* A camera as the main thread sees it: a receiver and a writer to steer, watch and stop. */
#pragma once

#include "daemon/archive/store.h"
#include "daemon/service/leader_mailbox.h"
#include "daemon/service/publisher.h"
#include "daemon/service/traffic.h"
#include "daemon/service/zap_auth.h"

typedef struct lk_channel lk_channel;

/* What the channels share, all of it borrowed. */
typedef struct lk_channel_context {
    const lk_settings *settings; /* the main thread's */
    lk_store *stores;            /* one for each */
    void *zmq;
    lk_zap_auth *zap_auth;
    lk_publisher *publisher;
    lk_leader_mailbox *leader_mailbox;
    lk_traffic *traffic;
    int ended_fd; /* an eventfd, to which a channel adds 1 when it has ended */
} lk_channel_context;

/* For the settings' channel `number`. It reads nothing until it is started. */
lk_channel *lk_channel_open(const lk_channel_context *context, int number, lk_error *error);
bool lk_channel_start(lk_channel *self, lk_error *error);

/* Whether it opened the GPU's back end, however that has fared since. */
bool lk_channel_has_gpu(const lk_channel *self);

/* For every burst whose first frame is read after this returns. */
void lk_channel_set_params(lk_channel *self, const lk_channel_params *params);

/* See lk_pipeline_keep_all. */
void lk_channel_keep_all(lk_channel *self, int64_t until_ns);

/*
 * Asks it to end: it reads what has already arrived, then opens no new burst, and ends when the
 * open ones are complete or timed out, and stored. Asked again, it closes them at once.
 */
void lk_channel_stop(lk_channel *self);

/* Waits for the end. Returns whether every burst was stored. Accepts NULL. */
bool lk_channel_close(lk_channel *self);

/* Its part of the `status` event. */
json_t *lk_channel_status(lk_channel *self);

/* Of its latest burst, or zeros. */
lk_shape lk_channel_shape(lk_channel *self);

/*
 * When it was last known that both its threads were getting on, which includes waiting for frames
 * or for room. Call it a few times a second.
 */
int64_t lk_channel_pulse(lk_channel *self, int64_t now_ns);
