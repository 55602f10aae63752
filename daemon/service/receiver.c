#include "daemon/service/receiver.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>

#include "daemon/archive/spool.h"
#include "daemon/device/device.h"
#include "daemon/protocol/event.h"
#include "daemon/protocol/wire.h"
#include "daemon/service/ingest_socket.h"
#include "daemon/service/intake_alarms.h"
#include "daemon/util/clock.h"
#include "daemon/util/digest.h"
#include "daemon/util/log.h"

/*
 * After a request to stop, reading goes on as usual until the socket has been quiet this long, so
 * that frames already sent are not lost; but a sender that never pauses gets only so long.
 */
enum { BACKLOG_QUIET_MS = 50, BACKLOG_READING_MS = 500 };

/* The thread wakes at least this often, to show that it is alive. */
enum { TICK_MS = 250 };

struct lk_receiver {
    lk_channel_settings settings; /* as at the start */
    int number;
    lk_desk *desk;
    lk_store *store;
    lk_writer *writer;
    lk_leader_mailbox *leader_mailbox;
    int ended_fd;

    lk_device device;
    lk_pipeline *pipeline;
    lk_ingest_socket ingest_socket;
    lk_counters counters;
    lk_intake_alarms alarms;
    lk_orders obeyed;
    bool holding; /* `message` and `header` are a frame that waits for room */
    lk_message message;
    lk_header header;
    int64_t tick_ns;
    lk_burst *rejoined; /* for which the writer waits */
};

static void refuse(lk_receiver *self, lk_error *reason, bool retry)
{
    const char *name = self->settings.name;
    const lk_frame *frame = &self->header.frame;
    ++*(retry ? &self->counters.deferred : &self->counters.refused);
    json_t *event = lk_event_refused(name, frame, reason->text, retry);
    lk_socket_reply(&self->ingest_socket.socket, &self->message.sender, event);
    json_decref(event);
    lk_intake_alarms_note_refusal(&self->alarms, frame, reason, self->settings.socket == LK_ROUTER);
}

static void obey(lk_receiver *self)
{
    pthread_mutex_lock(&self->desk->lock);
    if (self->desk->orders.serial != self->obeyed.serial) {
        self->obeyed = self->desk->orders;
        lk_pipeline_set_params(self->pipeline, &self->obeyed.params);
        lk_pipeline_keep_all(self->pipeline, lk_clock_ns(), self->obeyed.keep_all_until_ns);
    }
    pthread_mutex_unlock(&self->desk->lock);
}

static void drop_message(lk_receiver *self)
{
    lk_header_clear(&self->header);
    lk_message_close(&self->message);
    self->holding = false;
}

/* Replaces the message's pixels by those that its frame's format describes. */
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
    lk_connections_hear(&self->ingest_socket.connections, message);
    const bool ok = lk_header_parse(&self->header, zmq_msg_data(text), zmq_msg_size(text),
                                    zmq_msg_size(pixels), reason);
    if (message->count != 2)
        return lk_fail(reason, "a frame is two parts, a JSON header and the pixels; this has %d",
                       message->count);
    if (!ok || (self->header.conversion && !convert_pixels(self, reason)))
        return false;
    lk_frame *frame = &self->header.frame;
    frame->sender = message->sender;
    frame->sender.connection = 1 + zmq_msg_get(text, ZMQ_SRCFD); /* which is -1 if unknown */
    void *place = lk_pipeline_vacancy(self->pipeline, frame);
    frame->digest = place ? lk_digest_copy(place, zmq_msg_data(pixels), zmq_msg_size(pixels))
                          : lk_digest_of(zmq_msg_data(pixels), zmq_msg_size(pixels));
    frame->pixels = place ? place : zmq_msg_data(pixels);
    frame->arrival_s = time(NULL);
    return true;
}

