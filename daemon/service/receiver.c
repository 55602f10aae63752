#include "daemon/service/receiver.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>

#include "daemon/device/device.h"
#include "daemon/protocol/event.h"
#include "daemon/protocol/wire.h"
#include "daemon/service/ingest_alarms.h"
#include "daemon/service/ingest_socket.h"
#include "daemon/service/latest_masters.h"
#include "daemon/service/paused_bursts.h"
#include "daemon/util/clock.h"
#include "daemon/util/digest.h"
#include "daemon/util/log.h"
#include "daemon/util/snapshot.h"

enum {
    /*
     * After a request to stop, the thread drains the socket so that frames already sent are not
     * lost. It reads as usual until the socket has been quiet for DRAIN_QUIET_MS, or for
     * MAX_DRAIN_MS in all if the sender never pauses.
     */
    DRAIN_QUIET_MS = 50,
    MAX_DRAIN_MS = 500,
    /* The thread wakes at least this often, to show that it is alive. */
    TICK_MS = 250,
    /* The longest waits for the latest masters: a channel's at the start, and all at a reload. */
    START_MASTERS_MS = 30000,
    RELOAD_MASTERS_MS = 5000,
};

/* What the main thread can change while the receiver runs. */
typedef struct controls {
    lk_channel_params params;
    int64_t keep_all_until_ns;
    int stop_requests; /* how often lk_receiver_stop has been called */
} controls;

/* What the receiver passes back. */
typedef struct status {
    lk_counters counters;
    int64_t heartbeat_ns; /* when the thread last began its loop; INT64_MAX once it has ended */
} status;

struct lk_receiver {
    const lk_channel_context *context;
    lk_channel_settings settings; /* a copy from the start; `controls` has the current `params` */
    lk_writer *writer;
    lk_master_builder *master_builder;
    lk_snapshot *shared_controls, *shared_status;

    /* Only the main thread uses these. */
    pthread_t thread;
    bool running;
    controls requested;
    int64_t writer_heartbeat_ns;

    /* While the thread runs, only it uses the members below. */
    lk_device device;
    lk_pipeline *pipeline;
    lk_paused_bursts *paused_bursts; /* NULL in a dry run */
    lk_ingest_socket ingest_socket;
    lk_counters counters;
    lk_ingest_alarms alarms;
    lk_latest_masters masters;
    controls controls;
    int64_t controls_version;
    bool frame_waiting; /* `message` and `header` hold a frame that is waiting for memory. */
    lk_message message;
    lk_wire_header header;
    int64_t next_tick_ns;
    lk_burst *merged; /* The writer waits for this burst to be ranked. NULL at other times. */
};

static void refuse(lk_receiver *self, lk_error *reason, bool retry)
{
    const char *name = self->settings.name;
    const lk_frame *frame = &self->header.frame;
    ++*(retry ? &self->counters.deferred : &self->counters.refused);
    json_t *event = lk_event_refused(name, frame, reason->text, retry);
    lk_socket_reply(&self->ingest_socket.socket, &self->message.sender, event);
    json_decref(event);
    lk_ingest_alarms_report_refusal(&self->alarms, frame, reason,
                                    self->settings.socket == LK_ROUTER);
}

static void apply_controls(lk_receiver *self)
{
    if (!lk_snapshot_refresh(self->shared_controls, &self->controls, &self->controls_version))
        return;
    lk_pipeline_set_params(self->pipeline, &self->controls.params);
    lk_pipeline_keep_all(self->pipeline, lk_clock_ns(), self->controls.keep_all_until_ns);
}

/* Converts the message's pixels from the type and byte order sent to the frame's `format`. */
static bool convert_pixels(lk_receiver *self, lk_error *reason)
{
    zmq_msg_t converted, *sent = &self->message.parts[1];
    const lk_format format = self->header.frame.format;
    if (self->header.conversion == LK_SWAP_BYTES) {
        lk_wire_swap_bytes(zmq_msg_data(sent), format);
        return true;
    }
    if (zmq_msg_init_size(&converted, lk_format_bytes(format)) != 0)
        return lk_fail_memory(reason);
    lk_wire_widen_int8(zmq_msg_data(&converted), zmq_msg_data(sent), zmq_msg_size(sent));
    zmq_msg_move(sent, &converted);
    return true;
}

