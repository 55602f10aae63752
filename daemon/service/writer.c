#include "daemon/service/writer.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "daemon/archive/burst_observation.h"
#include "daemon/archive/burst_seeing.h"
#include "daemon/archive/partial_burst.h"
#include "daemon/archive/spool.h"
#include "daemon/pipeline/arena.h"
#include "daemon/protocol/event.h"
#include "daemon/service/previewer.h"
#include "daemon/util/clock.h"
#include "daemon/util/log.h"
#include "kernels/base/queue.h"

enum {
    /* Each burst holds a block of the arena and has two jobs at most, so no queue ever fills. */
    MAX_JOBS = 2 * LK_ARENA_BLOCKS,
    /* The wait between attempts is taken in steps, to notice a stop and to feed the watchdog. */
    RETRY_INTERVAL_MS = 1000,
    RETRY_STEP_MS = 50,
    /* A working disk answers an index look-up well within this time. */
    MAX_ANNOUNCE_WAIT_MS = 200,
};

/* A burst to store, or with `spool` set, frames to append to that spool. */
typedef struct write_job {
    lk_burst *burst;
    /* An earlier job has the same burst id, and this burst's name depends on its outcome. */
    bool follows_same_id;
    bool announced;

    uint64_t spool;
    lk_frame *frames; /* These borrow from the burst, which is still open. */
    int frame_count;
    json_t *spooled_event;
} write_job;

struct lk_writer {
    const lk_channel_context *context;
    lk_store *store;
    const char *channel;
    bool dry_run;
    lk_previewer *previewer;

    lk_queue *to_announce, *to_write; /* of `write_job` */
    lk_queue *messages;               /* of `lk_writer_message`, for the receiver */
    lk_queue *merged;                 /* of `lk_burst *`, from lk_writer_resume */
    pthread_t threads[2];
    int thread_count;

    atomic_bool stop_retrying, waiting_for_receiver;
    _Atomic int64_t submitted_jobs, finished_jobs;

    /* The receiving thread's. The ring holds the ids of the jobs from `reported_jobs` on. */
    char pending_ids[MAX_JOBS][LK_ID_SIZE];
    int64_t reported_jobs;
    uint64_t latest_spool;

    lk_log_limit warning_limit; /* the writing thread's */
    int64_t progress_seen;      /* the main thread's */
};

/* Announcing */

static void publish_ranked(const lk_channel_context *context, const lk_burst *burst,
                           const char *name)
{
    lk_manifest *manifest = lk_manifest_new(burst, context->name, name);
    if (!manifest)
        return;
    lk_leader_mailbox_post(context->leader_mailbox, manifest);
    lk_publisher_publish(context->publisher, lk_manifest_ranked_event(manifest));
    lk_manifest_unref(manifest);
}

/*
 * Publishes `ranked`, unless the burst only repeats a stored one. For the rest of a paused burst it
 * returns false and publishes nothing, unless `is_final` says that no merge will follow. A dry
 * run treats every burst as new, but reads the index anyway so that its timings are realistic.
 */
static bool announce(const lk_writer *self, const lk_burst *burst, bool is_final)
{
    const lk_layout *layout = &self->store->layout;
    lk_placement placement;
    lk_error ignored; /* Storing will meet the same error, and raise the alarm. */
    const bool placed = lk_index_place(layout, burst, &placement, &ignored);
    if (placement.match == LK_MATCH_CONTINUATION && is_final)
        lk_index_place_as_new(layout, burst, &placement);
    const lk_burst_match match = self->dry_run ? LK_MATCH_NONE : placement.match;
    if (match == LK_MATCH_NONE || match == LK_MATCH_SUPERSET)
        publish_ranked(self->context, burst,
                       placed && !self->dry_run ? placement.address.name : burst->id);
    else if (match == LK_MATCH_REPEAT) /* The followers may have lost their own in a crash. */
        lk_leader_mailbox_post(self->context->leader_mailbox, placement.earlier);
    lk_manifest_unref(placement.earlier);
    return match != LK_MATCH_CONTINUATION;
}

static void *run_announcing(void *argument)
{
    lk_writer *self = argument;
    pthread_setname_np(pthread_self(), "announce");
    for (write_job job; lk_queue_pop(self->to_announce, &job, LK_WAIT_FOREVER);) {
        job.announced = !job.spool && !job.follows_same_id && announce(self, job.burst, false);
        lk_queue_push(self->to_write, &job);
        lk_queue_mark_done(self->to_announce);
    }
    return NULL;
}

/* Writing */

/* If the job's burst is the rest of a stored one, replaces it by both parts, ranked as one. */
static bool merge_with_stored(lk_writer *self, write_job *job, lk_error *error)
{
    if (job->burst->received == job->burst->count)
        return true;
    lk_partial_burst earlier;
    const bool ok = lk_partial_burst_read(&earlier, self->store, job->burst, error);
    if (earlier.burst_length > 0) {
        self->waiting_for_receiver = true;
        lk_queue_push(self->messages,
                      &(lk_writer_message){LK_WRITER_MERGE, job->burst, .earlier = &earlier});
        lk_queue_pop(self->merged, &job->burst, LK_WAIT_FOREVER);
        self->waiting_for_receiver = false;
        job->announced = false;
    }
    lk_partial_burst_free(&earlier);
    return ok;
}