/* Takes one message, or tries again the one that waits. Returns whether it got anywhere. */
static bool receive(lk_receiver *self)
{
    lk_error reason;
    const bool has_message =
        self->holding || lk_socket_receive(&self->ingest_socket.socket, &self->message);
    lk_pipeline_set_peers(self->pipeline, self->ingest_socket.connections.count);
    obey(self); /* after reading, so that an order holds for all that is sent after it */
    if (!has_message)
        return false;
    const lk_outcome outcome =
        self->holding || parse_message(self, &reason)
            ? lk_pipeline_offer(self->pipeline, &self->header.frame, lk_clock_ns(), &reason)
            : LK_REFUSED;
    self->holding = outcome == LK_WAIT;
    if (self->holding)
        return false;
    if (outcome != LK_TAKEN)
        refuse(self, &reason, outcome == LK_RETRY);
    drop_message(self);
    return true;
}

static void finish(lk_receiver *self, lk_burst *burst, const json_t *stored)
{
    lk_counters_add_burst(&self->counters, stored);
    if (burst->params.follow[0] && !json_object_get(stored, "repeat"))
        lk_intake_alarms_note_following(&self->alarms, burst);
    lk_pipeline_release(self->pipeline, burst);
}

/* Answers for what the writer has done, and ranks the burst that it waits for. */
static void hear_writer(lk_receiver *self)
{
    for (lk_writer_result done; lk_writer_collect(self->writer, &done); json_decref(done.event)) {
        for (int i = 0; done.event && i < LK_MAX_SENDERS; i++)
            lk_socket_reply(&self->ingest_socket.socket, &done.burst->senders[i], done.event);
        if (done.from_spooling)
            lk_pipeline_note_saving(self->pipeline, done.burst, done.event != NULL);
        else
            finish(self, done.burst, done.event);
    }
    const lk_earlier_frames *earlier;
    lk_burst *rest = lk_writer_take_rest(self->writer, &earlier);
    if (rest)
        self->rejoined = lk_pipeline_rejoin(self->pipeline, rest, earlier);
}

static void feed_writer(lk_receiver *self)
{
    int first;
    for (lk_burst *burst; (burst = lk_pipeline_take_unsaved(self->pipeline, &first));)
        if (!lk_writer_spool(self->writer, burst, first,
                             lk_pipeline_missing(self->pipeline, burst)))
            lk_pipeline_note_saving(self->pipeline, burst, false);
    for (lk_burst *burst; (burst = lk_pipeline_take(self->pipeline));) {
        if (burst == self->rejoined) {
            self->rejoined = NULL;
            lk_writer_resume(self->writer, burst);
        } else {
            lk_writer_submit(self->writer, burst);
        }
    }
}

/* Shows the counters to the main thread, and raises the alarms that they call for. */
static void show(lk_receiver *self, int64_t now_ns)
{
    const lk_connections *connections = &self->ingest_socket.connections;
    const lk_counters before = self->counters;
    lk_counters *now = &self->counters;
    now->pipeline = lk_pipeline_get_stats(self->pipeline);
    now->backend = (now->pipeline.fault ? self->device.spare : self->device.backend)->ops->name;
    now->waiting = self->holding;
    now->disconnects = connections->ended;
    now->dropped_connections = connections->dropped;
    now->unread_frames = connections->unread_messages;
    lk_intake_alarms_compare(&self->alarms, &before, now,
                             (size_t)self->ingest_socket.most_part_bytes);

    pthread_mutex_lock(&self->desk->lock);
    self->desk->counters = self->counters;
    self->desk->alive_ns = now_ns;
    pthread_mutex_unlock(&self->desk->lock);
}

/* Does what is due. Returns when more will be. */
static int64_t tick(lk_receiver *self, int64_t now_ns)
{
    if (now_ns >= self->tick_ns) {
        self->tick_ns = now_ns + TICK_MS * LK_NS_PER_MS;
        lk_ingest_socket_tend(&self->ingest_socket, now_ns);
        lk_intake_alarms_settle(&self->alarms, now_ns);
    }
    for (lk_leader_choice lead; self->settings.params.follow[0] &&
                                lk_leader_mailbox_take(self->leader_mailbox, self->number, &lead);)
        lk_pipeline_add_leader_choice(self->pipeline, &lead, now_ns);
    const int64_t timeout_ns = lk_pipeline_tick(self->pipeline, now_ns);
    return LK_MIN(timeout_ns, self->tick_ns);
}

