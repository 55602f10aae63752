#include "daemon/service/previewer.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "daemon/protocol/preview.h"
#include "daemon/util/thread.h"

enum { PAUSE_MS = 1000 };

struct lk_previewer {
    lk_publisher *publisher;
    const char *channel;
    pthread_t thread;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    lk_preview *waiting;
    bool stopping;
};

/* The latest preview, but no sooner than `due`. NULL when it is time to stop. */
static lk_preview *next_preview(lk_previewer *self, const struct timespec *due)
{
    pthread_mutex_lock(&self->lock);
    while (!self->stopping && pthread_cond_timedwait(&self->changed, &self->lock, due) == 0)
        continue;
    while (!self->stopping && !self->waiting)
        pthread_cond_wait(&self->changed, &self->lock);
    lk_preview *next = self->waiting;
    self->waiting = NULL;
    pthread_mutex_unlock(&self->lock);
    return next;
}

static void *run(void *argument)
{
    lk_previewer *self = argument;
    pthread_setname_np(pthread_self(), "preview");
    struct timespec due = {0};
    for (lk_preview *next; (next = next_preview(self, &due));) {
        json_t *event = lk_preview_event(next, self->channel);
        lk_publisher_publish(self->publisher, event);
        json_decref(event);
        free(next);
        due = lk_timespec_after(PAUSE_MS);
    }
    return NULL;
}

lk_previewer *lk_previewer_start(lk_publisher *publisher, const char *channel)
{
    lk_previewer *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->publisher = publisher;
    self->channel = channel;
    lk_cond_init(&self->changed);
    pthread_mutex_init(&self->lock, NULL);
    errno = pthread_create(&self->thread, NULL, run, self);
    if (errno == 0)
        return self;
    free(self);
    return NULL;
}

void lk_previewer_stop(lk_previewer *self)
{
    if (!self)
        return;
    lk_thread_stop(self->thread, &self->lock, &self->changed, &self->stopping);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

void lk_previewer_offer(lk_previewer *self, const lk_burst *burst, const char *name)
{
    lk_preview *fresh = lk_publisher_wants_preview(self->publisher, self->channel)
                            ? lk_preview_cut(burst, name)
                            : NULL;
    if (!fresh)
        return;
    pthread_mutex_lock(&self->lock);
    lk_preview *overtaken = self->waiting;
    self->waiting = fresh;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
    free(overtaken);
}
