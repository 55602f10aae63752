#include "daemon/service/connections.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

struct lk_watched_connection {
    int fd;   /* ZeroMQ's descriptor, whose number may be reused once the connection has ended */
    int copy; /* our duplicate of `fd`, or -1 */
    /* The connection was still open when `copy` was made, so `copy` is not a later connection. */
    bool copy_is_valid;
    bool handshake_done;
    bool sent_message;
    bool ended;  /* It ended without a valid `copy`, and waits for lk_connections_prune. */
    bool closed; /* lk_connections_prune found that ZeroMQ has closed `fd`. */
};

bool lk_connections_open(lk_connections *self, void *context, lk_socket_options *options,
                         lk_error *error)
{
    snprintf(self->endpoint, sizeof self->endpoint, "inproc://monitor.%p", (void *)self);
    options->monitor = self->endpoint;

    /* With a limit on unread events, ZeroMQ's I/O thread would wait for us. */
    const int unlimited = 0;
    self->monitor = zmq_socket(context, ZMQ_PAIR);
    return (self->monitor &&
            zmq_setsockopt(self->monitor, ZMQ_RCVHWM, &unlimited, sizeof unlimited) == 0 &&
            zmq_connect(self->monitor, self->endpoint) == 0) ||
           lk_fail(error, "cannot watch its connections: %s", zmq_strerror(errno));
}

static void close_copy(lk_watched_connection *connection)
{
    if (connection->copy >= 0)
        close(connection->copy);
    connection->copy = -1;
}

static void forget(lk_connections *self, lk_watched_connection *connection)
{
    close_copy(connection);
    *connection = self->watched[--self->count];
}

void lk_connections_close(lk_connections *self, lk_socket *socket)
{
    if (socket->zmq)
        zmq_socket_monitor(socket->zmq, NULL, 0);
    if (self->monitor)
        zmq_close(self->monitor);
    while (self->count > 0)
        forget(self, self->watched);
    free(self->watched);
    *self = (lk_connections){0};
}

static lk_watched_connection *find_open(const lk_connections *self, int fd)
{
    for (int i = 0; i < self->count; i++)
        if (self->watched[i].fd == fd && !self->watched[i].ended)
            return &self->watched[i];
    return NULL;
}

/*
 * Returns 0 for anything but a socket. By now `fd` may be a file of another thread. That is
 * harmless, but ThreadSanitizer would report it as a race if this used fstat.
 */
static ino_t socket_inode(int fd)
{
    struct stat status;
    return fstatat(fd, "", &status, AT_EMPTY_PATH) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino
                                                                                    : 0;
}

static void on_connect(lk_connections *self, int fd)
{
    if (find_open(self, fd)) /* The descriptor is being reused, so its connection has ended. */
        forget(self, find_open(self, fd));
    lk_watched_connection *grown = reallocarray(self->watched, self->count + 1, sizeof *grown);
    if (!grown)
        return;
    self->watched = grown;
    grown[self->count++] =
        (lk_watched_connection){fd, .copy = socket_inode(fd) ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1};
}

static void on_disconnect(lk_connections *self, lk_watched_connection *connection)
{
    self->ended++;
    if (!connection)
        return;
    if (!connection->copy_is_valid) {
        close_copy(connection);
        connection->ended = true;
        return;
    }
    struct pollfd peer = {connection->copy, .events = POLLRDHUP};
    int unread_bytes = 0;
    if (connection->handshake_done && poll(&peer, 1, 0) == 0) /* the peer is still there */
        self->dropped++;
    else if (connection->handshake_done && ioctl(connection->copy, FIONREAD, &unread_bytes) == 0)
        self->unread_messages +=
            self->message_bytes ? LK_CEIL_DIV(unread_bytes, self->message_bytes) : unread_bytes > 0;
    forget(self, connection);
}

void lk_connections_update(lk_connections *self)
{
    struct __attribute__((packed)) {
        uint16_t event;
        int32_t fd;
    } report;
    while (zmq_recv(self->monitor, &report, sizeof report, ZMQ_DONTWAIT) >= 0) {
        zmq_recv(self->monitor, NULL, 0, 0); /* the endpoint */
        self->retrying = report.event != ZMQ_EVENT_DISCONNECTED;
        if (report.event == ZMQ_EVENT_ACCEPTED || report.event == ZMQ_EVENT_CONNECTED)
            on_connect(self, report.fd);
        if (report.event == ZMQ_EVENT_DISCONNECTED)
            on_disconnect(self, find_open(self, report.fd));
        /* This event does not say whose handshake it was. */
        for (int i = 0; report.event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED && i < self->count; i++)
            self->watched[i].handshake_done |= !self->watched[i].ended;
    }
    /* ZeroMQ reports that a connection has ended before it closes the descriptor. */
    for (int i = 0; i < self->count; i++)
        self->watched[i].copy_is_valid = self->watched[i].copy >= 0;
}

void lk_connections_record_message(lk_connections *self, const lk_message *message)
{
    /* ZeroMQ's wire protocol puts flags and a length of 1 or 8 bytes before each part. */
    enum { SHORT_PREFIX_BYTES = 2, LONG_PREFIX_BYTES = 9, MAX_SHORT_PART_BYTES = 255 };
    self->message_bytes = 0;
    for (int i = 0; i < LK_LENGTH(message->parts); i++) {
        const int64_t bytes = (int64_t)zmq_msg_size(&message->parts[i]);
        self->message_bytes +=
            bytes + (bytes > MAX_SHORT_PART_BYTES ? LONG_PREFIX_BYTES : SHORT_PREFIX_BYTES);
    }
    lk_connections_update(self);
    const int fd = zmq_msg_get(&message->parts[0], ZMQ_SRCFD);
    for (int i = 0; i < self->count; i++)
        self->watched[i].sent_message |= self->watched[i].fd == fd;
}

void lk_connections_prune(lk_connections *self, const lk_socket *socket)
{
    /* ZeroMQ sends no event when told to disconnect, or when a new peer takes over an identity. */
    for (int i = 0; i < self->count; i++) {
        lk_watched_connection *each = &self->watched[i];
        each->closed = socket_inode(each->fd) != socket_inode(each->copy);
    }
    lk_connections_update(self);

    const bool idle = !lk_socket_has_input(socket);
    for (int i = self->count - 1; i >= 0; i--) {
        lk_watched_connection *each = &self->watched[i];
        /* A connection that ended too soon to be inspected was dropped if no message came of it. */
        self->dropped += each->ended && idle && each->handshake_done && !each->sent_message;
        if (each->ended ? idle : each->closed)
            forget(self, each);
    }
}
