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
#include "daemon/io/post/deputy.h"
#include "daemon/io/text.h"
#include "daemon/io/wire.h"
#include "daemon/service/counters.h"
#include "daemon/service/inlet.h"
#include "daemon/service/writer.h"
#include "kernels/guard.h"

/*
 * After a request to stop, reading goes on as usual until the socket has been quiet this long, so
 * that frames already sent are not lost; but a sender that never pauses gets only so long.
 */
enum { BACKLOG_QUIET_MS = 50, BACKLOG_READING_MS = 500 };

/* The thread wakes at least this often, to show that it is alive. */
enum { TICK_MS = 250 };

/* From the main thread. */
typedef struct orders {
    lk_rules rules;
    int64_t keep_all_until_ns;
    int stop_requests;
    int64_t serial; /* counts the changes */
} orders;

struct lk_channel {
    lk_channel_settings settings; /* as at the start */
    const lk_store *store;
    lk_reporter *reporter;
    lk_board *board;
    int number;
    int wake_fd, ended_fd;
    pthread_t thread;
    bool started;
    int64_t writer_alive_ns; /* the main thread's */

    /* The thread's own, once it has started. */
    lk_backend *backend, *spare;
    lk_pipeline *pipeline;
    lk_writer *writer;
    lk_inlet inlet;
    lk_counters counters;
    lk_log_limit refusal_limit, skip_limit; /* apart, so that a flood hides no loss */
    orders obeyed;
    bool holding; /* `message` and `header` are a frame that waits for room */
    lk_message message;
    lk_header header;
    int64_t backlog_ns; /* of reading, left before the pipeline is sealed */
    int64_t tick_ns;

    pthread_mutex_t lock; /* guards the rest */
    orders orders;
    lk_counters shown;
    int64_t alive_ns;
};

/* Logs a loss that nobody else is told of, and raises a passing alarm. */
static void alert(lk_channel *self, const char *code, const lk_error *reason)
{
    lk_log(LK_WARNING, "%s: %s", self->settings.name, reason->text);
    lk_reporter_alert(self->reporter, self->settings.name, code, reason->text);
}

static void refuse(lk_channel *self, lk_error *reason, bool retry)
{
    const char *name = self->settings.name;
    const lk_frame *frame = &self->header.frame;
    ++*(retry ? &self->counters.deferred : &self->counters.refused);
    json_t *event = lk_event_refused(name, frame, reason->text, retry);
    lk_socket_reply(&self->inlet.socket, &self->message.sender, event);
    json_decref(event);

    if (!lk_log_allows(&self->refusal_limit, name))
        return;
    lk_error_prefix(reason, "refused a message%s%s", frame->burst[0] ? " of burst " : "",
                    frame->burst);
    if (self->settings.socket != LK_ROUTER)
        alert(self, "refused", reason);
    else
        lk_log(LK_WARNING, "%s: %s", name, reason->text);
}

static void obey(lk_channel *self)
{
    pthread_mutex_lock(&self->lock);
    if (self->orders.serial != self->obeyed.serial) {
        self->obeyed = self->orders;
        lk_pipeline_set_rules(self->pipeline, &self->obeyed.rules);
        lk_pipeline_keep_all(self->pipeline, lk_clock_ns(), self->obeyed.keep_all_until_ns);
    }
    pthread_mutex_unlock(&self->lock);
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
    void *place = lk_pipeline_vacancy(self->pipeline, frame);
    frame->digest = place ? lk_digest_copy(place, zmq_msg_data(pixels), zmq_msg_size(pixels))
                          : lk_digest_of(zmq_msg_data(pixels), zmq_msg_size(pixels));
    frame->pixels = place ? place : zmq_msg_data(pixels);
    frame->arrival_s = time(NULL);
    frame->sender = message->sender;
    return true;
}

