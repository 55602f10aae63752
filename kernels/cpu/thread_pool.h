/*
 * A pool of threads for work on pixels. Each thread takes a whole frame or tile at a time, so no
 * result depends on the number of threads. Only one thread at a time may call a pool's functions.
 */
#pragma once

#include "kernels/base/backend.h"
#include "kernels/cpu/simd.h"

typedef struct lk_thread_pool lk_thread_pool;

/* Returns NULL on failure. */
lk_thread_pool *lk_thread_pool_start(int thread_count, lk_error *error);

/* Finishes the queued work, ends the threads and frees the pool. Accepts NULL. */
void lk_thread_pool_stop(lk_thread_pool *self);

/*
 * Gives each thread at least `scratch_bytes` of private memory, aligned to 64 bytes, which its work
 * receives as `scratch`. If the memory has to grow, this waits for the queued work first.
 */
bool lk_thread_pool_reserve(lk_thread_pool *self, size_t scratch_bytes, lk_error *error);

/* Waits for the queued work, then returns the scratch pages to the system until their next use. */
void lk_thread_pool_trim(lk_thread_pool *self);

/* Stands for the call `measure(&step, area, scratch)`. */
typedef struct lk_measure_task {
    void (*measure)(const lk_measure_step *step, lk_view area, void *scratch);
    lk_measure_step step;
    lk_view area;
} lk_measure_task;

/* Queues a frame's measurement. The caller waits only if the queue is full. */
void lk_thread_pool_submit(lk_thread_pool *self, lk_measure_task measurement);

/* Waits until all the queued work has finished. */
void lk_thread_pool_wait(lk_thread_pool *self);

/* One iteration of a parallel loop. */
typedef void lk_loop_body(void *context, int index, void *scratch);

/* Calls `body` in parallel for each index below `count`, and waits for all the queued work. */
void lk_thread_pool_parallel_for(lk_thread_pool *self, lk_loop_body *body, void *context,
                                 int count);

/*
 * Defines two loop bodies that call `function`: FUNCTION_baseline for any processor, and
 * FUNCTION_avx2, in which `function` and everything that it calls are compiled for AVX2.
 */
#define LK_SIMD_LOOP_BODIES(function)                                                             \
    static void function##_baseline(void *context, int index, void *scratch)                      \
    {                                                                                             \
        function(context, index, scratch);                                                        \
    }                                                                                             \
    LK_TARGET_AVX2 __attribute__((flatten)) static void function##_avx2(void *context, int index, \
                                                                        void *scratch)            \
    {                                                                                             \
        function(context, index, scratch);                                                        \
    }
