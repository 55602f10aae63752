#include "daemon/service/connections.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

struct lk_watched_connection {
    int fd;   /* ZeroMQ's number for it, which may be reused once it has ended */
    int copy; /* our duplicate, or -1 */
    /* It had not ended when the copy was made, so the copy is not that of a successor. */
    bool copy_is_sure;
    bool greeted; /* the handshake succeeded */
    bool heard;   /* a message has come from it */
    bool ended;   /* with no sure copy; it waits for a sweep */
    bool closed;  /* a sweep found that ZeroMQ has closed its descriptor */
};

bool lk_connections_open(lk_connections *self, void *context, lk_socket_options *options,
                         lk_error *error)
{
    snprintf(self->endpoint, sizeof self->endpoint, "inproc://monitor.%p", (void *)self);
    options->monitor = self->endpoint;

    /* With a limit on unread news, ZeroMQ's I/O thread would wait for us. */
    const int none = 0;
    self->monitor = zmq_socket(context, ZMQ_PAIR);
    return (self->monitor && zmq_setsockopt(self->monitor, ZMQ_RCVHWM, &none, sizeof none) == 0 &&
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
 * 0 for anything but a socket. The number may by now be another thread's file, which is harmless,
 * but which ThreadSanitizer would report as a race if this used fstat.
 */
static ino_t socket_inode(int fd)
{
    struct stat about;
    return fstatat(fd, "", &about, AT_EMPTY_PATH) == 0 && S_ISSOCK(about.st_mode) ? about.st_ino
                                                                                  : 0;
}

static void note_start(lk_connections *self, int fd)
{
    if (find_open(self, fd)) /* that one ended with no news */
        forget(self, find_open(self, fd));
    lk_watched_connection *more = reallocarray(self->watched, self->count + 1, sizeof *more);
    if (!more)
        return;
    self->watched = more;
    more[self->count++] =
        (lk_watched_connection){fd, .copy = socket_inode(fd) ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1};
}

static void note_end(lk_connections *self, lk_watched_connection *connection)
{
    self->ended++;
    if (!connection)
        return;
    if (!connection->copy_is_sure) {
        close_copy(connection);
        connection->ended = true;
        return;
    }
    struct pollfd peer = {connection->copy, .events = POLLRDHUP};
    int unread_bytes = 0;
    if (connection->greeted && poll(&peer, 1, 0) == 0) /* the peer is still there */
        self->dropped++;
    else if (connection->greeted && ioctl(connection->copy, FIONREAD, &unread_bytes) == 0)
        self->unread_messages +=
            self->message_bytes ? LK_CEIL_DIV(unread_bytes, self->message_bytes) : unread_bytes > 0;
    forget(self, connection);
}

void lk_connections_update(lk_connections *self)
{
    struct __attribute__((packed)) {
        uint16_t event;
        int32_t fd;
    } news;
    while (zmq_recv(self->monitor, &news, sizeof news, ZMQ_DONTWAIT) >= 0) {
        zmq_recv(self->monitor, NULL, 0, 0); /* the endpoint */
        self->retrying = news.event != ZMQ_EVENT_DISCONNECTED;
        if (news.event == ZMQ_EVENT_ACCEPTED || news.event == ZMQ_EVENT_CONNECTED)
            note_start(self, news.fd);
        if (news.event == ZMQ_EVENT_DISCONNECTED)
            note_end(self, find_open(self, news.fd));
        /* This event does not say whose handshake it was. */
        for (int i = 0; news.event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED && i < self->count; i++)
            self->watched[i].greeted |= !self->watched[i].ended;
    }
    /* ZeroMQ sends the news of an end before it closes the descriptor. */
    for (int i = 0; i < self->count; i++)
        self->watched[i].copy_is_sure = self->watched[i].copy >= 0;
}

void lk_connections_hear(lk_connections *self, const lk_message *message)
{
    enum { SHORT_PREFIX_BYTES = 2, LONG_PREFIX_BYTES = 9, LONGEST_SHORT_PART = 255 };
    self->message_bytes = 0;
    for (int i = 0; i < LK_LENGTH(message->parts); i++) {
        const int64_t bytes = (int64_t)zmq_msg_size(&message->parts[i]);
        self->message_bytes +=
            bytes + (bytes > LONGEST_SHORT_PART ? LONG_PREFIX_BYTES : SHORT_PREFIX_BYTES);
    }
    lk_connections_update(self);
    const int fd = zmq_msg_get(&message->parts[0], ZMQ_SRCFD);
    for (int i = 0; i < self->count; i++)
        self->watched[i].heard |= self->watched[i].fd == fd;
}

void lk_connections_sweep(lk_connections *self, const lk_socket *socket)
{
    /* ZeroMQ sends no news when it is told to disconnect, or hands a name over to a newcomer. */
    for (int i = 0; i < self->count; i++) {
        lk_watched_connection *each = &self->watched[i];
        each->closed = socket_inode(each->fd) != socket_inode(each->copy);
    }
    lk_connections_update(self);

    const bool idle = !lk_socket_has_input(socket);
    for (int i = self->count - 1; i >= 0; i--) {
        lk_watched_connection *each = &self->watched[i];
        /* It was over too soon to be looked at, and its first message never came. */
        self->dropped += each->ended && idle && each->greeted && !each->heard;
        if (each->ended ? idle : each->closed)
            forget(self, each);
    }
}
