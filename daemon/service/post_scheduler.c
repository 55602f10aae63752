#include "daemon/service/post_scheduler.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "daemon/post/product_preview.h"
#include "daemon/post/products.h"
#include "daemon/post/stage_queue.h"
#include "daemon/service/previewer.h"
#include "daemon/util/clock.h"
#include "daemon/util/log.h"
#include "daemon/util/snapshot.h"
#include "daemon/util/text.h"

static const struct {
    int idle_ms;  /* A retry that falls due wakes nobody, so it starts up to this late. */
    int yield_ms; /* Another channel's write does not wake this thread when it ends. */
} poll_intervals = {.idle_ms = 250, .yield_ms = 5};

/* What the main thread passes to the scheduler's. Each copy has a calibration reference. */
typedef struct post_settings {
    lk_channel_params params;
    lk_post_params post_params;
    int64_t min_free_bytes;
} post_settings;

/* What the scheduler's thread passes back about each stage. */
typedef struct stage_stats {
    int64_t bursts, frames, busy_ns;
    bool is_failing, has_failed_over;
} stage_stats;

struct lk_post_scheduler {
    const lk_channel_context *context;
    bool has_gpu;
    pthread_t thread;
    bool started;
    atomic_bool stopping;
    lk_snapshot *settings_snapshot; /* of a `post_settings` */
    lk_snapshot *stats_snapshot;    /* of a `stage_stats` for each stage */

    /* Once the thread has started, only it uses the rest. */
    post_settings settings;
    int64_t settings_version;
    lk_post_devices devices;
    lk_previewer *previewer; /* of reconstructions */
    lk_stage_queue queues[LK_STAGES];
    int64_t busy_ns[LK_STAGES];
    int64_t virtual_ns[LK_STAGES], min_virtual_ns; /* See `next_queue`. */
    int64_t yielded_ns; /* how long the current step has waited for bursts to be stored */
    lk_log_limit loss_limit, warning_limit;
};

static bool is_on(unsigned stages, lk_stage stage)
{
    return stages & 1U << stage;
}

static void refresh_settings(lk_post_scheduler *self)
{
    const unsigned before = self->settings.post_params.stages;
    if (!lk_snapshot_refresh(self->settings_snapshot, &self->settings, &self->settings_version))
        return;
    for (lk_stage stage = 0; stage < LK_STAGES; stage++) {
        lk_stage_queue *queue = &self->queues[stage];
        queue->min_free_bytes = self->settings.min_free_bytes;
        lk_stage_queue_retry_now(queue);
        lk_stage_queue_recount(queue);
        if (is_on(before & ~self->settings.post_params.stages, stage)) {
            lk_stage_queue_reset(queue);
            lk_post_devices_release(&self->devices, stage);
        }
    }
}

static void wait_for_wake(lk_post_scheduler *self, int timeout_ms)
{
    eventfd_t wakes;
    if (poll(&(struct pollfd){self->context->post_fd, POLLIN, 0}, 1, timeout_ms) > 0)
        eventfd_read(self->context->post_fd, &wakes);
}

/* Leaves the disks to selection: waits until no channel is storing a burst. */
static bool may_write(void *context, lk_stage stage, int64_t bytes, lk_error *error)
{
    lk_post_scheduler *self = context;
    const int64_t start_ns = lk_clock_ns();
    while (*self->context->pending_writes > 0 && !self->stopping)
        wait_for_wake(self, poll_intervals.yield_ms);
    self->yielded_ns += lk_clock_ns() - start_ns;
    return (!self->stopping || lk_fail(error, "the daemon is stopping")) &&
           lk_products_check(self->context->store, stage, bytes, self->settings.min_free_bytes,
                             error);
}

/* It is offered even without a subscriber, since the previewer keeps it for one who comes later. */
static void offer_preview(void *context, const lk_stage_context *stage, const float *pixels)
{
    const lk_post_scheduler *self = context;
    if (stage->request.stage == LK_RECONSTRUCT)
        lk_previewer_offer(self->previewer, lk_product_preview(stage, pixels));
}

/*
 * Picks a stage by fair queueing, so that a slow denoiser that is hours behind does not hold back
 * the stack. A stage's `virtual_ns` grows by the time that its steps take, and the ready stage with
 * the least goes next. An idle stage is kept level with the others, so it earns no credit. The
 * reconstruction, and then the stack, win a tie. Returns NULL if no stage is ready.
 */
static lk_stage_queue *next_queue(lk_post_scheduler *self, int64_t now_ns)
{
    int next = -1;
    for (int stage = LK_STAGES - 1; stage >= 0; stage--) {
        self->virtual_ns[stage] = LK_MAX(self->virtual_ns[stage], self->min_virtual_ns);
        if (is_on(self->settings.post_params.stages, stage) &&
            lk_stage_queue_is_ready(&self->queues[stage], now_ns) &&
            (next < 0 || self->virtual_ns[stage] < self->virtual_ns[next]))
            next = stage;
    }
    if (next < 0)
        return NULL;
    self->min_virtual_ns = self->virtual_ns[next];
    return &self->queues[next];
}

