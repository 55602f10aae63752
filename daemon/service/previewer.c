#include "daemon/service/previewer.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "kernels/base/queue.h"

/* A person looks at the previews, so more of them would only take time from selection. */
enum { MIN_INTERVAL_MS = 1000 };

struct lk_previewer {
    lk_publisher *publisher;
    const char *channel;
    lk_queue *latest; /* holds one `lk_preview *` at most */
    pthread_t thread;
};

static void *run(void *argument)
{
    lk_previewer *self = argument;
    pthread_setname_np(pthread_self(), "preview");
    for (lk_preview *preview; lk_queue_pop(self->latest, &preview, LK_WAIT_FOREVER);) {
        lk_publisher_publish(self->publisher, lk_preview_event(preview, self->channel));
        free(preview);
        lk_queue_wait_closed(self->latest, MIN_INTERVAL_MS);
    }
    return NULL;
}

lk_previewer *lk_previewer_start(lk_publisher *publisher, const char *channel, lk_error *error)
{
    lk_previewer *self = malloc(sizeof *self);
    lk_queue *latest = lk_queue_new(1, sizeof(lk_preview *), LK_NO_WAKE_FD, error);
    if (self && latest) {
        *self = (lk_previewer){publisher, channel, .latest = latest};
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
