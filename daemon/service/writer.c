#include "daemon/service/writer.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "daemon/archive/earlier_frames.h"
#include "daemon/archive/spool.h"
#include "daemon/pipeline/arena.h"
#include "daemon/protocol/event.h"
#include "daemon/service/previewer.h"
#include "daemon/util/clock.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"
#include "daemon/util/thread.h"

/* Every burst holds a block of the arena and has two errands at most, so this cannot overflow. */
enum { QUEUE_LENGTH = 2 * LK_ARENA_BLOCKS };

enum { RETRY_STEPS = 20 };

typedef struct write_task {
    lk_burst *burst;
    char id[LK_ID_SIZE]; /* the burst's, for while that is being replaced */
    bool announced;
    json_t *event;

    /* If it is to spool and not to store: these borrow from the burst, which is still open. */
    lk_frame *frames;
    int frame_count;
    uint64_t spool;
} write_task;

typedef enum rejoining { NOT_REJOINING, REJOIN_ASKED, REJOIN_TAKEN } rejoining;

struct lk_writer {
    lk_store *store;
    const lk_layout *layout;
    lk_publisher *publisher;
    lk_leader_mailbox *leader_mailbox;
    lk_previewer *previewer;
    bool dry_run;
    atomic_int *storing;
    int wake_fd, stored_fd;
    pthread_t thread;
    lk_log_limit warning_limit;
    atomic_bool hurried;
    int64_t steps_seen; /* the main thread's */

    /* Errands from `written` up to `submitted` are this thread's; the rest are the receiver's. */
    write_task queue[QUEUE_LENGTH];
    uint64_t collected, latest_spool;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    uint64_t submitted, written;
    bool stopping;
    rejoining rejoining; /* while it is, the errand in hand and `earlier` are the receiver's */
    lk_earlier_frames earlier;
};

/*
 * A burst of repeats has been ranked before. To a dry run every burst is new, but it asks the
 * ledger all the same, so that its timings hold for a real one. Returns false for the rest of a
 * burst, unless that is `final`.
 */
static bool announce(const lk_writer *self, const lk_burst *burst, bool final)
{
    lk_placement placement;
    lk_error error; /* storing will meet it too, and raise the alarm */
    const bool placed = lk_index_place(self->layout, burst, &placement, &error);
    if (placement.novelty == LK_REST && final)
        lk_index_place_apart(self->layout, burst, &placement);
    const lk_novelty novelty = self->dry_run ? LK_NEW : placement.novelty;
    if (novelty == LK_NEW || novelty == LK_FULLER) {
        const char *name = placed && !self->dry_run ? placement.address.name : burst->id;
        json_t *event = lk_event_ranked(burst, self->layout->channel, name);
        lk_leader_mailbox_post(self->leader_mailbox, event);
        lk_publisher_publish(self->publisher, event);
        json_decref(event);
    } else if (novelty == LK_REPEAT) {
        json_t *event = lk_manifest_stored_event(placement.earlier);
        lk_leader_mailbox_post(self->leader_mailbox,
                               event); /* a crash may have come between the two */
        json_decref(event);
    }
    lk_manifest_unref(placement.earlier);
    return novelty != LK_REST;
}

static void report_stored(lk_writer *self, const lk_burst *burst, json_t *event)
{
    if (json_object_get(event, "repeat"))
        return;
    char counts[1024] = "";
    lk_publisher_publish(self->publisher, event);
    lk_previewer_offer(self->previewer, burst, lk_json_string_at(event, "name"));
    lk_event_append_counts(event, counts, sizeof counts);
    lk_log(LK_INFO, "%s: stored burst %s: %s", self->layout->channel,
           lk_json_string_at(event, "name"), counts);
    if (json_array_size(json_object_get(event, "warnings")) > 0 &&
        lk_log_allows(&self->warning_limit, self->layout->channel))
        lk_event_log_warnings(event);
}

/* Returns false if it is time to try once more and then give up. */
static bool wait_a_second(lk_writer *self)
{
    /* In steps, each a sign of life: waiting for the disk is no reason to be restarted. */
    for (int step = 0; step < RETRY_STEPS && !self->hurried; step++) {
        nanosleep(&(struct timespec){.tv_nsec = LK_NS_PER_S / RETRY_STEPS}, NULL);
        self->store->steps++;
    }
    return !self->hurried;
}

