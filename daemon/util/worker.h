/*
 * A worker is a thread that runs tasks for one owner, which waits for each with a deadline.
 *
 * A call into the GPU driver cannot be interrupted. If a task misses its deadline, the owner stops
 * waiting and the worker is "stuck": the task runs on, and every later call fails at once until it
 * has returned. A task's `context` must therefore outlive a failed wait.
 *
 * Only one thread at a time may act as the owner.
 */
#pragma once

#include <stdatomic.h>

#include "kernels/base/error.h"

typedef struct lk_worker lk_worker;

typedef bool lk_task_fn(void *context, lk_error *error);

typedef enum lk_worker_kind {
    LK_WORKER_NORMAL,
    /* The thread has the lowest CPU and I/O priority. Its child threads inherit that. */
    LK_WORKER_LOW_PRIORITY,
    /* After each task the thread spins briefly before it sleeps, in case another follows. */
    LK_WORKER_LOW_LATENCY,
} lk_worker_kind;

/* How the owner waits for a task. A zeroed lk_deadline sleeps without a limit. */
typedef struct lk_deadline {
    int ms;                      /* the longest wait, or 0 for no limit */
    const atomic_bool *stopping; /* if not NULL, the wait ends a second after this becomes true */
    int spin_ns;                 /* how long to spin before sleeping */
} lk_deadline;

/* Starts a thread called `name`, which is borrowed and has at most 15 characters. */
lk_worker *lk_worker_start(const char *name, lk_worker_kind kind, lk_error *error);

/* Joins the thread and frees the worker, which must not be stuck. Accepts NULL. */
void lk_worker_stop(lk_worker *self);

/* Runs `function` and returns its result. If `self` is NULL, the calling thread runs it. */
bool lk_worker_run(lk_worker *self, lk_task_fn *function, void *context, lk_deadline deadline,
                   lk_error *error);

/*
 * The two halves of lk_worker_run, for an owner that has work of its own in between. Up to two
 * tasks may be submitted ahead, and they run in order. lk_worker_wait returns the result of the
 * oldest; if that is a failure, the other task's result is dropped and must not be waited for. The
 * worker must not be stuck when a task is submitted.
 */
void lk_worker_submit(lk_worker *self, lk_task_fn *function, void *context);
bool lk_worker_wait(lk_worker *self, lk_deadline deadline, lk_error *error);

/* Fails if the worker is stuck. Accepts NULL. */
bool lk_worker_is_free(lk_worker *self, lk_error *error);

/* Whether any worker of this process is stuck. cleanup.h frees what one may be using. */
bool lk_worker_any_stuck(void);