static bool parse_message(lk_receiver *self, lk_error *reason)
{
    lk_message *message = &self->message;
    zmq_msg_t *text = &message->parts[0], *pixels = &message->parts[1];
    lk_connections_record_message(&self->ingest_socket.connections, message);
    const bool ok = lk_wire_header_parse(&self->header, zmq_msg_data(text), zmq_msg_size(text),
                                         zmq_msg_size(pixels), reason);
    if (message->count != 2)
        return lk_fail(reason, "a frame is two parts, a JSON header and the pixels; this has %d",
                       message->count);
    if (!ok || (self->header.conversion && !convert_pixels(self, reason)))
        return false;
    lk_frame *frame = &self->header.frame;
    frame->sender = message->sender;
    frame->sender.connection = 1 + zmq_msg_get(text, ZMQ_SRCFD); /* 0 if it is unknown */
    void *slot = lk_pipeline_frame_buffer(self->pipeline, frame);
    frame->digest = slot ? lk_digest_copy(slot, zmq_msg_data(pixels), zmq_msg_size(pixels))
                         : lk_digest_of(zmq_msg_data(pixels), zmq_msg_size(pixels));
    frame->pixels = slot ? slot : zmq_msg_data(pixels);
    frame->arrival_s = time(NULL);
    return true;
}

/* Reads one message, or retries the waiting frame. Returns whether one was taken or refused. */
static bool receive(lk_receiver *self)
{
    lk_error reason;
    const bool has_message =
        self->frame_waiting || lk_socket_receive(&self->ingest_socket.socket, &self->message);
    lk_pipeline_set_peers(self->pipeline, self->ingest_socket.connections.count);
    lk_pipeline_set_master_bytes(self->pipeline, self->masters.extra_bytes);
    /* This follows the read, so that a change applies to every frame that was sent after it. */
    apply_controls(self);
    if (!has_message)
        return false;
    const lk_offer_result outcome =
        self->frame_waiting || parse_message(self, &reason)
            ? lk_pipeline_offer(self->pipeline, &self->header.frame, lk_clock_ns(), &reason)
            : LK_REFUSED;
    self->frame_waiting = outcome == LK_WAIT;
    if (self->frame_waiting)
        return false;
    if (outcome != LK_ACCEPTED)
        refuse(self, &reason, outcome == LK_RETRY);
    lk_wire_header_clear(&self->header);
    lk_message_close(&self->message);
    return true;
}

static void release_burst(lk_receiver *self, lk_burst *burst, const lk_manifest *manifest)
{
    lk_counters_add_burst(&self->counters, manifest);
    if (burst->params.follow[0] && !(manifest && manifest->repeat))
        lk_ingest_alarms_check_following(&self->alarms, burst);
    lk_pipeline_release(self->pipeline, burst);
}

static void handle_writer_messages(lk_receiver *self)
{
    for (lk_writer_message message; lk_writer_take_message(self->writer, &message);) {
        const bool is_held = lk_latest_masters_hold_reply(&self->masters, &message, lk_clock_ns());
        for (int i = 0; message.reply && !is_held && i < LK_MAX_SENDERS; i++)
            lk_socket_reply(&self->ingest_socket.socket, &message.burst->senders[i], message.reply);
        switch (message.kind) {
        case LK_WRITER_STORED:
            release_burst(self, message.burst, message.manifest);
            break;
        case LK_WRITER_SPOOLED:
            lk_pipeline_report_spooling(self->pipeline, message.burst, message.reply != NULL);
            break;
        case LK_WRITER_MERGE:
            self->merged = lk_pipeline_merge(self->pipeline, message.burst, message.earlier);
            break;
        }
        json_decref(message.reply);
        lk_manifest_unref(message.manifest);
    }
}

static void feed_writer(lk_receiver *self)
{
    int first;
    for (lk_burst *burst; (burst = lk_pipeline_take_unspooled(self->pipeline, &first));)
        if (!lk_writer_spool(self->writer, burst, first,
                             lk_pipeline_missing(self->pipeline, burst)))
            lk_pipeline_report_spooling(self->pipeline, burst, false);
    for (lk_burst *burst; (burst = lk_pipeline_take(self->pipeline));) {
        if (burst == self->merged) {
            self->merged = NULL;
            lk_writer_resume(self->writer, burst);
        } else {
            lk_writer_submit(self->writer, burst);
        }
    }
}