static void await_rejoining(lk_writer *self)
{
    pthread_mutex_lock(&self->lock);
    self->rejoining = REJOIN_ASKED;
    pthread_mutex_unlock(&self->lock);
    eventfd_write(self->wake_fd, 1);
    pthread_mutex_lock(&self->lock);
    while (self->rejoining != NOT_REJOINING)
        pthread_cond_wait(&self->changed, &self->lock);
    pthread_mutex_unlock(&self->lock);
}

/* If the burst is the rest of a stored one, replaces it by the two, ranked as one. */
static bool rejoin(lk_writer *self, write_task *task, lk_reports *reports, lk_error *error)
{
    if (task->burst->received == task->burst->count)
        return true;
    const bool ok =
        lk_earlier_frames_read(&self->earlier, self->store, task->burst, reports, error);
    if (self->earlier.burst_length > 0) {
        await_rejoining(self);
        task->announced = false;
    }
    lk_earlier_frames_free(&self->earlier);
    return ok;
}

static json_t *try_to_store(lk_writer *self, write_task *task, lk_error *error)
{
    lk_reports reports = {0};
    json_t *event = NULL;
    if (self->dry_run || rejoin(self, task, &reports, error)) {
        if (!task->announced)
            task->announced = announce(self, task->burst, true);
        lk_error_set(error, "out of memory");
        lk_manifest *manifest = self->dry_run
                                    ? lk_manifest_new_dry_run(task->burst, self->layout->channel)
                                    : lk_store_write(self->store, task->burst, &reports, error);
        event = manifest ? lk_manifest_stored_event(manifest) : NULL;
        lk_manifest_unref(manifest);
    }
    lk_publisher_tell(self->publisher, &reports);
    return event;
}

/* Holds the burst until it is worth another try. Writing it just to fail would starve others. */
static void hold(lk_writer *self, const lk_burst *burst, lk_error *reason)
{
    lk_store_has_room(self->store, burst, &(lk_error){0}); /* so that room is made meanwhile */
    do {
        lk_error_prefix(reason, "holding burst %s", burst->id);
        lk_publisher_set(self->publisher, self->layout->channel, LK_ALARM_STORE, reason->text);
    } while (wait_a_second(self) && !lk_store_has_room(self->store, burst, reason));
}

static json_t *store(lk_writer *self, write_task *task)
{
    for (;;) {
        lk_error error;
        const bool last_try = self->hurried;
        json_t *event = try_to_store(self, task, &error);
        const lk_burst *burst = task->burst;
        if (event) {
            if (burst->spool && !self->dry_run)
                lk_spool_remove(self->store, burst->spool);
            lk_publisher_set(self->publisher, self->layout->channel, LK_ALARM_STORE, NULL);
            report_stored(self, burst, event);
            return event;
        }
        if (last_try) {
            lk_log(LK_ERROR, "%s: burst %s (%d frames) is NOT stored: %s", self->layout->channel,
                   burst->id, burst->received, error.text);
            return NULL;
        }
        hold(self, burst, &error);
    }
}

/* If it fails the burst is closed, and storing that tells of what is wrong. */
static void spool(lk_writer *self, write_task *task)
{
    if (self->dry_run || !lk_spool_append(self->store, task->spool, task->frames, task->frame_count,
                                          &(lk_error){0})) {
        json_decref(task->event);
        task->event = NULL;
    }
    free(task->frames);
}

static write_task *next_task(lk_writer *self)
{
    pthread_mutex_lock(&self->lock);
    while (self->written == self->submitted && !self->stopping)
        pthread_cond_wait(&self->changed, &self->lock);
    write_task *next =
        self->written < self->submitted ? &self->queue[self->written % QUEUE_LENGTH] : NULL;
    pthread_mutex_unlock(&self->lock);
    return next;
}

static void *run(void *argument)
{
    lk_writer *self = argument;
    pthread_setname_np(pthread_self(), "write");
    if (self->dry_run)
        lk_publisher_set(self->publisher, self->layout->channel, LK_ALARM_DRY_RUN,
                         "dry_run is set: every frame is thrown away");
    for (write_task *next; (next = next_task(self));) {
        if (next->spool)
            spool(self, next);
        else
            next->event = store(self, next);

        pthread_mutex_lock(&self->lock);
        self->written++;
        pthread_mutex_unlock(&self->lock);
        eventfd_write(self->wake_fd, 1);
        --*self->storing;
        eventfd_write(self->stored_fd, 1);
    }
    lk_log_settle(&self->warning_limit, self->layout->channel, INT64_MAX);
    return NULL;
}

