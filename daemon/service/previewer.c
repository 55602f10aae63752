#include "daemon/service/previewer.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/base/queue.h"

enum {
    /* A person looks at the previews, so more of them would only take time from selection. */
    MIN_INTERVAL_MS = 1000,
    SUBSCRIBER_POLL_MS = 250, /* how soon a new subscriber gets the preview that was kept */
};

struct lk_previewer {
    lk_publisher *publisher;
    const char *kind, *channel;
    lk_queue *latest; /* holds one `lk_preview *` at most */
    pthread_t thread;

    /* Only the thread uses these. */
    lk_preview *current; /* or NULL */
    int64_t served;      /* the latest subscription that `current` was published for, or 0 */
};

static void set_current(lk_previewer *self, lk_preview *preview)
{
    free(self->current);
    self->current = preview;
    self->served = 0;
}

static void publish_if_wanted(lk_previewer *self)
{
    const int64_t subscription =
        lk_publisher_latest_subscription(self->publisher, self->kind, self->channel);
    if (subscription <= self->served)
        return;
    self->served = subscription;
    lk_publisher_publish(self->publisher, lk_preview_event(self->current, self->channel));
    lk_queue_wait_closed(self->latest, MIN_INTERVAL_MS);
}

static void *run(void *argument)
{
    lk_previewer *self = argument;
    const bool keeps_latest = strcmp(self->kind, LK_RECONSTRUCTION_PREVIEW) == 0;
    pthread_setname_np(pthread_self(), "preview");
    for (bool is_closed = false; !is_closed;) {
        lk_preview *next;
        is_closed = lk_queue_wait_closed(self->latest, LK_NO_WAIT);
        if (lk_queue_pop(self->latest, &next, self->current ? SUBSCRIBER_POLL_MS : LK_WAIT_FOREVER))
            set_current(self, next);
        if (self->current)
            publish_if_wanted(self);
        if (!keeps_latest || is_closed)
            set_current(self, NULL);
    }
    return NULL;
}

lk_previewer *lk_previewer_start(lk_publisher *publisher, const char *kind, const char *channel,
                                 lk_error *error)
{
    lk_previewer *self = malloc(sizeof *self);
    lk_queue *latest = lk_queue_new(1, sizeof(lk_preview *), LK_NO_WAKE_FD, error);
    if (self && latest) {
        *self = (lk_previewer){publisher, kind, channel, .latest = latest};
        errno = pthread_create(&self->thread, NULL, run, self);
        if (errno == 0)
            return self;
    }
    lk_error_set_errno(error, "cannot start the preview thread");
    lk_queue_free(latest);
    free(self);
    return NULL;
}

void lk_previewer_stop(lk_previewer *self)
{
    if (!self)
        return;
    lk_queue_close(self->latest);
    pthread_join(self->thread, NULL);
    lk_queue_free(self->latest);
    free(self);
}

void lk_previewer_offer(lk_previewer *self, lk_preview *preview)
{
    lk_preview *skipped;
    if (preview && lk_queue_push_or_drop(self->latest, &preview, &skipped))
        free(skipped);
}
