#include "daemon/service/writer.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "daemon/core/arena.h"
#include "daemon/io/event.h"
#include "daemon/io/log.h"
#include "daemon/io/text.h"

/* Every burst holds a block of the arena, so the queue cannot overflow. */
enum { QUEUE_LENGTH = LK_ARENA_BLOCKS };

typedef struct errand {
    lk_burst *burst;
    bool announced;
    json_t *event;
} errand;

struct lk_writer {
    const lk_layout *layout;
    lk_reporter *reporter;
    int wake_fd;
    pthread_t thread;
    lk_log_limit warning_limit;

    /* Errands from `written` up to `submitted` are this thread's; the rest are the channel's. */
    errand queue[QUEUE_LENGTH];
    uint64_t collected;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    uint64_t submitted, written;
    bool hurried, stopping;
};

/* A burst of repeats or late frames has been ranked before. */
static void announce(const lk_writer *self, const lk_burst *burst)
{
    lk_placement placement;
    lk_error error; /* storing will meet it too, and raise the alarm */
    const bool placed = lk_ledger_place(self->layout, burst, &placement, &error);
    if (placement.novelty == LK_NEW) {
        json_t *event = lk_event_ranked(burst, self->layout->channel,
                                        placed ? placement.address.name : burst->id);
        lk_reporter_publish(self->reporter, event);
        json_decref(event);
    }
    json_decref(placement.earlier);
}

static void report_stored(lk_writer *self, json_t *event)
{
    if (json_object_get(event, "repeat"))
        return;
    char counts[1024] = "";
    lk_reporter_publish(self->reporter, event);
    lk_event_append_counts(event, counts, sizeof counts);
    lk_log(LK_INFO, "%s: stored burst %s: %s", self->layout->channel,
           lk_json_string_at(event, "name"), counts);
    if (json_array_size(json_object_get(event, "warnings")) > 0 &&
        lk_log_allows(&self->warning_limit, self->layout->channel))
        lk_event_log_warnings(event);
}

static bool is_hurried(lk_writer *self)
{
    pthread_mutex_lock(&self->lock);
    const bool hurried = self->hurried;
    pthread_mutex_unlock(&self->lock);
    return hurried;
}

static void wait_a_second(lk_writer *self)
{
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec++;
    pthread_mutex_lock(&self->lock);
    while (!self->hurried && pthread_cond_timedwait(&self->changed, &self->lock, &until) == 0)
        continue;
    pthread_mutex_unlock(&self->lock);
}

static json_t *store(lk_writer *self, const lk_burst *burst)
{
    const char *channel = self->layout->channel;
    for (;;) {
        lk_error error;
        const bool last_try = is_hurried(self);
        json_t *reports = json_array();
        json_t *event = lk_store_write(self->layout, burst, reports, &error);
        lk_reporter_recovered(self->reporter, reports);
        json_decref(reports);

        if (event) {
            lk_reporter_clear(self->reporter, channel, LK_ALARM_STORE);
            report_stored(self, event);
            return event;
        }
        if (last_try) {
            lk_log(LK_ERROR, "%s: burst %s (%d frames) is NOT stored: %s", channel, burst->id,
                   burst->received, error.text);
            return NULL;
        }
        lk_error_prefix(&error, "holding burst %s", burst->id);
        lk_reporter_raise(self->reporter, channel, LK_ALARM_STORE, error.text);
        wait_a_second(self);
    }
}

static errand *next_errand(lk_writer *self)
{
    pthread_mutex_lock(&self->lock);
    while (self->written == self->submitted && !self->stopping)
        pthread_cond_wait(&self->changed, &self->lock);
    errand *next =
        self->written < self->submitted ? &self->queue[self->written % QUEUE_LENGTH] : NULL;
    pthread_mutex_unlock(&self->lock);
    return next;
}

static void *run(void *argument)
{
    lk_writer *self = argument;
    pthread_setname_np(pthread_self(), "write");
    for (errand *next; (next = next_errand(self));) {
        if (!next->announced)
            announce(self, next->burst);
        next->event = store(self, next->burst);

        pthread_mutex_lock(&self->lock);
        self->written++;
        pthread_mutex_unlock(&self->lock);
        eventfd_write(self->wake_fd, 1);
    }
    return NULL;
}

lk_writer *lk_writer_start(const lk_layout *layout, lk_reporter *reporter, int wake_fd,
                           lk_error *error)
{
    lk_writer *self = calloc(1, sizeof *self);
    if (self) {
        pthread_condattr_t steady;
        pthread_condattr_init(&steady);
        pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
        pthread_cond_init(&self->changed, &steady);
        pthread_mutex_init(&self->lock, NULL);
        self->layout = layout;
        self->reporter = reporter;
        self->wake_fd = wake_fd;
        errno = pthread_create(&self->thread, NULL, run, self);
        if (errno == 0)
            return self;
    }
    lk_error_set_errno(error, "cannot start the writing thread");
    free(self);
    return NULL;
}

static void set_flag(lk_writer *self, bool *flag)
{
    pthread_mutex_lock(&self->lock);
    *flag = true;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

void lk_writer_hurry(lk_writer *self)
{
    set_flag(self, &self->hurried);
}

void lk_writer_stop(lk_writer *self)
{
    if (!self)
        return;
    set_flag(self, &self->stopping);
    pthread_join(self->thread, NULL);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

void lk_writer_submit(lk_writer *self, lk_burst *burst)
{
    /* Its name, and whether it is new at all, are known only once any namesake is stored. */
    bool follows_namesake = false;
    for (uint64_t i = self->collected; i < self->submitted; i++)
        follows_namesake |= strcmp(self->queue[i % QUEUE_LENGTH].burst->id, burst->id) == 0;
    if (!follows_namesake)
        announce(self, burst);
    self->queue[self->submitted % QUEUE_LENGTH] = (errand){burst, !follows_namesake, NULL};

    pthread_mutex_lock(&self->lock);
    self->submitted++;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

lk_burst *lk_writer_collect(lk_writer *self, json_t **event)
{
    pthread_mutex_lock(&self->lock);
    const bool ready = self->collected < self->written;
    pthread_mutex_unlock(&self->lock);
    if (!ready)
        return NULL;
    const errand *done = &self->queue[self->collected++ % QUEUE_LENGTH];
    *event = done->event;
    return done->burst;
}