/* While a GPU or a disk hangs, the frames of the open bursts wait unread; that is no silence. */
static void excuse_delay(lk_receiver *self, int64_t since_ns)
{
    const int64_t delay_ns = lk_clock_ns() - since_ns;
    if (delay_ns > TICK_MS * LK_NS_PER_MS)
        lk_pipeline_extend_timeouts(self->pipeline, delay_ns);
}

/* Returns whether anything happened before the time was up. */
static bool sleep_until(lk_receiver *self, int64_t when_ns, bool listening)
{
    zmq_pollitem_t items[] = {
        {.fd = self->desk->wake_fd, .events = ZMQ_POLLIN},
        {.socket = self->ingest_socket.socket.zmq, .events = listening ? ZMQ_POLLIN : 0},
        {.socket = self->ingest_socket.connections.monitor, .events = ZMQ_POLLIN},
    };
    eventfd_t wakes;
    const int ready = zmq_poll(items, LK_LENGTH(items), lk_clock_ms_until(when_ns));
    if (items[0].revents)
        eventfd_read(self->desk->wake_fd, &wakes);
    if (items[2].revents)
        lk_connections_update(&self->ingest_socket.connections);
    return ready != 0;
}

/* There is always room, since each spool's burst is stored before the next spool is read. */
static bool offer_spooled(void *context, const lk_frame *frame, lk_error *error)
{
    lk_receiver *self = context;
    return lk_pipeline_offer(self->pipeline, frame, lk_clock_ns(), error) == LK_TAKEN;
}

/* Stores the burst that is open, or has just closed, without reading from the socket meanwhile. */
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
        hear_writer(self);
        const int64_t wake_ns = tick(self, now_ns);
        feed_writer(self);
        show(self, now_ns);
        if (self->counters.pipeline.used_bytes == 0)
            return;
        sleep_until(self, wake_ns, false);
    }
}

/* Stores the frames that a crash left in spools. An unreadable one stays for the next start. */
static void recover_spools(lk_receiver *self)
{
    lk_error error = {""};
    for (uint64_t spool = 0; lk_spool_find_next(self->store, &spool, &error) && spool;) {
        const bool whole = lk_spool_read(self->store, spool, offer_spooled, self, &error);
        if (whole && lk_pipeline_get_stats(self->pipeline).used_bytes == 0)
            lk_spool_remove(self->store, spool);
        store_spooled(self, whole ? spool : 0);
    }
    if (error.text[0]) {
        lk_error_prefix(&error, "cannot recover the frames of a paused burst");
        lk_intake_alarms_alert(&self->alarms, "recovery", &error);
    }
}

void *lk_receiver_run(void *argument)
{
    lk_receiver *self = argument;
    pthread_setname_np(pthread_self(), "receive");
    int64_t backlog_ns = BACKLOG_READING_MS * LK_NS_PER_MS; /* of reading, left before sealing */
    if (!self->settings.dry_run)
        recover_spools(self);

    for (;;) {
        const int64_t start_ns = lk_clock_ns();
        hear_writer(self);
        const bool busy = receive(self);
        int64_t wake_ns = tick(self, start_ns);

        const int stop_requests = self->obeyed.stop_requests;
        if (stop_requests > 1 || backlog_ns <= 0)
            lk_pipeline_seal(self->pipeline);
        if (stop_requests > 1)
            lk_pipeline_flush(self->pipeline);
        feed_writer(self);
        show(self, start_ns);
        excuse_delay(self, start_ns);

        const bool in_backlog = stop_requests > 0 && backlog_ns > 0 && !self->holding;
        if (stop_requests > 0 && !in_backlog && !self->holding &&
            self->counters.pipeline.used_bytes == 0)
            break;
        if (in_backlog)
            wake_ns = start_ns + BACKLOG_QUIET_MS * LK_NS_PER_MS;
        const bool quiet = !busy && !sleep_until(self, wake_ns, !self->holding);
        if (in_backlog)
            backlog_ns = quiet ? 0 : backlog_ns - (lk_clock_ns() - start_ns);
    }
    show(self, INT64_MAX); /* one that has ended has not stalled */
    lk_intake_alarms_settle(&self->alarms, INT64_MAX);
    eventfd_write(self->ended_fd, 1);
    return NULL;
}

