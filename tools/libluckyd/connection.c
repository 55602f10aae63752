#include "tools/libluckyd/connection.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/util/clock.h"

static const struct {
    /*
     * A daemon that hangs up on a wrong key looks just like one that died during the handshake, so
     * only this many failures in a row count as a rejection.
     */
    int failures_for_rejection;
    int retry_ms;             /* after a failed handshake; ZeroMQ's own reconnect interval */
    int rejected_retry_ms;    /* after a rejection, which is unlikely to end soon */
    int max_queued_events;    /* bounds the memory of a subscriber that does not read */
    int keepalive_idle_s;     /* TCP starts probing an idle peer, which may have lost power */
    int keepalive_interval_s; /* between those probes */
} limits = {
    .failures_for_rejection = 3,
    .retry_ms = 100,
    .rejected_retry_ms = 1000,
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

static bool configure(const lk_connection *self)
{
    const struct {
        int name, value;
    } settings[] = {
        {ZMQ_LINGER, 0},
        {ZMQ_SNDHWM, 0}, /* Queued pixels are not copied, so a limit would save no memory. */
                         /* Replies have no limit, since the daemon drops those that do not fit. */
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

static void close_sockets(lk_connection *self)
{
    if (self->socket) {
        zmq_socket_monitor(self->socket, NULL, 0);
        zmq_close(self->socket);
    }
    if (self->monitor)
        zmq_close(self->monitor);
    self->socket = self->monitor = NULL;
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
 * Schedules a retry, since ZeroMQ stops reconnecting after some failures. `denied` means that the
 * daemon said so explicitly. Returns whether the failure counts as a rejection, with `error` set.
 */
static bool record_failed_handshake(lk_connection *self, bool denied, lk_error *error)
{
    const int max = limits.failures_for_rejection;
    self->failed_handshakes = denied ? max : LK_MIN(self->failed_handshakes + 1, max);
    const bool rejected = self->failed_handshakes == max;
    self->retry_ns =
        lk_clock_ns() + (rejected ? limits.rejected_retry_ms : limits.retry_ms) * LK_NS_PER_MS;
    if (rejected)
        describe_rejection(self, denied, error);
    return rejected;
}

lk_connection_change lk_connection_check(lk_connection *self, lk_error *error)
{
    bool lost = false, rejected = false;
    uint16_t event;
    while (self->monitor && zmq_recv(self->monitor, &event, sizeof event, ZMQ_DONTWAIT) >= 0) {
        zmq_recv(self->monitor, NULL, 0, ZMQ_DONTWAIT); /* Skips the event's second part. */
        lost |= self->connected;
        self->connected = event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
        if (self->connected) {
            self->failed_handshakes = 0;
            self->retry_ns = INT64_MAX;
            rejected = false;
        } else if (event & HANDSHAKE_FAILURES) {
            rejected =
                record_failed_handshake(self, event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH, error);
        }
    }
    if (!self->socket || lk_clock_ns() >= self->retry_ns)
        return LK_CONNECTION_NEEDS_REOPEN;
    return lost ? LK_CONNECTION_LOST : rejected ? LK_CONNECTION_REJECTED : LK_CONNECTION_UNCHANGED;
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
