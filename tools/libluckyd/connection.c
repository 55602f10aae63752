#include "tools/libluckyd/connection.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/util/clock.h"

static const struct {
    int hang_ups_for_rejection; /* in a row; a single one may be a daemon that started or died */
    int retry_ms;             /* after a failed handshake, whose cause is unlikely to end sooner */
    int max_queued_events;    /* bounds the memory of a subscriber that does not read */
    int keepalive_idle_s;     /* TCP starts probing an idle peer, which may have lost power */
    int keepalive_interval_s; /* between those probes */
} limits = {
    .hang_ups_for_rejection = 3,
    .retry_ms = 1000,
    .max_queued_events = 1000,
    .keepalive_idle_s = 30,
    .keepalive_interval_s = 10,
};

enum {
    HANDSHAKE_FAILURES = ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                         ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH,
};

static bool copy_keys(lk_connection *self, const luckyd_options *options, lk_error *error)
{
    if (!options || (!options->server_key && !options->secret_key))
        return true;
    if (!options->server_key || !options->secret_key)
        return lk_fail(error, "CURVE needs both server_key and secret_key");
    uint8_t bytes[LK_KEY_BYTES];
    if (!lk_key_parse(bytes, options->secret_key))
        return lk_fail(error, "secret_key must be 40 Z85 characters");
    if (!lk_key_parse(bytes, options->server_key))
        return lk_fail(error, "server_key must be 40 Z85 characters");
    memcpy(self->server_key, options->server_key, LK_KEY_TEXT_SIZE);
    memcpy(self->secret_key, options->secret_key, LK_KEY_TEXT_SIZE);
    return zmq_curve_public(self->public_key, self->secret_key) == 0 ||
           lk_fail(error, "this ZeroMQ was built without CURVE");
}

/* Replies have no queue limit, since the daemon drops those that do not fit. */
static bool configure(const lk_connection *self)
{
    const struct {
        int name, value;
    } settings[] = {
        {ZMQ_LINGER, 0},
        {ZMQ_SNDHWM, 0}, /* Queued pixels are not copied, so a limit would save no memory. */
        {ZMQ_RCVHWM, self->type == ZMQ_SUB ? limits.max_queued_events : 0},
        {ZMQ_IPV6, strchr(self->endpoint, '[') != NULL},
        {ZMQ_TCP_KEEPALIVE, 1},
        {ZMQ_TCP_KEEPALIVE_IDLE, limits.keepalive_idle_s},
        {ZMQ_TCP_KEEPALIVE_INTVL, limits.keepalive_interval_s},
    };
    int failed = 0;
    for (int i = 0; i < LK_LENGTH(settings); i++)
        failed |= zmq_setsockopt(self->socket, settings[i].name, &settings[i].value, sizeof(int));
    if (self->type == ZMQ_SUB)
        failed |= zmq_setsockopt(self->socket, ZMQ_SUBSCRIBE, "", 0);
    if (self->server_key[0])
        failed |=
            zmq_setsockopt(self->socket, ZMQ_CURVE_SERVERKEY, self->server_key, LK_KEY_TEXT_SIZE) |
            zmq_setsockopt(self->socket, ZMQ_CURVE_SECRETKEY, self->secret_key, LK_KEY_TEXT_SIZE) |
            zmq_setsockopt(self->socket, ZMQ_CURVE_PUBLICKEY, self->public_key, LK_KEY_TEXT_SIZE);
    return !failed;
}

static bool start_monitor(const lk_connection *self)
{
    /* Each monitor gets a new address, since ZeroMQ frees a closed socket's only later. */
    static atomic_uint monitor_count;
    char address[32];
    snprintf(address, sizeof address, "inproc://monitor-%u", monitor_count++);
    const int events = ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_DISCONNECTED | HANDSHAKE_FAILURES;
    const int no_limit = 0; /* A full monitor queue would block ZeroMQ's I/O thread. */
    return zmq_setsockopt(self->monitor, ZMQ_RCVHWM, &no_limit, sizeof no_limit) == 0 &&
           zmq_socket_monitor(self->socket, address, events) == 0 &&
           zmq_connect(self->monitor, address) == 0;
}

static void close_socket(void **socket)
{
    if (*socket)
        zmq_close(*socket);
    *socket = NULL;
}

static void close_sockets(lk_connection *self)
{
    if (self->socket)
        zmq_socket_monitor(self->socket, NULL, 0);
    close_socket(&self->socket);
    close_socket(&self->monitor);
    close_socket(&self->probe);
    self->connected = false;
    self->retry_ns = INT64_MAX;
}

bool lk_connection_reopen(lk_connection *self, lk_error *error)
{
    close_sockets(self);
    self->socket = zmq_socket(self->context, self->type);
    self->monitor = zmq_socket(self->context, ZMQ_PAIR);
    if (!self->socket || !self->monitor || !configure(self) || !start_monitor(self))
        lk_error_set(error, "cannot make a socket: %s", zmq_strerror(errno));
    else if (zmq_connect(self->socket, self->endpoint) != 0)
        lk_error_set(error,
                     "cannot connect to %s: %s (an endpoint is tcp://HOST:PORT or ipc://PATH)",
                     self->endpoint, zmq_strerror(errno));
    else
        return true;
    close_sockets(self);
    return false;
}

