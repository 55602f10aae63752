#include "kernels/base/queue.h"

#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <time.h>

struct lk_queue {
    int capacity;
    size_t item_bytes;
    int wake_fd;

    pthread_mutex_t lock; /* guards all the members below */
    pthread_cond_t not_empty, not_full, all_done, was_closed;
    int first, count;   /* the part of the ring `items` that is in use */
    int64_t unfinished; /* items that were pushed, and not yet marked as done */
    bool closed;
    char items[];
};

lk_queue *lk_queue_new(int capacity, size_t item_bytes, int wake_fd, lk_error *error)
{
    lk_queue *self = lk_alloc_zeroed(sizeof *self + capacity * item_bytes, error);
    if (!self)
        return NULL;
    self->capacity = capacity;
    self->item_bytes = item_bytes;
    self->wake_fd = wake_fd;
    pthread_mutex_init(&self->lock, NULL);

    pthread_cond_init(&self->not_empty, NULL);
    pthread_cond_init(&self->not_full, NULL);
    pthread_cond_init(&self->all_done, NULL);
    pthread_cond_init(&self->was_closed, NULL);
    return self;
}

void lk_queue_free(lk_queue *self)
{
    if (!self)
        return;
    pthread_cond_destroy(&self->not_empty);
    pthread_cond_destroy(&self->not_full);
    pthread_cond_destroy(&self->all_done);
    pthread_cond_destroy(&self->was_closed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

typedef struct timeout {
    int ms;
    struct timespec end; /* set only if `ms` is positive */
} timeout;

static timeout start_timeout(int ms)
{
    if (ms <= 0)
        return (timeout){.ms = ms};
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    const int64_t ns = now.tv_nsec + ms * LK_NS_PER_MS;
    return (timeout){ms, {now.tv_sec + ns / LK_NS_PER_S, ns % LK_NS_PER_S}};
}

/* The caller holds the lock. Returns false once the time has run out. */
static bool wait_for(lk_queue *self, pthread_cond_t *condition, const timeout *limit)
{
    if (limit->ms < 0)
        return pthread_cond_wait(condition, &self->lock) == 0;
    return limit->ms > 0 &&
           pthread_cond_clockwait(condition, &self->lock, CLOCK_MONOTONIC, &limit->end) == 0;
}

static void *item_at(lk_queue *self, int position)
{
    return self->items + (self->first + position) % self->capacity * self->item_bytes;
}

static void append(lk_queue *self, const void *item)
{
    memcpy(item_at(self, self->count++), item, self->item_bytes);
    self->unfinished++;
}

static void remove_oldest(lk_queue *self, void *item)
{
    memcpy(item, item_at(self, 0), self->item_bytes);
    self->first = (self->first + 1) % self->capacity;
    self->count--;
}

/* The caller has released the lock, so that the consumer does not wake only to wait for it. */
static void wake_consumer(lk_queue *self)
{
    pthread_cond_signal(&self->not_empty);
    if (self->wake_fd != LK_NO_WAKE_FD)
        eventfd_write(self->wake_fd, 1);
}

bool lk_queue_push(lk_queue *self, const void *item)
{
    pthread_mutex_lock(&self->lock);
    while (self->count == self->capacity && !self->closed)
        pthread_cond_wait(&self->not_full, &self->lock);
    const bool is_open = !self->closed;
    if (is_open)
        append(self, item);
    pthread_mutex_unlock(&self->lock);
    if (is_open)
        wake_consumer(self);
    return is_open;
}

bool lk_queue_push_or_drop(lk_queue *self, const void *item, void *dropped)
{
    pthread_mutex_lock(&self->lock);
    if (self->closed) {
        pthread_mutex_unlock(&self->lock);
        memcpy(dropped, item, self->item_bytes);
        return true;
    }
    const bool is_full = self->count == self->capacity;
    if (is_full) {
        remove_oldest(self, dropped);
        self->unfinished--;
    }
    append(self, item);
    pthread_mutex_unlock(&self->lock);
    wake_consumer(self);
    return is_full;
}

bool lk_queue_pop(lk_queue *self, void *item, int timeout_ms)
{
    const timeout limit = start_timeout(timeout_ms);
    pthread_mutex_lock(&self->lock);
    while (self->count == 0 && !self->closed && wait_for(self, &self->not_empty, &limit))
        continue;
    const bool has_item = self->count > 0;
    if (has_item)
        remove_oldest(self, item);
    pthread_mutex_unlock(&self->lock);
    if (has_item)
        pthread_cond_signal(&self->not_full);
    return has_item;
}

void lk_queue_close(lk_queue *self)
{
    pthread_mutex_lock(&self->lock);
    self->closed = true;
    pthread_cond_broadcast(&self->not_empty);
    pthread_cond_broadcast(&self->not_full);
    pthread_cond_broadcast(&self->was_closed);
    pthread_mutex_unlock(&self->lock);
    wake_consumer(self);
}

bool lk_queue_wait_closed(lk_queue *self, int timeout_ms)
{
    const timeout limit = start_timeout(timeout_ms);
    pthread_mutex_lock(&self->lock);
    while (!self->closed && wait_for(self, &self->was_closed, &limit))
        continue;
    const bool closed = self->closed;
    pthread_mutex_unlock(&self->lock);
    return closed;
}

void lk_queue_mark_done(lk_queue *self)
{
    pthread_mutex_lock(&self->lock);
    const bool was_last = --self->unfinished == 0;
    pthread_mutex_unlock(&self->lock);
    if (was_last)
        pthread_cond_broadcast(&self->all_done);
}

bool lk_queue_wait_done(lk_queue *self, int timeout_ms)
{
    const timeout limit = start_timeout(timeout_ms);
    pthread_mutex_lock(&self->lock);
    while (self->unfinished > 0 && wait_for(self, &self->all_done, &limit))
        continue;
    const bool done = self->unfinished == 0;
    pthread_mutex_unlock(&self->lock);
    return done;
}
