#include "kernels/cpu/thread_pool.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Short, so that a burst's ranking never waits long behind the frames of the next. */
enum { QUEUE_LENGTH = 64, SCRATCH_ALIGNMENT = 64 };

/* Either a task, or a part with its context and index. */
typedef struct queue_entry {
    lk_task task;
    lk_part *part;
    void *context;
    int index;
} queue_entry;

struct lk_thread_pool {
    pthread_mutex_t lock; /* guards all that follows but the threads */
    pthread_cond_t submitted_one, finished_one;
    queue_entry queue[QUEUE_LENGTH];
    uint64_t submitted, started, finished;
    bool stopping;
    char *scratch;
    size_t scratch_bytes; /* per worker */
    int numbered;

    int count;
    pthread_t threads[];
};

static void *work(void *argument)
{
    lk_thread_pool *self = argument;
    pthread_setname_np(pthread_self(), "measure");

    pthread_mutex_lock(&self->lock);
    const int number = self->numbered++;
    for (;;) {
        while (self->started == self->submitted && !self->stopping)
            pthread_cond_wait(&self->submitted_one, &self->lock);
        if (self->started == self->submitted)
            break;
        const queue_entry next = self->queue[self->started++ % QUEUE_LENGTH];
        void *scratch = self->scratch ? self->scratch + number * self->scratch_bytes : NULL;

        pthread_mutex_unlock(&self->lock);
        if (next.part)
            next.part(next.context, next.index, scratch);
        else
            next.task.measure(&next.task.step, next.task.area, scratch);
        pthread_mutex_lock(&self->lock);

        self->finished++;
        pthread_cond_signal(&self->finished_one);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

lk_thread_pool *lk_thread_pool_start(int count, lk_error *error)
{
    lk_thread_pool *self = calloc(1, sizeof *self + count * sizeof(pthread_t));
    if (!self) {
        lk_error_set(error, "out of memory");
        return NULL;
    }
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->submitted_one, NULL);
    pthread_cond_init(&self->finished_one, NULL);

    for (; self->count < count; self->count++) {
        errno = pthread_create(&self->threads[self->count], NULL, work, self);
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
    pthread_mutex_lock(&self->lock);
    self->stopping = true;
    pthread_cond_broadcast(&self->submitted_one);
    pthread_mutex_unlock(&self->lock);

    for (int i = 0; i < self->count; i++)
        pthread_join(self->threads[i], NULL);
    pthread_cond_destroy(&self->finished_one);
    pthread_cond_destroy(&self->submitted_one);
    pthread_mutex_destroy(&self->lock);
    free(self->scratch);
    free(self);
}

bool lk_thread_pool_reserve(lk_thread_pool *self, size_t scratch_bytes, lk_error *error)
{
    if (scratch_bytes <= self->scratch_bytes)
        return true;
    scratch_bytes = LK_ROUND_UP(scratch_bytes, SCRATCH_ALIGNMENT);
    const size_t page = sysconf(_SC_PAGESIZE);
    char *scratch = aligned_alloc(page, LK_ROUND_UP(scratch_bytes * self->count, page));
    if (!scratch)
        return lk_fail_memory(error);

    lk_thread_pool_wait(self);
    pthread_mutex_lock(&self->lock);
    free(self->scratch);
    self->scratch = scratch;
    self->scratch_bytes = scratch_bytes;
    pthread_mutex_unlock(&self->lock);
    return true;
}

void lk_thread_pool_trim(lk_thread_pool *self)
{
    lk_thread_pool_wait(self);
    if (self->scratch)
        madvise(self->scratch, self->scratch_bytes * self->count, MADV_DONTNEED);
}

static void enqueue(lk_thread_pool *self, queue_entry next)
{
    pthread_mutex_lock(&self->lock);
    while (self->submitted - self->started == QUEUE_LENGTH)
        pthread_cond_wait(&self->finished_one, &self->lock);
    self->queue[self->submitted++ % QUEUE_LENGTH] = next;
    pthread_cond_signal(&self->submitted_one);
    pthread_mutex_unlock(&self->lock);
}

void lk_thread_pool_submit(lk_thread_pool *self, lk_task task)
{
    enqueue(self, (queue_entry){.task = task});
}

void lk_thread_pool_share(lk_thread_pool *self, lk_part *part, void *context, int count)
{
    for (int index = 0; index < count; index++)
        enqueue(self, (queue_entry){.part = part, .context = context, .index = index});
    lk_thread_pool_wait(self);
}

void lk_thread_pool_wait(lk_thread_pool *self)
{
    pthread_mutex_lock(&self->lock);
    while (self->finished != self->submitted)
        pthread_cond_wait(&self->finished_one, &self->lock);
    pthread_mutex_unlock(&self->lock);
}
