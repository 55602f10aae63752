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

lk_thread_pool *lk_thread_pool_start(int count, lk_error *error);
/* Finishes the queued tasks first. Accepts NULL. */
void lk_thread_pool_stop(lk_thread_pool *self);

/* Gives each worker at least this much scratch memory. */
bool lk_thread_pool_reserve(lk_thread_pool *self, size_t scratch_bytes, lk_error *error);

/* Waits, and gives the pages of the scratch memory back to the system until they are used again. */
void lk_thread_pool_trim(lk_thread_pool *self);

/* Waits only if the queue is full. */
void lk_thread_pool_submit(lk_thread_pool *self, lk_task task);
void lk_thread_pool_wait(lk_thread_pool *self);

/* Has the workers call `part` for each index below `count`, and waits. */
typedef void lk_part(void *context, int index, void *scratch);
void lk_thread_pool_share(lk_thread_pool *self, lk_part *part, void *context, int count);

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
