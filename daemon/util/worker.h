/*
 * A thread that does one errand at a time for its owner, who waits. That lets the errand run at
 * another priority, and be left behind if it does not end. A NULL deputy is the owner's own thread.
 */
#pragma once

#include <stdatomic.h>

#include "kernels/base/error.h"

typedef struct lk_worker lk_worker;

typedef bool lk_task_fn(void *context, lk_error *error);

/* A `lowly` one, and any thread that it starts, has the least claim on the CPU and the disks. */
lk_worker *lk_worker_start(const char *name, bool lowly, lk_error *error);
/* It must be free. Accepts NULL. */
void lk_worker_stop(lk_worker *self);

/* When the owner stops waiting. Zeroed, never. */
typedef struct lk_deadline {
    int ms;
    const atomic_bool *stopping; /* a second after this is set */
} lk_deadline;

/* An errand that is left behind goes on using its context until the deputy is free again. */
bool lk_worker_run(lk_worker *self, lk_task_fn *task, void *context, lk_deadline deadline,
                   lk_error *error);

/* Whether it has no errand that was left behind. */
bool lk_worker_is_free(lk_worker *self, lk_error *error);

/* Whether any deputy of this process has one. Exit handlers could then hang, or pull it apart. */
bool lk_worker_any_stuck(void);
