/*
 * A bounded first-in, first-out queue for passing work between threads. Items have a fixed size and
 * are copied in and out. Any number of threads may push and pop.
 *
 * To stop a consumer, close its queue and join its thread. The consumer still gets every item that
 * was pushed before:
 *
 *     for (job next; lk_queue_pop(jobs, &next, LK_WAIT_FOREVER);)
 *         run(&next);
 *
 * Time-outs use the monotonic clock, so a change of the time of day does not affect them.
 */
#pragma once

#include <stddef.h>

#include "kernels/base/error.h"

enum {
    LK_NO_WAIT = 0,       /* as a `timeout_ms` */
    LK_WAIT_FOREVER = -1, /* as a `timeout_ms` */
    LK_NO_WAKE_FD = -1,
};

typedef struct lk_queue lk_queue;

/*
 * Returns an empty queue for `capacity` items, or NULL if out of memory. A consumer that sleeps in
 * poll() passes its eventfd as `wake_fd`: the queue borrows it, and writes to it after each push
 * and on closing. Other consumers pass LK_NO_WAKE_FD.
 */
lk_queue *lk_queue_new(int capacity, size_t item_bytes, int wake_fd, lk_error *error);

/* Frees the queue, but nothing that its remaining items point to. Accepts NULL. */
void lk_queue_free(lk_queue *self);

/* Appends `item`, waiting while the queue is full. Returns false if the queue is closed. */
bool lk_queue_push(lk_queue *self, const void *item);

/*
 * Appends `item` without waiting, for producers whose newest items matter most. Returns true if an
 * item was dropped, and copies it to `dropped` for the caller to free. A full queue drops its
 * oldest item, and a closed queue drops `item`. `dropped` must not overlap `item`.
 */
bool lk_queue_push_or_drop(lk_queue *self, const void *item, void *dropped);

/*
 * Moves the oldest item to `item`, waiting up to `timeout_ms` for one. Returns false if the time
 * runs out, and at once if the queue is both closed and empty.
 */
bool lk_queue_pop(lk_queue *self, void *item, int timeout_ms);

/* Refuses all later pushes and wakes every waiting thread. Closing twice is harmless. */
void lk_queue_close(lk_queue *self);

/* Sleeps until the queue is closed or `timeout_ms` has passed. Returns whether it is closed. */
bool lk_queue_wait_closed(lk_queue *self, int timeout_ms);

/*
 * These two let a producer wait for its work to be finished. Consumers call lk_queue_mark_done once
 * for each item that they have popped and finished. lk_queue_wait_done waits up to `timeout_ms`
 * until every item that was pushed has been marked or dropped, and returns whether all have.
 */
void lk_queue_mark_done(lk_queue *self);
bool lk_queue_wait_done(lk_queue *self, int timeout_ms);
