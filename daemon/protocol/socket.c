#include "daemon/protocol/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/util/files.h"
#include "daemon/util/text.h"

/* This is per peer. ZeroMQ's own default is 1000 messages of any size, which can be gigabytes. */
enum { DEFAULT_QUEUED_MESSAGES = 4 };

static const struct {
    int name, value;
} common_options[] = {
    {ZMQ_SNDHWM, 256}, /* messages that wait for a slow peer before more are dropped */
    /* In milliseconds: enough for the last replies to leave, but short if a peer does not read. */
    {ZMQ_LINGER, 1000},
    /* ZeroMQ's own heartbeats lose frames when the queue is full, so TCP finds the dead peers. */
    {ZMQ_TCP_KEEPALIVE, 1},
    {ZMQ_TCP_KEEPALIVE_IDLE, 30},  /* seconds */
    {ZMQ_TCP_KEEPALIVE_INTVL, 10}, /* seconds */
};

static bool configure(const lk_socket *self, const lk_socket_options *options)
{
    const uint64_t affinity = (uint64_t)1 << options->io_thread;
    const int ipv6 = strchr(options->endpoint, '[') != NULL, yes = 1;
    const int queued =
        options->queued_messages ? options->queued_messages : DEFAULT_QUEUED_MESSAGES;
    int failed =
        zmq_setsockopt(self->zmq, ZMQ_RCVHWM, &queued, sizeof queued) |
        zmq_setsockopt(self->zmq, ZMQ_AFFINITY, &affinity, sizeof affinity) |
        zmq_setsockopt(self->zmq, ZMQ_IPV6, &ipv6, sizeof ipv6) |
        zmq_setsockopt(self->zmq, ZMQ_MAXMSGSIZE, &options->max_part_bytes, sizeof(int64_t));
    for (int i = 0; i < LK_LENGTH(common_options); i++)
        failed |= zmq_setsockopt(self->zmq, common_options[i].name, &common_options[i].value,
                                 sizeof(int));
    if (self->type == ZMQ_SUB)
        failed |= zmq_setsockopt(self->zmq, ZMQ_SUBSCRIBE, "", 0);
    if (self->type == ZMQ_ROUTER) /* or a sender that reconnects with its old id is ignored */
        failed |= zmq_setsockopt(self->zmq, ZMQ_ROUTER_HANDOVER, &yes, sizeof yes);
    if (options->monitor)
        failed |= zmq_socket_monitor(self->zmq, options->monitor,
                                     ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_CONNECTED |
                                         ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_DISCONNECTED |
                                         ZMQ_EVENT_CONNECT_RETRIED);
    return !failed;
}

static bool restrict_access(const lk_socket *self, const lk_socket_options *options,
                            lk_error *error)
{
    const lk_access *access = options->access;
    if (!access || !lk_access_has_conditions(access))
        return true;
    const int yes = 1;
    int failed =
        zmq_setsockopt(self->zmq, ZMQ_ZAP_DOMAIN, options->zap_domain, strlen(options->zap_domain));
    if (access->clients.count > 0) {
        uint8_t key[LK_KEY_BYTES];
        if (!lk_key_load(key, access->key_file, error))
            return false;
        failed |= zmq_setsockopt(self->zmq, ZMQ_CURVE_SERVER, &yes, sizeof yes) |
                  zmq_setsockopt(self->zmq, ZMQ_CURVE_SECRETKEY, key, sizeof key);
        explicit_bzero(key, sizeof key);
    }
    return !failed || lk_fail(error, "this ZeroMQ cannot restrict access: %s", zmq_strerror(errno));
}