/* Takes one message, or tries again the one that waits. Returns whether it got anywhere. */
static bool receive(lk_channel *self)
{
    lk_error reason;
    const bool has_message =
        self->holding || lk_socket_receive(&self->inlet.socket, &self->message);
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

static void answer_stored(lk_channel *self)
{
    json_t *event;
    for (lk_burst *burst; (burst = lk_writer_collect(self->writer, &event));) {
        lk_counters_add_burst(&self->counters, burst, event);
        for (int i = 0; event && i < LK_MAX_SENDERS; i++)
            lk_socket_reply(&self->inlet.socket, &burst->senders[i], event);
        json_decref(event);
        lk_pipeline_release(self->pipeline, burst);
    }
}

/* Shows the counters to the main thread, and raises the alarms that they call for. */
static void show(lk_channel *self, int64_t now_ns)
{
    const lk_pipeline_stats stats = lk_pipeline_get_stats(self->pipeline);
    const int64_t skipped = stats.skipped_bursts - self->counters.pipeline.skipped_bursts;
    if (skipped > 0 && lk_log_allows(&self->skip_limit, self->settings.name)) {
        lk_error reason;
        lk_error_set(&reason, "the frame counter skipped %" PRId64 " whole bursts", skipped);
        alert(self, "skipped", &reason);
    }
    if (!stats.fault != !self->counters.pipeline.fault) {
        lk_error reason;
        lk_error_set(&reason, "the CPU is standing in for the GPU: %s",
                     stats.fault ? stats.fault : "");
        lk_reporter_set(self->reporter, self->settings.name, LK_ALARM_GPU,
                        stats.fault ? reason.text : NULL);
    }
    self->counters.pipeline = stats;
    self->counters.backend = (stats.fault ? self->spare : self->backend)->ops->name;
    self->counters.waiting = self->holding;
    self->counters.disconnects = self->inlet.disconnects;

    pthread_mutex_lock(&self->lock);
    self->shown = self->counters;
    self->alive_ns = now_ns;
    pthread_mutex_unlock(&self->lock);
}

static void settle_log(lk_channel *self, int64_t now_ns)
{
    lk_log_settle(&self->refusal_limit, self->settings.name, now_ns);
    lk_log_settle(&self->skip_limit, self->settings.name, now_ns);
}

/* Does what is due. Returns when more will be. */
static int64_t tick(lk_channel *self, int64_t now_ns)
{
    if (now_ns >= self->tick_ns) {
        self->tick_ns = now_ns + TICK_MS * LK_NS_PER_MS;
        lk_inlet_tend(&self->inlet, now_ns);
        settle_log(self, now_ns);
    }
    for (lk_lead lead;
         self->settings.rules.follow[0] && lk_board_take(self->board, self->number, &lead);)
        lk_pipeline_lead(self->pipeline, &lead, now_ns);
    const int64_t timeout_ns = lk_pipeline_tick(self->pipeline, now_ns);
    return LK_MIN(timeout_ns, self->tick_ns);
}

/* While a GPU or a disk hangs, the frames of the open bursts wait unread; that is no silence. */
static void excuse_delay(lk_channel *self, int64_t since_ns)
{
    const int64_t delay_ns = lk_clock_ns() - since_ns;
    if (delay_ns > TICK_MS * LK_NS_PER_MS)
        lk_pipeline_excuse(self->pipeline, delay_ns);
}

/* Returns whether anything happened before the time was up. */
static bool sleep_until(lk_channel *self, int64_t when_ns)
{
    zmq_pollitem_t items[] = {
        {.fd = self->wake_fd, .events = ZMQ_POLLIN},
        {.socket = self->inlet.socket.zmq, .events = self->holding ? 0 : ZMQ_POLLIN},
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
        int64_t wake_ns = tick(self, start_ns);

        const int stop_requests = self->obeyed.stop_requests;
        if (stop_requests > 1 || self->backlog_ns <= 0)
            lk_pipeline_seal(self->pipeline);
        if (stop_requests > 1)
            lk_pipeline_flush(self->pipeline);
        for (lk_burst *burst; (burst = lk_pipeline_take(self->pipeline));)
            lk_writer_submit(self->writer, burst);
        show(self, start_ns);
        excuse_delay(self, start_ns);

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
    show(self, INT64_MAX); /* one that has ended has not stalled */
    settle_log(self, INT64_MAX);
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

    if (!lk_backend_open_spare(self->backend, settings->threads, &self->spare, error))
        return false;
    const lk_pipeline_options options = {
        .judge = {self->backend, self->spare, self->spare ? settings->gpu_timeout_ms : 0},
        .memory_bytes = settings->memory_mib * LK_MIB,
        .senders_can_retry = settings->socket == LK_ROUTER,
    };
    self->pipeline = lk_pipeline_new(&options, &settings->rules, error);
    for (int i = 0; self->pipeline && i < settings->shapes.count; i++)
        if (!lk_pipeline_prepare(self->pipeline, settings->shapes.at[i], error))
            return lk_fail_prefix(error, "shapes");
    return self->pipeline != NULL;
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
    self->board = context->board;
    self->number = number;
    self->ended_fd = context->ended_fd;
    self->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    self->store = &context->stores[number];
    self->orders = (orders){.rules = self->settings.rules, .keep_all_until_ns = INT64_MIN};
    lk_calibration_hold(self->orders.rules.recipe.calibration);

    if ((self->wake_fd >= 0 || lk_fail_errno(error, "cannot make an eventfd")) &&
        (self->writer = lk_writer_start(context, number, self->wake_fd, error)) &&
        lk_board_subscribe(self->board, number, self->settings.rules.follow, self->wake_fd,
                           error) &&
        open_pipeline(self, context->settings->backend, error) &&
        lk_inlet_open(&self->inlet, &context->settings->channels[number], number, context->zmq,
                      context->gate, error)) {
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
    self->alive_ns = self->writer_alive_ns = lk_clock_ns();
    errno = pthread_create(&self->thread, NULL, run, self);
    self->started = errno == 0;
    if (!self->started)
        return lk_fail_errno(error, "cannot start the thread of channel %s", settings->name);
    lk_log(LK_INFO, "%s: %s socket %s %s", settings->name, lk_socket_names[settings->socket],
           settings->bind ? "listening on" : "connecting to", settings->endpoint);
    return true;
}

bool lk_channel_has_gpu(const lk_channel *self)
{
    return self->spare != NULL;
}

/* Ends a change to the orders, which began with taking the lock. */
static void send_orders(lk_channel *self)
{
    self->orders.serial++;
    pthread_mutex_unlock(&self->lock);
    eventfd_write(self->wake_fd, 1);
}

void lk_channel_set_rules(lk_channel *self, const lk_rules *rules)
{
    pthread_mutex_lock(&self->lock);
    lk_calibration_hold(rules->recipe.calibration);
    lk_calibration_drop(self->orders.rules.recipe.calibration);
    self->orders.rules = *rules;
    send_orders(self);
}

void lk_channel_keep_all(lk_channel *self, int64_t until_ns)
{
    pthread_mutex_lock(&self->lock);
    self->orders.keep_all_until_ns = until_ns;
    send_orders(self);
}

void lk_channel_stop(lk_channel *self)
{
    lk_writer_hurry(self->writer);
    pthread_mutex_lock(&self->lock);
    self->orders.stop_requests++;
    send_orders(self);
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
    lk_board_subscribe(self->board, self->number, "", -1, NULL);
    lk_calibration_drop(self->orders.rules.recipe.calibration);
    lk_inlet_close(&self->inlet);
    lk_writer_stop(self->writer);
    if (!lk_guard_any_stuck() && !lk_deputy_any_stuck()) {
        lk_pipeline_free(self->pipeline);
        lk_backend_close(self->backend);
        lk_backend_close(self->spare);
    }
    if (self->wake_fd >= 0)
        close(self->wake_fd);
    pthread_mutex_destroy(&self->lock);
    free(self);
    return all_stored;
}

json_t *lk_channel_status(lk_channel *self)
{
    pthread_mutex_lock(&self->lock);
    lk_counters counters = self->shown;
    const orders given = self->orders;
    pthread_mutex_unlock(&self->lock);
    counters.recovered_files = self->store->recovered_files;
    counters.deleted_frames = self->store->deleted_frames;

    const int64_t now_ns = lk_clock_ns();
    const int64_t keep_all_ns = LK_MAX(given.keep_all_until_ns, now_ns) - now_ns;
    json_t *status = lk_counters_to_json(&counters, self->settings.name);
    json_object_set_new(status, "keep_all_s", json_integer(LK_CEIL_DIV(keep_all_ns, LK_NS_PER_S)));
    json_object_set_new(status, "settings", lk_rules_to_json(&given.rules));
    return status;
}

lk_shape lk_channel_shape(lk_channel *self)
{
    pthread_mutex_lock(&self->lock);
    const lk_shape shape = self->shown.pipeline.shape;
    pthread_mutex_unlock(&self->lock);
    return shape;
}

int64_t lk_channel_pulse(lk_channel *self, int64_t now_ns)
{
    if (lk_writer_is_alive(self->writer))
        self->writer_alive_ns = now_ns;
    pthread_mutex_lock(&self->lock);
    const int64_t alive_ns = self->alive_ns;
    pthread_mutex_unlock(&self->lock);
    return LK_MIN(alive_ns, self->writer_alive_ns);
}
