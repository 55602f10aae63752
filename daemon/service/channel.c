#include "daemon/service/channel.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "daemon/core/pipeline.h"
#include "daemon/io/clock.h"
#include "daemon/io/digest.h"
#include "daemon/io/event.h"
#include "daemon/io/log.h"
#include "daemon/io/text.h"
#include "daemon/io/wire.h"
#include "daemon/service/counters.h"
#include "daemon/service/writer.h"

/*
 * After a request to stop, reading goes on as usual until the socket has been quiet this long, so
 * that frames already sent are not lost; but a sender that never pauses gets only so long.
 */
enum { BACKLOG_QUIET_MS = 50, BACKLOG_READING_MS = 500 };

struct lk_channel {
    lk_channel_settings settings;
    lk_layout layout;
    lk_reporter *reporter;
    int wake_fd, ended_fd;
    pthread_t thread;
    bool started;

    /* The thread's own, once it has started. */
    lk_backend *backend;
    lk_pipeline *pipeline;
    lk_writer *writer;
    lk_socket socket;
    lk_counters counters;
    lk_log_limit log_limit;
    bool holding; /* `message` and `header` are a frame that waits for room */
    lk_message message;
    lk_header header;
    int64_t backlog_ns; /* of reading, left before the pipeline is sealed */

    pthread_mutex_t lock; /* guards the rest */
    int stop_requests;
    lk_counters shown;
};

static void refuse(lk_channel *self, const lk_error *reason, bool retry)
{
    const char *name = self->settings.name;
    const lk_frame *frame = &self->header.frame;
    ++*(retry ? &self->counters.deferred : &self->counters.refused);
    if (lk_log_allows(&self->log_limit, name))
        lk_log(LK_WARNING, "%s: refused a message%s%s: %s", name,
               frame->burst[0] ? " of burst " : "", frame->burst, reason->text);
    json_t *event = lk_event_refused(name, frame, reason->text, retry);
    lk_socket_reply(&self->socket, &self->message.sender, event);
    json_decref(event);
}

static void drop_message(lk_channel *self)
{
    lk_header_clear(&self->header);
    lk_message_close(&self->message);
    self->holding = false;
}

static bool parse_message(lk_channel *self, lk_error *reason)
{
    lk_message *message = &self->message;
    zmq_msg_t *text = &message->parts[0], *pixels = &message->parts[1];
    const bool ok = lk_header_parse(&self->header, zmq_msg_data(text), zmq_msg_size(text),
                                    zmq_msg_size(pixels), reason);
    if (message->count != 2)
        return lk_fail(reason, "a frame is two parts, a JSON header and the pixels; this has %d",
                       message->count);
    if (!ok)
        return false;
    lk_frame *frame = &self->header.frame;
    frame->pixels = zmq_msg_data(pixels);
    frame->digest = lk_digest_of(frame->pixels, zmq_msg_size(pixels));
    frame->arrival_s = time(NULL);
    frame->sender = message->sender;
    return true;
}

