#include "daemon/service/receiver.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>

#include "daemon/device/device.h"
#include "daemon/protocol/event.h"
#include "daemon/protocol/wire.h"
#include "daemon/service/ingest_socket.h"
#include "daemon/service/intake_alarms.h"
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
};

struct lk_receiver {
    lk_channel_settings settings; /* a copy from the start; `controls` has the current `params` */
    int number;
    lk_writer *writer;
    lk_leader_mailbox *leader_mailbox;
    lk_burst_cache *burst_cache;
    int wake_fd, ended_fd;
    lk_snapshot *shared_controls, *shared_status; /* from the main thread, and back to it */
    pthread_t thread;
    bool running;

    /* While the thread runs, only it uses the members below. */
    lk_device device;
    lk_pipeline *pipeline;
    lk_paused_bursts *paused_bursts; /* NULL in a dry run */
    lk_ingest_socket ingest_socket;
    lk_counters counters;
    lk_intake_alarms alarms;
    lk_receiver_controls controls;
    int64_t controls_version;
    bool frame_waiting; /* `message` and `header` hold a frame that is waiting for memory. */
    lk_message message;
    lk_wire_header header;
    int64_t next_tick_ns;
    lk_burst *rejoined; /* The writer waits for this burst to be ranked. NULL at other times. */
};

static void refuse(lk_receiver *self, lk_error *reason, bool retry)
{
    const char *name = self->settings.name;
    const lk_frame *frame = &self->header.frame;
    ++*(retry ? &self->counters.deferred : &self->counters.refused);
    json_t *event = lk_event_refused(name, frame, reason->text, retry);
    lk_socket_reply(&self->ingest_socket.socket, &self->message.sender, event);
    json_decref(event);
    lk_intake_alarms_report_refusal(&self->alarms, frame, reason,
                                    self->settings.socket == LK_ROUTER);
}

static void apply_controls(lk_receiver *self)
{
    if (!lk_snapshot_refresh(self->shared_controls, &self->controls, &self->controls_version))
        return;
    lk_pipeline_set_params(self->pipeline, &self->controls.params);
    lk_pipeline_keep_all(self->pipeline, lk_clock_ns(), self->controls.keep_all_until_ns);
}

static void drop_message(lk_receiver *self)
{
    lk_wire_header_clear(&self->header);
    lk_message_close(&self->message);
    self->frame_waiting = false;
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
    drop_message(self);
    return true;
}

static void reply_to_senders(lk_receiver *self, const lk_burst *burst, const json_t *reply)
{
    for (int i = 0; reply && i < LK_MAX_SENDERS; i++)
        lk_socket_reply(&self->ingest_socket.socket, &burst->senders[i], reply);
}

static void release_burst(lk_receiver *self, lk_burst *burst, const lk_manifest *manifest)
{
    lk_counters_add_burst(&self->counters, manifest);
    if (burst->params.follow[0] && !(manifest && manifest->repeat))
        lk_intake_alarms_check_following(&self->alarms, burst);
    lk_pipeline_release(self->pipeline, burst);
}

