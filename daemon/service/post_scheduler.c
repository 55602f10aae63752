#include "daemon/service/post_scheduler.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "daemon/post/products.h"
#include "daemon/post/stage_queue.h"
#include "daemon/protocol/event.h"
#include "daemon/util/clock.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"

enum { IDLE_MS = 250, YIELD_MS = 5 };

/* From the main thread. */
typedef struct orders {
    lk_post_params post_params;
    lk_channel_params params; /* with their calibration held */
    int64_t spare_bytes;
    int64_t serial; /* counts the changes */
} orders;

/* What the main thread is shown of a stage. */
typedef struct tally {
    int64_t bursts, frames, busy_ns;
    bool troubled, failed_over;
} tally;

struct lk_post_scheduler {
    int number;
    lk_store *store;
    lk_publisher *publisher;
    const atomic_int *storing;
    int wake_fd;
    bool has_gpu;
    pthread_t thread;
    bool started;
    atomic_bool stopping;

    /* The thread's own, once it has started. */
    orders obeyed;
    lk_post_devices devices;
    lk_stage_queue lanes[LK_STAGES];
    int64_t busy_ns[LK_STAGES], turn_ns[LK_STAGES], clock_ns; /* see next_lane */
    int64_t yielded_ns;
    lk_log_limit loss_limit, warning_limit;

    pthread_mutex_t lock; /* guards the rest */
    orders orders;
    tally shown[LK_STAGES];
};

static bool is_on(const orders *given, lk_stage stage)
{
    return given->post_params.stages & 1U << stage;
}

static void replace_orders(orders *self, const orders *fresh)
{
    lk_calibration_hold(fresh->params.scoring.calibration);
    lk_calibration_drop(self->params.scoring.calibration);
    *self = *fresh;
}

static void obey(lk_post_scheduler *self)
{
    const unsigned before = self->obeyed.post_params.stages;
    pthread_mutex_lock(&self->lock);
    const bool changed = self->orders.serial != self->obeyed.serial;
    if (changed)
        replace_orders(&self->obeyed, &self->orders);
    pthread_mutex_unlock(&self->lock);

    for (lk_stage stage = 0; changed && stage < LK_STAGES; stage++) {
        lk_stage_queue *lane = &self->lanes[stage];
        lane->spare_bytes = self->obeyed.spare_bytes;
        lk_stage_queue_hurry(lane);
        lk_stage_queue_recount(lane);
        if (before & 1U << stage && !is_on(&self->obeyed, stage)) {
            lk_stage_queue_reset(lane);
            lk_post_devices_release(&self->devices, stage);
        }
    }
}

static void doze(lk_post_scheduler *self, int ms)
{
    eventfd_t wakes;
    if (poll(&(struct pollfd){self->wake_fd, POLLIN, 0}, 1, ms) > 0)
        eventfd_read(self->wake_fd, &wakes);
}

static bool may_write(void *context, lk_stage stage, int64_t bytes, lk_error *error)
{
    lk_post_scheduler *self = context;
    const int64_t start_ns = lk_clock_ns();
    while (*self->storing > 0 && !self->stopping)
        doze(self, YIELD_MS);
    self->yielded_ns += lk_clock_ns() - start_ns;
    return (!self->stopping || lk_fail(error, "the daemon is stopping")) &&
           lk_products_check(self->store, stage, bytes, self->obeyed.spare_bytes, error);
}

/*
 * The stages share the time evenly, a frame at a turn, so that a slow one that is hours behind does
 * not hold back the quick look. Having been idle earns no credit. The stack wins a tie.
 */
static lk_stage_queue *next_lane(lk_post_scheduler *self, int64_t now_ns)
{
    int next = -1;
    for (int stage = LK_STAGES - 1; stage >= 0; stage--) {
        self->turn_ns[stage] = LK_MAX(self->turn_ns[stage], self->clock_ns);
        if (is_on(&self->obeyed, stage) && lk_stage_queue_is_ready(&self->lanes[stage], now_ns) &&
            (next < 0 || self->turn_ns[stage] < self->turn_ns[next]))
            next = stage;
    }
    if (next < 0)
        return NULL;
    self->clock_ns = self->turn_ns[next];
    return &self->lanes[next];
}

