#include "tools/lucky/commands/bench/cameras.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <zmq.h>

#include "daemon/archive/store.h"
#include "daemon/pipeline/arena.h"
#include "daemon/util/clock.h"
#include "daemon/util/text.h"
#include "tools/libluckyd/connection.h"
#include "tools/lucky/commands/bench/timing.h"
#include "tools/lucky/display.h"

static const struct {
    int loop_frames; /* few enough to simulate quickly; enough that no frame looks frozen */
    int poll_ms;     /* how soon a signal or the daemon's exit is noticed */
    int timeout_s;   /* a receiver that makes no progress for this long has hung */
} limits = {.loop_frames = 10, .poll_ms = 100, .timeout_s = 120};

static volatile sig_atomic_t interrupted;

static void interrupt(int signal)
{
    interrupted = signal;
}

bool lk_bench_interrupted(lk_error *error)
{
    return interrupted && !lk_fail(error, "interrupted");
}

bool lk_frame_loop_simulate(lk_frame_loop *self, lk_error *error)
{
    self->length = LK_MAX(self->length, limits.loop_frames);
    if (!(self->pixels = malloc(self->length * lk_arena_stride(self->format))))
        return lk_fail_memory(error);
    return lk_bench_simulate(self->pixels, self->format, self->length, LK_BRIGHT, error);
}

const void *lk_frame_loop_at(const lk_frame_loop *self, int64_t number)
{
    return self->pixels + number % self->length * lk_arena_stride(self->format);
}

void *lk_bench_socket(void *zmq, int type, int io_thread)
{
    /* These options fail only for a NULL socket, on which binding or connecting then fails too. */
    const int queued_frames = 4; /* enough for full speed */
    void *socket = zmq_socket(zmq, type);
    zmq_setsockopt(socket, ZMQ_LINGER, &(int){0}, sizeof(int));
    zmq_setsockopt(socket, ZMQ_AFFINITY, &(uint64_t){UINT64_C(1) << io_thread}, sizeof(uint64_t));
    zmq_setsockopt(socket, type == ZMQ_ROUTER ? ZMQ_RCVHWM : ZMQ_SNDHWM, &queued_frames,
                   sizeof(int));
    return socket;
}

static bool open_camera(lk_camera *self, void *zmq, int number)
{
    size_t size = sizeof self->endpoint;
    self->socket = lk_bench_socket(zmq, ZMQ_DEALER, 1 + number);
    return zmq_bind(self->socket, "tcp://127.0.0.1:*") == 0 &&
           zmq_getsockopt(self->socket, ZMQ_LAST_ENDPOINT, self->endpoint, &size) == 0;
}

bool lk_cameras_open(lk_cameras *self, const lk_frame_loop *loop, int count, lk_error *error)
{
    signal(SIGINT, interrupt);
    signal(SIGTERM, interrupt);
    *self = (lk_cameras){loop, zmq_ctx_new(), .count = count};
    bool ok = self->zmq && zmq_ctx_set(self->zmq, ZMQ_IO_THREADS, 1 + count) == 0;
    for (int i = 0; ok && i < count; i++)
        ok = open_camera(&self->at[i], self->zmq, i);
    return ok || lk_fail(error, "cannot listen on loopback: %s", zmq_strerror(errno));
}

void lk_cameras_close(lk_cameras *self)
{
    for (int i = 0; i < self->count; i++)
        zmq_close(self->at[i].socket);
    zmq_close(self->events);
    lk_context_terminate(self->zmq);
}

static bool can_continue(const lk_cameras *self, lk_error *error)
{
    siginfo_t child = {0};
    if (self->daemon)
        waitid(P_PID, self->daemon, &child, WEXITED | WNOHANG | WNOWAIT);
    return !lk_bench_interrupted(error) && (!child.si_pid || lk_fail(error, "luckyd has ended"));
}

