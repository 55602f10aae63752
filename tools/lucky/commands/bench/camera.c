#include "tools/lucky/commands/bench/camera.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <zmq.h>

#include "daemon/pipeline/arena.h"
#include "daemon/util/clock.h"
#include "daemon/util/text.h"
#include "tools/libluckyd/connection.h"
#include "tools/lucky/commands/bench/bench.h"
#include "tools/lucky/display.h"

enum { DISTINCT_FRAMES = 10, QUEUED_FRAMES = 4, GLANCE_MS = 100, PATIENCE_S = 120 };

static volatile sig_atomic_t interrupted;

static void interrupt(int signal)
{
    interrupted = signal;
}

bool lk_bench_interrupted(lk_error *error)
{
    return interrupted && !lk_fail(error, "interrupted");
}

bool lk_film_draw(lk_film *self, lk_error *error)
{
    if (!(self->pixels = malloc(DISTINCT_FRAMES * lk_arena_stride(self->format))))
        return lk_fail_memory(error);
    return lk_bench_draw(self->pixels, self->format, DISTINCT_FRAMES, error);
}

const void *lk_film_frame(const lk_film *self, int64_t number)
{
    return self->pixels + number % DISTINCT_FRAMES * lk_arena_stride(self->format);
}

static bool open_camera(lk_camera *self, void *zmq, int number)
{
    const uint64_t affinity = (uint64_t)1 << (1 + number);
    const int queue = QUEUED_FRAMES, none = 0;
    self->socket = zmq_socket(zmq, ZMQ_DEALER);
    return self->socket && zmq_setsockopt(self->socket, ZMQ_LINGER, &none, sizeof none) == 0 &&
           zmq_setsockopt(self->socket, ZMQ_AFFINITY, &affinity, sizeof affinity) == 0 &&
           zmq_setsockopt(self->socket, ZMQ_SNDHWM, &queue, sizeof queue) == 0 &&
           zmq_bind(self->socket, "tcp://127.0.0.1:*") == 0 &&
           zmq_getsockopt(self->socket, ZMQ_LAST_ENDPOINT, self->endpoint,
                          &(size_t){sizeof self->endpoint}) == 0;
}

bool lk_cameras_open(lk_cameras *self, const lk_film *film, int count, lk_error *error)
{
    signal(SIGINT, interrupt);
    signal(SIGTERM, interrupt);
    *self = (lk_cameras){film, zmq_ctx_new(), .count = count};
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
    lk_context_end(self->zmq);
}

static bool may_go_on(const lk_cameras *self, lk_error *error)
{
    siginfo_t child = {0};
    if (self->daemon)
        waitid(P_PID, self->daemon, &child, WEXITED | WNOHANG | WNOWAIT);
    return !lk_bench_interrupted(error) && (!child.si_pid || lk_fail(error, "luckyd has ended"));
}

static bool await_any(const lk_cameras *self, zmq_pollitem_t *items, int count, lk_error *error)
{
    for (int waited_ms = 0; waited_ms < PATIENCE_S * 1000; waited_ms += GLANCE_MS) {
        if (!may_go_on(self, error))
            return false;
        if (zmq_poll(items, count, GLANCE_MS) > 0)
            return true;
    }
    return lk_fail(error, "the receiver got nowhere for %d seconds", PATIENCE_S);
}

static bool await(const lk_cameras *self, void *socket, short events, lk_error *error)
{
    return await_any(self, &(zmq_pollitem_t){socket, .events = events}, 1, error);
}

bool lk_cameras_rest(lk_cameras *self, double seconds, lk_error *error)
{
    const int64_t end_ns = lk_clock_ns() + (int64_t)(seconds * LK_NS_PER_S);
    for (int64_t left_ns; (left_ns = end_ns - lk_clock_ns()) > 0 && may_go_on(self, error);)
        nanosleep(&(struct timespec){.tv_nsec = LK_MIN(left_ns, GLANCE_MS * LK_NS_PER_MS)}, NULL);
    return may_go_on(self, error);
}

/* Reads past other events to one of this kind. The two that come differ in their first letter. */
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

bool lk_cameras_watch(lk_cameras *self, pid_t daemon, const char *events, lk_error *error)
{
    const int none = 0, soon_ms = 10;
    self->daemon = daemon;
    self->events = zmq_socket(self->zmq, ZMQ_SUB);
    if (!self->events || zmq_setsockopt(self->events, ZMQ_LINGER, &none, sizeof none) != 0 ||
        zmq_setsockopt(self->events, ZMQ_AFFINITY, &(uint64_t){1}, sizeof(uint64_t)) != 0 ||
        zmq_setsockopt(self->events, ZMQ_RECONNECT_IVL, &soon_ms, sizeof soon_ms) != 0 ||
        zmq_setsockopt(self->events, ZMQ_SUBSCRIBE, "ranked", strlen("ranked")) != 0 ||
        zmq_setsockopt(self->events, ZMQ_SUBSCRIBE, "status", strlen("status")) != 0 ||
        zmq_connect(self->events, events) != 0)
        return lk_fail(error, "cannot subscribe to %s: %s", events, zmq_strerror(errno));
    return await_event(self, "status", error);
}