/* What a call to the GPU that has hung may still use is not freed. */
static void close_pipeline(lk_receiver *self)
{
    if (!self->device.spare || !lk_device_any_stuck())
        lk_pipeline_free(self->pipeline);
    self->pipeline = NULL;
}

static int find_paused(void *context, const lk_frame *frame, int count, int timeout_ms)
{
    const lk_receiver *self = context;
    return self->settings.dry_run
               ? 0
               : lk_index_find_paused(&self->store->layout, frame, count, timeout_ms);
}

static bool open_pipeline(const lk_device *device, void *context, lk_error *error)
{
    lk_receiver *self = context;
    const lk_channel_settings *settings = &self->settings;
    const lk_pipeline_options options = {
        .ranker = {device->backend, device->spare, device->worker, settings->gpu_timeout_ms},
        .memory_bytes = settings->memory_mib * LK_MIB,
        .threads = settings->threads,
        .senders_can_retry = settings->socket == LK_ROUTER,
        .paused = {find_paused, self},
    };
    self->pipeline = lk_pipeline_new(&options, &settings->params, error);
    for (int i = 0; self->pipeline && i < settings->shapes.count; i++)
        if (!lk_pipeline_prepare(self->pipeline, settings->shapes.at[i], error)) {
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
    if (!lk_device_open_with(&self->device, options, open_pipeline, self, error))
        return false;
    self->counters.backend = device->backend->ops->name;
    lk_log(LK_INFO, "%s: back end %s (%s), because %s", self->settings.name, self->counters.backend,
           device->backend->device, device->reason.text);
    if (device->gpu_failed)
        lk_intake_alarms_set_gpu(&self->alarms, device->reason.text);
    return true;
}

lk_receiver *lk_receiver_open(const lk_channel_context *context, int number, lk_desk *desk,
                              lk_writer *writer, lk_error *error)
{
    const lk_channel_settings *settings = &context->settings->channels[number];
    lk_receiver *self = calloc(1, sizeof *self);
    if (!self) {
        lk_error_set(error, "out of memory");
        return NULL;
    }
    self->settings = *settings;
    self->number = number;
    self->desk = desk;
    self->store = &context->stores[number];
    self->writer = writer;
    self->alarms =
        (lk_intake_alarms){.publisher = context->publisher, .channel = self->settings.name};
    self->leader_mailbox = context->leader_mailbox;
    self->ended_fd = context->ended_fd;

    if (lk_leader_mailbox_subscribe(self->leader_mailbox, number, settings->params.follow,
                                    desk->wake_fd, error) &&
        open_device(self, context->settings->backend, error) &&
        lk_ingest_socket_open(&self->ingest_socket, settings, number, context->zmq,
                              context->zap_auth, error)) {
        desk->counters = self->counters;
        return self;
    }
    lk_receiver_close(self);
    return NULL;
}

void lk_receiver_close(lk_receiver *self)
{
    if (!self)
        return;
    lk_leader_mailbox_subscribe(self->leader_mailbox, self->number, "", -1, NULL);
    lk_ingest_socket_close(&self->ingest_socket);
    close_pipeline(self);
    lk_device_close(&self->device);
    free(self);
}

bool lk_receiver_has_gpu(const lk_receiver *self)
{
    return self->device.spare != NULL;
}