static bool await_any(const lk_cameras *self, zmq_pollitem_t *items, int count, lk_error *error)
{
    for (int waited_ms = 0; waited_ms < limits.timeout_s * 1000; waited_ms += limits.poll_ms) {
        if (!can_continue(self, error))
            return false;
        if (zmq_poll(items, count, limits.poll_ms) > 0)
            return true;
    }
    return lk_fail(error, "the receiver got nowhere for %d seconds", limits.timeout_s);
}

static bool await(const lk_cameras *self, void *socket, short events, lk_error *error)
{
    return await_any(self, &(zmq_pollitem_t){socket, .events = events}, 1, error);
}

bool lk_cameras_sleep(lk_cameras *self, double seconds, lk_error *error)
{
    const int64_t end_ns = lk_clock_ns() + (int64_t)(seconds * LK_NS_PER_S);
    for (int64_t left_ns; (left_ns = end_ns - lk_clock_ns()) > 0 && can_continue(self, error);)
        nanosleep(&(struct timespec){.tv_nsec = LK_MIN(left_ns, limits.poll_ms * LK_NS_PER_MS)},
                  NULL);
    return can_continue(self, error);
}

/* Reads events until one of `topic` comes. The subscribed topics differ in their first letter. */
static bool await_event(lk_cameras *self, const char *topic, lk_error *error)
{
    for (char first = 0; first != topic[0];) {
        if (!await(self, self->events, ZMQ_POLLIN, error))
            return false;
        zmq_recv(self->events, &first, 1, 0);
        zmq_recv(self->events, NULL, 0, 0);
    }
    return true;
}

bool lk_cameras_subscribe(lk_cameras *self, pid_t daemon, const char *events, lk_error *error)
{
    const int reconnect_ms = 10;
    self->daemon = daemon;
    self->events = lk_bench_socket(self->zmq, ZMQ_SUB, 0);
    if (zmq_setsockopt(self->events, ZMQ_RECONNECT_IVL, &reconnect_ms, sizeof reconnect_ms) != 0 ||
        zmq_setsockopt(self->events, ZMQ_SUBSCRIBE, "ranked", strlen("ranked")) != 0 ||
        zmq_setsockopt(self->events, ZMQ_SUBSCRIBE, "processed", strlen("processed")) != 0 ||
        zmq_setsockopt(self->events, ZMQ_SUBSCRIBE, "status", strlen("status")) != 0 ||
        zmq_connect(self->events, events) != 0)
        return lk_fail(error, "cannot subscribe to %s: %s", events, zmq_strerror(errno));
    return await_event(self, "status", error);
}

/* The socket must be writable. */
static bool send_frame(lk_camera *self, const lk_frame_loop *loop, lk_error *error)
{
    char header[160];
    const int size = snprintf(
        header, sizeof header,
        "{\"shape\": [%d, %d], \"type\": \"%s\", \"burst\": %d, \"index\": %d, \"count\": %d}",
        loop->format.shape.rows, loop->format.shape.cols, lk_pixel_type_names[loop->format.type],
        self->sent / loop->frames, self->sent % loop->frames, loop->frames);
    const void *pixels = lk_frame_loop_at(loop, self->sent++);
    return (zmq_send(self->socket, header, size, ZMQ_DONTWAIT | ZMQ_SNDMORE) >= 0 &&
            zmq_send_const(self->socket, pixels, lk_format_bytes(loop->format), 0) >= 0) ||
           lk_fail(error, "cannot send a frame: %s", zmq_strerror(errno));
}

/* A figure counts only if every frame was taken, scored and stored as the settings say. */
static bool check_reply(const json_t *event, lk_error *error)
{
    const char *reason = lk_json_string_at(event, "reason");
    const char *failover = lk_json_string_at(event, "failover");
    if (*reason || *failover)
        return lk_fail(error, "a burst was not scored as it should be: %s%s", reason, failover);
    const json_t *warnings = json_object_get(event, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        const char *warning = json_string_value(json_array_get(warnings, i));
        if (strstr(warning, LK_COMPRESSION_FAILOVER))
            return lk_fail(error, "a burst was not stored as it should be: %s", warning);
    }
    return lk_json_integer_at(json_object_get(event, "counts"), "missing") == 0 ||
           lk_fail(error, "a burst was stored with frames missing");
}