/* Only when the socket has room. */
static bool send_frame(lk_camera *self, const lk_film *film, lk_error *error)
{
    char header[160];
    const int size = snprintf(
        header, sizeof header,
        "{\"shape\": [%d, %d], \"type\": \"%s\", \"burst\": %d, \"index\": %d, \"count\": %d}",
        film->format.shape.rows, film->format.shape.cols, lk_pixel_type_names[film->format.type],
        self->sent / film->frames, self->sent % film->frames, film->frames);
    const void *pixels = lk_film_frame(film, self->sent++);
    return (zmq_send(self->socket, header, size, ZMQ_DONTWAIT | ZMQ_SNDMORE) >= 0 &&
            zmq_send_const(self->socket, pixels, lk_format_bytes(film->format), 0) >= 0) ||
           lk_fail(error, "cannot send a frame: %s", zmq_strerror(errno));
}

/* A figure counts only if every frame was taken and scored as the settings say. */
static bool check_answer(const json_t *event, lk_error *error)
{
    const char *reason = lk_json_string_at(event, "reason");
    const char *failover = lk_json_string_at(event, "failover");
    if (*reason || *failover)
        return lk_fail(error, "a burst was not scored as it should be: %s%s", reason, failover);
    return lk_json_integer_at(json_object_get(event, "counts"), "missing") == 0 ||
           lk_fail(error, "a burst was stored with frames missing");
}

/* Only when the socket has one. That of a bare receiver is empty. */
static bool read_answer(lk_camera *self, lk_error *error)
{
    zmq_msg_t text;
    zmq_msg_init(&text);
    zmq_msg_recv(&text, self->socket, 0);
    if (self->answered++ == 0)
        self->first_answer_ns = lk_clock_ns();
    json_t *event = json_loadb(zmq_msg_data(&text), zmq_msg_size(&text), 0, NULL);
    const bool ok = check_answer(event, error);
    json_decref(event);
    zmq_msg_close(&text);
    return ok;
}

bool lk_cameras_stream(lk_cameras *self, int bursts, double *gb_per_s, lk_error *error)
{
    const lk_film *film = self->film;
    zmq_pollitem_t items[LK_MAX_CHANNELS];
    for (int i = 0; i < self->count; i++)
        if (!await(self, self->at[i].socket, ZMQ_POLLOUT, error))
            return false;

    for (int answered = 0; answered < self->count * bursts;) {
        for (int i = 0; i < self->count; i++) {
            const bool has_more = self->at[i].sent < bursts * film->frames;
            items[i] = (zmq_pollitem_t){self->at[i].socket,
                                        .events = has_more ? ZMQ_POLLIN | ZMQ_POLLOUT : ZMQ_POLLIN};
        }
        if (!await_any(self, items, self->count, error))
            return false;
        for (int i = 0; i < self->count; i++) {
            if ((items[i].revents & ZMQ_POLLOUT && !send_frame(&self->at[i], film, error)) ||
                (items[i].revents & ZMQ_POLLIN && !read_answer(&self->at[i], error)))
                return false;
            answered += (items[i].revents & ZMQ_POLLIN) != 0;
        }
    }
    double span_ns = 0;
    for (int i = 0; i < self->count; i++)
        span_ns += (double)(lk_clock_ns() - self->at[i].first_answer_ns) / self->count;
    *gb_per_s =
        (double)lk_format_bytes(film->format) * film->frames * (bursts - 1) * self->count / span_ns;
    return true;
}

bool lk_cameras_expose(lk_cameras *self, double fps, double *latency_ms, lk_error *error)
{
    lk_camera *camera = &self->at[0];
    if (!await(self, camera->socket, ZMQ_POLLOUT, error))
        return false;
    const int64_t start_ns = lk_clock_ns();
    int64_t due_ns = start_ns;
    for (int i = 0; i < self->film->frames; i++) {
        due_ns = start_ns + (int64_t)(i / fps * LK_NS_PER_S);
        if (!lk_cameras_rest(self, (double)(due_ns - lk_clock_ns()) / LK_NS_PER_S, error) ||
            !await(self, camera->socket, ZMQ_POLLOUT, error) ||
            !send_frame(camera, self->film, error))
            return false;
    }
    /* From when it was due, so that a receiver gains nothing by holding the sender back. */
    if (!(self->events ? await_event(self, "ranked", error)
                       : await(self, camera->socket, ZMQ_POLLIN, error)))
        return false;
    *latency_ms = (double)(lk_clock_ns() - due_ns) / LK_NS_PER_MS;
    return await(self, camera->socket, ZMQ_POLLIN, error) && read_answer(camera, error);
}