/* Updates the counters, raises any alarms for them, and passes them to the main thread. */
static void update_status(lk_receiver *self, int64_t heartbeat_ns)
{
    const lk_connections *connections = &self->ingest_socket.connections;
    const lk_counters before = self->counters;
    lk_counters *now = &self->counters;
    now->pipeline = lk_pipeline_get_stats(self->pipeline);
    now->backend =
        (now->pipeline.gpu_error ? self->device.fallback : self->device.backend)->ops->name;
    now->waiting = self->frame_waiting;
    now->disconnects = connections->ended;
    now->dropped_connections = connections->dropped;
    now->unread_frames = connections->unread_messages;
    lk_ingest_alarms_compare(&self->alarms, &before, now,
                             (size_t)self->ingest_socket.max_part_bytes);
    lk_snapshot_publish(self->shared_status, &(status){*now, heartbeat_ns});
}

/* Does the periodic work, and handles leader choices and time-outs. Returns when to call again. */
static int64_t tick(lk_receiver *self, int64_t now_ns)
{
    if (now_ns >= self->next_tick_ns) {
        self->next_tick_ns = now_ns + TICK_MS * LK_NS_PER_MS;
        lk_ingest_socket_maintain(&self->ingest_socket, now_ns);
        lk_ingest_alarms_flush_log(&self->alarms, now_ns);
    }
    for (lk_leader_choice choice;
         lk_leader_mailbox_take(self->context->leader_mailbox, self->context->number, &choice);)
        lk_pipeline_add_leader_choice(self->pipeline, &choice, now_ns);
    const int64_t timeout_ns = lk_pipeline_tick(self->pipeline, now_ns);
    return LK_MIN(timeout_ns, self->next_tick_ns);
}

/* While a GPU or a disk holds the thread up, frames wait unread. Their bursts must not time out. */
static void extend_timeouts_if_delayed(lk_receiver *self, int64_t since_ns)
{
    const int64_t delay_ns = lk_clock_ns() - since_ns;
    if (delay_ns > TICK_MS * LK_NS_PER_MS)
        lk_pipeline_extend_timeouts(self->pipeline, delay_ns);
}

/* Returns whether anything happened before the time was up. */
static bool sleep_until(lk_receiver *self, int64_t when_ns, bool listening)
{
    zmq_pollitem_t items[] = {
        {.fd = self->context->receiver_fd, .events = ZMQ_POLLIN},
        {.socket = self->ingest_socket.socket.zmq, .events = listening ? ZMQ_POLLIN : 0},
        {.socket = self->ingest_socket.connections.monitor, .events = ZMQ_POLLIN},
    };
    eventfd_t wakes;
    const int ready = zmq_poll(items, LK_LENGTH(items), lk_clock_ms_until(when_ns));
    if (items[0].revents)
        eventfd_read(self->context->receiver_fd, &wakes);
    if (items[2].revents)
        lk_connections_update(&self->ingest_socket.connections);
    return ready != 0;
}

/* Stores the burst that was read from a spool, without reading from the socket meanwhile. */
static void store_spooled(lk_receiver *self, uint64_t spool)
{
    lk_pipeline_flush(self->pipeline);
    lk_burst *burst = lk_pipeline_take(self->pipeline);
    if (!burst)
        return;
    burst->spool = spool;
    lk_writer_submit(self->writer, burst);
    for (;;) {
        const int64_t now_ns = lk_clock_ns();
        handle_writer_messages(self);
        const int64_t wake_ns = tick(self, now_ns);
        feed_writer(self);
        update_status(self, now_ns);
        if (self->counters.pipeline.used_bytes == 0)
            return;
        sleep_until(self, wake_ns, false);
    }
}

/* Stores the frames that a crash left in spools, a spool at a time so that each fits in memory. */
static void recover_spools(lk_receiver *self)
{
    lk_spool_cursor cursor = {0};
    while (lk_paused_bursts_read_spool(self->paused_bursts, self->pipeline, &cursor))
        store_spooled(self, cursor.read_in_full ? cursor.spool : 0);
    if (cursor.error.text[0]) {
        lk_error_prefix(&cursor.error, "cannot recover the frames of a paused burst");
        lk_ingest_alarms_raise_once(&self->alarms, "recovery", &cursor.error);
    }
}

