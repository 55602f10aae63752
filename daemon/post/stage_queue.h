/*
 * Works off one stage's backlog on one channel, the oldest burst first. A burst that fails stays
 * owed and the next ones go on, while those that failed are tried again, one after each pause.
 * It reads no clock. One thread at a time.
 */
#pragma once

#include "daemon/post/job.h"

typedef struct lk_stage_queue {
    lk_store *store;
    lk_post_job_options
        order; /* but for the burst and layout. Its recipe and rules may change between steps */
    int64_t spare_bytes; /* to leave free on the disk */

    lk_layout layout;                /* open during a step, and for as long as a burst is in hand */
    int64_t root_changes;            /* the store's, when the cursors were last started */
    lk_backlog_cursor fresh, failed; /* the second goes round and round behind the first */
    lk_backlog_entry backlog_entry;
    int rankings;       /* of the burst in hand, when it was taken up */
    lk_address cleared; /* the latest burst whose products of earlier rankings were removed */
    int cleared_rankings;
    lk_post_job *pass;
    bool retrying;

    lk_error obstacle; /* why no burst can be done now, or empty */
    int64_t look_again_ns;
    lk_error failure; /* of the latest burst that failed, for as long as any such is owed */
    int64_t retry_ns;
    int pause_s;

    int64_t bursts, frames; /* done since the start */
} lk_stage_queue;

/* Whether a step could get anywhere. */
bool lk_stage_queue_is_ready(const lk_stage_queue *self, int64_t now_ns);

/*
 * Does one frame, or as little. If that ends a burst, returns its `processed` event, and
 * lk_stage_queue_settle must follow once that is told. `loss` says what was given up, or is empty.
 */
json_t *lk_stage_queue_step(lk_stage_queue *self, int64_t now_ns, lk_error *loss);
void lk_stage_queue_settle(lk_stage_queue *self, int64_t now_ns);

/* Counts the backlog again, since an operator may delete debts. */
void lk_stage_queue_recount(lk_stage_queue *self);

/* Has the failed bursts tried again without a pause. */
void lk_stage_queue_hurry(lk_stage_queue *self);

/* Drops the burst in hand, which stays owed, and forgets what has failed. */
void lk_stage_queue_reset(lk_stage_queue *self);

/* What the operator should know, or NULL. */
const char *lk_stage_queue_trouble(const lk_stage_queue *self);