/* The socket must be readable. A bare receiver's reply is empty. */
static bool read_reply(lk_camera *self, lk_error *error)
{
    zmq_msg_t text;
    zmq_msg_init(&text);
    zmq_msg_recv(&text, self->socket, 0);
    if (self->replies++ == 0)
        self->first_reply_ns = lk_clock_ns();
    json_t *event = json_loadb(zmq_msg_data(&text), zmq_msg_size(&text), 0, NULL);
    const bool ok = check_reply(event, error);
    json_decref(event);
    zmq_msg_close(&text);
    return ok;
}

bool lk_cameras_stream(lk_cameras *self, int bursts, double *gb_per_s, lk_error *error)
{
    const lk_frame_loop *loop = self->loop;
    zmq_pollitem_t items[LK_MAX_CHANNELS];
    for (int i = 0; i < self->count; i++)
        if (!await(self, self->at[i].socket, ZMQ_POLLOUT, error))
            return false;

    for (int replies = 0; replies < self->count * bursts;) {
        for (int i = 0; i < self->count; i++) {
            const bool has_more = self->at[i].sent < bursts * loop->frames;
            items[i] = (zmq_pollitem_t){self->at[i].socket,
                                        .events = has_more ? ZMQ_POLLIN | ZMQ_POLLOUT : ZMQ_POLLIN};
        }
        if (!await_any(self, items, self->count, error))
            return false;
        for (int i = 0; i < self->count; i++) {
            if ((items[i].revents & ZMQ_POLLOUT && !send_frame(&self->at[i], loop, error)) ||
                (items[i].revents & ZMQ_POLLIN && !read_reply(&self->at[i], error)))
                return false;
            replies += (items[i].revents & ZMQ_POLLIN) != 0;
        }
    }
    double span_ns = 0;
    for (int i = 0; i < self->count; i++)
        span_ns += (double)(lk_clock_ns() - self->at[i].first_reply_ns) / self->count;
    *gb_per_s =
        (double)lk_format_bytes(loop->format) * loop->frames * (bursts - 1) * self->count / span_ns;
    return true;
}

bool lk_cameras_time_burst(lk_cameras *self, double fps, double *latency_ms, lk_error *error)
{
    lk_camera *camera = &self->at[0];
    if (!await(self, camera->socket, ZMQ_POLLOUT, error))
        return false;
    const int64_t start_ns = lk_clock_ns();
    int64_t due_ns = start_ns;
    for (int i = 0; i < self->loop->frames; i++) {
        due_ns = start_ns + (int64_t)(i / fps * LK_NS_PER_S);
        if (!lk_cameras_sleep(self, (double)(due_ns - lk_clock_ns()) / LK_NS_PER_S, error) ||
            !await(self, camera->socket, ZMQ_POLLOUT, error) ||
            !send_frame(camera, self->loop, error))
            return false;
    }
    /* From when it was due, so that a receiver gains nothing by holding the sender back. */
    if (!(self->events ? await_event(self, "ranked", error)
                       : await(self, camera->socket, ZMQ_POLLIN, error)))
        return false;
    *latency_ms = (double)(lk_clock_ns() - due_ns) / LK_NS_PER_MS;
    return await(self, camera->socket, ZMQ_POLLIN, error) && read_reply(camera, error);
}

/* The state of `lk_cameras_run_steadily`. Each kind of event comes in the order of the bursts. */
typedef struct steady_run {
    lk_cameras *cameras;
    lk_burst_times *times;
    int ranked, processed;
} steady_run;