static void *run(void *argument)
{
    lk_receiver *self = argument;
    pthread_setname_np(pthread_self(), "receive");
    int64_t drain_left_ns = MAX_DRAIN_MS * LK_NS_PER_MS;
    apply_controls(self);
    if (self->paused_bursts)
        recover_spools(self);

    for (;;) {
        const int64_t start_ns = lk_clock_ns();
        handle_writer_messages(self);
        const bool busy = receive(self);
        int64_t wake_ns = tick(self, start_ns);

        const int stop_requests = self->controls.stop_requests;
        if (stop_requests > 1 || drain_left_ns <= 0)
            lk_pipeline_seal(self->pipeline);
        if (stop_requests > 1)
            lk_pipeline_flush(self->pipeline);
        feed_writer(self);
        update_status(self, start_ns);
        lk_latest_masters_send_reply(&self->masters,
                                     stop_requests == 0 && self->counters.pipeline.used_bytes == 0,
                                     start_ns);
        extend_timeouts_if_delayed(self, start_ns);

        const bool draining = stop_requests > 0 && drain_left_ns > 0 && !self->frame_waiting;
        if (stop_requests > 0 && !draining && !self->frame_waiting &&
            self->counters.pipeline.used_bytes == 0)
            break;
        if (draining)
            wake_ns = start_ns + DRAIN_QUIET_MS * LK_NS_PER_MS;
        const bool quiet = !busy && !sleep_until(self, wake_ns, !self->frame_waiting);
        if (draining)
            drain_left_ns = quiet ? 0 : drain_left_ns - (lk_clock_ns() - start_ns);
    }
    update_status(self, INT64_MAX); /* A thread that has ended must not count as stalled. */
    lk_ingest_alarms_flush_log(&self->alarms, INT64_MAX);
    eventfd_write(self->context->ended_fd, 1);
    return NULL;
}

static void close_pipeline(lk_receiver *self)
{
    lk_pipeline_free(self->pipeline);
    self->pipeline = NULL;
}

static lk_calibration *choose_calibration(void *context, const lk_burst *burst, int index)
{
    lk_receiver *self = context;
    return lk_latest_masters_choose(&self->masters, &self->controls.params, burst, index);
}

static bool open_pipeline(const lk_device *device, void *context, lk_error *error)
{
    lk_receiver *self = context;
    const lk_channel_settings *settings = &self->settings;
    const lk_pipeline_options options = {
        .ranker = {.backend = device->backend,
                   .fallback = device->fallback,
                   .worker = device->worker,
                   .timeout_ms = settings->gpu_timeout_ms,
                   .chooser = {choose_calibration, self}},
        .memory_bytes = settings->memory_mib * LK_MIB,
        .threads = settings->threads,
        .senders_can_retry = settings->socket == LK_ROUTER,
        .cache = self->context->burst_cache,
        .paused = {self->paused_bursts ? lk_paused_bursts_find : NULL, self->paused_bursts},
    };
    self->pipeline = lk_pipeline_new(&options, &settings->params, error);
    for (int i = 0; self->pipeline && i < settings->shapes.count; i++)
        if (!lk_pipeline_warm_up(self->pipeline, settings->shapes.at[i], error)) {
            lk_error_prefix(error, "shapes");
            close_pipeline(self);
        }
    return self->pipeline != NULL;
}

static bool open_device(lk_receiver *self, lk_backend_choice choice, lk_error *error)
{
    const lk_device *device = &self->device;
    const lk_device_options options = {choice, self->settings.gpu, self->settings.threads,
                                       self->settings.gpu_timeout_ms};
    if (!lk_device_open(&self->device, options, open_pipeline, self, error))
        return false;
    self->counters.backend = device->backend->ops->name;
    lk_log(LK_INFO, "%s: back end %s (%s), because %s", self->settings.name, self->counters.backend,
           device->backend->device, device->reason.text);
    if (device->gpu_failed)
        lk_ingest_alarms_set_gpu(&self->alarms, device->reason.text);
    return true;
}

lk_receiver *lk_receiver_open(const lk_channel_context *context, lk_error *error)
{
    const lk_channel_settings *settings = &context->settings->channels[context->number];
    lk_receiver *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    self->context = context;
    self->settings = *settings;
    self->requested.keep_all_until_ns = INT64_MIN;
    self->writer = lk_writer_start(context, error);
    self->alarms = (lk_ingest_alarms){context->publisher, self->writer, .channel = context->name};

    const lk_snapshot_type controls_type = {sizeof(controls), lk_retain_params, lk_release_params},
                           status_type = {.bytes = sizeof(status)};
    if (self->writer && (self->master_builder = lk_master_builder_start(context, error)) &&
        (self->shared_controls = lk_snapshot_new(controls_type, context->receiver_fd, error)) &&
        (self->shared_status = lk_snapshot_new(status_type, LK_NO_WAKE_FD, error)) &&
        (settings->dry_run ||
         (self->paused_bursts = lk_paused_bursts_open(context->store, error))) &&
        open_device(self, context->settings->backend, error) &&
        (!lk_receiver_has_gpu(self) || lk_writer_use_gpu(self->writer, error)) &&
        lk_ingest_socket_open(&self->ingest_socket, settings, context->number, context->zmq,
                              context->zap_auth, error))
        return self;
    lk_receiver_close(self);
    return NULL;
}

