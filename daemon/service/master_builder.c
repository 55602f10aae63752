#include "daemon/service/master_builder.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "daemon/archive/stored_masters.h"
#include "daemon/protocol/event.h"
#include "daemon/util/clock.h"
#include "daemon/util/log.h"
#include "daemon/util/snapshot.h"

/* If even more bursts wait, the oldest are passed over. */
enum { MAX_JOBS = 4096 };

/* A burst to build from. One without a name only has the thread look at its settings. */
typedef struct job {
    lk_burst_address address;
    int64_t series, ticket;
} job;

struct lk_master_builder {
    const lk_channel_context *context;
    lk_queue *jobs;
    lk_snapshot *shared_params, *shared_masters;
    pthread_t thread;
    bool running;
    atomic_bool is_enabled, stopping;

    lk_master_series earlier_series; /* the main thread's */

    /* The receiving thread's. */
    lk_master_series series;
    int64_t tickets;

    /* The building thread's. */
    lk_channel_params params;
    int64_t params_version, done;
    bool is_loaded;
    lk_master_set set;
    json_t *events; /* `master` events that wait until their masters are in use */
};

/* The building thread */

static void raise_alarm(const lk_master_builder *self, const lk_error *reason)
{
    lk_log(LK_WARNING, "%s: %s", self->context->name, reason->text);
    lk_publisher_alarm_once(self->context->publisher, self->context->name, "calibration",
                            reason->text);
}

static void apply_params(lk_master_builder *self)
{
    if (!lk_snapshot_refresh(self->shared_params, &self->params, &self->params_version))
        return;
    const bool is_enabled = lk_uses_latest_masters(&self->params);
    lk_error error;
    if (!is_enabled)
        lk_master_set_clear(&self->set);
    else if (!lk_master_set_use_files(&self->set, self->params.scoring.calibration, &error) ||
             (!self->is_loaded &&
              !lk_stored_masters_load(&self->context->store->layout, &self->set, &error))) {
        lk_error_prefix(&error, "a master is no longer in use");
        raise_alarm(self, &error);
    }
    self->is_loaded = is_enabled;
}

static void report(const lk_master_build *build, const lk_master_result *result, const char *path)
{
    const lk_master_builder *self = build->context;
    const lk_master_frame *master = &result->master;
    const char *kind = lk_kind_names[master->kind], *remark = result->remark.text;
    char label[LK_SETUP_LABEL_SIZE];
    lk_master_setup_describe(&master->setup, master->kind, label);
    if (!path) {
        lk_error reason = result->remark;
        lk_error_prefix(&reason, "the %s of burst %s (%s)", kind, build->manifest->name, label);
        raise_alarm(self, &reason);
        return;
    }
    lk_log(*remark ? LK_WARNING : LK_INFO, "%s: master %s of %d frames (%s) from burst %s%s%s",
           self->context->name, kind, master->frames, label, build->manifest->name,
           *remark ? ": " : "", remark);
    json_array_append_new(
        self->events,
        lk_event_extend(lk_manifest_begin_event(build->manifest, "master"),
                        json_pack("{s:s, s:s, s:i, s:[s*]}", "kind", kind, "path", path, "combined",
                                  master->frames, "warnings", *remark ? remark : NULL)));
}

static void build_from(lk_master_builder *self, const job *next)
{
    lk_layout layout;
    lk_error error;
    lk_placement found = {.address = next->address};
    bool ok = lk_store_open(self->context->store, &layout, &error) &&
              lk_index_latest(&layout, &found, &error) &&
              (found.earlier || lk_fail(&error, "its manifest is gone or damaged"));
    const lk_master_build build = {
        &self->set,      &layout, found.earlier, next->series, self->params.scoring.saturation,
        &self->stopping, report,  self};
    ok = ok && lk_stored_masters_build(&build, &error) &&
         lk_stored_masters_save(&layout, &self->set, &next->address, &error);
    lk_manifest_unref(found.earlier);
    lk_store_close(&layout);
    if (!ok && !self->stopping) {
        lk_error_prefix(&error, "cannot build a master from burst %s", next->address.name);
        raise_alarm(self, &error);
    }
}

static void report_dropped(lk_master_builder *self)
{
    if (self->set.dropped == 0)
        return;
    lk_error reason;
    lk_error_set(
        &reason,
        "no room for %d of the oldest masters, which are no longer in use; a channel holds "
        "up to %d, in half of memory_mib",
        self->set.dropped, LK_MAX_MASTERS);
    raise_alarm(self, &reason);
    self->set.dropped = 0;
}

static void *run(void *argument)
{
    lk_master_builder *self = argument;
    pthread_setname_np(pthread_self(), "masters");
    for (job next; lk_queue_pop(self->jobs, &next, LK_WAIT_FOREVER) && !self->stopping;) {
        apply_params(self);
        if (next.address.name[0] && self->is_loaded)
            build_from(self, &next);
        report_dropped(self);
        self->done = LK_MAX(self->done, next.ticket);
        lk_snapshot_publish(self->shared_masters, &(lk_built_masters){self->set.list, self->done});
        for (size_t i = 0; i < json_array_size(self->events); i++)
            lk_publisher_publish(self->context->publisher,
                                 json_incref(json_array_get(self->events, i)));
        json_array_clear(self->events);
        lk_queue_mark_done(self->jobs);
    }
    return NULL;
}