/* Takes one message, or tries again the one that waits. Returns whether it got anywhere. */
static bool receive(lk_channel *self)
{
    lk_error reason;
    if (!self->holding && !lk_socket_receive(&self->socket, &self->message))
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

static void answer_stored(lk_channel *self)
{
    json_t *event;
    for (lk_burst *burst; (burst = lk_writer_collect(self->writer, &event));) {
        lk_counters_add_burst(&self->counters, burst, event);
        for (int i = 0; event && i < LK_MAX_SENDERS; i++)
            lk_socket_reply(&self->socket, &burst->senders[i], event);
        json_decref(event);
        lk_pipeline_release(self->pipeline, burst);
    }
}

/* Shows the counters to the main thread, and returns how often that has asked to stop. */
static int exchange(lk_channel *self)
{
    const lk_pipeline_stats stats = lk_pipeline_get_stats(self->pipeline);
    const int64_t skipped = stats.skipped_bursts - self->counters.pipeline.skipped_bursts;
    if (skipped > 0) {
        lk_error reason;
        lk_error_set(&reason, "the frame counter skipped %" PRId64 " whole bursts", skipped);
        lk_reporter_alert(self->reporter, self->settings.name, "skipped", reason.text);
        if (lk_log_allows(&self->log_limit, self->settings.name))
            lk_log(LK_WARNING, "%s: %s", self->settings.name, reason.text);
    }
    self->counters.pipeline = stats;
    self->counters.waiting = self->holding;

    pthread_mutex_lock(&self->lock);
    self->shown = self->counters;
    const int stop_requests = self->stop_requests;
    pthread_mutex_unlock(&self->lock);
    return stop_requests;
}

/* Returns whether anything happened before the time was up. */
static bool sleep_until(lk_channel *self, int64_t when_ns)
{
    zmq_pollitem_t items[] = {
        {.fd = self->wake_fd, .events = ZMQ_POLLIN},
        {.socket = self->socket.zmq, .events = self->holding ? 0 : ZMQ_POLLIN},
    };
    eventfd_t wakes;
    const int ready = zmq_poll(items, LK_LENGTH(items), lk_clock_ms_until(when_ns));
    if (items[0].revents)
        eventfd_read(self->wake_fd, &wakes);
    return ready != 0;
}

static void *run(void *argument)
{
    lk_channel *self = argument;
    pthread_setname_np(pthread_self(), "receive");
    self->backlog_ns = BACKLOG_READING_MS * LK_NS_PER_MS;

    for (;;) {
        const int64_t start_ns = lk_clock_ns();
        answer_stored(self);
        const bool busy = receive(self);
        int64_t wake_ns = lk_pipeline_tick(self->pipeline, start_ns);

        const int stop_requests = exchange(self);
        if (stop_requests > 1 || self->backlog_ns <= 0)
            lk_pipeline_seal(self->pipeline);
        if (stop_requests > 1)
            lk_pipeline_flush(self->pipeline);
        for (lk_burst *burst; (burst = lk_pipeline_take(self->pipeline));)
            lk_writer_submit(self->writer, burst);

        const bool in_backlog = stop_requests > 0 && self->backlog_ns > 0 && !self->holding;
        if (stop_requests > 0 && !in_backlog && !self->holding &&
            self->counters.pipeline.used_bytes == 0)
            break;
        if (in_backlog)
            wake_ns = start_ns + BACKLOG_QUIET_MS * LK_NS_PER_MS;
        const bool quiet = !busy && !sleep_until(self, wake_ns);
        if (in_backlog)
            self->backlog_ns = quiet ? 0 : self->backlog_ns - (lk_clock_ns() - start_ns);
    }
    eventfd_write(self->ended_fd, 1);
    return NULL;
}

static bool open_pipeline(lk_channel *self, lk_backend_choice choice, lk_error *error)
{
    const lk_channel_settings *settings = &self->settings;
    self->backend = lk_backend_open(
        &(lk_backend_options){.choice = choice, .threads = settings->threads}, error);
    if (!self->backend)
        return false;
    self->counters.backend = self->backend->ops->name;
    lk_log(LK_INFO, "%s: back end %s (%s), because %s", settings->name, self->backend->ops->name,
           self->backend->device, lk_backend_reason(choice, error));

    const lk_pipeline_options options = {
        .judge.backend = self->backend,
        .memory_bytes = settings->memory_mib * LK_MIB,
        .senders_can_retry = settings->socket == LK_ROUTER,
    };
    self->pipeline = lk_pipeline_new(&options, &settings->rules, error);
    for (int i = 0; self->pipeline && i < settings->shapes.count; i++)
        if (!lk_pipeline_prepare(self->pipeline, settings->shapes.at[i], error))
            return lk_fail_prefix(error, "shapes");
    return self->pipeline != NULL;
}

static bool open_store(lk_channel *self, const lk_output *output, lk_error *error)
{
    json_t *reports = json_array();
    const bool ok = lk_layout_init(&self->layout, output, self->settings.name, error) &&
                    lk_store_prepare(&self->layout, reports, error);
    lk_reporter_recovered(self->reporter, reports);
    json_decref(reports);
    return ok &&
           (self->writer = lk_writer_start(&self->layout, self->reporter, self->wake_fd, error));
}

static bool open_socket(lk_channel *self, void *zmq, int number, lk_error *error)
{
    static const int types[LK_SOCKET_KINDS] = {ZMQ_ROUTER, ZMQ_PULL, ZMQ_SUB};
    const lk_channel_settings *settings = &self->settings;
    /* A part over the limit cannot be answered, so a small arena still takes in more than fits. */
    const size_t largest = lk_format_bytes((lk_format){{LK_MAX_SIDE, LK_MAX_SIDE}, LK_FLOAT64});
    const size_t memory = LK_MAX(settings->memory_mib, 256) * LK_MIB;
    const lk_socket_options options = {
        .type = types[settings->socket],
        .endpoint = settings->endpoint,
        .bind = settings->bind,
        .io_thread = 1 + number,
        .most_part_bytes = (int64_t)LK_MIN(memory, largest),
    };
    return lk_socket_open(&self->socket, zmq, &options, error);
}

lk_channel *lk_channel_open(const lk_channel_context *context, int number, lk_error *error)
{
    lk_channel *self = calloc(1, sizeof *self);
    if (!self) {
        lk_error_set(error, "out of memory");
        return NULL;
    }
    pthread_mutex_init(&self->lock, NULL);
    self->settings = context->settings->channels[number];
    self->reporter = context->reporter;
    self->ended_fd = context->ended_fd;
    self->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    if ((self->wake_fd >= 0 || lk_fail_errno(error, "cannot make an eventfd")) &&
        open_store(self, &context->settings->output, error) &&
        open_pipeline(self, context->settings->backend, error) &&
        open_socket(self, context->zmq, number, error)) {
        self->shown = self->counters;
        return self;
    }
    lk_error_prefix(error, "channel %s", self->settings.name);
    lk_channel_close(self);
    return NULL;
}

bool lk_channel_start(lk_channel *self, lk_error *error)
{
    const lk_channel_settings *settings = &self->settings;
    errno = pthread_create(&self->thread, NULL, run, self);
    self->started = errno == 0;
    if (!self->started)
        return lk_fail_errno(error, "cannot start the thread of channel %s", settings->name);
    lk_log(LK_INFO, "%s: %s socket %s %s", settings->name, lk_socket_names[settings->socket],
           settings->bind ? "listening on" : "connecting to", settings->endpoint);
    return true;
}

void lk_channel_stop(lk_channel *self)
{
    lk_writer_hurry(self->writer);
    pthread_mutex_lock(&self->lock);
    self->stop_requests++;
    pthread_mutex_unlock(&self->lock);
    eventfd_write(self->wake_fd, 1);
}

bool lk_channel_close(lk_channel *self)
{
    if (!self)
        return true;
    if (self->started) {
        lk_channel_stop(self);
        pthread_join(self->thread, NULL);
    }
    const bool all_stored = self->counters.unstored_bursts == 0;
    lk_socket_close(&self->socket);
    lk_writer_stop(self->writer);
    lk_pipeline_free(self->pipeline);
    lk_backend_close(self->backend);
    if (self->wake_fd >= 0)
        close(self->wake_fd);
    pthread_mutex_destroy(&self->lock);
    free(self);
    return all_stored;
}

json_t *lk_channel_status(lk_channel *self)
{
    pthread_mutex_lock(&self->lock);
    const lk_counters counters = self->shown;
    pthread_mutex_unlock(&self->lock);
    return lk_counters_to_json(&counters, self->settings.name);
}