static lk_manifest *try_to_store(lk_writer *self, write_job *job, lk_error *error)
{
    if (!self->dry_run && !merge_with_stored(self, job, error))
        return NULL;
    if (!job->announced)
        job->announced = announce(self, job->burst, true);
    if (!self->dry_run)
        return lk_store_write(self->store, job->burst, error);
    lk_error_set(error, "out of memory"); /* Nothing else makes a dry run fail. */
    lk_manifest *manifest = lk_manifest_new_dry_run(job->burst, self->channel);
    if (manifest) {
        lk_manifest_measure_seeing(manifest, job->burst);
        lk_manifest_describe_observation(manifest, job->burst);
    }
    return manifest;
}

/* Returns false if the next attempt is to be the last. */
static bool sleep_before_retry(lk_writer *self)
{
    for (int ms = 0; ms < RETRY_INTERVAL_MS && !self->stop_retrying; ms += RETRY_STEP_MS) {
        nanosleep(&(struct timespec){.tv_nsec = RETRY_STEP_MS * LK_NS_PER_MS}, NULL);
        self->store->progress++; /* Waiting for disk space is no reason to be restarted. */
    }
    return !self->stop_retrying;
}

/* Waits until another attempt could succeed. One that must fail would take space from others. */
static void wait_for_space(lk_writer *self, const lk_burst *burst, lk_error *reason)
{
    /* This first call tells housekeeping how much space to free. */
    lk_store_has_space(self->store, burst, &(lk_error){0});
    do {
        lk_error_prefix(reason, "holding burst %s", burst->id);
        lk_publisher_set_alarm(self->context->publisher, self->channel, LK_ALARM_STORE,
                               reason->text);
    } while (sleep_before_retry(self) && !lk_store_has_space(self->store, burst, reason));
}

/* Returns NULL if the burst had to be given up. */
static lk_manifest *store_with_retries(lk_writer *self, write_job *job)
{
    for (;;) {
        lk_error error;
        const bool is_last_attempt = self->stop_retrying;
        lk_manifest *manifest = try_to_store(self, job, &error);
        if (manifest)
            return manifest;
        if (is_last_attempt) {
            lk_log(LK_ERROR, "%s: burst %s (%d frames) is NOT stored: %s", self->channel,
                   job->burst->id, job->burst->received, error.text);
            return NULL;
        }
        wait_for_space(self, job->burst, &error);
    }
}

static void log_stored(lk_writer *self, const lk_manifest *manifest)
{
    lk_error summary = {""};
    lk_manifest_append_summary(manifest, summary.text, sizeof summary.text);
    lk_log(LK_INFO, "%s: stored burst %s: %s", self->channel, manifest->name, summary.text);
    if (json_array_size(manifest->warnings) > 0 &&
        lk_log_allows(&self->warning_limit, self->channel))
        lk_manifest_log_warnings(manifest);
}

static lk_writer_message store_burst(lk_writer *self, write_job *job)
{
    lk_manifest *manifest = store_with_retries(self, job);
    lk_burst *burst = job->burst;
    if (!manifest)
        return (lk_writer_message){LK_WRITER_STORED, burst, .reply = NULL};
    if (burst->spool && !self->dry_run)
        lk_spool_remove(self->store, burst->spool);
    lk_publisher_set_alarm(self->context->publisher, self->channel, LK_ALARM_STORE, NULL);
    json_t *event = lk_manifest_stored_event(manifest);
    if (!manifest->repeat) {
        lk_publisher_publish(self->context->publisher, json_incref(event));
        if (lk_publisher_latest_subscription(self->context->publisher, LK_PREVIEW, self->channel))
            lk_previewer_offer(self->previewer, lk_preview_new(burst, manifest->name));
        log_stored(self, manifest);
        if (!self->dry_run && self->store->backlog.stages && lk_manifest_has_good_frames(manifest))
            lk_burst_cache_put(self->context->burst_cache, manifest->name, burst);
    }
    return (lk_writer_message){LK_WRITER_STORED, burst, .reply = event, .manifest = manifest};
}

/* After a failure the receiver closes the burst, and storing that reports what is wrong. */
static lk_writer_message spool_frames(lk_writer *self, write_job *job)
{
    const bool saved = !self->dry_run && lk_spool_append(self->store, job->spool, job->frames,
                                                         job->frame_count, &(lk_error){0});
    if (!saved)
        json_decref(job->spooled_event);
    free(job->frames);
    return (lk_writer_message){LK_WRITER_SPOOLED, job->burst,
                               .reply = saved ? job->spooled_event : NULL};
}

