#include "daemon/service/inlet.h"

#include <errno.h>

bool lk_inlet_open(lk_inlet *self, const lk_channel_settings *settings, int number, void *context,
                   lk_gate *gate, lk_error *error)
{
    static const int types[LK_SOCKET_KINDS] = {ZMQ_ROUTER, ZMQ_PULL, ZMQ_SUB};
    /* A part over the limit cannot be answered, so a small arena still takes in more than fits. */
    const size_t largest = lk_format_bytes((lk_format){{LK_MAX_SIDE, LK_MAX_SIDE}, LK_FLOAT64});
    const size_t memory = LK_MAX(settings->memory_mib, 256) * LK_MIB;
    char monitor[32];
    snprintf(monitor, sizeof monitor, "inproc://monitor.%d", number);
    lk_socket_options options = {
        .type = types[settings->socket],
        .endpoint = settings->endpoint,
        .bind = settings->bind,
        .io_thread = 1 + number,
        .most_part_bytes = (int64_t)LK_MIN(memory, largest),
        .access = &settings->access,
        .monitor = monitor,
    };
    lk_gate_guard(gate, &options);
    self->connects_to = settings->bind ? NULL : settings->endpoint;

    /* With a limit on unread news, ZeroMQ's I/O thread would wait for us. */
    const int none = 0;
    self->monitor = zmq_socket(context, ZMQ_PAIR);
    if (!self->monitor || zmq_setsockopt(self->monitor, ZMQ_RCVHWM, &none, sizeof none) != 0 ||
        zmq_connect(self->monitor, monitor) != 0)
        return lk_fail(error, "cannot watch its connections: %s", zmq_strerror(errno));
    return lk_socket_open(&self->socket, context, &options, error);
}

void lk_inlet_close(lk_inlet *self)
{
    if (self->socket.zmq)
        zmq_socket_monitor(self->socket.zmq, NULL, 0);
    lk_socket_close(&self->socket);
    if (self->monitor)
        zmq_close(self->monitor);
    self->monitor = NULL;
}

static bool has_input(void *socket)
{
    return zmq_poll(&(zmq_pollitem_t){.socket = socket, .events = ZMQ_POLLIN}, 1, 0) > 0;
}

void lk_inlet_tend(lk_inlet *self, int64_t now_ns)
{
    for (uint16_t news; zmq_recv(self->monitor, &news, sizeof news, ZMQ_DONTWAIT) >= 0;) {
        zmq_recv(self->monitor, NULL, 0, 0); /* the endpoint */
        self->disconnects += news == ZMQ_EVENT_DISCONNECTED;
        self->reconnect_ns = news == ZMQ_EVENT_DISCONNECTED ? now_ns + LK_NS_PER_S : 0;
    }
    /*
     * ZeroMQ gives up for good on a peer that broke a limit, which shows as a disconnection with no
     * retry. Starting again drops what is unread, so it waits for that.
     */
    if (self->connects_to && self->reconnect_ns && now_ns >= self->reconnect_ns &&
        !has_input(self->socket.zmq)) {
        zmq_disconnect(self->socket.zmq, self->connects_to);
        if (zmq_connect(self->socket.zmq, self->connects_to) == 0)
            self->reconnect_ns = 0;
    }
}