/* A figure counts only if the product was made on the chosen back end, from all the frames. */
static bool check_processed(const json_t *event, lk_error *error)
{
    const json_t *skipped = json_array_get(json_object_get(event, "skipped"), 0);
    const char *failover = lk_json_string_at(event, "failover");
    return (!skipped && !*failover) ||
           lk_fail(error, "a burst was not processed as it should be: %s%s",
                   lk_json_string_at(skipped, "reason"), failover);
}

/* The events' socket must be readable. */
static bool read_event(steady_run *self, lk_error *error)
{
    char topic = 0;
    zmq_msg_t text;
    zmq_msg_init(&text);
    zmq_recv(self->cameras->events, &topic, 1, 0);
    zmq_msg_recv(&text, self->cameras->events, 0);
    bool ok = true;
    if (topic == 'r') {
        self->times[self->ranked++].ranked_ns = lk_clock_ns();
    } else if (topic == 'p') {
        lk_burst_times *times = &self->times[self->processed++];
        times->processed_ns = lk_clock_ns();
        json_t *event = json_loadb(zmq_msg_data(&text), zmq_msg_size(&text), 0, NULL);
        times->products = (int)json_array_size(json_object_get(event, "paths"));
        ok = check_processed(event, error);
        json_decref(event);
    }
    zmq_msg_close(&text);
    return ok;
}

/* Sends the next frame, or reads what has come. `due_ns` is the frame's time, or INT64_MAX. */
static bool step_steadily(steady_run *self, int64_t due_ns, lk_error *error)
{
    lk_cameras *cameras = self->cameras;
    lk_camera *camera = &cameras->at[0];
    const int64_t left_ns = due_ns - lk_clock_ns();
    zmq_pollitem_t items[] = {
        {cameras->events, .events = ZMQ_POLLIN},
        {camera->socket, .events = left_ns > 0 ? ZMQ_POLLIN : ZMQ_POLLIN | ZMQ_POLLOUT}};
    /* The time-out is in whole milliseconds, so the last one before a frame is spent spinning. */
    zmq_poll(items, LK_LENGTH(items),
             left_ns > 0 ? LK_MIN(left_ns / LK_NS_PER_MS, limits.poll_ms) : limits.poll_ms);
    if (items[0].revents)
        return read_event(self, error);
    if (items[1].revents & ZMQ_POLLIN) {
        self->times[camera->replies].stored_ns = lk_clock_ns();
        return read_reply(camera, error);
    }
    if (!items[1].revents)
        return can_continue(cameras, error);
    lk_burst_times *times = &self->times[camera->sent / cameras->loop->frames];
    times->due_ns = due_ns;
    times->sent_ns = lk_clock_ns();
    return send_frame(camera, cameras->loop, error);
}

bool lk_cameras_run_steadily(lk_cameras *self, double fps, int bursts, bool has_product,
                             lk_burst_times *times, lk_error *error)
{
    const lk_camera *camera = &self->at[0];
    const int first_frame = camera->sent, end = camera->replies + bursts;
    steady_run run = {self, times, .ranked = camera->replies, .processed = camera->replies};
    bool ok = await(self, camera->socket, ZMQ_POLLOUT, error);
    const int64_t start_ns = lk_clock_ns();
    int64_t progress = 0, progress_ns = start_ns;
    while (ok &&
           LK_MIN(LK_MIN(run.ranked, camera->replies), has_product ? run.processed : end) < end) {
        const bool has_more = camera->sent < end * self->loop->frames;
        ok = step_steadily(
            &run,
            has_more ? start_ns + (int64_t)((camera->sent - first_frame) / fps * LK_NS_PER_S)
                     : INT64_MAX,
            error);
        if (camera->sent + camera->replies + run.processed > progress) {
            progress = camera->sent + camera->replies + run.processed;
            progress_ns = lk_clock_ns();
        } else if (ok && lk_clock_ns() - progress_ns > limits.timeout_s * LK_NS_PER_S) {
            ok = lk_fail(error, "luckyd got nowhere for %d seconds", limits.timeout_s);
        }
    }
    return ok;
}
