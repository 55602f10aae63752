#include "daemon/service/ingest_socket.h"

static const struct {
    /*
     * A sender whose part exceeds the socket's limit gets no reply. So a channel with little memory
     * still accepts parts of this size, in order to refuse them with a reason.
     */
    size_t min_part_limit_bytes;
    int64_t reconnect_delay_ns; /* ZeroMQ's own retry, if there is one, comes well within this. */
} limits = {.min_part_limit_bytes = 256 * LK_MIB, .reconnect_delay_ns = LK_NS_PER_S};

bool lk_ingest_socket_open(lk_ingest_socket *self, const lk_channel_settings *settings, int number,
                           void *context, lk_zap_auth *zap_auth, lk_error *error)
{
    static const int types[LK_SOCKET_KINDS] = {ZMQ_ROUTER, ZMQ_PULL, ZMQ_SUB};
    const size_t largest = lk_format_bytes((lk_format){{LK_MAX_SIDE, LK_MAX_SIDE}, LK_FLOAT64});
    const lk_memory_limit limit = lk_settings_memory(settings, true);
    const size_t memory = LK_MAX(lk_memory_pixel_bytes(limit), limits.min_part_limit_bytes);
    lk_socket_options options = {
        .type = types[settings->socket],
        .endpoint = settings->endpoint,
        .bind = settings->bind,
        .io_thread = 1 + number,
        .max_part_bytes = (int64_t)LK_MIN(memory, largest),
        .queued_messages = lk_memory_queued_frames(limit),
        .access = &settings->access,
    };
    lk_zap_auth_register(zap_auth, &options);
    self->peer_endpoint = settings->bind ? NULL : settings->endpoint;
    self->max_part_bytes = options.max_part_bytes;
    return lk_connections_open(&self->connections, context, &options, error) &&
           lk_socket_open(&self->socket, context, &options, error);
}

void lk_ingest_socket_close(lk_ingest_socket *self)
{
    lk_connections_close(&self->connections, &self->socket);
    lk_socket_close(&self->socket);
}

void lk_ingest_socket_maintain(lk_ingest_socket *self, int64_t now_ns)
{
    lk_connections_prune(&self->connections, &self->socket);
    if (self->connections.retrying)
        self->reconnect_ns = 0;
    else if (self->connections.ended > self->ended_before)
        self->reconnect_ns = now_ns + limits.reconnect_delay_ns;
    self->ended_before = self->connections.ended;

    /*
     * ZeroMQ gives up for good on a peer that broke a limit, which shows as a disconnection with no
     * retry. Reconnecting drops unread messages, so it waits until there are none.
     */
    if (self->peer_endpoint && self->reconnect_ns && now_ns >= self->reconnect_ns &&
        !lk_socket_has_input(&self->socket)) {
        zmq_disconnect(self->socket.zmq, self->peer_endpoint);
        if (zmq_connect(self->socket.zmq, self->peer_endpoint) == 0)
            self->reconnect_ns = 0;
    }
}