static void publish_result(lk_post_scheduler *self, lk_stage_queue *queue,
                           const lk_post_result *result)
{
    json_t *event = lk_post_result_event(result);
    if (!event) { /* Memory is short. The burst stays pending, so its event is made again. */
        lk_stage_queue_reset(queue);
        return;
    }
    lk_publisher_publish(self->context->publisher, event);
    lk_post_result_log(result);
    if (json_array_size(result->warnings) > 0 &&
        lk_log_allows(&self->warning_limit, self->context->name))
        lk_post_result_log_warnings(result);
    lk_stage_queue_acknowledge(queue, lk_clock_ns());
}

static void step(lk_post_scheduler *self, lk_stage_queue *queue)
{
    const char *channel = self->context->name;
    const int64_t start_ns = lk_clock_ns();
    lk_error loss;
    self->yielded_ns = 0;
    const lk_post_result *result = lk_stage_queue_step(queue, start_ns, &loss);
    const int64_t spent_ns = lk_clock_ns() - start_ns - self->yielded_ns;
    self->busy_ns[queue->request.stage] += spent_ns;
    self->virtual_ns[queue->request.stage] += spent_ns;

    if (loss.text[0] && lk_log_allows(&self->loss_limit, channel)) {
        lk_log(LK_WARNING, "%s: %s", channel, loss.text);
        lk_publisher_alarm_once(self->context->publisher, channel, "unprocessed", loss.text);
    }
    if (result)
        publish_result(self, queue, result);
}

static void append_reason(lk_error *all, lk_stage stage, const char *reason)
{
    if (reason && *reason)
        lk_append(all->text, sizeof all->text, "%s%s: %s", all->text[0] ? "; " : "",
                  lk_stage_names[stage], reason);
}

/* Raises or clears the alarms, and passes the stats to the main thread. */
static void publish_state(lk_post_scheduler *self)
{
    const char *channel = self->context->name;
    lk_error errors = {""}, gpu_errors = {""};
    stage_stats stats[LK_STAGES];
    for (lk_stage stage = 0; stage < LK_STAGES; stage++) {
        const lk_stage_queue *queue = &self->queues[stage];
        const char *error = lk_stage_queue_error(queue);
        const char *gpu_error = self->devices.failover[stage].reason.text;
        append_reason(&errors, stage, error);
        append_reason(&gpu_errors, stage, gpu_error);
        stats[stage] = (stage_stats){queue->bursts, queue->frames, self->busy_ns[stage],
                                     error != NULL, *gpu_error != '\0'};
    }
    if (gpu_errors.text[0])
        lk_error_prefix(&gpu_errors, "the CPU is standing in for the GPU");
    lk_publisher_set_alarm(self->context->publisher, channel, LK_ALARM_POST,
                           errors.text[0] ? errors.text : NULL);
    lk_publisher_set_alarm(self->context->publisher, channel, LK_ALARM_POST_GPU,
                           gpu_errors.text[0] ? gpu_errors.text : NULL);
    lk_snapshot_publish(self->stats_snapshot, stats);
}

static void flush_log_limits(lk_post_scheduler *self, int64_t now_ns)
{
    lk_log_report_dropped(&self->loss_limit, self->context->name, now_ns);
    lk_log_report_dropped(&self->warning_limit, self->context->name, now_ns);
}

static void *run(void *argument)
{
    lk_post_scheduler *self = argument;
    pthread_setname_np(pthread_self(), "post-scheduler");
    for (lk_stage stage = 0; stage < LK_STAGES; stage++)
        lk_products_remove_partial(self->context->store, stage);
    while (!self->stopping) {
        refresh_settings(self);
        lk_stage_queue *queue = next_queue(self, lk_clock_ns());
        if (queue)
            step(self, queue);
        else
            wait_for_wake(self, poll_intervals.idle_ms);
        if (!self->stopping) /* A job that fails because the daemon stops deserves no alarm. */
            publish_state(self);
        flush_log_limits(self, lk_clock_ns());
    }
    flush_log_limits(self, INT64_MAX);
    return NULL;
}

/*
 * Setting up a stage holds up everything else on a GPU, so it is done before frames arrive. A
 * failure is only logged: the stage's first burst will meet it again, and raise the alarm.
 */
static void warm_up_gpu(lk_engine *gpu, const lk_channel_settings *settings)
{
    lk_error error;
    for (lk_stage stage = 0; stage < LK_STAGES; stage++)
        for (int i = 0; is_on(settings->post.stages, stage) && i < settings->shapes.count; i++)
            if (!lk_post_warm_up(gpu, stage, &settings->post, settings->shapes.at[i], &error))
                lk_log(LK_WARNING, "%s: cannot prepare %s on the GPU: %s", settings->name,
                       lk_stage_names[stage], error.text);
}