bool lk_receiver_start(lk_receiver *self, lk_error *error)
{
    const lk_channel_settings *settings = &self->settings;
    self->masters = (lk_latest_masters){self->master_builder, &self->alarms,
                                        .socket = &self->ingest_socket.socket};
    lk_master_builder_update(self->master_builder, &settings->params, START_MASTERS_MS);
    lk_receiver_update(self);
    self->writer_heartbeat_ns = lk_clock_ns();
    lk_snapshot_publish(self->shared_status, &(status){self->counters, lk_clock_ns()});
    errno = pthread_create(&self->thread, NULL, run, self);
    self->running = errno == 0;
    if (!self->running)
        return lk_fail_errno(error, "cannot start the thread of channel %s", settings->name);
    lk_log(LK_INFO, "%s: %s socket %s %s", settings->name, lk_socket_names[settings->socket],
           settings->bind ? "listening on" : "connecting to", settings->endpoint);
    return true;
}

bool lk_receiver_has_gpu(const lk_receiver *self)
{
    return self->device.fallback != NULL;
}

static const lk_channel_params *current_params(const lk_receiver *self)
{
    return &self->context->settings->channels[self->context->number].params;
}

void lk_receiver_update(lk_receiver *self)
{
    self->requested.params = *current_params(self);
    lk_snapshot_publish(self->shared_controls, &self->requested);
}

void lk_receiver_update_masters(lk_receiver *self)
{
    lk_master_builder_update(self->master_builder, current_params(self),
                             RELOAD_MASTERS_MS / self->context->settings->channel_count);
}

void lk_receiver_keep_all(lk_receiver *self, int64_t until_ns)
{
    self->requested.keep_all_until_ns = until_ns;
    lk_receiver_update(self);
}

void lk_receiver_stop(lk_receiver *self)
{
    lk_writer_stop_retrying(self->writer);
    self->requested.stop_requests++;
    lk_receiver_update(self);
}

bool lk_receiver_close(lk_receiver *self)
{
    if (self->running) {
        lk_receiver_stop(self);
        pthread_join(self->thread, NULL);
    }
    const bool all_stored = self->counters.unstored_bursts == 0;
    lk_writer_stop(self->writer);
    lk_ingest_socket_close(&self->ingest_socket);
    close_pipeline(self);
    lk_latest_masters_close(&self->masters);
    lk_master_builder_stop(self->master_builder);
    lk_device_close(&self->device);
    lk_paused_bursts_close(self->paused_bursts);
    lk_release_params(&self->controls);
    lk_snapshot_free(self->shared_controls);
    lk_snapshot_free(self->shared_status);
    free(self);
    return all_stored;
}

static status latest_status(const lk_receiver *self)
{
    status latest;
    lk_snapshot_read(self->shared_status, &latest);
    return latest;
}

json_t *lk_receiver_status(lk_receiver *self)
{
    const lk_counters counters = latest_status(self).counters;
    const int64_t now_ns = lk_clock_ns();
    const int64_t keep_all_ns = LK_MAX(self->requested.keep_all_until_ns, now_ns) - now_ns;
    json_t *json = lk_counters_to_json(&counters, self->context->store);
    json_object_set_new(json, "keep_all_s", json_integer(LK_CEIL_DIV(keep_all_ns, LK_NS_PER_S)));
    json_object_set_new(json, "settings", lk_channel_params_to_json(current_params(self)));
    return json;
}

lk_shape lk_receiver_shape(lk_receiver *self)
{
    return latest_status(self).counters.pipeline.shape;
}

int64_t lk_receiver_heartbeat_ns(lk_receiver *self, int64_t now_ns)
{
    if (lk_writer_is_alive(self->writer))
        self->writer_heartbeat_ns = now_ns;
    const int64_t receiver_heartbeat_ns = latest_status(self).heartbeat_ns;
    return LK_MIN(receiver_heartbeat_ns, self->writer_heartbeat_ns);
}