static void handle_writer_messages(lk_receiver *self)
{
    for (lk_writer_message message; lk_writer_take_message(self->writer, &message);) {
        reply_to_senders(self, message.burst, message.reply);
        switch (message.kind) {
        case LK_WRITER_STORED:
            release_burst(self, message.burst, message.manifest);
            break;
        case LK_WRITER_SPOOLED:
            lk_pipeline_report_spooling(self->pipeline, message.burst, message.reply != NULL);
            break;
        case LK_WRITER_REJOIN:
            self->rejoined = lk_pipeline_rejoin(self->pipeline, message.burst, message.earlier);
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
        if (burst == self->rejoined) {
            self->rejoined = NULL;
            lk_writer_resume(self->writer, burst);
        } else {
            lk_writer_submit(self->writer, burst);
        }
    }
}

/*
 * Updates the counters, raises any alarms that they call for, and shares them with the main thread.
 */
static void update_status(lk_receiver *self, int64_t heartbeat_ns)
{
    const lk_connections *connections = &self->ingest_socket.connections;
    const lk_counters before = self->counters;
    lk_counters *now = &self->counters;
    now->pipeline = lk_pipeline_get_stats(self->pipeline);
    now->backend = (now->pipeline.fault ? self->device.fallback : self->device.backend)->ops->name;
    now->waiting = self->frame_waiting;
    now->disconnects = connections->ended;
    now->dropped_connections = connections->dropped;
    now->unread_frames = connections->unread_messages;
    lk_intake_alarms_compare(&self->alarms, &before, now,
                             (size_t)self->ingest_socket.max_part_bytes);
    lk_snapshot_publish(self->shared_status, &(lk_receiver_status){*now, heartbeat_ns});
}

/*
 * Does the periodic work, takes the leader's choices and handles time-outs. Returns when to call
 * again.
 */
static int64_t tick(lk_receiver *self, int64_t now_ns)
{
    if (now_ns >= self->next_tick_ns) {
        self->next_tick_ns = now_ns + TICK_MS * LK_NS_PER_MS;
        lk_ingest_socket_maintain(&self->ingest_socket, now_ns);
        lk_intake_alarms_flush_log(&self->alarms, now_ns);
    }
    for (lk_leader_choice choice;
         self->settings.params.follow[0] &&
         lk_leader_mailbox_take(self->leader_mailbox, self->number, &choice);)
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
        {.fd = self->wake_fd, .events = ZMQ_POLLIN},
        {.socket = self->ingest_socket.socket.zmq, .events = listening ? ZMQ_POLLIN : 0},
        {.socket = self->ingest_socket.connections.monitor, .events = ZMQ_POLLIN},
    };
    eventfd_t wakes;
    const int ready = zmq_poll(items, LK_LENGTH(items), lk_clock_ms_until(when_ns));
    if (items[0].revents)
        eventfd_read(self->wake_fd, &wakes);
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

/*
 * Stores the frames that a crash left in spools, one spool at a time so that each fits in memory.
 */
static void recover_spools(lk_receiver *self)
{
    lk_spool_cursor cursor = {0};
    while (lk_paused_bursts_read_spool(self->paused_bursts, self->pipeline, &cursor))
        store_spooled(self, cursor.read_in_full ? cursor.spool : 0);
    if (cursor.error.text[0]) {
        lk_error_prefix(&cursor.error, "cannot recover the frames of a paused burst");
        lk_intake_alarms_raise_once(&self->alarms, "recovery", &cursor.error);
    }
}

static void *run(void *argument)
{
    lk_receiver *self = argument;
    pthread_setname_np(pthread_self(), "receive");
    int64_t drain_left_ns = MAX_DRAIN_MS * LK_NS_PER_MS;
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
    lk_intake_alarms_flush_log(&self->alarms, INT64_MAX);
    eventfd_write(self->ended_fd, 1);
    return NULL;
}

/* A GPU call that hangs may still use the pipeline, so then it is not freed. */
static void close_pipeline(lk_receiver *self)
{
    if (!self->device.fallback || !lk_worker_any_stuck())
        lk_pipeline_free(self->pipeline);
    self->pipeline = NULL;
}

static bool open_pipeline(const lk_device *device, void *context, lk_error *error)
{
    lk_receiver *self = context;
    const lk_channel_settings *settings = &self->settings;
    const lk_pipeline_options options = {
        .ranker = {device->backend, device->fallback, device->worker, settings->gpu_timeout_ms},
        .memory_bytes = settings->memory_mib * LK_MIB,
        .threads = settings->threads,
        .senders_can_retry = settings->socket == LK_ROUTER,
        .cache = self->burst_cache,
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
        lk_intake_alarms_set_gpu(&self->alarms, device->reason.text);
    return true;
}

static void retain_controls(const void *value)
{
    const lk_receiver_controls *controls = value;
    lk_calibration_ref(controls->params.scoring.calibration);
}

static void release_controls(const void *value)
{
    const lk_receiver_controls *controls = value;
    lk_calibration_unref(controls->params.scoring.calibration);
}

static bool open_snapshots(lk_receiver *self, lk_error *error)
{
    const lk_snapshot_type controls = {sizeof self->controls, retain_controls, release_controls},
                           status = {.bytes = sizeof(lk_receiver_status)};
    return (self->shared_controls = lk_snapshot_new(controls, self->wake_fd, error)) &&
           (self->shared_status = lk_snapshot_new(status, LK_NO_WAKE_FD, error));
}

lk_receiver *lk_receiver_open(const lk_channel_context *context, int number, lk_writer *writer,
                              lk_error *error)
{
    const lk_channel_settings *settings = &context->settings->channels[number];
    lk_receiver *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    self->settings = *settings;
    self->number = number;
    self->writer = writer;
    self->alarms = (lk_intake_alarms){context->publisher, writer, .channel = self->settings.name};
    self->leader_mailbox = context->leader_mailbox;
    self->burst_cache = context->burst_caches[number];
    self->wake_fd = context->receiver_fds[number];
    self->ended_fd = context->ended_fd;

    if (open_snapshots(self, error) &&
        (settings->dry_run ||
         (self->paused_bursts = lk_paused_bursts_open(&context->stores[number], error))) &&
        open_device(self, context->settings->backend, error) &&
        lk_ingest_socket_open(&self->ingest_socket, settings, number, context->zmq,
                              context->zap_auth, error))
        return self;
    lk_receiver_close(self);
    return NULL;
}

bool lk_receiver_start(lk_receiver *self, lk_error *error)
{
    lk_snapshot_publish(self->shared_status, &(lk_receiver_status){self->counters, lk_clock_ns()});
    errno = pthread_create(&self->thread, NULL, run, self);
    self->running = errno == 0;
    return self->running ||
           lk_fail_errno(error, "cannot start the thread of channel %s", self->settings.name);
}

void lk_receiver_join(lk_receiver *self)
{
    if (self->running)
        pthread_join(self->thread, NULL);
    self->running = false;
}

void lk_receiver_close(lk_receiver *self)
{
    lk_ingest_socket_close(&self->ingest_socket);
    close_pipeline(self);
    lk_device_close(&self->device);
    lk_paused_bursts_close(self->paused_bursts);
    release_controls(&self->controls);
    lk_snapshot_free(self->shared_controls);
    lk_snapshot_free(self->shared_status);
    free(self);
}

void lk_receiver_set_controls(lk_receiver *self, const lk_receiver_controls *controls)
{
    lk_snapshot_publish(self->shared_controls, controls);
}

lk_receiver_status lk_receiver_get_status(lk_receiver *self)
{
    lk_receiver_status status;
    lk_snapshot_read(self->shared_status, &status);
    return status;
}

bool lk_receiver_has_gpu(const lk_receiver *self)
{
    return self->device.fallback != NULL;
}