static void work(lk_post_scheduler *self, lk_stage_queue *lane)
{
    const char *channel = self->store->layout.channel;
    const int64_t start_ns = lk_clock_ns();
    lk_error loss;
    self->yielded_ns = 0;
    json_t *event = lk_stage_queue_step(lane, start_ns, &loss);
    const int64_t spent_ns = lk_clock_ns() - start_ns - self->yielded_ns;
    self->busy_ns[lane->order.stage] += spent_ns;
    self->turn_ns[lane->order.stage] += spent_ns;

    if (loss.text[0] && lk_log_allows(&self->loss_limit, channel)) {
        lk_log(LK_WARNING, "%s: %s", channel, loss.text);
        lk_publisher_alert(self->publisher, channel, "unprocessed", loss.text);
    }
    if (!event)
        return;
    lk_publisher_publish(self->publisher, event);
    lk_event_log_processed(event);
    if (json_array_size(json_object_get(event, "warnings")) > 0 &&
        lk_log_allows(&self->warning_limit, channel))
        lk_event_log_warnings(event);
    json_decref(event);
    lk_stage_queue_settle(lane, lk_clock_ns());
}

static void add_reason(lk_error *all, lk_stage stage, const char *reason)
{
    if (reason && *reason)
        lk_append(all->text, sizeof all->text, "%s%s: %s", all->text[0] ? "; " : "",
                  lk_stage_names[stage], reason);
}

/* Shows the tallies to the main thread, and raises or ends the alarms. */
static void show(lk_post_scheduler *self)
{
    const char *channel = self->store->layout.channel;
    lk_error troubles = {""}, faults = {""};
    tally tallies[LK_STAGES];
    for (lk_stage stage = 0; stage < LK_STAGES; stage++) {
        const lk_stage_queue *lane = &self->lanes[stage];
        const char *trouble = lk_stage_queue_trouble(lane),
                   *fault = self->devices.rests[stage].reason.text;
        add_reason(&troubles, stage, trouble);
        add_reason(&faults, stage, fault);
        tallies[stage] =
            (tally){lane->bursts, lane->frames, self->busy_ns[stage], trouble != NULL, *fault != 0};
    }
    if (faults.text[0])
        lk_error_prefix(&faults, "the CPU is standing in for the GPU");
    lk_publisher_set(self->publisher, channel, LK_ALARM_POST,
                     troubles.text[0] ? troubles.text : NULL);
    lk_publisher_set(self->publisher, channel, LK_ALARM_POST_GPU,
                     faults.text[0] ? faults.text : NULL);
    pthread_mutex_lock(&self->lock);
    memcpy(self->shown, tallies, sizeof tallies);
    pthread_mutex_unlock(&self->lock);
}

static void settle_log(lk_post_scheduler *self, int64_t now_ns)
{
    lk_log_settle(&self->loss_limit, self->store->layout.channel, now_ns);
    lk_log_settle(&self->warning_limit, self->store->layout.channel, now_ns);
}

static void *run(void *argument)
{
    lk_post_scheduler *self = argument;
    pthread_setname_np(pthread_self(), "finish");
    for (lk_stage stage = 0; stage < LK_STAGES; stage++)
        lk_products_tidy(self->store, stage);
    while (!self->stopping) {
        obey(self);
        lk_stage_queue *lane = next_lane(self, lk_clock_ns());
        if (lane)
            work(self, lane);
        else
            doze(self, IDLE_MS);
        if (!self->stopping) /* being cut short is no trouble */
            show(self);
        settle_log(self, lk_clock_ns());
    }
    settle_log(self, INT64_MAX);
    return NULL;
}

/* Only a GPU holds up others while it gets ready. A failure here is met again, with its alarm. */
static void rehearse(lk_post_scheduler *self, const lk_channel_settings *settings)
{
    lk_error error;
    for (lk_stage stage = 0; self->has_gpu && stage < LK_STAGES; stage++)
        for (int i = 0; is_on(&self->orders, stage) && i < settings->shapes.count; i++)
            if (!lk_engine_warm_up(self->devices.gpu, stage, &settings->post,
                                   settings->shapes.at[i], &error))
                lk_log(LK_WARNING, "%s: cannot prepare %s on the GPU: %s", settings->name,
                       lk_stage_names[stage], error.text);
}

