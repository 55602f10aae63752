/*
 * Threads that take a whole frame or tile each. Its result then cannot depend on the number of
 * threads, and the caller is free to receive the next frame. One caller at a time.
 */
#pragma once

#include "kernels/cpu/backend.h"

typedef struct lk_task {
    lk_cpu_measure *measure;
    lk_step step;
    lk_view area;
} lk_task;

lk_workers *lk_workers_start(int count, lk_error *error);
/* Finishes the queued tasks first. Accepts NULL. */
void lk_workers_stop(lk_workers *self);

/* Gives each worker at least this much scratch memory. */
bool lk_workers_reserve(lk_workers *self, size_t scratch_bytes, lk_error *error);

/* Waits, and gives the pages of the scratch memory back to the system until they are used again. */
void lk_workers_trim(lk_workers *self);

/* Waits only if the queue is full. */
void lk_workers_submit(lk_workers *self, lk_task task);
void lk_workers_wait(lk_workers *self);

/* Has the workers call `part` for each index below `count`, and waits. */
typedef void lk_part(void *context, int index, void *scratch);
void lk_workers_share(lk_workers *self, lk_part *part, void *context, int count);

/* Defines the parts FUNCTION_baseline and FUNCTION_avx2: `function` and all that it calls, at each
 * level. */
#define LK_SIMD_PARTS(function)                                                                   \
    static void function##_baseline(void *context, int index, void *scratch)                      \
    {                                                                                             \
        function(context, index, scratch);                                                        \
    }                                                                                             \
    LK_TARGET_AVX2 __attribute__((flatten)) static void function##_avx2(void *context, int index, \
                                                                        void *scratch)            \
    {                                                                                             \
        function(context, index, scratch);                                                        \
    }