lk_writer *lk_writer_start(const lk_channel_context *context, int number, int wake_fd,
                           lk_error *error)
{
    lk_writer *self = calloc(1, sizeof *self);
    if (self) {
        pthread_cond_init(&self->changed, NULL);
        pthread_mutex_init(&self->lock, NULL);
        self->store = &context->stores[number];
        self->layout = &self->store->layout;
        self->publisher = context->publisher;
        self->leader_mailbox = context->leader_mailbox;
        self->dry_run = context->settings->channels[number].dry_run;
        self->storing = &context->traffic->storing;
        self->stored_fd = context->traffic->stored_fds[number];
        self->wake_fd = wake_fd;
        self->previewer = lk_previewer_start(self->publisher, self->layout->channel, error);
        if (self->previewer && (errno = pthread_create(&self->thread, NULL, run, self)) == 0)
            return self;
    }
    lk_error_set_errno(error, "cannot start the writing thread");
    lk_previewer_stop(self ? self->previewer : NULL);
    free(self);
    return NULL;
}

void lk_writer_hurry(lk_writer *self)
{
    self->hurried = true;
}

bool lk_writer_is_alive(lk_writer *self)
{
    const int64_t before = self->steps_seen;
    pthread_mutex_lock(&self->lock);
    const bool idle = self->written == self->submitted || self->rejoining != NOT_REJOINING;
    self->steps_seen = self->store->steps + (int64_t)self->written;
    pthread_mutex_unlock(&self->lock);
    return idle || self->steps_seen != before;
}

void lk_writer_stop(lk_writer *self)
{
    if (!self)
        return;
    lk_thread_stop(self->thread, &self->lock, &self->changed, &self->stopping);
    lk_previewer_stop(self->previewer);
    pthread_cond_destroy(&self->changed);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static void enqueue(lk_writer *self, write_task task)
{
    ++*self->storing;
    memcpy(task.id, task.burst->id, sizeof task.id);
    self->queue[self->submitted % QUEUE_LENGTH] = task;
    pthread_mutex_lock(&self->lock);
    self->submitted++;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

void lk_writer_submit(lk_writer *self, lk_burst *burst)
{
    /* Its name, and whether it is new at all, are known only once any namesake is stored. */
    bool follows_namesake = false;
    for (uint64_t i = self->collected; i < self->submitted; i++)
        follows_namesake |= strcmp(self->queue[i % QUEUE_LENGTH].id, burst->id) == 0;
    enqueue(self,
            (write_task){burst, .announced = !follows_namesake && announce(self, burst, false)});
}

bool lk_writer_spool(lk_writer *self, lk_burst *burst, int first, int missing)
{
    const int count = burst->received - first;
    lk_frame *frames = malloc(count * sizeof *frames);
    if (!frames)
        return false;
    for (int i = 0; i < count; i++)
        frames[i] = lk_burst_get(burst, burst->arrivals[first + i]);
    if (!burst->spool) /* by the clock, so that none is that of an earlier process */
        burst->spool = self->latest_spool =
            LK_MAX(self->latest_spool + 1, (uint64_t)lk_clock_epoch_ns());
    enqueue(self,
            (write_task){burst,
                         .event = lk_event_spooled(self->layout->channel, frames, count, missing),
                         .frames = frames, .frame_count = count, .spool = burst->spool});
    return true;
}

bool lk_writer_collect(lk_writer *self, lk_writer_result *result)
{
    pthread_mutex_lock(&self->lock);
    const bool ready = self->collected < self->written;
    pthread_mutex_unlock(&self->lock);
    if (ready) {
        const write_task *done = &self->queue[self->collected++ % QUEUE_LENGTH];
        *result = (lk_writer_result){done->burst, done->spool != 0, done->event};
    }
    return ready;
}

/* Not before all else is collected, since an earlier result may point to the same burst. */
lk_burst *lk_writer_take_rest(lk_writer *self, const lk_earlier_frames **earlier)
{
    pthread_mutex_lock(&self->lock);
    const bool asked = self->rejoining == REJOIN_ASKED && self->collected == self->written;
    if (asked)
        self->rejoining = REJOIN_TAKEN;
    pthread_mutex_unlock(&self->lock);
    *earlier = &self->earlier;
    return asked ? self->queue[self->collected % QUEUE_LENGTH].burst : NULL;
}

void lk_writer_resume(lk_writer *self, lk_burst *burst)
{
    pthread_mutex_lock(&self->lock);
    self->queue[self->written % QUEUE_LENGTH].burst = burst;
    self->rejoining = NOT_REJOINING;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
}
