#include "kernels/cpu/thread_pool.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/base/queue.h"

enum {
    /* The queue is short so that a burst's ranking never waits long behind the next burst. */
    QUEUE_LENGTH = 64,
    SCRATCH_ALIGNMENT = 64, /* bytes; a cache line, which no two threads may share */
    RANGES_PER_THREAD = 4,  /* so that a thread that starts late does not hold up the loop */
};

/* Holds one iteration of a loop if `body` is set, and otherwise a `measurement`. */
typedef struct queue_entry {
    lk_measure_task measurement;
    lk_loop_body *body;
    void *context;
    int index;
} queue_entry;

struct lk_thread_pool {
    lk_queue *queue;
    char *scratch;        /* changes only while the pool is idle */
    size_t scratch_bytes; /* per thread */
    atomic_int next_thread_number;
    int thread_count;
    pthread_t threads[];
};

static void measure_frames(lk_measure_task task, void *scratch)
{
    for (int i = 0; i < task.areas.count; i++) {
        task.measure(&task.step, lk_frame_run_at(task.areas, i), scratch);
        task.step.features = (char *)task.step.features + task.step.plan->feature_bytes;
    }
}

static void *run(void *argument)
{
    lk_thread_pool *self = argument;
    pthread_setname_np(pthread_self(), "measure");
    const int number = self->next_thread_number++;
    for (queue_entry next; lk_queue_pop(self->queue, &next, LK_WAIT_FOREVER);) {
        void *scratch = self->scratch ? self->scratch + number * self->scratch_bytes : NULL;
        if (next.body)
            next.body(next.context, next.index, scratch);
        else
            measure_frames(next.measurement, scratch);
        lk_queue_mark_done(self->queue);
    }
    return NULL;
}

lk_thread_pool *lk_thread_pool_start(int thread_count, lk_error *error)
{
    lk_thread_pool *self = calloc(1, sizeof *self + thread_count * sizeof(pthread_t));
    if (!self ||
        !(self->queue = lk_queue_new(QUEUE_LENGTH, sizeof(queue_entry), LK_NO_WAKE_FD, error))) {
        lk_error_set(error, "out of memory");
        free(self);
        return NULL;
    }
    for (; self->thread_count < thread_count; self->thread_count++) {
        errno = pthread_create(&self->threads[self->thread_count], NULL, run, self);
        if (errno) {
            lk_error_set_errno(error, "cannot start a worker thread");
            lk_thread_pool_stop(self);
            return NULL;
        }
    }
    return self;
}

void lk_thread_pool_stop(lk_thread_pool *self)
{
    if (!self)
        return;
    lk_queue_close(self->queue);
    for (int i = 0; i < self->thread_count; i++)
        pthread_join(self->threads[i], NULL);
    lk_queue_free(self->queue);
    free(self->scratch);
    free(self);
}

bool lk_thread_pool_reserve(lk_thread_pool *self, size_t scratch_bytes, lk_error *error)
{
    if (scratch_bytes <= self->scratch_bytes)
        return true;
    scratch_bytes = LK_ROUND_UP(scratch_bytes, SCRATCH_ALIGNMENT);
    const size_t page = sysconf(_SC_PAGESIZE);
    char *scratch = aligned_alloc(page, LK_ROUND_UP(scratch_bytes * self->thread_count, page));
    if (!scratch)
        return lk_fail_memory(error);

    lk_thread_pool_wait(self);
    free(self->scratch);
    self->scratch = scratch;
    self->scratch_bytes = scratch_bytes;
    return true;
}

void lk_thread_pool_trim(lk_thread_pool *self)
{
    lk_thread_pool_wait(self);
    if (self->scratch)
        madvise(self->scratch, self->scratch_bytes * self->thread_count, MADV_DONTNEED);
}

void lk_thread_pool_submit(lk_thread_pool *self, lk_measure_task measurement)
{
    lk_queue_push(self->queue, &(queue_entry){.measurement = measurement});
}

void lk_thread_pool_parallel_for(lk_thread_pool *self, lk_loop_body *body, void *context, int count)
{
    for (int index = 0; index < count; index++)
        lk_queue_push(self->queue,
                      &(queue_entry){.body = body, .context = context, .index = index});
    lk_thread_pool_wait(self);
}

int lk_thread_pool_size(const lk_thread_pool *self)
{
    return self ? self->thread_count : 1;
}

typedef struct range_loop {
    lk_range_body *body;
    void *context;
    int count, ranges;
} range_loop;

static void run_range(void *context, int index, void *scratch)
{
    const range_loop *loop = context;
    (void)scratch;
    loop->body(loop->context, index * loop->count / loop->ranges,
               (index + 1) * loop->count / loop->ranges);
}

void lk_thread_pool_for_ranges(lk_thread_pool *self, lk_range_body *body, void *context, int count)
{
    if (!self) {
        body(context, 0, count);
        return;
    }
    range_loop loop = {body, context, count, LK_MIN(count, RANGES_PER_THREAD * self->thread_count)};
    lk_thread_pool_parallel_for(self, run_range, &loop, loop.ranges);
}

void lk_thread_pool_wait(lk_thread_pool *self)
{
    lk_queue_wait_done(self->queue, LK_WAIT_FOREVER);
}