static void *run_writing(void *argument)
{
    lk_writer *self = argument;
    pthread_setname_np(pthread_self(), "write");
    if (self->dry_run)
        lk_publisher_set_alarm(self->context->publisher, self->channel, LK_ALARM_DRY_RUN,
                               "dry_run is set: every frame is thrown away");
    for (write_job job; lk_queue_pop(self->to_write, &job, LK_WAIT_FOREVER);) {
        const lk_writer_message done =
            job.spool ? spool_frames(self, &job) : store_burst(self, &job);
        self->finished_jobs++;
        lk_queue_push(self->messages, &done);
        --*self->context->pending_writes;
        eventfd_write(self->context->post_fd, 1);
    }
    lk_log_report_dropped(&self->warning_limit, self->channel, INT64_MAX);
    return NULL;
}

/* The main thread's calls */

static bool start_thread(lk_writer *self, void *(*run)(void *), lk_error *error)
{
    errno = pthread_create(&self->threads[self->thread_count], NULL, run, self);
    if (errno)
        return lk_fail_errno(error, "cannot start the writing thread");
    self->thread_count++;
    return true;
}

lk_writer *lk_writer_start(const lk_channel_context *context, lk_error *error)
{
    lk_writer *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    self->context = context;
    self->store = context->store;
    self->channel = context->name;
    self->dry_run = context->settings->channels[context->number].dry_run;

    if ((self->to_announce = lk_queue_new(MAX_JOBS, sizeof(write_job), LK_NO_WAKE_FD, error)) &&
        (self->to_write = lk_queue_new(MAX_JOBS, sizeof(write_job), LK_NO_WAKE_FD, error)) &&
        (self->messages =
             lk_queue_new(MAX_JOBS, sizeof(lk_writer_message), context->receiver_fd, error)) &&
        (self->merged = lk_queue_new(1, sizeof(lk_burst *), LK_NO_WAKE_FD, error)) &&
        (self->previewer =
             lk_previewer_start(context->publisher, LK_PREVIEW, context->name, error)) &&
        start_thread(self, run_announcing, error) && start_thread(self, run_writing, error))
        return self;
    lk_writer_stop(self);
    return NULL;
}

bool lk_writer_use_gpu(lk_writer *self, lk_error *error)
{
    const lk_channel_settings *settings = &self->context->settings->channels[self->context->number];
    return !self->store->packing.compressed || self->dry_run ||
           (self->store->gpu.rice =
                lk_timed_rice_new(settings->gpu, settings->gpu_timeout_ms, error));
}

void lk_writer_stop(lk_writer *self)
{
    if (!self)
        return;
    for (int i = 0; i < self->thread_count; i++) {
        lk_queue_close(i == 0 ? self->to_announce : self->to_write);
        pthread_join(self->threads[i], NULL);
    }
    lk_timed_rice_free(self->store->gpu.rice);
    self->store->gpu.rice = NULL;
    lk_previewer_stop(self->previewer);
    lk_queue_free(self->to_announce);
    lk_queue_free(self->to_write);
    lk_queue_free(self->messages);
    lk_queue_free(self->merged);
    free(self);
}

void lk_writer_stop_retrying(lk_writer *self)
{
    self->stop_retrying = true;
}

bool lk_writer_is_alive(lk_writer *self)
{
    const int64_t finished = self->finished_jobs, before = self->progress_seen;
    self->progress_seen = finished + self->store->progress;
    return finished == self->submitted_jobs || self->waiting_for_receiver ||
           self->progress_seen != before;
}

/* The receiving thread's calls */

static void enqueue(lk_writer *self, write_job job)
{
    for (int64_t i = self->reported_jobs; i < self->submitted_jobs; i++)
        job.follows_same_id |= strcmp(self->pending_ids[i % MAX_JOBS], job.burst->id) == 0;
    memcpy(self->pending_ids[self->submitted_jobs++ % MAX_JOBS], job.burst->id, LK_ID_SIZE);
    ++*self->context->pending_writes;
    lk_queue_push(self->to_announce, &job);
}

void lk_writer_submit(lk_writer *self, lk_burst *burst)
{
    enqueue(self, (write_job){.burst = burst});
}

bool lk_writer_spool(lk_writer *self, lk_burst *burst, int first, int missing)
{
    const int count = burst->received - first;
    lk_frame *frames = malloc(count * sizeof *frames);
    if (!frames)
        return false;
    for (int i = 0; i < count; i++)
        frames[i] = lk_burst_get(burst, burst->arrivals[first + i]);
    if (!burst->spool) /* The time of day keeps the number apart from an earlier process's. */
        burst->spool = self->latest_spool =
            LK_MAX(self->latest_spool + 1, (uint64_t)lk_clock_epoch_ns());
    enqueue(self,
            (write_job){burst, .spool = burst->spool, .frames = frames, .frame_count = count,
                        .spooled_event = lk_event_spooled(self->channel, frames, count, missing)});
    return true;
}

bool lk_writer_take_message(lk_writer *self, lk_writer_message *message)
{
    if (!lk_queue_pop(self->messages, message, LK_NO_WAIT))
        return false;
    self->reported_jobs += message->kind != LK_WRITER_MERGE;
    return true;
}

void lk_writer_resume(lk_writer *self, lk_burst *burst)
{
    lk_queue_push(self->merged, &burst);
}

void lk_writer_wait_announced(lk_writer *self)
{
    lk_queue_wait_done(self->to_announce, MAX_ANNOUNCE_WAIT_MS);
}
