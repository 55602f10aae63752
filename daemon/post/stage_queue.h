/*
 * Works through one stage's backlog on one channel, the oldest burst first, with one job at a time.
 * A burst whose job fails stays in the backlog and does not hold up later ones. Failed bursts are
 * tried again one at a time, after a backoff that doubles from 1 to 64 seconds.
 *
 * The caller passes the time, since the queue reads no clock. One thread at a time may use a queue.
 */
#pragma once

#include "daemon/archive/store.h"
#include "daemon/post/job.h"

/* The caller sets the first three members and zeroes the rest. */
typedef struct lk_stage_queue {
    lk_store *store;
    /*
     * The queue adds the layout, address and manifest for each job. The settings that this points
     * to may change between steps, and apply from the next job on.
     */
    lk_post_request request;
    int64_t min_free_bytes; /* to leave free on the products' disk */

    lk_layout layout;     /* open during a step, and for as long as there is a job */
    int64_t root_changes; /* the store's count when the cursors last went back to the start */
    lk_backlog_cursor new_cursor;   /* goes once through the backlog */
    lk_backlog_cursor retry_cursor; /* cycles through the entries that `new_cursor` has passed */

    /* The current burst. */
    lk_backlog_entry entry;
    lk_post_job *job;
    bool is_retry;

    /* The latest burst whose products of earlier rankings were removed, and its `rankings` then. */
    lk_burst_address cleared;
    int cleared_rankings;

    lk_error blocked_reason; /* why no burst can be processed at present, or empty */
    int64_t blocked_until_ns;
    lk_error failure; /* of the latest job that failed; empty once no failed burst is pending */
    int64_t retry_ns;
    int backoff_s;

    int64_t bursts, frames; /* processed since the start */
} lk_stage_queue;

/* Whether `lk_stage_queue_step` may have work to do. This does no file I/O. */
bool lk_stage_queue_is_ready(const lk_stage_queue *self, int64_t now_ns);

/*
 * Does about one frame's work. If that completes a burst with at least one product, returns the
 * result, and otherwise NULL. The caller publishes a result and then calls
 * `lk_stage_queue_acknowledge`, so a crash cannot lose its event. `loss` names any frames or burst
 * that were given up for good, and is empty if there are none.
 */
const lk_post_result *lk_stage_queue_step(lk_stage_queue *self, int64_t now_ns, lk_error *loss);

/*
 * Removes the current burst from the backlog, and frees its result. The burst also leaves the burst
 * cache, unless another stage that is on still needs it.
 */
void lk_stage_queue_acknowledge(lk_stage_queue *self, int64_t now_ns);

/* Counts the backlog again, since an operator may have deleted entries. */
void lk_stage_queue_recount(lk_stage_queue *self);

/* Ends any backoff, so that the next step tries again what has failed. */
void lk_stage_queue_retry_now(lk_stage_queue *self);

/* Closes the current job, whose burst stays in the backlog, and forgets all failures. */
void lk_stage_queue_reset(lk_stage_queue *self);

/* Returns why a pending burst is not being processed, for an alarm, or NULL if all is well. */
const char *lk_stage_queue_error(const lk_stage_queue *self);