/* The main thread's calls */

static void retain_masters(const void *built)
{
    lk_master_list_retain(&((const lk_built_masters *)built)->list);
}

static void release_masters(const void *built)
{
    lk_master_list_release(&((const lk_built_masters *)built)->list);
}

lk_master_builder *lk_master_builder_start(const lk_channel_context *context, lk_error *error)
{
    lk_master_builder *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    self->context = context;
    self->set.max_extra_bytes = lk_memory_master_bytes(
        lk_settings_memory(&context->settings->channels[context->number], true));
    /* The series of earlier bursts are negative, to keep them apart from the receiver's. */
    self->earlier_series.number = INT64_MIN;
    const lk_snapshot_type params_type = {sizeof(lk_channel_params), lk_retain_params,
                                          lk_release_params},
                           masters_type = {sizeof(lk_built_masters), retain_masters,
                                           release_masters};
    if (((self->events = json_array()) || lk_fail_memory(error)) &&
        (self->jobs = lk_queue_new(MAX_JOBS, sizeof(job), LK_NO_WAKE_FD, error)) &&
        (self->shared_params = lk_snapshot_new(params_type, LK_NO_WAKE_FD, error)) &&
        (self->shared_masters = lk_snapshot_new(masters_type, context->receiver_fd, error))) {
        errno = pthread_create(&self->thread, NULL, run, self);
        self->running = errno == 0 || lk_fail_errno(error, "cannot start the thread for masters");
    }
    if (self->running)
        return self;
    lk_master_builder_stop(self);
    return NULL;
}

void lk_master_builder_stop(lk_master_builder *self)
{
    if (!self)
        return;
    self->stopping = true;
    if (self->running) {
        lk_queue_close(self->jobs);
        pthread_join(self->thread, NULL);
    }
    lk_master_set_clear(&self->set);
    lk_release_params(&self->params);
    lk_snapshot_free(self->shared_masters);
    lk_snapshot_free(self->shared_params);
    lk_queue_free(self->jobs);
    json_decref(self->events);
    free(self);
}

static void enqueue(lk_master_builder *self, job next)
{
    lk_queue_push_or_drop(self->jobs, &next, &(job){0});
}

/* Returns the place just after the last burst of `kind` whose masters were built, or 0. */
static size_t end_of_built(const lk_layout *layout, const lk_stored_bursts *bursts, lk_kind kind)
{
    size_t end = bursts->count;
    while (end > 0 && !(bursts->at[end - 1].kind == kind &&
                        lk_stored_masters_has_done(layout, &bursts->at[end - 1].address)))
        end--;
    return end;
}

/* A burst from before a built one is passed over, since its master would replace the newer one. */
static void enqueue_unbuilt(lk_master_builder *self)
{
    lk_stored_bursts bursts;
    const lk_layout *layout = &self->context->store->layout;
    lk_stored_masters_list_recent(lk_layout_channel(layout, LK_MANIFESTS).text, NULL, &bursts);
    const size_t first_dark = end_of_built(layout, &bursts, LK_DARK),
                 first_flat = end_of_built(layout, &bursts, LK_FLAT);
    self->earlier_series.is_open = false;
    for (size_t i = 0; i < bursts.count; i++) {
        const lk_stored_burst *burst = &bursts.at[i];
        const int64_t series =
            lk_master_series_add(&self->earlier_series, burst->kind, lk_time_seconds(burst->time));
        if ((burst->kind == LK_DARK && i >= first_dark) ||
            (burst->kind == LK_FLAT && i >= first_flat))
            enqueue(self, (job){burst->address, .series = series});
    }
    lk_stored_bursts_free(&bursts);
}

void lk_master_builder_update(lk_master_builder *self, const lk_channel_params *params,
                              int timeout_ms)
{
    const bool is_enabled = lk_uses_latest_masters(params);
    const bool was_enabled = atomic_exchange(&self->is_enabled, is_enabled);
    if (!is_enabled && !was_enabled)
        return;
    lk_snapshot_publish(self->shared_params, params);
    enqueue(self, (job){0});
    if (!was_enabled)
        enqueue_unbuilt(self);
    lk_queue_wait_done(self->jobs, timeout_ms);
}

/* The receiving thread's calls */

int64_t lk_master_builder_submit(lk_master_builder *self, const lk_manifest *manifest,
                                 int64_t now_ns)
{
    job next = {.series = lk_master_series_add(&self->series, manifest->kind,
                                               (double)now_ns / LK_NS_PER_S)};
    if (!self->is_enabled || manifest->dry_run ||
        (manifest->kind != LK_DARK && manifest->kind != LK_FLAT))
        return 0;
    /* A manifest gives the burst's day only in the paths of its frames. */
    const lk_manifest_frame *frame = manifest->frames;
    while (!frame->path)
        if (++frame == manifest->frames + manifest->frame_count)
            return 0;
    lk_append(next.address.day, sizeof next.address.day, "%s",
              basename(lk_path_ancestor(frame->path, 2).text));
    lk_append(next.address.name, sizeof next.address.name, "%s", manifest->name);
    next.ticket = ++self->tickets;
    enqueue(self, next);
    return next.ticket;
}

bool lk_master_builder_refresh(lk_master_builder *self, lk_built_masters *copy, int64_t *version)
{
    return lk_snapshot_refresh(self->shared_masters, copy, version);
}