static bool start(lk_post_scheduler *self, lk_error *error)
{
    const lk_channel_context *context = self->context;
    const lk_channel_settings *channel = &context->settings->channels[context->number];
    const lk_snapshot_type settings_type = {sizeof(post_settings), lk_retain_params,
                                            lk_release_params};
    const lk_snapshot_type stats_type = {.bytes = sizeof(stage_stats[LK_STAGES])};
    if (!(self->settings_snapshot = lk_snapshot_new(settings_type, context->post_fd, error)) ||
        !(self->stats_snapshot = lk_snapshot_new(stats_type, LK_NO_WAKE_FD, error)))
        return false;
    lk_post_scheduler_update(self);
    if (!(self->previewer = lk_previewer_start(context->publisher, LK_RECONSTRUCTION_PREVIEW,
                                               context->name, error)) ||
        !lk_backlog_open(&context->store->backlog, &context->store->layout, error) ||
        !lk_post_devices_open(&self->devices, channel, self->has_gpu, &self->stopping, error))
        return false;
    if (self->has_gpu)
        warm_up_gpu(self->devices.gpu, channel);
    errno = pthread_create(&self->thread, NULL, run, self);
    self->started = errno == 0;
    return self->started || lk_fail_errno(error, "cannot start the post-stages' thread");
}

lk_post_scheduler *lk_post_scheduler_start(const lk_channel_context *context, bool has_gpu,
                                           lk_error *error)
{
    lk_post_scheduler *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    self->context = context;
    self->has_gpu = has_gpu;
    for (lk_stage stage = 0; stage < LK_STAGES; stage++) {
        self->queues[stage].store = context->store;
        self->queues[stage].request = (lk_post_request){.stage = stage,
                                                        .post_params = &self->settings.post_params,
                                                        .params = &self->settings.params,
                                                        .devices = &self->devices,
                                                        .cache = context->burst_cache,
                                                        .may_write = may_write,
                                                        .on_product = offer_preview,
                                                        .context = self};
    }
    if (start(self, error))
        return self;
    lk_post_scheduler_close(self);
    return NULL;
}

void lk_post_scheduler_update(lk_post_scheduler *self)
{
    const lk_settings *settings = self->context->settings;
    const lk_channel_settings *channel = &settings->channels[self->context->number];
    const post_settings updated = {channel->params, channel->post,
                                   (int64_t)(settings->output.min_free_mib * LK_MIB)};
    self->context->store->backlog.stages = channel->post.stages;
    lk_snapshot_publish(self->settings_snapshot, &updated);
}

void lk_post_scheduler_stop(lk_post_scheduler *self)
{
    self->stopping = true;
    eventfd_write(self->context->post_fd, 1);
}

void lk_post_scheduler_close(lk_post_scheduler *self)
{
    if (!self)
        return;
    lk_post_scheduler_stop(self);
    if (self->started)
        pthread_join(self->thread, NULL);
    for (lk_stage stage = 0; stage < LK_STAGES; stage++)
        lk_stage_queue_reset(&self->queues[stage]);
    lk_previewer_stop(self->previewer);
    lk_post_devices_close(&self->devices);
    lk_release_params(&self->settings);
    lk_snapshot_free(self->settings_snapshot);
    lk_snapshot_free(self->stats_snapshot);
    free(self);
}

json_t *lk_post_scheduler_status(lk_post_scheduler *self)
{
    stage_stats all_stats[LK_STAGES];
    lk_snapshot_read(self->stats_snapshot, all_stats);

    json_t *stages = json_object();
    json_int_t longest = 0;
    for (lk_stage stage = 0; stage < LK_STAGES; stage++) {
        const stage_stats *stats = &all_stats[stage];
        const json_int_t pending = lk_backlog_length(&self->context->store->backlog, stage);
        const bool on = is_on(self->context->store->backlog.stages, stage);
        if (!on && pending == 0)
            continue;
        longest = LK_MAX(longest, pending);
        /* clang-format off */
        json_object_set_new(stages, lk_stage_names[stage], json_pack("{s:s, s:I, s:I, s:I, s:f, s:s}",
            "state", !on ? "off" : stats->is_failing ? "failing" : pending ? "working" : "idle",
            "backlog", pending,
            "bursts", (json_int_t)stats->bursts,
            "frames", (json_int_t)stats->frames,
            "busy_s", (double)stats->busy_ns / LK_NS_PER_S,
            "backend", lk_backend_names[self->has_gpu && !stats->has_failed_over ? LK_CUDA : LK_CPU]));
        /* clang-format on */
    }
    return json_pack("{s:I, s:o}", "backlog", longest, "post", stages);
}