/* Binding an ipc path deletes whatever is there, be it a file or another daemon's socket. */
static bool lock_ipc_path(lk_socket *self, const char *path, lk_error *error)
{
    struct stat info;
    if (lstat(path, &info) == 0 && !S_ISSOCK(info.st_mode))
        return lk_fail(error, "%s exists and is not a socket", path);
    const lk_path lock = lk_path_of("%s.lock", path);
    self->lock_fd = open(lock.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (self->lock_fd < 0)
        return lk_fail_errno(error, "cannot create %s", lock.text);
    if (flock(self->lock_fd, LOCK_EX | LOCK_NB) == 0)
        return true;
    return errno == EWOULDBLOCK
               ? lk_fail(error, "another luckyd, or another of its sockets, is using that path")
               : lk_fail_errno(error, "cannot lock %s", lock.text);
}

static bool bind_or_connect(lk_socket *self, const lk_socket_options *options, lk_error *error)
{
    const char *endpoint = options->endpoint, *path = lk_text_after(endpoint, "ipc://");
    if (!restrict_access(self, options, error) ||
        (options->bind && path && path[0] != '@' && !lock_ipc_path(self, path, error)))
        return false;

    /* ZeroMQ resolves no host names when it binds. */
    const char *port = lk_text_after(endpoint, "tcp://localhost:");
    char numeric[32];
    if (options->bind && port) {
        snprintf(numeric, sizeof numeric, "tcp://127.0.0.1:%s", port);
        endpoint = numeric;
    }
    return (configure(self, options) &&
            (options->bind ? zmq_bind : zmq_connect)(self->zmq, endpoint) == 0) ||
           lk_fail(error, "%s", zmq_strerror(errno));
}

bool lk_socket_open(lk_socket *self, void *context, const lk_socket_options *options,
                    lk_error *error)
{
    *self = (lk_socket){zmq_socket(context, options->type), options->type, -1};
    if (self->zmq ? bind_or_connect(self, options, error)
                  : lk_fail(error, "%s", zmq_strerror(errno)))
        return true;
    lk_socket_close(self);
    return lk_fail_prefix(error, "cannot %s %s", options->bind ? "listen on" : "connect to",
                          options->endpoint);
}

void lk_socket_close(lk_socket *self)
{
    if (!self->zmq)
        return;
    zmq_close(self->zmq);
    if (self->lock_fd >= 0)
        close(self->lock_fd);
    self->zmq = NULL;
}

bool lk_socket_has_input(const lk_socket *self)
{
    return zmq_poll(&(zmq_pollitem_t){.socket = self->zmq, .events = ZMQ_POLLIN}, 1, 0) > 0;
}

bool lk_socket_receive(lk_socket *self, lk_message *message)
{
    message->sender.size = 0;
    if (self->type == ZMQ_ROUTER) {
        lk_sender *sender = &message->sender;
        const int size = zmq_recv(self->zmq, sender->id, sizeof sender->id, ZMQ_DONTWAIT);
        if (size < 0)
            return false;
        sender->size = (uint8_t)LK_MIN(size, (int)sizeof sender->id);
    }

    zmq_msg_t surplus;
    zmq_msg_init(&surplus);
    zmq_msg_init(&message->parts[0]);
    zmq_msg_init(&message->parts[1]);
    message->count = 0;
    for (bool more = true; more; message->count++) {
        zmq_msg_t *part = message->count < 2 ? &message->parts[message->count] : &surplus;
        if (zmq_msg_recv(part, self->zmq, ZMQ_DONTWAIT) < 0)
            break;
        more = zmq_msg_more(part);
    }
    zmq_msg_close(&surplus);
    return message->count > 0;
}

void lk_message_close(lk_message *self)
{
    zmq_msg_close(&self->parts[0]);
    zmq_msg_close(&self->parts[1]);
}

/* Sends `text` after an `envelope` part, which is a routing id or a topic. */
static void send_text(lk_socket *self, const void *envelope, size_t envelope_bytes, bool delimited,
                      const char *text)
{
    if (text && zmq_send(self->zmq, envelope, envelope_bytes, ZMQ_DONTWAIT | ZMQ_SNDMORE) >= 0) {
        if (delimited)
            zmq_send(self->zmq, "", 0, ZMQ_DONTWAIT | ZMQ_SNDMORE);
        zmq_send(self->zmq, text, strlen(text), ZMQ_DONTWAIT);
    }
}

static void send_json(lk_socket *self, const void *envelope, size_t envelope_bytes, bool delimited,
                      const json_t *event)
{
    char *text = lk_json_dump(event);
    send_text(self, envelope, envelope_bytes, delimited, text);
    free(text);
}

void lk_socket_reply(lk_socket *self, const lk_sender *to, const json_t *event)
{
    if (to->size > 0)
        send_json(self, to->id, to->size, false, event);
}

void lk_socket_publish(lk_socket *self, const char *topic, const char *text)
{
    send_text(self, topic, strlen(topic), false, text);
}

/* A REQ socket sends an empty part first, and expects one in the reply. */
static bool is_delimited(const lk_message *request)
{
    return request->count > 1 && zmq_msg_size(&request->parts[0]) == 0;
}

void lk_socket_reply_to_request(lk_socket *self, const lk_message *request, const json_t *event)
{
    send_json(self, request->sender.id, request->sender.size, is_delimited(request), event);
}

zmq_msg_t *lk_request_body(lk_message *request)
{
    const int at = is_delimited(request);
    return request->count == at + 1 ? &request->parts[at] : NULL;
}
