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

/* An lk_measure_step for one frame. */
typedef struct lk_frame_step {
    const lk_plan *plan;
    void *features;
    lk_cutout cutout;
} lk_frame_step;

/* A task that calls `measure` on each of the `areas`. `step` is for the first of them. */
typedef struct lk_measure_task {
    void (*measure)(const lk_frame_step *step, lk_view area, void *scratch);
    lk_frame_step step;
    lk_frame_run areas;
} lk_measure_task;

/* Queues a measurement for one thread. The caller waits only if the queue is full. */
void lk_thread_pool_submit(lk_thread_pool *self, lk_measure_task measurement);

/* Waits until all the queued work has finished. */
void lk_thread_pool_wait(lk_thread_pool *self);

/* One iteration of a parallel loop. */
typedef void lk_loop_body(void *context, int index, void *scratch);

/* Calls `body` in parallel for each index below `count`, and waits for all the queued work. */
void lk_thread_pool_parallel_for(lk_thread_pool *self, lk_loop_body *body, void *context,
                                 int count);

/* Returns the number of threads, or 1 for NULL. */
int lk_thread_pool_size(const lk_thread_pool *self);

/* The iterations of a parallel loop from `first` to `end` - 1. */
typedef void lk_range_body(void *context, int first, int end);

/*
 * The same for iterations that are too short to queue one by one. If `self` is NULL, the calling
 * thread makes them all.
 */
void lk_thread_pool_for_ranges(lk_thread_pool *self, lk_range_body *body, void *context, int count);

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