bool lk_connection_open(lk_connection *self, void *context, int type, const char *endpoint,
                        const luckyd_options *options, lk_error *error)
{
    *self = (lk_connection){.context = context, .type = type};
    if (!endpoint)
        return lk_fail(error, "an endpoint is NULL");
    self->endpoint = strdup(endpoint);
    if (!context || !self->endpoint)
        return lk_fail_errno(error, "cannot start ZeroMQ");
    return copy_keys(self, options, error) && lk_connection_reopen(self, error);
}

void lk_connection_close(lk_connection *self)
{
    close_sockets(self);
    free(self->endpoint);
    explicit_bzero(self, sizeof *self);
}

void lk_context_terminate(void *context)
{
    while (context && zmq_ctx_term(context) != 0 && errno == EINTR)
        continue;
}

static void describe_rejection(const lk_connection *self, bool denied, lk_error *error)
{
    if (denied && self->public_key[0])
        lk_error_set(error, "its `curve.clients` lacks the key %s, or its `allow` this address",
                     self->public_key);
    else if (denied)
        lk_error_set(error, "its `allow` lacks this address");
    else
        lk_error_set(error, "%s, or that endpoint is another kind of socket",
                     self->server_key[0] ? "the server key is wrong, it does not use CURVE there"
                                         : "it wants CURVE keys");
    lk_error_prefix(error, "the daemon at %s refused the handshake", self->endpoint);
}

/*
 * The probe connects only once, so that it does not linger on a daemon that starts later. Without a
 * probe no hang-up counts as a rejection, so a failure here needs no report.
 */
static void open_probe(lk_connection *self)
{
    const int off = 0, never = -1, ipv6 = strchr(self->endpoint, '[') != NULL;
    self->probe = zmq_socket(self->context, ZMQ_STREAM);
    zmq_setsockopt(self->probe, ZMQ_LINGER, &off, sizeof off);
    zmq_setsockopt(self->probe, ZMQ_STREAM_NOTIFY, &off, sizeof off);
    zmq_setsockopt(self->probe, ZMQ_RECONNECT_IVL, &never, sizeof never);
    zmq_setsockopt(self->probe, ZMQ_IPV6, &ipv6, sizeof ipv6);
    zmq_connect(self->probe, self->endpoint);
}

/*
 * Returns whether the hang-ups in the handshake are a rejection. A daemon hangs up on a wrong
 * server key, and so does a tunnel whose daemon is down: the monitor gives the same event for both.
 * But only a daemon sends a greeting first, so a hang-up counts only if the probe has received one.
 */
static bool count_hang_up(lk_connection *self)
{
    const bool greeted = self->probe && zmq_recv(self->probe, NULL, 0, ZMQ_DONTWAIT) >= 0;
    self->hang_ups = greeted ? LK_MIN(self->hang_ups + 1, limits.hang_ups_for_rejection) : 0;
    close_socket(&self->probe);
    open_probe(self);
    return self->hang_ups == limits.hang_ups_for_rejection;
}

lk_connection_change lk_connection_check(lk_connection *self, lk_error *error)
{
    bool lost = false;
    uint16_t event, failure = 0;
    while (self->monitor && zmq_recv(self->monitor, &event, sizeof event, ZMQ_DONTWAIT) >= 0) {
        zmq_recv(self->monitor, NULL, 0, ZMQ_DONTWAIT); /* Skips the event's second part. */
        lost |= self->connected;
        self->connected = event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
        if (self->connected) {
            failure = 0;
            self->hang_ups = 0;
            self->retry_ns = INT64_MAX;
            close_socket(&self->probe);
        } else if (event & HANDSHAKE_FAILURES) { /* ZeroMQ stops reconnecting after some. */
            failure = event;
            self->retry_ns = lk_clock_ns() + limits.retry_ms * LK_NS_PER_MS;
        }
    }
    if (!self->socket || lk_clock_ns() >= self->retry_ns)
        return LK_CONNECTION_NEEDS_REOPEN;
    if (lost)
        return LK_CONNECTION_LOST;
    if (!failure || (failure == ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL && !count_hang_up(self)))
        return LK_CONNECTION_UNCHANGED;
    describe_rejection(self, failure == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH, error);
    return LK_CONNECTION_REJECTED;
}

char *lk_connection_receive(lk_connection *self)
{
    zmq_msg_t part;
    zmq_msg_init(&part);
    int size;
    do
        size = zmq_msg_recv(&part, self->socket, ZMQ_DONTWAIT);
    while (size >= 0 && zmq_msg_more(&part));
    char *text = size < 0 ? NULL : strndup(zmq_msg_data(&part), size);
    zmq_msg_close(&part);
    return text;
}

void lk_export_error(const lk_error *error, luckyd_error *to)
{
    if (to)
        snprintf(to->text, sizeof to->text, "%s", error->text);
}
