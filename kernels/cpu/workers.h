/*
 * Threads that take a whole frame or tile each. Its result then cannot depend on the number of
 * threads, and the caller is free to receive the next frame. One caller at a time.
 */
#pragma once

#include "kernels/cpu/backend.h"

typedef struct lk_task {
    lk_cpu_measure *measure;
    const lk_plan *plan;
    lk_view area;
    void *features;
} lk_task;

lk_workers *lk_workers_start(int count, lk_error *error);
/* Finishes the queued tasks first. Accepts NULL. */
void lk_workers_stop(lk_workers *self);

/* Gives each worker at least this much scratch memory. */
bool lk_workers_reserve(lk_workers *self, size_t scratch_bytes, lk_error *error);

/* Waits only if the queue is full. */
void lk_workers_submit(lk_workers *self, lk_task task);
void lk_workers_wait(lk_workers *self);

/* Has the workers call `part` for each index below `count`, and waits. */
typedef void lk_part(void *context, int index, void *scratch);
void lk_workers_share(lk_workers *self, lk_part *part, void *context, int count);