lk_post_scheduler *lk_post_scheduler_start(const lk_channel_context *context, int number,
                                           bool has_gpu, lk_error *error)
{
    const lk_channel_settings *settings = &context->settings->channels[number];
    lk_post_scheduler *self = calloc(1, sizeof *self);
    if (!self) {
        lk_error_set(error, "out of memory");
        return NULL;
    }
    pthread_mutex_init(&self->lock, NULL);
    self->number = number;
    self->store = &context->stores[number];
    self->publisher = context->publisher;
    self->storing = &context->traffic->storing;
    self->wake_fd = context->traffic->stored_fds[number];
    self->has_gpu = has_gpu;
    for (lk_stage stage = 0; stage < LK_STAGES; stage++) {
        self->lanes[stage].store = self->store;
        self->lanes[stage].order = (lk_post_job_options){.devices = &self->devices,
                                                         .stage = stage,
                                                         .post_params = &self->obeyed.post_params,
                                                         .params = &self->obeyed.params,
                                                         .may_write = may_write,
                                                         .context = self};
    }
    lk_post_scheduler_update(self, context->settings);

    if (lk_backlog_open(&self->store->backlog, &self->store->layout, error) &&
        lk_post_devices_open(&self->devices, settings, has_gpu, &self->stopping, error)) {
        rehearse(self, settings);
        errno = pthread_create(&self->thread, NULL, run, self);
        self->started = errno == 0 || lk_fail_errno(error, "cannot start the post-stages' thread");
    }
    if (self->started)
        return self;
    lk_error_prefix(error, "channel %s", settings->name);
    lk_post_scheduler_close(self);
    return NULL;
}

void lk_post_scheduler_update(lk_post_scheduler *self, const lk_settings *settings)
{
    const lk_channel_settings *channel = &settings->channels[self->number];
    self->store->backlog.stages = channel->post.stages;
    pthread_mutex_lock(&self->lock);
    replace_orders(&self->orders, &(orders){channel->post, channel->params,
                                            (int64_t)(settings->output.min_free_mib * LK_MIB),
                                            self->orders.serial + 1});
    pthread_mutex_unlock(&self->lock);
    eventfd_write(self->wake_fd, 1);
}

void lk_post_scheduler_stop(lk_post_scheduler *self)
{
    self->stopping = true;
    eventfd_write(self->wake_fd, 1);
}

void lk_post_scheduler_close(lk_post_scheduler *self)
{
    if (!self)
        return;
    lk_post_scheduler_stop(self);
    if (self->started)
        pthread_join(self->thread, NULL);
    for (lk_stage stage = 0; stage < LK_STAGES; stage++)
        lk_stage_queue_reset(&self->lanes[stage]);
    lk_post_devices_close(&self->devices);
    lk_calibration_drop(self->obeyed.params.scoring.calibration);
    lk_calibration_drop(self->orders.params.scoring.calibration);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

json_t *lk_post_scheduler_status(lk_post_scheduler *self)
{
    tally shown[LK_STAGES];
    pthread_mutex_lock(&self->lock);
    memcpy(shown, self->shown, sizeof shown);
    pthread_mutex_unlock(&self->lock);

    json_t *stages = json_object();
    json_int_t longest = 0;
    for (lk_stage stage = 0; stage < LK_STAGES; stage++) {
        const tally *own = &shown[stage];
        const json_int_t owed = lk_backlog_length(&self->store->backlog, stage);
        const bool on = is_on(&self->orders, stage); /* which only this thread changes */
        if (!on && owed == 0)
            continue;
        longest = LK_MAX(longest, owed);
        /* clang-format off */
        json_object_set_new(stages, lk_stage_names[stage], json_pack("{s:s, s:I, s:I, s:I, s:f, s:s}",
            "state", !on ? "off" : own->troubled ? "failing" : owed ? "working" : "idle",
            "backlog", owed,
            "bursts", (json_int_t)own->bursts,
            "frames", (json_int_t)own->frames,
            "busy_s", (double)own->busy_ns / LK_NS_PER_S,
            "backend", lk_backend_names[self->has_gpu && !own->failed_over ? LK_CUDA : LK_CPU]));
        /* clang-format on */
    }
    return json_pack("{s:I, s:o}", "backlog", longest, "post", stages);
}
